"""Sends and edits messages, and rides out Telegram's everyday errors."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from telegram import InlineKeyboardMarkup, LinkPreviewOptions, ReplyParameters
from telegram.error import BadRequest, ChatMigrated
from telegram.ext import ExtBot

from bot.core.retry import with_retries
from bot.delivery.pacing import ChatRateLimiter, inline_key
from bot.delivery.rendering import Text, as_text

T = TypeVar("T")
Keyboard = InlineKeyboardMarkup | None

_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)


@dataclass
class Destination:
    """A chat, or one topic of a forum, and the message being answered there.

    A call that is `optional` is made once. Any other is repeated until Telegram answers it.
    """

    bot: ExtBot[Any]
    chat_id: int
    thread_id: int | None = None
    reply_to: int | None = None
    inline_id: str | None = None  # in inline mode, the one message that can be edited

    @property
    def key(self) -> tuple[int, int | None]:
        return self.chat_id, self.thread_id

    @property
    def private(self) -> bool:
        return self.chat_id > 0 and not self.inline_id

    @property
    def has_room(self) -> bool:
        """Whether the rate limit can spare an optional call."""
        limiter = self.bot.rate_limiter
        key = inline_key(self.inline_id) if self.inline_id else self.chat_id
        return not isinstance(limiter, ChatRateLimiter) or limiter.has_room(key)

    async def say(self, text: Text | str, markup: Keyboard = None) -> int:
        """Send a text of any length. Returns the id of its last message, which has the buttons."""
        *pages, last = as_text(text).pages()
        for page in pages:
            await self.send(page)
        return await self.send(last, markup)

    async def send(self, text: Text, markup: Keyboard = None, *, optional: bool = False) -> int:
        async def call() -> int:
            message = await self.bot.send_message(
                text=str(text), **self._destination(), **self._content(text, markup, optional)
            )
            return message.message_id

        return await self._attempt(call, optional)

    async def edit(
        self,
        message_id: int | None,
        text: Text | str,
        markup: Keyboard = None,
        *,
        optional: bool = False,
    ) -> bool:
        """False if the message is gone."""
        chat_id, page = self.chat_id, next(as_text(text).pages())
        where: dict[str, Any] = {"chat_id": chat_id, "message_id": message_id}
        if self.inline_id:
            where = {"inline_message_id": self.inline_id}

        async def call() -> bool:
            if self.chat_id != chat_id:
                return False  # message ids do not carry over to the supergroup
            try:
                await self.bot.edit_message_text(
                    str(page), **where, **self._content(page, markup, optional)
                )
            except BadRequest as error:
                return "not modified" in error.message.lower()
            return True

        return await self._attempt(call, optional)

    async def draft(self, draft_id: int, text: Text) -> None:
        await self.bot.send_message_draft(
            self.chat_id, draft_id, str(text), self.thread_id, entities=text.entities,
            rate_limit_args=self._pacing(optional=True),
        )  # fmt: skip

    async def typing(self) -> None:
        pacing = self._pacing(optional=True)
        await self.bot.send_chat_action(
            self.chat_id, "typing", self.thread_id, rate_limit_args=pacing
        )

    async def file(self, name: str, content: bytes, caption: str | None = None) -> None:
        send: Any = self.bot.send_photo if name.endswith(".png") else self.bot.send_document
        kind = "photo" if name.endswith(".png") else "document"
        fields = {kind: content, "filename": name, "caption": caption}
        await self._attempt(lambda: send(**self._destination(), **fields), optional=False)

    def _destination(self) -> dict[str, Any]:
        quoted = self.reply_to and ReplyParameters(self.reply_to, allow_sending_without_reply=True)
        where = {"chat_id": self.chat_id, "message_thread_id": self.thread_id}
        return where | {"reply_parameters": quoted}

    def _content(self, text: Text, markup: Keyboard, optional: bool) -> dict[str, Any]:
        return {
            "entities": text.entities,
            "reply_markup": markup,
            "link_preview_options": _NO_PREVIEW,
            "rate_limit_args": self._pacing(optional),
        }

    def _pacing(self, optional: bool) -> bool | None:
        return True if optional and self.bot.rate_limiter else None

    async def _attempt(self, call: Callable[[], Awaitable[T]], optional: bool) -> T:
        if optional:
            return await call()
        try:
            return await with_retries(call)
        except ChatMigrated as error:
            self.chat_id, self.reply_to = error.new_chat_id, None
            return await with_retries(call)
