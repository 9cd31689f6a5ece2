"""Wires the database, the engine, the job queue and the handlers into one application."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from telegram.ext import ExtBot

from bot.app.inbox import Inbox, UpdateHandler
from bot.app.pastes import Pastes
from bot.app.router import perform, reroute, route
from bot.core import clock
from bot.core.retry import with_retries
from bot.core.settings import Settings
from bot.core.tasks import race, supervised
from bot.engine_client.broker import BrokerClient
from bot.engine_client.local import LocalClient
from bot.handlers.access import Access
from bot.handlers.context import Services
from bot.jobs.queue import JobQueue
from bot.jobs.runner import JobContext
from bot.jobs.warming import warm_stories
from bot.storage.database import open_database
from bot.storage.erasing import prune
from bot.storage.languages import LanguageMemory
from bot.storage.wiping import Wiper
from bot.stories.recalling import Recaller
from engine.api.detection import identifier


@dataclass
class App:
    services: Services
    inbox: Inbox
    handle: UpdateHandler  # the inbox calls this for each update

    async def background(self) -> None:
        """Run the background tasks until they are cancelled or one cannot go on."""
        services = self.services
        tasks: list[Callable[[], Awaitable[None]]] = [
            services.engine.supervise,
            services.jobs.serve,
            self.inbox.serve,
            services.wiper.serve,
            self._housekeeping,
            partial(warm_stories, services),
        ]
        await race(*(supervised(task, "answers") for task in tasks))

    async def _housekeeping(self) -> None:
        async def once() -> None:
            async with self.services.database.begin() as session:
                await prune(session)

        # Preload the language identifier, which takes a second and needs room on the disk.
        await with_retries(lambda: asyncio.to_thread(identifier))
        await with_retries(once)
        await clock.sleep(3600)


@asynccontextmanager
async def create_app(settings: Settings, bot: ExtBot[Any], bot_id: int) -> AsyncIterator[App]:
    """Build the application. `bot` calls Telegram, or the terminal that stands in for it."""
    settings.make_data_dir()
    async with open_database(settings.database) as database:
        access = Access(database, settings.allow)
        languages = LanguageMemory(database)
        await access.reload()
        await languages.load()
        engine = BrokerClient(settings, bot_id) if settings.queue_url else LocalClient(settings)
        shared = JobContext(
            settings,
            database,
            engine,
            bot,
            Recaller(database),
            lambda *sent: reroute(services, *sent),
        )
        services = Services(
            **vars(shared),
            access=access,
            jobs=JobQueue(shared),
            wiper=Wiper(database),
            languages=languages,
            perform=perform,
        )
        handle = partial(route, services, Pastes())
        yield App(services, Inbox(database, bot_id, handle), handle)
