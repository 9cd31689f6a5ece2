"""The background job that sums up a story's oldest turns, and moves its window past them."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.runner import Outcome, Payload, Runner
from bot.storage.tables import Story
from bot.stories import queries
from engine.api.memory import Memory, leaving
from engine.api.messages import Prompt, Summarize, Summary, Write
from engine.api.params import SamplingParams


class MemoryPayload(Payload):
    kind = "prefill"
    background = True
    story: str

    @property
    def lane(self) -> str:
        return f"memory:{self.story}"  # not the story's own, so that no turn waits for it


class Move(Outcome):
    windows: tuple[int, int] | None = None  # from and to
    read: list[str] = []  # the turns between those
    before: Memory = Memory()
    after: Memory = Memory()


class MemoryRunner(Runner[MemoryPayload, Move]):
    """Turns go on from the old window until the engine has the new one in its cache."""

    payload_type, outcome_type = MemoryPayload, Move

    async def run(self) -> Move:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.payload.story)
            texts = await queries.texts(session, self.payload.story)
        if story is None or not (count := leaving(texts[story.window :])):
            return Move()
        old, new, before = story.window, story.window + count, story.memory or Memory()
        after, going = before, Prompt.of_story(story.id, texts[:new], old, before)
        found = await self.ask(Summarize(self.request_id(), going, background=True))
        if isinstance(found, Summary):
            summary, cast = found.summary or before.summary, found.cast or before.cast
            after = replace(before, summary=summary, cast=cast)
        coming, params = Prompt.of_story(story.id, texts, new, after), SamplingParams(max_tokens=1)
        await self.ask(Write(self.request_id(), coming, params, background=True))
        return Move(windows=(old, new), read=texts[old:new], before=before, after=after)

    async def record(self, session: AsyncSession, outcome: Move) -> None:
        """If the story has changed under the summary, the job starts again."""
        story = await session.get(Story, self.payload.story, with_for_update=True)
        if story is None or outcome.windows is None:
            return
        (old, new), now, before = outcome.windows, story.memory or Memory(), outcome.before
        texts = await queries.texts(session, story.id)
        is_same = (story.window, now.summary, now.cast) == (old, before.summary, before.cast)
        if is_same and texts[old:new] == outcome.read and len(texts) > new:
            story.window = new
            await queries.revise(
                session, story, summary=outcome.after.summary, cast=outcome.after.cast
            )
        if leaving(texts[story.window :]):
            self.follow_ups = [MemoryPayload(story=story.id)]
