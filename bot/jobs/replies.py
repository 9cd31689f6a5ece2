"""Continuing someone's text: in a chat, where it can be tried again, and in inline mode."""

from functools import partial

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from bot.delivery.buttons import Again, Button, More, Page, RewriteAs, keyboard
from bot.delivery.rendering import Text, continuation, literal
from bot.jobs.runner import O, Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.storage.tables import Reply
from bot.storage.values import MAX_ATTEMPTS, Attempt, SteeringSettings
from bot.stories.lines import MAX_TEXT
from bot.stories.showing import reading_label
from engine.api.brief import Brief
from engine.api.intents import OPENING_KINDS, Kind
from engine.api.messages import Prompt


class WritePayload(Payload):
    kind = "write"
    prompt: str
    steering: SteeringSettings
    reply: str | None = None  # the reply that this is another attempt at
    brief: Brief = Brief()
    typed: str | None = None  # the message that it was made of, and what that was taken for
    read_as: Kind | None = None


class InlinePayload(WritePayload):
    kind = "inline"


def text_after(reply: Reply, attempt: int, line: str = "") -> str:
    """A reply and a line that follows it, as the prompt for another."""
    return f"{reply.prompt}{reply.attempts[attempt].text} {line}".rstrip()[-MAX_TEXT:]


def page(reply: Reply) -> tuple[Text, InlineKeyboardMarkup | None]:
    """The attempt that is shown, and its buttons."""
    at, count = reply.shown, len(reply.attempts)
    actions: list[Button] = [(_("More"), More(reply.id, at)), (_("Again"), Again(reply.id))]
    paging = [(f"‹ {at}/{count}", Page(reply.id, at - 1))] if at else []
    paging += [(f"{at + 2}/{count} ›", Page(reply.id, at + 1))] if at + 1 < count else []
    kinds = [kind for kind in OPENING_KINDS if reply.typed and kind != reply.kind]
    readings = [(reading_label(kind), RewriteAs(kind, reply.id)) for kind in kinds]
    return continuation(reply.prompt, reply.attempts[at].text), keyboard(actions, paging, readings)


class ReplyRunner(Runner[WritePayload, O]):
    """Keeps its text as an attempt at a reply, for the buttons and /why."""

    async def record(self, session: AsyncSession, outcome: O) -> None:
        job, payload = self.job, self.payload
        if not outcome.failure:
            reply = await session.get(Reply, payload.reply or job.id) or Reply(
                id=payload.reply or job.id, user_id=job.user_id, chat_id=job.chat_id,
                thread_id=job.thread_id, prompt=payload.prompt, attempts=[],
            )  # fmt: skip
            if payload.typed:
                reply.typed, reply.kind = payload.typed, payload.read_as
            steering = outcome.applied(payload.steering)
            attempt = Attempt(text=outcome.text, steering=steering, brief=payload.brief)
            reply.attempts = [*reply.attempts, attempt][-MAX_ATTEMPTS:]
            reply.shown = len(reply.attempts) - 1
            session.add(reply)

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        own = update(Reply).where(Reply.id == (self.payload.reply or self.job.id))
        await session.execute(own.values(message_id=message_id))


class WriteRunner(ReplyRunner[Outcome]):
    payload_type, outcome_type = WritePayload, Outcome

    async def run(self) -> Outcome:
        prompt, params = self.payload.prompt, await self.params(self.payload.steering)
        show = partial(continuation, prompt)
        self.preview = show("") if self.payload.read_as == Kind.ACTION else None
        return await self.write(Prompt(prompt, brief=self.payload.brief), params, show)

    async def deliver(self, outcome: Outcome) -> None:
        async with self.context.database.begin() as session:
            reply = await session.get(Reply, self.payload.reply or self.job.id)
        if reply is None:
            return await super().deliver(outcome)
        text, markup = page(reply)
        if outcome.failure:
            text += literal("\n\n" + _(outcome.failure), "italic")
        await self.stream.finish(text + outcome.note, markup)


def inline_keyboard() -> InlineKeyboardMarkup | None:
    """Telegram lets a bot edit an inline message only if it has a keyboard.

    The button asks for a chat, since the kind that stays in the same one fails in channels.
    """
    button = InlineKeyboardButton(_("Write your own"), switch_inline_query="")
    return InlineKeyboardMarkup([[button]])


class InlineRunner(WriteRunner):
    payload_type = InlinePayload

    def preview_keyboard(self) -> InlineKeyboardMarkup | None:
        return inline_keyboard()

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        """The chat is unknown, so there is no reply to come back to."""

    async def deliver(self, outcome: Outcome) -> None:
        text = "\n\n" + _(outcome.failure) if outcome.failure else outcome.text
        await self.stream.finish(continuation(self.payload.prompt, text), inline_keyboard())
