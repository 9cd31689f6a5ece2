"""Jobs that put a sibling in the last turn's place: /again, paging and /edit."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs import reading
from bot.jobs.repairs import R, Repair, RepairPayload, RepairRunner
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import lines, messages, prompts, queries, rights, rota, turns
from engine.api.errors import InputError
from engine.api.intents import Kind


class AgainPayload(RepairPayload):
    kind = "again"
    steering: SteeringSettings  # the sender's, used unless the turn is someone else's
    direction: str = ""  # the text after /again
    in_place: bool = False  # whether to reuse the passage's message, as after a button press
    roll: int = 0  # the face of a die that the sender has thrown for the turn's action


class AgainRunner(RepairRunner[AgainPayload]):
    uses_engine = True
    adds_text = True

    @property
    def announces_wait(self) -> bool:
        return not self.payload.in_place

    async def _turn(self, session: AsyncSession, story: Story) -> Turn:
        turn = await rights.rewritable(session, story, self.payload.meant(story))
        rights.require_editor(turn, self.job.user_id, self.payload.manager)
        if self.payload.roll:
            rights.require_unrolled(turn, self.job.user_id)
        return turn

    async def run(self) -> Repair:
        directed = self.payload.direction
        async with self.context.database.begin() as session:
            story = await self.story(session)
            try:
                turn = await self._turn(session, story)
            except InputError as error:
                return Repair(answer=str(error), refused=True)
            prompt = await prompts.next_prompt(session, story, directed) if directed else None
            if self.payload.in_place:
                self.stream.take_over(await messages.showing(session, story.id, turn.id))
        is_anothers = turn.author and turn.author_id != self.job.user_id
        is_directed = turn.kind == Kind.DIRECTION and not turn.line  # such as “less scary”
        steering = turn.steering if is_anothers or is_directed else self.payload.steering
        steering = steering.model_copy(update={"fixed": False})
        orders = reading.Orders()
        if prompt:
            found = await reading.read(self, prompt, story.language, [Kind.DIRECTION])
            orders = reading.Orders.of(found, directed, self.context.engine.sentiments)
        author = turn.author_id, turn.author
        brief = prompts.brief_of(turn)
        brief = replace(brief, roll=self.payload.roll or brief.roll)
        written = await self.write_passage(turn.line, brief, steering, orders, author, turn)
        return Repair(**vars(written))

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        old = await self._turn(session, story)
        in_place = self.payload.in_place
        if outcome.failure and not in_place:
            raise InputError(_(outcome.failure))
        outcome.shown = old.id
        if not outcome.failure:
            new = await turns.add_attempt(session, story, old, id=self.job.id, **outcome.written)
            message_id = await messages.relink(
                session, story.id, old.id, new.id if in_place else None
            )
            outcome.shown = new.id
            if not in_place:
                outcome.message_id = message_id
                outcome.removed = old.text

    async def deliver(self, outcome: Repair) -> None:
        if self.payload.in_place and outcome.shown:
            async with self.context.database.begin() as session:
                message_id = await messages.showing(session, self.payload.story, outcome.shown)
            self.stream.take_over(message_id)
        await super().deliver(outcome)


class InPlaceRunner(RepairRunner[R]):
    """Shows the new last turn in the old one's message, or else in a new message."""

    async def deliver(self, outcome: Repair) -> None:
        if outcome.shown and await self.refresh(outcome.shown, whole=True):
            outcome.shown = None
        await super().deliver(outcome)


class AttemptPayload(RepairPayload):
    kind = "attempt"
    line: str  # the `line_id` of the sibling to page to
    number: int  # the sibling's `attempt`


class AttemptRunner(InPlaceRunner[AttemptPayload]):
    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        payload = self.payload
        old, new = await rights.pageable(session, story, payload.turn, payload.line, payload.number)
        rights.require_pager(old, new, self.job.user_id, payload.manager)
        turns.move(story, new.id)
        outcome.shown = new.id
        await messages.relink(session, story.id, old.id, new.id)
        if old.line_id != new.line_id:
            await rota.give_back(session, story.id, old.author_id if old.author else None)
            await rota.retake(session, story.id, new, self.job.id)
        if old.ending and not new.ending:
            await queries.reopen(session, story)
        story.current &= old.ending or not new.ending


class EditPayload(RepairPayload):
    kind = "edit"
    text: str


class EditRunner(InPlaceRunner[EditPayload]):
    adds_text = True

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        old = await rights.rewritable(session, story, self.payload.meant(story))
        user = self.job.user_id
        rights.require_author(old.author_id, user, self.payload.manager)
        await turns.add_attempt(
            session, story, old, id=self.job.id, edited=True, editor_id=user, edits=old.id,
            passage=lines.as_passage(self.payload.text, old.line),
        )  # fmt: skip
        await messages.relink(session, story.id, old.id, self.job.id)
        outcome.shown = self.job.id
        outcome.answer = _("I have changed the passage.")
