"""Jobs that change what a story has already: /again, paging, /edit and /replace."""

from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Button, Undo, keyboard
from bot.delivery.rendering import literal
from bot.jobs import reading
from bot.jobs.fair_queue import Place
from bot.jobs.stories import PassageOutcome, StoryPayload, StoryRunner
from bot.locale.i18n import _
from bot.storage.tables import Revision, Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import lines, queries, revisions, rights, showing, turns
from engine.api.errors import InputError
from engine.api.intents import Kind

_MAX_REFRESHED = 3  # old messages that one change edits, since each costs as much as a passage


class RepairPayload(StoryPayload):
    manager: bool = False  # whether the sender may change anyone's turn
    turn: str | None = None  # the turn or the revision whose button was pressed

    @property
    def place(self) -> Place:
        return Place.ATTACHED  # or it might change a turn that came later


class Repair(PassageOutcome):
    """What the chat is to be shown."""

    message_id: int | None = None  # of a message that is struck out
    kept: str = ""  # what stays of its text
    removed: str = ""  # and the rest
    refreshed: list[str] = []  # the ids of turns whose messages are brought up to date
    shown: str | None = None  # the id of the turn that is the answer
    answer: str = ""  # or else this is
    refused: bool = False

    def strike(self, turn: Turn) -> None:
        self.message_id, self.removed = turn.message_id, turn.text

    def refresh(self, changed: list[Turn]) -> None:
        self.refreshed = [turn.id for turn in changed if turn.message_id][-_MAX_REFRESHED:]


R = TypeVar("R", bound=RepairPayload)


class RepairRunner(StoryRunner[R, Repair]):
    outcome_type, uses_engine = Repair, False

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        """It may raise an `InputError`, but only before it has changed anything."""
        raise NotImplementedError

    def buttons(self) -> list[Button]:
        """Those under its answer."""
        return showing.onward(self.payload.story)

    def revision(self) -> Revision:
        return Revision(id=self.job.id, author_id=self.job.user_id)

    async def record(self, session: AsyncSession, outcome: Repair) -> None:
        story = await self.story(session)
        try:
            await self.repair(session, story, outcome)
        except InputError as error:
            outcome.answer, outcome.refused = str(error), True
        else:
            await self.summarize_if_due(session, story)

    async def deliver(self, outcome: Repair) -> None:
        if outcome.message_id:
            struck = literal(showing.tail(outcome.removed, 3500), "strikethrough")
            await self.chat.edit(outcome.message_id, showing.body(outcome.kept, "") + struck)
        for turn_id in outcome.refreshed:
            async with self.context.database.begin() as session:
                turn = await session.get_one(Turn, turn_id)
                text, markup = await showing.passage(session, turn, self.chat.private)
            await self.chat.edit(turn.message_id, text, markup)
        if outcome.shown:
            await self.show_turn(outcome.shown, outcome)
        elif outcome.refused:
            await self.stream.finish(literal(outcome.answer, commands=True))
        elif outcome.answer:
            await self.stream.finish(literal(outcome.answer), keyboard(self.buttons()))


class AgainPayload(RepairPayload):
    kind = "again"
    steering: SteeringSettings  # the sender's, which counts unless the turn is another's
    direction: str = ""  # as it was typed


