"""The background job that sums up a story's oldest turns, and moves its window past them.

After a change to turns that have left the view, it also writes their summary afresh, a part a job.
"""

from dataclasses import replace
from itertools import accumulate

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.runner import Outcome, Payload, Runner
from bot.storage.tables import Story
from bot.storage.values import SummaryDraft
from bot.stories import queries, summaries
from engine.api.language import language
from engine.api.memory import MOST_IN_VIEW, Memory, sizes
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
    opening: str | None = None  # which it has read too
    drafted: bool = False  # whether it is the story's draft that moves on, and not its window


class MemoryRunner(Runner[MemoryPayload, Move]):
    """Turns go on from the old window until the engine has the new one in its cache."""

    payload_type, outcome_type = MemoryPayload, Move

    async def run(self) -> Move:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.payload.story)
            texts = await queries.texts(session, self.payload.story)
        if story and (count := summaries.leaving_now(story, texts[story.window :])):
            move = await self._summarize(
                story, texts, story.window, count, story.memory or Memory()
            )
            coming = Prompt.of_story(story.id, texts, story.window + count, move.after)
            params = SamplingParams(max_tokens=1, language=story.language)
            await self.ask(Write(self.request_id(), coming, params, background=True))
            return move
        if story and (draft := story.draft):
            sums = accumulate(sizes(texts[draft.end : story.window], language(story.language)))
            count = max(1, sum(total <= MOST_IN_VIEW for total in sums))
            known = Memory(draft.summary, draft.cast)
            move = await self._summarize(story, texts, draft.end, count, known)
            return move.model_copy(update={"drafted": True})
        return Move()

    async def _summarize(
        self, story: Story, texts: list[str], first: int, count: int, before: Memory
    ) -> Move:
        end, after = first + count, before
        going = Prompt.of_story(self.payload.story, texts[:end], first, before)
        params = SamplingParams(language=story.language)
        found = await self.ask(Summarize(self.request_id(), going, params, background=True))
        if isinstance(found, Summary):
            summary, cast = found.summary or before.summary, found.cast or before.cast
            after = replace(before, summary=summary, cast=cast)
        return Move(
            windows=(first, end),
            read=going.turns,
            opening=going.opening,
            before=before,
            after=after,
        )

    async def record(self, session: AsyncSession, outcome: Move) -> None:
        """If the story has changed under the summary, the job starts again."""
        story = await session.get(Story, self.payload.story, with_for_update=True)
        if story is None or outcome.windows is None:
            return
        (old, new), texts = outcome.windows, await queries.texts(session, story.id)
        before, after = _progress(old, outcome.before), _progress(new, outcome.after)
        is_same = texts[old:new] == outcome.read and outcome.opening in (None, texts[0])
        now = story.draft if outcome.drafted else _progress(story.window, story.memory or Memory())
        if (
            is_same
            and now == before
            and new <= (story.window if outcome.drafted else len(texts) - 1)
        ):
            if not outcome.drafted:
                story.window = new
            else:
                story.draft = after if new < story.window else None
            if new == story.window:
                await queries.revise(session, story, summary=after.summary, cast=after.cast)
        if story.draft or summaries.leaving_now(story, texts[story.window :]):
            self.follow_ups = [MemoryPayload(story=story.id)]


def _progress(end: int, memory: Memory) -> SummaryDraft:
    return SummaryDraft(end=end, summary=memory.summary, cast=memory.cast)
