"""Keeps calls within Telegram's limits, so that no chat or person holds up another."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from telegram.error import RetryAfter
from telegram.ext import BaseRateLimiter

from bot.core import clock
from bot.core.rate_limit import RateLimit
from bot.delivery.transport import retry_seconds

_MAX_RETRIES = 10
_RESERVED = 2  # of a group's burst, which neither previews nor a busy payer may use
_LONGEST_DEBT = 60  # seconds for which a payer's past messages count against it


class Charge(NamedTuple):
    """The `rate_limit_args` of a call."""

    payer: Hashable = None  # the person or the story whose share of the chat it uses
    optional: bool = False  # whether it is a preview, which is not repeated after a 429


def inline_key(inline_id: str) -> int:
    """Stands for the unknown chat of a message sent in inline mode, which is paced as a group."""
    return -1 - abs(hash(inline_id))


@dataclass(eq=False)
class _Payer:
    usage: RateLimit = field(default_factory=lambda: RateLimit(8.0, 3))  # beyond it, it is busy
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    calls: int = 0  # that are waiting or under way


class _Chat:
    """Fair queuing: of the payers that wait, the one that has sent the least of late goes next."""

    def __init__(self, private: bool) -> None:
        # A second's pace in private, and at most 20 in any minute in a group.
        self.limit = RateLimit(1.0, 3) if private else RateLimit(4.0, 5)
        self.reserved = 0 if private else _RESERVED
        self.payers: dict[Hashable, _Payer] = {}
        self.waiting: list[_Payer] = []

    def is_idle(self) -> bool:
        self.payers = {k: p for k, p in self.payers.items() if p.calls or not p.usage.is_full}
        return not self.payers and self.limit.is_full

    async def take_turn(self, payer: _Payer, *, optional: bool) -> None:
        self.waiting.append(payer)
        try:
            while True:
                payer.woken.clear()
                if payer is not self._next():
                    await payer.woken.wait()
                elif delay := self.limit.delay(self.reserved if payer.usage.delay() else 0):
                    await clock.wait(payer.woken, delay)
                else:
                    break
            self.limit.reserve()
            if not optional and payer.usage.delay() < _LONGEST_DEBT:
                payer.usage.reserve()
        finally:
            self.waiting.remove(payer)
            if self.waiting:
                self._next().woken.set()

    def _next(self) -> _Payer:
        return min(self.waiting, key=lambda payer: payer.usage.full_at)


class ChatRateLimiter(BaseRateLimiter[Charge]):
    def __init__(self) -> None:
        self._everyone = RateLimit(1 / 25, 5)  # at most 30 in any second
        self._chats: dict[int, _Chat] = {}

    async def initialize(self) -> None:
        """There is nothing to open."""

    async def shutdown(self) -> None:
        """There is nothing to close."""

    def has_room(self, chat_id: int) -> bool:
        """Whether an optional call would leave room for the ones that matter."""
        chat = self._chat(chat_id)
        return not (chat.waiting or chat.limit.delay(2) or self._everyone.delay(3))

    async def process_request(
        self,
        callback: Callable[..., Coroutine[Any, Any, Any]],
        args: Any,
        kwargs: dict[str, Any],
        endpoint: str,
        data: dict[str, Any],
        rate_limit_args: Charge | None,
    ) -> Any:
        if not endpoint.startswith(("send", "edit")):
            return await callback(*args, **kwargs)
        charge = rate_limit_args or Charge()
        chat = self._chat(data.get("chat_id") or inline_key(data["inline_message_id"]))
        chat.is_idle()  # which drops the payers that have left
        payer = chat.payers.setdefault(charge.payer, _Payer())
        payer.calls += 1
        try:
            async with payer.in_order:
                for retries_left in reversed(range(1 if charge.optional else _MAX_RETRIES + 1)):
                    if endpoint != "sendChatAction":
                        await chat.take_turn(payer, optional=charge.optional)
                    await clock.sleep(self._everyone.reserve())
                    try:
                        return await callback(*args, **kwargs)
                    except RetryAfter as error:
                        chat.limit.pause(retry_seconds(error))
                        if not retries_left:
                            raise
        finally:
            payer.calls -= 1

    def _chat(self, chat_id: int) -> _Chat:
        if chat_id not in self._chats:
            if len(self._chats) % 256 == 255:
                self._chats = {key: chat for key, chat in self._chats.items() if not chat.is_idle()}
            self._chats[chat_id] = _Chat(private=chat_id > 0)
        return self._chats[chat_id]