class AgainRunner(RepairRunner[AgainPayload]):
    """After a press it writes into the passage's message. After a command it posts a new one."""

    payload_type, uses_engine = AgainPayload, True

    @property
    def announces_wait(self) -> bool:
        return self.payload.turn is None

    async def run(self) -> Repair:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            try:
                turn = await rights.rewritable(session, story.id, self.payload.turn)
            except InputError:
                return Repair()  # `record` finds the same, and says so
            directed = self.payload.direction
            prompt = await turns.next_prompt(session, story, directed) if directed else None
        if self.payload.turn:
            self.stream.take_over(turn.message_id)
        is_anothers = turn.author and turn.author_id != self.job.user_id
        is_directed = turn.kind == Kind.DIRECTION and not turn.line  # as by “less scary”
        steering = turn.steering if is_anothers or is_directed else self.payload.steering
        steering = steering.model_copy(update={"fixed": False})
        orders = reading.Orders()
        if prompt:
            found = await reading.read(self, prompt, story.language, [Kind.DIRECTION])
            orders = reading.Orders.of(found, directed, self.context.engine.sentiments)
        author = turn.author_id, turn.author
        written = await self.write_passage(
            turn.line, turns.brief_of(turn), steering, orders, author, turn.number
        )
        return Repair(**vars(written))

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        turn = await rights.rewritable(session, story.id, self.payload.turn)
        if not self.payload.turn:
            if outcome.failure:
                raise InputError(_(outcome.failure))
            outcome.strike(turn)
        outcome.shown = turn.id
        if not outcome.failure:
            await turns.settle(session, story)
            await turns.add_attempt(session, story, turn, **outcome.written)

    async def deliver(self, outcome: Repair) -> None:
        if self.payload.turn and outcome.shown:
            async with self.context.database.begin() as session:
                self.stream.take_over((await session.get_one(Turn, outcome.shown)).message_id)
        await super().deliver(outcome)


class AttemptPayload(RepairPayload):
    kind = "attempt"
    number: int


class AttemptRunner(RepairRunner[AttemptPayload]):
    """Pages to another of the last turn's attempts. The one that is shown is the story's."""

    payload_type = AttemptPayload

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        turn = await rights.rewritable(session, story.id, self.payload.turn)
        if self.payload.number not in await queries.attempt_numbers(session, turn):
            raise InputError(_("I no longer have that text."))
        await turns.settle(session, story)
        await turns.show_attempt(session, story, turn, self.payload.number)
        outcome.refresh([turn])


class EditPayload(RepairPayload):
    kind = "edit"
    text: str


class EditRunner(RepairRunner[EditPayload]):
    """Changes the passage's own message. Only where that cannot be done does it post a new one."""

    payload_type = EditPayload

    def buttons(self) -> list[Button]:
        return [*super().buttons(), (_("Undo"), Undo(self.job.id))]

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        turn = await rights.rewritable(session, story.id, self.payload.turn)
        rights.require_author(turn, self.job.user_id, self.payload.manager)
        passage = lines.as_passage(self.payload.text, turn.line)
        await revisions.edit(session, story, turn, self.revision(), passage)
        outcome.shown = turn.id

    async def deliver(self, outcome: Repair) -> None:
        if outcome.shown and await self._show_in_place(outcome.shown):
            await self.stream.finish(_("I have changed the passage."), keyboard(self.buttons()))
        else:
            await super().deliver(outcome)

    async def _show_in_place(self, turn_id: str) -> bool:
        """Edit the turn's old message. False if it is gone, or is deleted for being too small."""
        async with self.context.database.begin() as session:
            turn = await session.get_one(Turn, turn_id)
            text, markup = await showing.passage(session, turn, self.chat.private)
        # A delivery that is repeated may have made this job's own message the turn's.
        if not turn.message_id or turn.message_id == self.stream.message_id:
            return False
        if len(list(text.pages())) > 1:
            await self.chat.delete(turn.message_id)
            return False
        return await self.chat.edit(turn.message_id, text, markup)


class ReplacePayload(RepairPayload):
    kind = "replace"
    old: str
    new: str


class ReplaceRunner(RepairRunner[ReplacePayload]):
    payload_type = ReplacePayload

    def buttons(self) -> list[Button]:
        return [*super().buttons(), (_("Undo"), Undo(self.job.id))]

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        old, new = self.payload.old, self.payload.new
        changed = await revisions.replace(session, story, self.revision(), old, new)
        outcome.refresh(changed)
        outcome.answer = _("“{old}” is now “{new}” throughout the story.", old=old, new=new)
        if not new:
            outcome.answer = _("“{old}” is gone from the story.", old=old)
        if len(changed) > len(outcome.refreshed):
            outcome.answer += " " + _("Older messages stay as they were, but the export has it.")
