"""The base of repairs: jobs that change a story's existing text, such as /undo and /edit."""

from typing import ClassVar, TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Button, Undo, keyboard
from bot.delivery.rendering import literal
from bot.jobs.fair_queue import Place
from bot.jobs.stories import PassageOutcome, StoryPayload, StoryRunner
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.stories import history, messages, showing
from engine.api.errors import InputError

MAX_REFRESHED = 3  # old messages edited per change, since each counts against the rate limit


class RepairPayload(StoryPayload):
    place: ClassVar[Place] = Place.ATTACHED  # so that no later line comes between it and its turn
    manager: bool = False  # whether the sender may change anyone's turn
    turn: str | None = None  # the id of the turn or the replacement to repair
    # The sender's jobs that were still open when a bare command came. If one of those is the last
    # to have changed the story, the command means whatever that left, as a second /undo does.
    after: list[str] = []

    def meant(self, story: Story) -> str | None:
        """The id of the turn or the replacement to repair, or None for the last one."""
        return None if story.changed_by in self.after else self.turn


class Repair(PassageOutcome):
    """What a repair has to show in the chat."""

    message_id: int | None = None  # the message to strike out
    removed: str = ""  # the text to strike out
    refreshed: list[str] = []  # the ids of turns whose messages are brought up to date
    shown: str | None = None  # the id of the turn that is the answer
    answer: str = ""  # the answer in words, if no turn is shown
    refused: bool = False
    undone: str | None = None  # the id of the turn or the replacement that it took back


R = TypeVar("R", bound=RepairPayload)


class RepairRunner(StoryRunner[R, Repair]):
    uses_engine = False
    adds_text = False  # if so, it can be undone, and a bare /redo restores no older replacement

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        """Change the story. May raise `InputError`, but only before changing anything."""
        raise NotImplementedError

    def buttons(self, outcome: Repair) -> list[Button]:
        """The buttons under the job's answer."""
        undo: list[Button] = [(_("Undo"), Undo(self.job.id))] if self.adds_text else []
        return showing.onward(self.payload.story) + undo

    async def record(self, session: AsyncSession, outcome: Repair) -> None:
        if outcome.refused:  # by `run`
            return
        story = await self.story(session)
        try:
            await self.repair(session, story, outcome)
        except InputError as error:
            outcome.answer = str(error)
            outcome.refused = True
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
            text, markup = await showing.passage(session, story, turn)
        if whole and len(list(text.pages())) > 1:
            await self.chat.delete(message_id)
            return False
        return await self.chat.edit(message_id, text, markup)
