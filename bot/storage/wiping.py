"""Purges deleted rows from the database's files, by rewriting those files.

In SQLite, deleted rows linger in the write-ahead log. Even with `secure_delete`, copies also stay
in pages whose rows were once moved. PostgreSQL's plain VACUUM leaves such copies too.
"""

import asyncio
import sqlite3
from typing import Any
from uuid import uuid4

from sqlalchemy import delete, select, text
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

from bot.core import clock
from bot.core.retry import with_retries
from bot.storage.database import BUSY_SECONDS, Database
from bot.storage.tables import Base, Wipe

_TRUNCATE_WAL = "PRAGMA wal_checkpoint(TRUNCATE)"  # gives 1 if a reader is in the way
_OLDER_TRANSACTIONS = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    AND greatest(age(backend_xmin), age(backend_xid)) >= (SELECT min(age(xmin)) FROM wipes)"""
_LOCK_NOT_AVAILABLE = "55P03"
_RETRY_SECONDS = 2
_COOLDOWN = 10  # the pause after a wipe, in multiples of its duration


class Wiper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._engine = database.kw["bind"]
        self._wanted = asyncio.Event()
        self.clean = asyncio.Event()

    def note(self, session: AsyncSession) -> None:
        """Call this in the transaction that deletes, so that the wipe outlives a restart."""
        session.add(Wipe(id=uuid4().hex))

    def start(self) -> None:
        """Call after the deleting transaction commits. `clean` is set when the wipe is done."""
        self.clean.clear()
        self._wanted.set()

    async def serve(self) -> None:
        """Do any wipe that is due, and return when another is requested."""
        self._wanted.clear()
        began = clock.monotonic()
        while not await with_retries(self._wipe):
            await clock.sleep(_RETRY_SECONDS)
            began = clock.monotonic()
        if not self._wanted.is_set():
            self.clean.set()
        await clock.sleep(min(60, _COOLDOWN * (clock.monotonic() - began)))
        await self._wanted.wait()

    async def _wipe(self) -> bool:
        """Do the due wipes. Return False if another process's read keeps deleted rows alive."""
        async with self._database.begin() as session:
            due = list(await session.scalars(select(Wipe.id)))
        if not due:
            return True
        rewrite = _rewrite_sqlite if self._engine.dialect.name == "sqlite" else _rewrite_postgresql
        async with self._engine.connect() as connection:
            if not await rewrite(connection):
                return False
        async with self._database.begin() as session:
            await session.execute(delete(Wipe).where(Wipe.id.in_(due)))
        return True


async def _rewrite_sqlite(connection: AsyncConnection) -> bool:
    raw: Any = (await connection.get_raw_connection()).driver_connection

    async def first(statement: str) -> Any:
        try:
            return next(iter(await raw.execute_fetchall(statement)), [None])[0]
        except sqlite3.OperationalError as error:  # a full disk, say
            raise OperationalError(statement, None, error) from None

    await first("PRAGMA busy_timeout = 0")
    try:
        if await first(_TRUNCATE_WAL):
            return False
        await first("VACUUM")
        return not await first(_TRUNCATE_WAL)
    finally:
        await first(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")


async def _rewrite_postgresql(connection: AsyncConnection) -> bool:
    """Run VACUUM FULL. It waits only briefly for a lock, since other queries queue behind it."""
    await connection.execution_options(isolation_level="AUTOCOMMIT")
    if await connection.scalar(text(_OLDER_TRANSACTIONS)):
        return False
    await connection.execute(text("SET lock_timeout = '1s'"))
    try:
        await connection.execute(text(f"VACUUM (FULL, ANALYZE) {', '.join(Base.metadata.tables)}"))
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
            raise
        return False
    finally:
        await connection.execute(text("RESET lock_timeout"))
    return True
