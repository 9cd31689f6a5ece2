"""Fills a new story with what a file holds: a card's opening or a saved text, and its lore."""

from itertools import accumulate

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import literal
from bot.jobs.runner import Outcome
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import history, lore, showing, turns
from bot.stories.formats import Imported
from engine.api.brief import Brief, Task
from engine.api.language import language
from engine.api.memory import LEAST_IN_VIEW, MOST_IN_VIEW, Memory, sizes
from engine.api.messages import Done, Prompt, Vet
from engine.api.params import SamplingParams


class ImportPayload(StoryPayload):
    kind = "import"
    imported: Imported
    author: str
    player: str  # the name that a card's text has for the sender
    report: str  # tells the sender what was imported and what was left out


class ImportOutcome(Outcome):
    greetings: list[str] = []  # the card's greetings, after the guard's check


class ImportRunner(StoryRunner[ImportPayload, ImportOutcome]):
    async def run(self) -> ImportOutcome:
        """Have the guard check each greeting, since the bot shows it as its own passage."""
        async with self.context.database.begin() as session:
            params = SamplingParams(language=(await self.story(session)).language)
        outcome = ImportOutcome()
        imported = self.payload.imported
        for greeting in imported.greetings:
            found = await self.ask(Vet(self.request_id(), Prompt(greeting), params))
            if isinstance(found, Done):
                outcome.notice = outcome.notice or found.notice
                outcome.greetings += [found.text] if found.text else []
        if imported.greetings and not outcome.greetings:
            outcome.greetings = [imported.title]
        return outcome

    async def record(self, session: AsyncSession, outcome: ImportOutcome) -> None:
        story = await self.story(session)
        imported = self.payload.imported
        extras = imported.extras
        place = lore.Place.of(story)
        story.memory = Memory(summary=extras.summary, goal=extras.goal, note=extras.note)
        story.never = extras.never
        story.length = extras.length or story.length
        room = lore.MAX_ENTRIES - await lore.count(session, place)
        await lore.add(session, place, extras.lore[:room])
        texts = imported.turns or [("", outcome.greetings[0])]
        story.window = _window(story, ["".join(each) for each in texts], extras.window)
        await turns.start(session, story, [self._turn(n, *each) for n, each in enumerate(texts)])
        if first := outcome.greetings and await history.last_turn(session, story.id):
            for number, other in enumerate(outcome.greetings[1:], 1):
                kept = {"edited": True, "editor_id": first.editor_id, "passage": other}
                await turns.add_attempt(session, story, first, id=f"{first.id}-{number}", **kept)
            turns.move(story, first.id)
        await self.note_change(session, story)

    def _turn(self, number: int, line: str, passage: str) -> Turn:
        """Make an imported turn. Its passage counts as the sender's text, as after /edit."""
        user = self.job.user_id
        payload = self.payload
        named = [payload.player] if payload.imported.greetings else []  # so that /forget finds it
        return Turn(
            id=f"{self.job.id}-t{number}", line=line, passage=passage, steering=SteeringSettings(),
            author_id=user, author=payload.author, edited=bool(passage),
            editor_id=user if passage else None,
            brief=Brief(Task.CONTINUE, characters=named),
        )  # fmt: skip

    async def deliver(self, outcome: ImportOutcome) -> None:
        report = literal(self.payload.report, commands=True)
        async with self.context.database.begin() as session:
            story = await self.story(session)
            recap, markup = await showing.recap(session, story)
        if not outcome.greetings:
            return await self.stream.finish(report + "\n\n" + recap, markup)
        await self.stream.finish(report + outcome.note)
        self.stream.message_id = None  # the opening gets a message of its own
        await self.show_turn(story.head_id or "", Outcome())


def _window(story: Story, texts: list[str], exported: int) -> int:
    """Choose the story's window. Earlier turns are left to the summary and to recall."""
    spoken = language(story.language)
    if sum(sizes(texts[exported:], spoken)) <= MOST_IN_VIEW:
        return max(1, min(exported, len(texts) - 1))
    fitting = sum(size <= LEAST_IN_VIEW for size in accumulate(sizes(texts[::-1], spoken)))
    return max(1, len(texts) - max(1, fitting))
