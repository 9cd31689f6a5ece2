"""Removes what has been deleted from SQLite's files.

Deleted rows linger in the write-ahead log. Even with `secure_delete`, copies also stay in pages
whose rows were once moved, so the file is written afresh.
"""

import asyncio
import sqlite3
from typing import Any

from sqlalchemy import text
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.core.retry import with_retries
from bot.storage.database import BUSY_SECONDS, Database

_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"  # gives 1 if a reader is in the way
_RETRY_SECONDS = 2
_REST = 10  # times as long as a wipe took, before the next, so that no one can stall the others


class Wiper:
    def __init__(self, database: Database) -> None:
        self._engine = database.kw["bind"]
        self._needed = self._engine.dialect.name == "sqlite"
        self._wanted, self.clean = asyncio.Event(), asyncio.Event()

    async def note(self, session: AsyncSession) -> None:
        """Call this in the transaction that deletes, so that the wipe outlives a restart."""
        if self._needed:
            await session.execute(text("PRAGMA user_version = 1"))

    def start(self) -> None:
        """And this after it. `clean` is set once the wipe is done."""
        self.clean.clear()
        self._wanted.set()

    async def serve(self) -> None:
        """Does any wipe that is due, and returns when another is."""
        self._wanted.clear()
        began = clock.monotonic()
        while self._needed and not await with_retries(self._wipe):
            await clock.sleep(_RETRY_SECONDS)
            began = clock.monotonic()
        if not self._wanted.is_set():
            self.clean.set()
        await clock.sleep(min(60, _REST * (clock.monotonic() - began)))
        await self._wanted.wait()

    async def _wipe(self) -> bool:
        """False, at once, if another process is reading, since it keeps the old pages alive."""
        async with self._engine.connect() as connection:
            raw: Any = (await connection.get_raw_connection()).driver_connection

            async def first(statement: str) -> Any:
                try:
                    return next(iter(await raw.execute_fetchall(statement)), [None])[0]
                except sqlite3.OperationalError as error:  # a full disk, say
                    raise OperationalError(statement, None, error) from None

            if not await first("PRAGMA user_version"):
                return True
            await first("PRAGMA busy_timeout = 0")
            try:
                if await first(_EMPTY_LOG):
                    return False
                await first("VACUUM")
                if await first(_EMPTY_LOG):
                    return False
                await first("PRAGMA user_version = 0")
                return True
            finally:
                await first(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
