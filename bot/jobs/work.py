"""What all kinds of job share: the engine, a streamed message, and three stages."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession
from telegram.ext import ExtBot

from bot.delivery.rendering import Text, keyboard
from bot.delivery.sending import Buttons, Place
from bot.delivery.streaming import Stream
from bot.engines.base import Engine
from bot.i18n import N_, _
from bot.operating import metrics
from bot.persistence import persistently
from bot.settings import Settings
from bot.storage import bags, moves
from bot.storage.database import Database
from bot.storage.tables import Job, Json
from bot.tasks import until_first_ends
from engine.messages import Chunk, Done, Failed, Request

STOPPED = N_("Stopped.")


@dataclass
class Workshop:
    settings: Settings
    database: Database
    engine: Engine
    bot: ExtBot[Any]


class Work(ABC):
    """`write` and `deliver` may run again after a crash. `record` takes effect exactly once."""

    def __init__(self, shop: Workshop, job: Job) -> None:
        self.shop, self.job = shop, job
        self.place = Place(shop.bot, job.chat_id, job.thread_id, job.reply_to, job.inline_id)
        self.stream = Stream(
            self.place, job.message_id, lambda sent: persistently(lambda: self._remember(sent))
        )
        self.preview: Text | None = None
        self.stop = asyncio.Event()
        self.parked = False  # waiting for people, not for the engine or Telegram
        self._timed = False

    @abstractmethod
    async def write(self) -> Json:
        """Use the engine, and return the outcome."""

    async def record(self, session: AsyncSession, outcome: Json) -> None:  # noqa: B027 (optional)
        """Store what follows from the outcome, in the transaction that stores the outcome."""

    @abstractmethod
    async def deliver(self, outcome: Json) -> None: ...

    async def sent(self, session: AsyncSession, message_id: int) -> None:  # noqa: B027 (optional)
        """Note a message that this job has sent."""

    def buttons_meanwhile(self) -> Buttons:
        return keyboard([(_("Stop"), f"stop:{self.job.id}")])

    async def generate(
        self,
        prompt: str,
        steering: Json,
        show: Callable[[str], Text] | None = None,
        part: int = 0,
        **fields: Any,
    ) -> Done | Failed:
        """If the job is stopped, what has been written so far is the result."""
        seed = self.job.details["seed"] + part  # stored, so that a retry writes the same text
        if steering.get("bags"):
            async with self.shop.database.begin() as session:
                fields["bags"] = await bags.words(session, steering["bags"])
        request = Request(
            f"{self.job.id}-{secrets.token_hex(4)}", prompt, **steering | fields, seed=seed
        )
        text = ""

        async def follow() -> Done | Failed:
            nonlocal text
            async with aclosing(self.shop.engine.generate(request)) as events:
                async for event in events:
                    if not isinstance(event, Chunk):
                        return event
                    if event.offset <= len(text):
                        text = text[: event.offset] + event.text
                        self.preview = show(text) if show else self.preview
                    if not self._timed:
                        self._timed = True
                        metrics.FIRST_TEXT.observe(time.time() - self.job.created)
            raise AssertionError("an engine ends each request with Done or Failed")

        result = None if self.stop.is_set() else await until_first_ends(follow(), self.stop.wait())
        if isinstance(result, Done) and result.seconds:
            metrics.TOKENS.inc(result.tokens)
            metrics.TOKEN_RATE.observe(result.tokens / result.seconds)
        if isinstance(result, Done | Failed):
            return result
        return Done(request.id, text, 0, 0.0) if text else Failed(request.id, STOPPED)

    async def _remember(self, message_id: int) -> None:
        job = self.job
        async with self.shop.database.begin() as session:
            if self.place.chat_id != job.chat_id:
                await moves.move(session, job.chat_id, self.place.chat_id)
            saved = update(Job).where(Job.id == job.id).values(message_id=self.stream.message_id)
            await session.execute(saved)
            await self.sent(session, message_id)


def as_outcome(result: Done | Failed) -> Json:
    return {"text": result.text} if isinstance(result, Done) else {"failure": result.reason}
