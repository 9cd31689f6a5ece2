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
_RESERVED = 2  # slots of a group's burst that a flow beyond its own rate may not use
_MAX_PENALTY_SECONDS = 60  # how long a flow's past messages can count against it


class RateLimitArgs(NamedTuple):
    """What a `Destination` passes to the rate limiter with each call."""

    fairness_key: Hashable = None  # the person or story whose share of the chat the call uses
    optional: bool = False  # True for a preview, which is not retried after a 429


def inline_key(inline_id: str) -> int:
    """Return a stand-in chat id for an inline message. It is negative, so paced as a group."""
    return -1 - abs(hash(inline_id))


@dataclass(eq=False)
class _Flow:
    """The calls to one chat that share a fairness key."""

    usage: RateLimit = field(default_factory=lambda: RateLimit(8.0, 3))
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    calls: int = 0  # waiting or in flight

    @property
    def is_idle(self) -> bool:
        return not self.calls and self.usage.is_full


class _Chat:
    """Fair queuing in one chat: the waiting flow with the least recent usage goes next."""

    def __init__(self, private: bool) -> None:
        # One message a second in private, and at most 20 in any minute in a group.
        self.limit = RateLimit(1.0, 3) if private else RateLimit(4.0, 5)
        self.reserved = 0 if private else _RESERVED
        self.flows: dict[Hashable, _Flow] = {}
        self.waiting: list[_Flow] = []

    @property
    def is_idle(self) -> bool:
        return self.limit.is_full and all(flow.is_idle for flow in self.flows.values())

    def flow(self, key: Hashable) -> _Flow:
        """Return the flow with this fairness key, and forget the idle ones."""
        self.flows = {other: flow for other, flow in self.flows.items() if not flow.is_idle}
        return self.flows.setdefault(key, _Flow())

    async def take_turn(self, flow: _Flow, *, optional: bool) -> None:
        self.waiting.append(flow)
        try:
            while True:
                flow.woken.clear()
                if flow is not self._next():
                    await flow.woken.wait()
                elif delay := self.limit.delay(self.reserved if flow.usage.delay() else 0):
                    await clock.wait(flow.woken, delay)
                else:
                    break
            self.limit.reserve()
            if not optional and flow.usage.delay() < _MAX_PENALTY_SECONDS:
                flow.usage.reserve()
        finally:
            self.waiting.remove(flow)
            if self.waiting:
                self._next().woken.set()

    def _next(self) -> _Flow:
        return min(self.waiting, key=lambda flow: flow.usage.full_at)


class ChatRateLimiter(BaseRateLimiter[RateLimitArgs]):
    def __init__(self) -> None:
        self._global = RateLimit(1 / 25, 5)  # at most 30 in any second
        self._chats: dict[int, _Chat] = {}

    async def initialize(self) -> None:
        """There is nothing to open."""

    async def shutdown(self) -> None:
        """There is nothing to close."""

    def has_room(self, chat_id: int) -> bool:
        """Whether an optional call would still leave capacity for required ones."""
        chat = self._chat(chat_id)
        return not (chat.waiting or chat.limit.delay(2) or self._global.delay(3))

    async def process_request(
        self,
        callback: Callable[..., Coroutine[Any, Any, Any]],
        args: Any,
        kwargs: dict[str, Any],
        endpoint: str,
        data: dict[str, Any],
        rate_limit_args: RateLimitArgs | None,
    ) -> Any:
        if not endpoint.startswith(("send", "edit")):
            return await callback(*args, **kwargs)
        call = rate_limit_args or RateLimitArgs()
        chat = self._chat(data.get("chat_id") or inline_key(data["inline_message_id"]))
        flow = chat.flow(call.fairness_key)
        flow.calls += 1
        try:
            async with flow.in_order:
                for retries_left in reversed(range(1 if call.optional else _MAX_RETRIES + 1)):
                    if endpoint != "sendChatAction":
                        await chat.take_turn(flow, optional=call.optional)
                    await clock.sleep(self._global.reserve())
                    try:
                        return await callback(*args, **kwargs)
                    except RetryAfter as error:
                        chat.limit.pause(retry_seconds(error))
                        if not retries_left:
                            raise
        finally:
            flow.calls -= 1

    def _chat(self, chat_id: int) -> _Chat:
        if chat_id not in self._chats:
            if len(self._chats) % 256 == 255:
                self._chats = {key: chat for key, chat in self._chats.items() if not chat.is_idle}
            self._chats[chat_id] = _Chat(private=chat_id > 0)
        return self._chats[chat_id]
