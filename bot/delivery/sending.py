"""Sends and edits messages, and retries after Telegram's transient errors."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from telegram import InlineKeyboardMarkup, LinkPreviewOptions, ReplyParameters
from telegram.error import BadRequest, ChatMigrated, RetryAfter, TelegramError
from telegram.ext import ExtBot

from bot.core.retry import Backoff
from bot.delivery.pacing import ChatRateLimiter, RateLimitArgs, inline_key
from bot.delivery.rendering import Text, as_text
from bot.delivery.transport import REFUSALS, HttpError, trouble_of
from bot.locale.i18n import N_, _

T = TypeVar("T")
Keyboard = InlineKeyboardMarkup | None

APOLOGY = N_("Sorry, something went wrong. Please try again.")
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_TRIES = 9  # about a minute, after which the fault may lie with the call and not with Telegram
_TRIES_IF_REJECTED = 4  # after a 4xx status such as 413, which blames the call


class Undeliverable(Exception):
    """A call keeps failing while others get through. An apology has been sent instead."""


@dataclass
class Destination:
    """A chat, or one topic of a forum, and the message being answered there.

    A call that is `optional` is made once. Any other is repeated until Telegram answers it, or
    until an apology gets through where it does not.
    """

    bot: ExtBot[Any]
    chat_id: int
    thread_id: int | None = None
    reply_to: int | None = None
    inline_id: str | None = None  # in inline mode, the one message that can be edited
    fairness_key: Hashable = None  # the person or story that the rate limiter charges
    on_call: Callable[[], None] = lambda: None  # called before each wait for Telegram
    has_called: bool = False  # once it has, running the handler again could repeat a message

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
        return await self._attempt(lambda: self._send(text, markup, optional), optional)

    async def _send(self, text: Text, markup: Keyboard, optional: bool) -> int:
        content = self._content(text, markup, optional)
        return (await self.bot.send_message(text=str(text), **self._destination(), **content)).id

    async def edit(
        self,
        message_id: int | None,
        text: Text | str,
        markup: Keyboard = None,
        *,
        optional: bool = False,
    ) -> bool:
        """Edit a message, and return False if it is gone."""
        chat_id = self.chat_id
        page = next(as_text(text).pages())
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

    async def delete(self, message_id: int) -> None:
        """Delete a message. Telegram's refusal, as after two days, is ignored."""
        chat_id = self.chat_id
        with suppress(BadRequest, ChatMigrated):
            await self._attempt(lambda: self.bot.delete_message(chat_id, message_id), False)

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

    async def roll(self) -> int:
        """Have Telegram throw a die in the chat, and return its face."""
        pacing = self._pacing(optional=False)
        sent = await self._attempt(
            lambda: self.bot.send_dice(**self._destination(), rate_limit_args=pacing), False
        )
        assert sent.dice is not None
        return sent.dice.value

    async def react(self, emoji: str) -> bool:
        """React to the message being answered. False on failure, as where reactions are off."""
        with suppress(TelegramError):
            return await self.bot.set_message_reaction(self.chat_id, self.reply_to or 0, emoji)
        return False

    async def file(self, name: str, content: bytes, caption: str | None = None) -> None:
        send: Any = self.bot.send_photo if name.endswith(".png") else self.bot.send_document
        kind = "photo" if name.endswith(".png") else "document"
        fields: dict[str, Any] = {kind: content, "filename": name, "caption": caption}
        fields["rate_limit_args"] = self._pacing(optional=False)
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

    def _pacing(self, optional: bool) -> RateLimitArgs | None:
        return RateLimitArgs(self.fairness_key, optional) if self.bot.rate_limiter else None

    async def _attempt(self, call: Callable[[], Awaitable[T]], optional: bool) -> T:
        self.has_called = True
        self.on_call()
        if optional:
            return await call()
        apologized = False
        with Backoff("answers", "telegram") as backoff:
            while True:
                try:
                    return await call()
                except ChatMigrated as error:
                    if self.chat_id == error.new_chat_id:
                        raise
                    self.chat_id, self.reply_to = error.new_chat_id, None
                except REFUSALS:
                    raise
                except TelegramError as error:
                    if apologized:  # the apology got through and this did not, so it is no outage
                        raise Undeliverable from error
                    await backoff.wait(trouble_of(error))
                    rejected = isinstance(error, HttpError) and 400 <= error.status < 500
                    tries = _TRIES_IF_REJECTED if rejected else _TRIES
                    if backoff.failures >= tries and not isinstance(error, RetryAfter):
                        apologized = await self._apologize()

    async def _apologize(self) -> bool:
        """Try once to send the apology, and return whether it got through."""
        text = as_text(_(APOLOGY))
        with suppress(TelegramError):
            if self.inline_id:
                return await self.edit(None, text, optional=True)
            return bool(await self._send(text, None, optional=False))
        return False
