"""Continuing someone's text: in a chat, where it can be tried again, and in inline mode."""

from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from bot.delivery.rendering import Text, continuation, inert, keyboard
from bot.i18n import _
from bot.jobs.work import Work, as_outcome
from bot.storage.tables import Json, Reply

MOST_ATTEMPTS = 20  # kept for one reply


def page(reply: Reply) -> tuple[Text, InlineKeyboardMarkup]:
    """The attempt that is shown, and its buttons."""
    at, count = reply.shown, len(reply.attempts)
    actions = [(_("More"), f"more:{reply.id}:{at}"), (_("Again"), f"again:{reply.id}")]
    paging = [(f"‹ {at}/{count}", f"page:{reply.id}:{at - 1}")] if at else []
    paging += [(f"{at + 2}/{count} ›", f"page:{reply.id}:{at + 1}")] if at + 1 < count else []
    return continuation(reply.prompt, reply.attempts[at]["text"]), keyboard(actions, paging)


class Continuing(Work):
    """details: `prompt`, `steering`, and `reply` if this is another attempt at one."""

    @property
    def reply_id(self) -> str:
        return str(self.job.details.get("reply", self.job.id))

    async def write(self) -> Json:
        prompt, steering = self.job.details["prompt"], self.job.details["steering"]
        return as_outcome(
            await self.generate(prompt, steering, lambda text: continuation(prompt, text))
        )

    async def record(self, session: AsyncSession, outcome: Json) -> None:
        if "text" not in outcome:
            return
        job = self.job
        reply = await session.get(Reply, self.reply_id) or Reply(
            id=self.reply_id, user_id=job.user_id, chat_id=job.chat_id, thread_id=job.thread_id,
            prompt=job.details["prompt"], attempts=[],
        )  # fmt: skip
        attempt = {"text": outcome["text"], "steering": job.details["steering"]}
        reply.attempts = [*reply.attempts, attempt][-MOST_ATTEMPTS:]
        reply.shown = len(reply.attempts) - 1
        session.add(reply)

    async def deliver(self, outcome: Json) -> None:
        async with self.shop.database.begin() as session:
            reply = await session.get(Reply, self.reply_id)
        if reply is None:
            return await self.stream.finish(inert(_(outcome["failure"])))
        text, buttons = page(reply)
        if "failure" in outcome:
            text += inert("\n\n" + _(outcome["failure"]), "italic")
        await self.stream.finish(text, buttons)


def inline_buttons() -> InlineKeyboardMarkup:
    """Telegram lets a bot edit an inline message only if it has a keyboard."""
    button = InlineKeyboardButton(_("Write your own"), switch_inline_query_current_chat="")
    return InlineKeyboardMarkup([[button]])


class Inline(Continuing):
    """The chat is unknown, so nothing is kept."""

    def buttons_meanwhile(self) -> InlineKeyboardMarkup:
        return inline_buttons()

    async def record(self, session: AsyncSession, outcome: Json) -> None:
        """There is no reply to come back to."""

    async def deliver(self, outcome: Json) -> None:
        text = outcome.get("text") or "\n\n" + _(outcome["failure"])
        await self.stream.finish(continuation(self.job.details["prompt"], text), inline_buttons())
