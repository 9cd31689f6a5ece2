"""Keeps calls within Telegram's limits, chat by chat, so that one chat never holds up another."""

from collections.abc import Callable, Coroutine
from typing import Any

from telegram.error import RetryAfter
from telegram.ext import BaseRateLimiter

from bot.core import clock
from bot.core.rate_limit import RateLimit

_MAX_RETRIES = 10


def inline_key(inline_id: str) -> int:
    """Stands for the unknown chat of a message sent in inline mode, which is paced as a group."""
    return -1 - abs(hash(inline_id))


class ChatRateLimiter(BaseRateLimiter[bool]):
    """A call made with `rate_limit_args=True` is optional, and is not repeated after a 429."""

    def __init__(self) -> None:
        self._everyone = RateLimit(1 / 25, 5)  # at most 30 in any second
        self._chats: dict[int, RateLimit] = {}

    async def initialize(self) -> None:
        """There is nothing to open."""

    async def shutdown(self) -> None:
        """There is nothing to close."""

    def has_room(self, chat_id: int) -> bool:
        """Whether an optional call would leave room for the ones that matter."""
        chat, now = self._chat(chat_id), clock.monotonic()
        spare = 0 if chat_id > 0 else 2 * chat.interval
        return (
            chat.full_at <= now + spare and self._everyone.full_at <= now + self._everyone.interval
        )

    async def process_request(
        self,
        callback: Callable[..., Coroutine[Any, Any, Any]],
        args: Any,
        kwargs: dict[str, Any],
        endpoint: str,
        data: dict[str, Any],
        rate_limit_args: bool | None,
    ) -> Any:
        chat_id = None
        if endpoint.startswith(("send", "edit")):
            chat_id = data.get("chat_id") or inline_key(data["inline_message_id"])
        retries = 0 if rate_limit_args else _MAX_RETRIES
        while True:
            if chat_id is not None:
                if endpoint != "sendChatAction":
                    await clock.sleep(self._chat(chat_id).reserve())
                await clock.sleep(self._everyone.reserve())
            try:
                return await callback(*args, **kwargs)
            except RetryAfter as error:
                wait = error.retry_after
                seconds = wait if isinstance(wait, int) else wait.total_seconds()
                if chat_id is not None:
                    self._chat(chat_id).pause(seconds)
                if not retries:
                    raise
                retries -= 1
                await clock.sleep(seconds)

    def _chat(self, chat_id: int) -> RateLimit:
        if chat_id not in self._chats:
            if len(self._chats) % 256 == 255:
                self._chats = {key: chat for key, chat in self._chats.items() if not chat.is_full}
            # A second's pace in private, and at most 20 in any minute in a group.
            self._chats[chat_id] = RateLimit(1.0, 3) if chat_id > 0 else RateLimit(4.0, 5)
        return self._chats[chat_id]
