"""What all repairs share: the turn that they name, and bringing the chat up to date."""

from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Button, keyboard
from bot.delivery.rendering import literal
from bot.jobs.fair_queue import Place
from bot.jobs.stories import PassageOutcome, StoryPayload, StoryRunner
from bot.storage.tables import Story
from bot.stories import history, messages, showing
from engine.api.errors import InputError

MAX_REFRESHED = 3  # old messages that one change edits, since each costs as much as a passage


class RepairPayload(StoryPayload):
    manager: bool = False  # whether the sender may change anyone's turn
    turn: str | None = None  # the id of the turn or the replacement that it was aimed at
    # The sender's jobs that were still open when a bare command came. If one of those is the last
    # to have changed the story, the command means whatever that left, as a second /undo does.
    after: list[str] = []

    @property
    def place(self) -> Place:
        return Place.ATTACHED  # so that no later line comes between it and its turn

    def meant(self, story: Story) -> str | None:
        """As `bot.stories.rights` takes it."""
        return None if story.changed_by in self.after else self.turn


class Repair(PassageOutcome):
    """What the chat is to be shown."""

    message_id: int | None = None  # of a message that is struck out
    removed: str = ""  # and its text
    refreshed: list[str] = []  # the ids of turns whose messages are brought up to date
    shown: str | None = None  # the id of the turn that is the answer
    answer: str = ""  # or else this is
    refused: bool = False
    undone: str | None = None  # the id of the turn or the replacement that it took back


R = TypeVar("R", bound=RepairPayload)


class RepairRunner(StoryRunner[R, Repair]):
    outcome_type, uses_engine = Repair, False
    adds_text = False  # after which a bare /redo brings back no earlier replacement

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        """It may raise an `InputError`, but only before it has changed anything."""
        raise NotImplementedError

    def buttons(self, outcome: Repair) -> list[Button]:
        """Those under its answer."""
        return showing.onward(self.payload.story)

    async def record(self, session: AsyncSession, outcome: Repair) -> None:
        if outcome.refused:  # by `run`
            return
        story = await self.story(session)
        try:
            await self.repair(session, story, outcome)
        except InputError as error:
            outcome.answer, outcome.refused = str(error), True
        else:
            await self.note_change(session, story)
            if self.adds_text:
                passed = {each.id for each in await history.replacements(session, story.id)}
                story.undone = [each for each in story.undone if each not in passed]

    async def deliver(self, outcome: Repair) -> None:
        if outcome.message_id:
            struck = literal(showing.tail(outcome.removed, 3500), "strikethrough")
            await self.chat.edit(outcome.message_id, struck)
        for turn_id in outcome.refreshed:
            await self.refresh(turn_id)
        if outcome.shown:
            await self.show_turn(outcome.shown, outcome)
        elif outcome.refused:
            await self.stream.finish(literal(outcome.answer, commands=True))
        elif outcome.answer:
            await self.stream.finish(literal(outcome.answer), keyboard(self.buttons(outcome)))

    async def refresh(self, turn_id: str, *, whole: bool = False) -> bool:
        """Edit the turn's old message. False if it is gone.

        With `whole`, a message that is too small for the turn is deleted.
        """
        async with self.context.database.begin() as session:
            story = await self.story(session)
            turn = await history.turn(session, story.id, turn_id)
            message_id = await messages.showing(session, story.id, turn_id)
            # A delivery that is repeated may have made this job's own message the turn's.
            if not (turn and message_id) or message_id == self.stream.message_id:
                return False
            text, markup = await showing.passage(session, story, turn, self.chat.private)
        if whole and len(list(text.pages())) > 1:
            await self.chat.delete(message_id)
            return False
        return await self.chat.edit(message_id, text, markup)
