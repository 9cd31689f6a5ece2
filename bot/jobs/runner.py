"""What all kinds of job share: typed payloads, the engine, a streamed message, and three stages."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, Field
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession
from telegram.ext import ExtBot

from bot.core import clock, metrics
from bot.core.retry import with_retries
from bot.core.settings import Settings
from bot.core.tasks import race
from bot.delivery import buttons
from bot.delivery.rendering import Text, literal
from bot.delivery.sending import APOLOGY, Destination, Keyboard
from bot.delivery.streaming import Stream
from bot.engine_client.base import EngineClient
from bot.jobs.fair_queue import Place
from bot.locale.i18n import N_, _, named
from bot.storage import bags, moves, offers
from bot.storage.database import Database
from bot.storage.tables import Bag, Job, Json, Offer
from bot.storage.values import SteeringSettings
from bot.stories.recalling import Recaller
from engine.api.intents import Intent
from engine.api.language import language
from engine.api.messages import AnyRequest, Chunk, Done, Failed, Prompt, Result, Write
from engine.api.params import MAX_TOKENS, SamplingParams
from engine.api.topics import builtin_bags

STOPPED = N_("Stopped.")
RUNNERS: dict[str, type["AnyRunner"]] = {}  # by kind of job


class Payload(BaseModel):
    """A job's stored input. An incompatible change needs a new version and a migration."""

    kind: ClassVar[str]
    background: ClassVar[bool] = False  # if so, it shows nothing and uses no one's rate limit
    version: Literal[1] = 1
    seed: int = Field(default_factory=lambda: secrets.randbits(31))  # so a retry writes the same

    @property
    def place(self) -> Place:
        return Place.IN_TURN

    @property
    def lane(self) -> str | None:
        """The job's lane, or None for the sender's own lane in the chat."""
        return None


class Outcome(BaseModel):
    """A job's stored result."""

    text: str = ""
    failure: str | None = None  # for the person who asked, not yet translated
    missing: str | None = None  # a sentiment that the model has no head for, and was left out
    notice: str = ""  # why the guard did not let the text follow the line, not yet translated

    @property
    def note(self) -> Text:
        lacking = _(
            "This model has no “{name}”, so I wrote without it. Pick another with /sentiment.",
            name=named(self.missing or ""),
        )
        words = " ".join(filter(None, [self.notice and _(self.notice), self.missing and lacking]))
        return literal("\n\n" + words, "italic", commands=True) if words else Text()

    def applied(self, steering: SteeringSettings) -> SteeringSettings:
        """Return the settings that the text was written with, which lack a missing sentiment."""
        return steering.model_copy(update={"sentiment": None}) if self.missing else steering


P = TypeVar("P", bound=Payload)
O = TypeVar("O", bound=Outcome)  # noqa: E741
Renderer = Callable[[str], Text]  # makes the preview of a text that is still growing


class Screened(NamedTuple):
    """A message that is handled a second time, now that the model has read it."""

    command: str | None
    text: str
    intent: Intent
    retelling: str


@dataclass
class JobContext:
    settings: Settings
    database: Database
    engine: EngineClient
    bot: ExtBot[Any]
    recaller: Recaller
    reroute: Callable[[Json, str, Screened], Awaitable[None]]  # takes an update and its new key


