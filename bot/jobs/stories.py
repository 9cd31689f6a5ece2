"""A story's turns, and taking one back. They share the story's lane, and so keep their order."""

from typing import TypeVar

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardMarkup

from bot.delivery.buttons import GoOn, Undo, Vote, keyboard
from bot.delivery.rendering import Text, continuation, describe, literal
from bot.jobs.fair_queue import Place
from bot.jobs.memory import MemoryPayload
from bot.jobs.runner import O, Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import queries, turns
from engine.api.errors import InputError
from engine.api.language import language
from engine.api.memory import Memory


class StoryPayload(Payload):
    story: str

    @property
    def lane(self) -> str:
        return f"story:{self.story}"


S = TypeVar("S", bound=StoryPayload)


class StoryRunner(Runner[S, O]):
    async def story(self, session: AsyncSession) -> Story:
        return await session.get_one(Story, self.payload.story)

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        await queries.link(session, self.payload.story, self.chat.chat_id, message_id)
        own_turn = update(Turn).where(Turn.id == self.job.id)
        await session.execute(own_turn.values(message_id=self.stream.message_id))

    async def append(self, session: AsyncSession, turn: Turn) -> None:
        job = self.job
        turn.id, turn.author_id, turn.message_id = job.id, job.user_id, job.message_id
        if await turns.append(session, await self.story(session), turn):
            self.follow_ups = [MemoryPayload(story=self.payload.story)]

    def keyboard(self) -> InlineKeyboardMarkup | None:
        story, turn = self.payload.story, self.job.id
        return keyboard(
            [(_("Go on"), GoOn(story)), (_("Vote"), Vote(story)), (_("Undo"), Undo(turn))]
        )


class TurnPayload(StoryPayload):
    kind = "turn"
    author: str
    steering: SteeringSettings
    line: str = ""
    ending: bool = False  # whether this is the story's last passage

    @property
    def place(self) -> Place:
        return Place.LAST if self.ending else Place.IN_TURN


class TurnOutcome(Outcome):
    steering: SteeringSettings = SteeringSettings()  # the author's, unless the story's is fixed
    first: bool = False
    window: int | None = None  # and `memory`: what its prompt was built from
    memory: Memory | None = None


class TurnRunner(StoryRunner[TurnPayload, TurnOutcome]):
    payload_type, outcome_type = TurnPayload, TurnOutcome

    @property
    def lead(self) -> str:
        written = self.context.settings.languages[0]
        return language(written).last_words if self.payload.ending else ""

    @property
    def is_blank(self) -> bool:
        return not (self.payload.line or self.payload.ending or self.stream.message_id)

    def show(self, passage: str) -> Text:
        return continuation(self.payload.line, passage if self.payload.line else passage.lstrip())

    async def run(self) -> TurnOutcome:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            prompt = await turns.next_prompt(session, story, self.payload.line, self.lead)
        steering = await self.available(story.steering or self.payload.steering)
        params = await self.params(steering)
        written = await self.write(prompt, params, lambda text: self.show(self.lead + text))
        written.text = written.text and self.lead + written.text
        return TurnOutcome(
            **vars(written), steering=written.applied(steering),
            window=prompt.window, memory=prompt.memory,
        )  # fmt: skip

    async def record(self, session: AsyncSession, outcome: TurnOutcome) -> None:
        """The line is kept even if nothing could be written after it."""
        turn = Turn(
            author=self.payload.author, line=self.payload.line, lead=self.lead,
            passage=outcome.text, steering=outcome.steering,
            window=outcome.window, memory=outcome.memory,
        )  # fmt: skip
        if turn.text:
            await self.append(session, turn)
            outcome.first = turn.number == 0

    async def deliver(self, outcome: TurnOutcome) -> None:
        payload, text = self.payload, self.show(outcome.text)
        if outcome.failure:
            text += literal("\n\n" * bool(payload.line) + _(outcome.failure), "italic")
        else:
            whose = _("fixed for all") if outcome.steering.fixed else payload.author
            text += literal(f"\n\n— {whose}: {describe(outcome.steering)}", "italic")
        if payload.ending:
            text += "\n\n" + _("The end. /export sends the whole story.")
        elif outcome.first:
            text += "\n\n" + _(
                "Reply to this message to add a line. I go on with your /topic and /sentiment."
            )
        await self.stream.finish(text + outcome.note, None if payload.ending else self.keyboard())


class UndoPayload(StoryPayload):
    kind = "undo"
    manager: bool  # whether the sender may undo anyone's turn
    turn: str | None  # the one whose button was pressed

    @property
    def place(self) -> Place:
        return Place.ATTACHED  # or it might take back a turn that came later


class UndoOutcome(Outcome):
    answer: str = ""
    removed: str = ""
    message_id: int | None = None  # of the message that showed it


class UndoRunner(StoryRunner[UndoPayload, UndoOutcome]):
    payload_type, outcome_type, uses_engine = UndoPayload, UndoOutcome, False

    async def record(self, session: AsyncSession, outcome: UndoOutcome) -> None:
        payload, story, user = self.payload, await self.story(session), self.job.user_id
        try:
            last = await queries.undoable(session, story.id, payload.turn, user, payload.manager)
        except InputError as error:
            outcome.answer = str(error)
            return
        window, outcome.message_id = story.window, last.message_id
        outcome.removed = await turns.undo(session, story, last)
        moved = story.window != window
        self.follow_ups = [MemoryPayload(story=story.id)] * moved
        end = " ".join((await turns.next_prompt(session, story)).parts)
        shown = "…" * (len(end) >= 150) + end[-150:]
        outcome.answer = _("Undone. Reply to go on from here:") + "\n\n" + shown

    async def deliver(self, outcome: UndoOutcome) -> None:
        if outcome.message_id:
            await self.chat.edit(outcome.message_id, literal(outcome.removed, "strikethrough"))
        await self.stream.finish(literal(outcome.answer))
