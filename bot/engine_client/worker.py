"""`steerbot worker`: serves a broker's jobs with an engine of its own."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from redis.exceptions import RedisError, ResponseError

from bot.core.settings import Settings
from bot.core.tasks import DRAIN_SECONDS, race, stop_requested, supervised
from bot.engine_client import head_sharing, streams
from bot.engine_client.base import CRASHED
from bot.engine_client.local import LocalClient
from bot.engine_client.streams import GROUP, JOBS
from engine.api.messages import AnyRequest, Chunk, Event, Failed, decode, encode

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_DEAD_SECONDS = 6  # without a heartbeat, after which other workers claim a worker's jobs
_HEAD_SECONDS = 10  # the longest that a job waits for its sentiment's head
_SHARED_DELIVERIES = 2  # a job whose workers have died this often runs alone from then on
_MAX_TRIES_ALONE = 2


class Worker:
    def __init__(self, settings: Settings, received: Path) -> None:
        """`received` is an empty folder, for the heads that come from the bot."""
        self._redis = streams.connect(settings)
        self._engine = LocalClient(settings, received)
        self._heads = head_sharing.Receiver(received)
        self._name = f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._serving: dict[bytes, asyncio.Task[None]] = {}
        self._draining = False
        self._alone = asyncio.Lock()  # held by the one job that a death of this worker is blamed on

    async def run(self) -> None:
        chores = [
            partial(streams.run_forever, each) for each in (self._heartbeat, self._receive_heads)
        ]
        tasks: list[Callable[[], Awaitable[None]]] = [self._engine.supervise, self._work, *chores]
        try:
            await race(*(supervised(task, "answers") for task in tasks), self._drain())
        finally:
            await self._redis.aclose()

    async def _drain(self) -> None:
        await stop_requested()
        self._draining = True
        if self._serving:
            await asyncio.wait(self._serving.values(), timeout=DRAIN_SECONDS)

    async def _work(self) -> None:
        async def take() -> None:
            await self._engine.ready.wait()
            if self._draining or len(self._serving) >= self._engine.max_sequences:
                return await asyncio.sleep(0.01)
            for entry, fields in await self._next():
                if entry not in self._serving:
                    self._serving[entry] = task = tasks.create_task(self._serve(entry, fields))
                    task.add_done_callback(partial(self._serving.pop, entry))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(streams.run_forever(take))

    async def _next(self) -> list[tuple[bytes, dict[bytes, bytes]]]:
        """Claim a dead worker's job, or else a new one. Only one, so workers share a burst."""
        with suppress(ResponseError):  # BUSYGROUP: it is there already
            await self._redis.xgroup_create(JOBS, GROUP, "0", mkstream=True)
        cursor = b"0-0"
        while True:  # one call looks at only ten entries for each that it may claim
            cursor, claimed, *_ = await self._redis.xautoclaim(
                JOBS, GROUP, self._name, _DEAD_SECONDS * 1000, cursor, count=1
            )
            if claimed:
                return [(entry, fields) for entry, fields in claimed if fields]
            if cursor == b"0-0":
                break
        read = await self._redis.xreadgroup(GROUP, self._name, {JOBS: ">"}, count=1, block=1000)
        return [each for _, entries in read for each in entries]

    async def _serve(self, entry: bytes, fields: dict[bytes, bytes]) -> None:
        async def publish(event: Event) -> None:
            name = fields[b"events"]
            pipeline = self._redis.pipeline().xadd(name, {"event": encode(event)})
            await pipeline.expire(name, 600).execute()
            if not isinstance(event, Chunk):
                await streams.remove(self._redis, entry)

        request = decode(fields[b"request"])
        with suppress(RedisError):  # the job is then claimed again, or sent again by the bot
            if not isinstance(request, AnyRequest):
                log.error("A request is from another version. Upgrade the bot and its workers.")
                return await streams.remove(self._redis, entry)
            held = await self._redis.xpending_range(JOBS, GROUP, entry, entry, 1)
            isolated = bool(held) and held[0]["times_delivered"] > _SHARED_DELIVERIES
            await self._until_offered(request.params.sentiment)
            # The entry's id becomes the request's, since the bot may send a request twice.
            own = replace(request, id=entry.decode(), isolated=isolated)
            async with self._alone if isolated else nullcontext():
                if isolated and await self._count_try(own.id) > _MAX_TRIES_ALONE:
                    log.error("Request %s keeps taking workers down, and is set aside.", request.id)
                    return await publish(Failed(request.id, CRASHED))
                async with aclosing(self._engine.generate(own)) as events:
                    async for event in events:
                        await publish(replace(event, id=request.id))

    async def _count_try(self, entry: str) -> int:
        key = streams.TRIES.format(entry=entry)
        tries, _ = await self._redis.pipeline().incr(key).expire(key, 3600).execute()
        return int(tries)

    async def _until_offered(self, sentiment: str | None) -> None:
        """Wait for a head that is on its way. With none, the sentiment is a mood by name."""
        deadline = time.monotonic() + _HEAD_SECONDS
        while sentiment and sentiment not in self._engine.sentiments:
            if time.monotonic() > deadline or not await self._sync_heads():
                return
            await asyncio.sleep(0.1)

    async def _sync_heads(self) -> bool:
        ready = self._engine.description
        return ready is not None and await self._heads.sync(self._redis, ready.fingerprint)

    async def _receive_heads(self) -> None:
        await self._sync_heads()
        await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _heartbeat(self) -> None:
        """Announce this worker, renew its claims, and cancel the jobs whose entries are gone."""
        if self._engine.description and not self._draining:
            key = streams.WORKER.format(name=self._name)
            await self._redis.set(key, encode(self._engine.description), ex=_DEAD_SECONDS)
        if serving := dict(self._serving):
            held = await self._redis.xclaim(JOBS, GROUP, self._name, 0, list(serving), justid=True)
            for entry in serving.keys() - set(held):
                serving[entry].cancel()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
