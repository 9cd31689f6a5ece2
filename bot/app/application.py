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

from bot.app.commands import RUNNERS
from bot.app.inbox import Inbox
from bot.app.router import route
from bot.core import clock
from bot.core.retry import with_retries
from bot.core.settings import Settings
from bot.core.tasks import race
from bot.engine_client.broker import BrokerClient
from bot.engine_client.local import LocalClient
from bot.handlers.access import Access
from bot.handlers.context import Context, Services
from bot.jobs.queue import JobQueue
from bot.jobs.runner import JobContext
from bot.locale import languages
from bot.storage.database import Database, open_database
from bot.storage.erasing import prune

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
class App:
    application: Application[Any, Any, Any, Any, Any, Any]
    services: Services
    inbox: Inbox

    async def background(self) -> None:
        """All that runs beside the handlers, until it is cancelled or cannot go on."""
        services = self.services
        await race(
            services.engine.supervise(), services.jobs.serve(), _housekeeping(services.database)
        )


@asynccontextmanager
async def create_app(settings: Settings, builder: Builder, bot_id: int) -> AsyncIterator[App]:
    """`builder` says how Telegram, or what stands in for it, is reached."""
    settings.make_data_dir()
    async with open_database(settings.database) as database:
        inbox, access = Inbox(database, bot_id), Access(database, settings.allow)
        await access.reload()
        application = (
            builder.update_queue(inbox).concurrent_updates(_ChatByChat()).job_queue(None).build()
        )
        engine = BrokerClient(settings, bot_id) if settings.queue_url else LocalClient(settings)
        shared = JobContext(settings, database, engine, application.bot)
        services = Services(**vars(shared), access=access, jobs=JobQueue(shared, RUNNERS))

        async def on_update(update: Update, _: object) -> None:
            key = inbox.keys.get(update.update_id) or uuid4().hex
            if context := Context.of(services, update, key):
                await route(context)
            await with_retries(lambda: inbox.handled(update.update_id))

        application.add_handler(TypeHandler(Update, on_update))
        yield App(application, services, inbox)


async def _housekeeping(database: Database) -> None:
    async def once() -> None:
        async with database.begin() as session:
            await prune(session)

    # It takes a second to load, which no one should wait for, and needs room on the disk.
    await with_retries(lambda: asyncio.to_thread(languages.identifier))
    while True:
        await with_retries(once)
        await clock.sleep(3600)