class Runner(Generic[P, O]):
    """The three stages of one kind of job.

    `run` and `deliver` may be repeated after a crash. `record` takes effect exactly once.
    """

    payload_type: type[P]
    outcome_type: type[O]
    uses_engine: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        """Take the two types from `Runner[SomePayload, SomeOutcome]`, and register the runner."""
        super().__init_subclass__()
        for given in get_args(vars(cls)["__orig_bases__"][0]):
            if isinstance(given, TypeVar):
                continue
            if issubclass(given, Payload):
                cls.payload_type = given
                RUNNERS[given.kind] = cls
            else:
                cls.outcome_type = given

    def __init__(self, context: JobContext, job: Job) -> None:
        self.context = context
        self.job = job
        self.payload = self.payload_type.model_validate(job.payload)
        self.chat = Destination(
            context.bot, job.chat_id, job.thread_id, job.reply_to, job.inline_id
        )
        # A story has its own share of the chat's rate limit, apart from any one player's.
        self.chat.fairness_key = self.payload.lane or job.user_id
        self.stream = Stream(self.chat, job.message_id, self.note_sent)
        self.preview: Text | None = None
        self.stop = asyncio.Event()
        self.awaits_people = False  # whether it waits for people, not the engine or Telegram
        self.follow_ups: list[Payload] = []  # background jobs, which `record` may add
        self._timed = False  # whether the wait for its first text has been measured

    @property
    def is_blank(self) -> bool:
        """Whether the job can be dropped without losing anything that a person wrote or saw."""
        return False

    @property
    def is_shared(self) -> bool:
        """Whether the job belongs to a whole group, and so outlives whoever asked for it."""
        return False

    @property
    def is_stoppable(self) -> bool:
        """Whether /stop ends the job."""
        return not (self.awaits_people or self.payload.background)

    @property
    def announces_wait(self) -> bool:
        """Whether the job may post its place in the queue."""
        return True

    def take_over_from(self, earlier: "AnyRunner") -> None:
        """Inherit the stop flag and the message from the runner of the job's previous kind."""
        self.stop = earlier.stop
        self._timed = earlier._timed
        self.stream.carry_on(earlier.stream)

    async def on_admitted(self) -> None:
        """Hook called when the job leaves the queue, just before it uses the engine."""

    async def run(self) -> O | Payload:
        """Return an outcome, or a payload to continue as, in the same message and lane."""
        return self.outcome_type()

    async def record(self, session: AsyncSession, outcome: O) -> None:
        """Store what follows from the outcome, in the transaction that stores the outcome."""

    async def deliver(self, outcome: O) -> None:
        """Show the outcome. The default shows a failure as it is, and leaves success to `show`."""
        if outcome.failure:
            await self.stream.finish(literal(_(outcome.failure)))
        else:
            await self.show(outcome)

    async def show(self, outcome: O) -> None:
        """Show an outcome that is no failure."""

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        """Hook called in the transaction that stores the id of a message that the job sent."""

    def offer(self, **columns: Any) -> Offer:
        """Build the `Offer` that makes this job's message a question, for `record` to add."""
        return Offer(id=self.job.id, chat_id=self.chat.chat_id, user_id=self.job.user_id, **columns)

    def preview_keyboard(self) -> Keyboard:
        return buttons.keyboard([(_("Stop"), buttons.Stop(self.job.id))])

    async def available(self, steering: SteeringSettings) -> SteeringSettings:
        """Return the settings without any bag that its owner has since deleted."""
        return (await self._with_bags(steering))[0]

    async def params(self, steering: SteeringSettings, part: int = 0) -> SamplingParams:
        """Build sampling parameters. `part` offsets the seed, for a job with several texts."""
        steering, found = await self._with_bags(steering)
        first = self.context.engine.languages[0]
        code = steering.language or first
        words = {bag.name: bag.words for bag in found if bags.suits(bag, code, first)}
        chosen = steering.model_dump(exclude={"bags", "fixed", "staged", "has_stage_mood", "owner"})
        chosen["max_tokens"] = min(
            MAX_TOKENS, language(steering.language).tokens(steering.max_tokens)
        )
        return SamplingParams(**chosen, bags=words or None, seed=self.payload.seed + part)

    async def _with_bags(self, steering: SteeringSettings) -> tuple[SteeringSettings, list[Bag]]:
        if not steering.bags:
            return steering, []
        async with self.context.database.begin() as session:
            found = await bags.find(session, steering.bags)
        deleted = steering.bags.keys() - {bag.name for bag in found} - builtin_bags().keys()
        return steering.without(deleted), found

    def request_id(self) -> str:
        return f"{self.job.id}-{secrets.token_hex(4)}"

    async def write(
        self, prompt: Prompt, params: SamplingParams, render: Renderer | None = None
    ) -> Outcome:
        result = await self.ask(Write(self.request_id(), prompt, params), render)
        if isinstance(result, Failed) and result.unknown_sentiment:
            without = await self.write(prompt, replace(params, sentiment=None), render)
            return without.model_copy(update={"missing": params.sentiment})
        if isinstance(result, Failed):
            return Outcome(failure=result.reason)
        assert isinstance(result, Done)
        if result.seconds:
            metrics.TOKENS.inc(result.tokens)
            metrics.TOKEN_RATE.observe(result.tokens / result.seconds)
        return Outcome(text=result.text, notice=result.notice)

    async def ask(self, request: AnyRequest, render: Renderer | None = None) -> Result:
        """Run a request, previewing its text by `render`. A stopped job gets the text so far."""
        text = ""

        async def follow() -> Result:
            nonlocal text
            async with aclosing(self.context.engine.generate(request)) as events:
                while isinstance(event := await anext(events), Chunk):
                    if event.offset <= len(text):
                        text = text[: event.offset] + event.text
                        self.preview = render(text) if render else self.preview
                    if not self._timed and not self.payload.background:
                        self._timed = True
                        metrics.FIRST_TEXT.observe(clock.time() - self.job.created)
                return event

        result = None if self.stop.is_set() else await race(follow(), self.stop.wait())
        if isinstance(result, Result):
            return result
        return Done(request.id, text, 0, 0.0) if text else Failed(request.id, STOPPED)

    async def note_sent(self, message_id: int) -> None:
        """Store that this job has sent this message."""
        job = self.job
        chat_id = self.chat.chat_id

        async def store() -> None:
            async with self.context.database.begin() as session:
                if chat_id != job.chat_id:
                    await moves.move(session, job.chat_id, chat_id)
                this = update(Job).where(Job.id == job.id)
                await session.execute(this.values(message_id=self.stream.message_id))
                await offers.shown_in(session, job.id, message_id)
                await self.on_sent(session, message_id)

        await with_retries(store)
        job.chat_id = chat_id
        job.message_id = self.stream.message_id


class UnreadablePayload(Payload):
    kind = "unreadable"


class UnreadableRunner(Runner[UnreadablePayload, Outcome]):
    """Stands in for a stored job that this version cannot read, so that it gets an apology."""

    uses_engine = False

    async def deliver(self, outcome: Outcome) -> None:
        await self.stream.finish(_(APOLOGY))


AnyRunner = Runner[Any, Any]
