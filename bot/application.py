"""Wires the database, the engine, the job queue and the handlers into one application."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from telegram import Update
from telegram.ext import Application, ApplicationBuilder, BaseUpdateProcessor, TypeHandler

from bot import languages
from bot.access import Access
from bot.call import Call, Services
from bot.commands import JOBS
from bot.engines.broker import BrokerEngine
from bot.engines.local import LocalEngine
from bot.inbox import Inbox
from bot.jobs.queue import JobQueue
from bot.jobs.work import Workshop
from bot.persistence import persistently
from bot.router import route
from bot.settings import Settings
from bot.storage.database import Database, open_database
from bot.storage.erasing import prune
from bot.tasks import until_first_ends

Builder = ApplicationBuilder[Any, Any, Any, Any, Any, Any]


class _ChatByChat(BaseUpdateProcessor):
    """Chats run side by side. Within one, updates keep their order: /topic, then the text."""

    def __init__(self) -> None:
        super().__init__(2**20)  # a low limit would let one busy chat take every place
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def do_process_update(self, update: object, coroutine: Awaitable[Any]) -> None:
        source = (
            (update.effective_chat or update.effective_user) if isinstance(update, Update) else None
        )
        async with self._locks.setdefault(source.id if source else 0, asyncio.Lock()):
            await coroutine

    async def initialize(self) -> None:
        """There is nothing to open."""

    async def shutdown(self) -> None:
        """There is nothing to close."""


@dataclass
class Assembly:
    application: Application[Any, Any, Any, Any, Any, Any]
    services: Services
    inbox: Inbox

    async def background(self) -> None:
        """All that runs beside the handlers, until it is cancelled or cannot go on."""
        services = self.services
        await until_first_ends(
            services.engine.supervise(), services.jobs.serve(), _housekeeping(services.database)
        )


@asynccontextmanager
async def assemble(settings: Settings, builder: Builder, bot_id: int) -> AsyncIterator[Assembly]:
    """`builder` says how Telegram, or what stands in for it, is reached."""
    settings.make_data_dir()
    async with open_database(settings.database) as database:
        inbox, access = Inbox(database, bot_id), Access(database, settings.allow)
        await access.reload()
        application = (
            builder.update_queue(inbox).concurrent_updates(_ChatByChat()).job_queue(None).build()
        )
        engine = BrokerEngine(settings, bot_id) if settings.queue_url else LocalEngine(settings)
        shop = Workshop(settings, database, engine, application.bot)
        services = Services(**vars(shop), access=access, jobs=JobQueue(shop, JOBS))

        async def on_update(update: Update, _: object) -> None:
            if call := Call.of(services, update, inbox.keys.get(update.update_id) or uuid4().hex):
                await route(call)
            await persistently(lambda: inbox.handled(update.update_id))

        application.add_handler(TypeHandler(Update, on_update))
        yield Assembly(application, services, inbox)


async def _housekeeping(database: Database) -> None:
    async def once() -> None:
        async with database.begin() as session:
            await prune(session)

    # It takes a second to load, which no one should wait for, and needs room on the disk.
    await persistently(lambda: asyncio.to_thread(languages.identifier))
    while True:
        await persistently(once)
        await asyncio.sleep(3600)
