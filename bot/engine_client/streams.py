"""The names in the broker that the bot and its workers share, and how both connect to it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.exceptions import AuthenticationError, RedisError

from bot.core import metrics
from bot.core.settings import Settings
from engine.api.errors import InputError

log = logging.getLogger(__name__)

JOBS = "steerbot:jobs"  # each entry has a `request`, and the stream name for its `events`
GROUP = "workers"
EVENTS = "steerbot:events:{bot}"
WORKER = "steerbot:worker:{name}"  # holds a live worker's Ready message
TRIES = "steerbot:tries:{entry}"  # counts the workers that have run an entry alone

# These override the URL's options: the code parses RESP2 replies, and makes blocking reads.
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    "socket_timeout": 10,
    "max_connections": 2**16,
}


def connect(settings: Settings) -> Any:
    if settings.queue_url is None:
        raise InputError(
            "STEERBOT_QUEUE_URL is not set. Give the broker's address: redis://host:6379"
        )
    try:
        asked = parse_url(settings.queue_url.get_secret_value())
        pool: Any = ConnectionPool(**{"socket_connect_timeout": 5, **asked, **_OPTIONS})
        pool.make_connection()  # validates the options without connecting
    except (TypeError, ValueError, RedisError) as error:
        raise InputError(f"STEERBOT_QUEUE_URL cannot be used: {error}") from None
    return Redis.from_pool(pool)


async def worker_keys(redis: Any) -> list[bytes]:
    return [key async for key in redis.scan_iter(WORKER.format(name="*"), 1000)]


async def remove(redis: Any, *entries: bytes) -> None:
    """Remove job entries from the stream. A worker whose entry is gone cancels the request."""
    await redis.pipeline().xack(JOBS, GROUP, *entries).xdel(JOBS, *entries).execute()


async def run_forever(action: Callable[[], Awaitable[None]]) -> None:
    """Repeat an action for ever, through the broker's outages and empty restarts."""
    failing = False
    while True:
        try:
            await action()
            failing = False
        except AuthenticationError:
            raise InputError(
                "STEERBOT_QUEUE_URL: the broker does not accept the password."
            ) from None
        except RedisError as error:
            if not failing:
                metrics.ERRORS.labels("broker").inc()
                log.warning("The broker cannot be used (%s). Trying again.", type(error).__name__)
            failing = True
            await asyncio.sleep(0.5)
