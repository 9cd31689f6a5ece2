"""Stores each update before Telegram is told that we have it."""

import asyncio
from typing import Any
from uuid import uuid4

from sqlalchemy import select, update
from telegram import Update
from telegram.ext import ExtBot

from bot.core.retry import with_retries
from bot.storage.database import Database
from bot.storage.tables import StoredUpdate


class Inbox(asyncio.Queue[object]):
    """PTB's update queue. PTB confirms an update only once `put` has returned."""

    def __init__(self, database: Database, bot_id: int) -> None:
        super().__init__()
        self._database, self._bot_id = database, bot_id
        self._storing = asyncio.Lock()  # a webhook may bring one update twice at once
        self.keys: dict[int, str] = {}  # of the updates that are not yet handled

    async def put(self, item: object) -> None:
        async with self._storing:
            if not isinstance(item, Update) or await with_retries(lambda: self._store(item)):
                self.put_nowait(item)

    async def _store(self, item: Update) -> bool:
        """False for an update that has come before."""
        async with self._database.begin() as session:
            stored = await session.get(StoredUpdate, (self._bot_id, item.update_id))
            if stored is None:
                sender = item.effective_sender
                stored = StoredUpdate(
                    bot_id=self._bot_id,
                    update_id=item.update_id,
                    key=uuid4().hex,
                    user_id=sender.id if sender else None,
                    payload=item.to_dict(),
                )
                session.add(stored)
        if stored.payload is None or item.update_id in self.keys:
            return False
        self.keys[item.update_id] = stored.key
        return True

    async def resume(self, bot: ExtBot[Any]) -> None:
        """Queue the updates that were stored, and not yet handled, when the bot last stopped."""
        unhandled = (StoredUpdate.bot_id == self._bot_id) & StoredUpdate.payload.is_not(None)
        async with self._database.begin() as session:
            for stored in await session.scalars(
                select(StoredUpdate).where(unhandled).order_by(StoredUpdate.received)
            ):
                self.keys[stored.update_id] = stored.key
                self.put_nowait(Update.de_json(stored.payload or {}, bot))

    async def handled(self, update_id: int) -> None:
        this = (StoredUpdate.bot_id == self._bot_id) & (StoredUpdate.update_id == update_id)
        async with self._database.begin() as session:
            await session.execute(
                update(StoredUpdate).where(this).values(payload=None, user_id=None)
            )
        self.keys.pop(update_id, None)
