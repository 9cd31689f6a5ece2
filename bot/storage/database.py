"""Opens the database, and brings it up to date."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import (
    AsyncEngine,
    AsyncSession,
    async_sessionmaker,
    create_async_engine,
)

from engine.api.errors import InputError

# The wheel puts the migrations beside this file. A checkout has them at its root.
_MIGRATIONS = [Path(__file__).parents[up] / "migrations" for up in (0, 2)]

BUSY_SECONDS = 30  # that SQLite waits for another process's lock
Database = async_sessionmaker[AsyncSession]


@asynccontextmanager
async def open_database(url: URL) -> AsyncIterator[Database]:
    engine = connect(url)
    try:
        try:
            async with engine.begin() as connection:
                await connection.run_sync(
                    lambda sync: command.upgrade(alembic_config(sync), "head")
                )
        except CommandError as error:
            raise InputError(f"The database is from a newer steerbot ({error}).") from None
        except (DBAPIError, OSError) as error:
            cause = getattr(error, "orig", error)
            raise InputError(
                f"The database at {url} cannot be opened: {cause}. Check STEERBOT_DATABASE_URL."
            ) from None
        yield async_sessionmaker(engine, expire_on_commit=False)
    finally:
        await engine.dispose()


def connect(url: URL) -> AsyncEngine:
    if url.get_backend_name() != "sqlite":
        return create_async_engine(url, hide_parameters=True, pool_pre_ping=True)
    # One connection, whose transactions take the write lock at once: they queue here and never
    # fail half-way as "locked", and a migration is applied whole or not at all.
    engine = create_async_engine(
        url,
        hide_parameters=True,
        pool_size=1,
        max_overflow=0,
        connect_args={"timeout": BUSY_SECONDS},
    )

    @event.listens_for(engine.sync_engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON"):
            connection.cursor().execute(f"PRAGMA {pragma}")

    @event.listens_for(engine.sync_engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    folder = next(filter(Path.is_dir, _MIGRATIONS))
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config
