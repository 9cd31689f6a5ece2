"""Stores updates as they came, before Telegram is told that we have them, and then handles them.

Nothing in one update can stop the others: each is parsed once stored, in a task of its own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from sqlalchemy import select, update

from bot.core import metrics
from bot.core.retry import with_retries
from bot.core.tasks import race, supervised
from bot.storage.database import Database
from bot.storage.tables import Json, StoredUpdate

log = logging.getLogger(__name__)

# Takes an update, its key, and a callback to call once the chat's next update may be handled.
UpdateHandler = Callable[[Json, str, Callable[[], None]], Awaitable[None]]


def update_id(raw: Any) -> int | None:
    return _number(raw, "update_id")


def _number(value: Any, *path: str) -> int | None:
    """Return the 64-bit integer at this path in an unvalidated update, or None."""
    with suppress(KeyError, TypeError):
        for name in path:
            value = value[name]
        return value if type(value) is int and abs(value) < 2**63 else None
    return None


def _first(raw: Json, *paths: tuple[str, ...]) -> int | None:
    """Return the first id at any of these paths in the update's content, such as its message."""
    found = (_number(content, *path) for content in raw.values() for path in paths)
    return next(filter(None, found), None)


class Inbox:
    def __init__(self, database: Database, bot_id: int, handle: UpdateHandler) -> None:
        self._database = database
        self._bot_id = bot_id
        self._handle = handle
        self._storing = asyncio.Lock()  # a webhook may bring one update twice at once
        self._queue = asyncio.Queue[tuple[int, str, Json]]()
        self._open: set[int] = set()  # updates that are stored, and not yet marked as handled
        self._handled: set[int] = set()  # open updates whose handler has finished
        self._any_handled = asyncio.Event()
        # For each chat, the event that lets its next update go. It lives as long as its update.
        self._last_in_chat = WeakValueDictionary[int | None, asyncio.Event]()

    async def put(self, updates: list[Json]) -> None:
        """Store the updates and queue them for handling. Repeats are dropped."""
        by_id = {number: raw for raw in updates if (number := update_id(raw)) is not None}
        try:
            async with self._storing:
                self._enqueue(await with_retries(partial(self._store, by_id)))
        except Exception:
            for number, raw in by_id.items():
                if len(by_id) > 1:  # retry one by one, to isolate the update that fails
                    await self.put([raw])
                else:
                    log.exception("Update %s cannot be stored, and is handled anyway.", number)
                    self._enqueue([self._row(number, raw)])

    async def resume(self) -> None:
        """Queue the updates that were stored, and not yet handled, when the bot last stopped."""
        unhandled = self._ours().where(StoredUpdate.payload.is_not(None))
        async with self._database.begin() as session:
            order = (StoredUpdate.received, StoredUpdate.update_id)
            self._enqueue(list(await session.scalars(unhandled.order_by(*order))))

    async def serve(self) -> None:
        await race(self._dispatch(), supervised(self._mark_handled, "database"))

    async def settled(self) -> None:
        while self._open:
            await asyncio.sleep(0.02)

    def _ours(self) -> Any:
        return select(StoredUpdate).where(StoredUpdate.bot_id == self._bot_id)

    def _row(self, number: int, raw: Json) -> StoredUpdate:
        sender = _first(raw, ("sender_chat", "id"), ("from", "id"))
        return StoredUpdate(
            bot_id=self._bot_id, update_id=number, key=uuid4().hex, user_id=sender, payload=raw
        )

    async def _store(self, by_id: dict[int, Json]) -> list[StoredUpdate]:
        async with self._database.begin() as session:
            found = await session.scalars(self._ours().where(StoredUpdate.update_id.in_(by_id)))
            known = {row.update_id: row for row in found}
            rows = [known.get(number) or self._row(number, raw) for number, raw in by_id.items()]
            session.add_all(rows)
        return rows

    def _enqueue(self, rows: list[StoredUpdate]) -> None:
        for row in rows:
            if row.payload is not None and row.update_id not in self._open:
                self._open.add(row.update_id)
                self._queue.put_nowait((row.update_id, row.key, row.payload))

    async def _dispatch(self) -> None:
        """Handle different chats concurrently, and the updates of one chat in order.

        An update starts as soon as the last waits for Telegram, so a slow answer holds up no one.
        """
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._serve_one(*await self._queue.get()))
                await asyncio.sleep(0)  # a flood of updates must not stall the other tasks

    async def _serve_one(self, number: int, key: str, raw: Json) -> None:
        chat = _first(raw, ("chat", "id"), ("message", "chat", "id"), ("from", "id"))
        before = self._last_in_chat.get(chat)
        self._last_in_chat[chat] = own = asyncio.Event()
        try:
            if before:
                await before.wait()
            await self._handle(raw, key, own.set)
        except Exception:
            metrics.ERRORS.labels("bot").inc()
            log.exception("Update %s cannot be read, and is skipped.", number)
        finally:
            own.set()
        self._handled.add(number)
        self._any_handled.set()

    async def _mark_handled(self) -> None:
        """Erase the payloads of handled updates, in batches, so that a flood costs few commits."""

        async def mark(numbers: list[int]) -> None:
            these = (StoredUpdate.bot_id == self._bot_id) & StoredUpdate.update_id.in_(numbers)
            async with self._database.begin() as session:
                await session.execute(
                    update(StoredUpdate).where(these).values(payload=None, user_id=None)
                )

        while await self._any_handled.wait():
            numbers = list(self._handled)[:1000]
            await with_retries(partial(mark, numbers))
            async with self._storing:  # or a repeat that is being stored could pass for a new one
                self._handled.difference_update(numbers)
                self._open.difference_update(numbers)
            if not self._handled:
                self._any_handled.clear()
