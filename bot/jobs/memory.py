"""The background jobs that write a story's memory: its summary, its goal and its cast."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.runner import AnyRunner, Outcome, Payload, Runner
from bot.storage.tables import Story
from bot.stories import cues, history, lore, queries, summaries
from engine.api.memory import Memory
from engine.api.messages import Prompt, Summarize, Summary, Write
from engine.api.params import SamplingParams

_NOTES_INTERVAL = 12  # turns between two updates of the goal and the cast
_TURNS_READ = 4  # the latest turns that the model reads, with the opening


class MemoryPayload(Payload):
    kind = "prefill"  # the name that stored jobs have
    background = True
    story: str

    @property
    def lane(self) -> str:
        return f"memory:{self.story}"  # not the story's own, so that no turn waits for it


class MemoryOutcome(Outcome):
    window: int | None = None  # the story's window when the job ran
    read: list[str] = []  # the opening, and the turns that leave the view
    earlier: str = ""  # the previous summary. `text` is the new one.
    cast: str = ""


class MemoryRunner(Runner[MemoryPayload, MemoryOutcome]):
    """Summarizes a story's oldest turns, and moves its window past them.

    It prefills the new window before moving to it, so that no turn waits for a cold cache.
    """

    async def run(self) -> MemoryOutcome:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.payload.story)
            texts = await history.texts_in_view(session, story) if story else []
            memory = await cues.memory_for(session, story) if story else Memory()
        if not story or not (count := summaries.turns_due(story, texts)):
            return MemoryOutcome()
        read = texts[: 1 + count]
        staying = texts[:1] + texts[1 + count :]
        summary = memory.summary
        cast = ""
        going = Prompt.of_story(story.id, read, story.window, memory)
        params = SamplingParams(language=story.language)
        found = await self.ask(Summarize(self.request_id(), going, params, background=True))
        if isinstance(found, Summary):
            summary = found.summary or summary
            cast = found.cast
        after = replace(memory, summary=summary)
        coming = Prompt.of_story(story.id, staying, story.window + count, after)
        params = SamplingParams(max_tokens=1, language=story.language)
        await self.ask(Write(self.request_id(), coming, params, background=True))
        return MemoryOutcome(
            window=story.window, read=read, earlier=memory.summary, text=summary, cast=cast
        )

    async def record(self, session: AsyncSession, outcome: MemoryOutcome) -> None:
        """Store the summary unless its turns have changed. Queue another job if one is due."""
        story = await session.get(Story, self.payload.story, with_for_update=True)
        if story is None or outcome.window is None:
            return
        texts = await history.texts_in_view(session, story)
        now = story.memory or Memory()
        is_same = story.window == outcome.window and texts[:-1][: len(outcome.read)] == outcome.read
        if is_same and now.summary == outcome.earlier:
            story.window += len(outcome.read) - 1
            await queries.revise(session, story, summary=outcome.text)
            await lore.note_cast(session, story, outcome.cast, story.window - 1)
        if await summaries.is_due(session, story):
            self.follow_ups = [MemoryPayload(story=story.id)]


class NotesPayload(MemoryPayload):
    kind = "goal"
    parts: list[str] = ["goal"]  # what to note: "goal", "cast" or both


def notes_due_after(story: Story, number: int) -> list[NotesPayload]:
    """Return the notes job, if any, that is due after the turn with this number.

    The cast is first noted after the opening, and the goal after the next turn. A story with a set
    length keeps its first goal.
    """
    is_due = number % _NOTES_INTERVAL == 1
    parts = ["cast"] if number == 0 or (is_due and number > 1) else []
    if is_due and not story.length:
        parts.append("goal")
    return [NotesPayload(story=story.id, parts=parts)] if parts else []


class Notes(Outcome):
    """The story's cast, and in `text` its goal."""

    cast: str = ""
    turn: str | None = None  # the id of the last turn that was read


async def take_notes(runner: AnyRunner, story_id: str, parts: list[str]) -> Notes:
    async with runner.context.database.begin() as session:
        story = await session.get(Story, story_id)
        texts = await history.texts_in_view(session, story) if story else []
    if not (story and texts):
        return Notes()
    prompt = Prompt(opening=texts[0], turns=texts[1:][-_TURNS_READ:])
    params = SamplingParams(language=story.language)
    background = runner.payload.background
    request = Summarize(runner.request_id(), prompt, params, parts, background=background)
    found = await runner.ask(request)
    if not isinstance(found, Summary):
        return Notes()
    return Notes(text=found.goal, cast=found.cast, turn=story.head_id)


class NotesRunner(Runner[NotesPayload, Notes]):
    async def run(self) -> Notes:
        return await take_notes(self, self.payload.story, self.payload.parts)

    async def record(self, session: AsyncSession, outcome: Notes) -> None:
        if not (story := await session.get(Story, self.payload.story)):
            return
        if outcome.text:
            await queries.revise(session, story, goal=outcome.text)
        for turn in await history.recent(session, story.id):
            if turn.id == outcome.turn:  # the turn has not been undone meanwhile
                await lore.note_cast(session, story, outcome.cast, turn.number)
