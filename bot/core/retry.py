"""Waits out trouble that passes, such as a full disk or a database restart."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

from sqlalchemy import exc

from bot.core import clock, health, metrics

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_WAIT = 30
_QUIET_SECONDS = 10  # before the same trouble is logged again, however many calls meet it
_MAX_RACES = 3
# PostgreSQL's classes of error for a lost connection, a rolled-back race, no room and a shutdown.
_PASSING_STATES = ("08", "40", "53", "57")

_logged: dict[str, float] = {}


class Backoff(ExitStack):
    """Exponential backoff. From the first failure to the block's end, `part` is failing."""

    def __init__(self, part: health.Check, metric: str) -> None:
        super().__init__()
        self._part, self._metric, self.failures = part, metric, 0

    async def wait(self, trouble: str) -> None:
        if not self.failures:
            self.enter_context(health.failing(self._part))
        seconds = min(0.25 * 2 ** min(self.failures, 10), _LONGEST_WAIT)
        self.failures += 1
        metrics.ERRORS.labels(self._metric).inc()
        if clock.monotonic() >= _logged.get(trouble, 0):
            _logged[trouble] = clock.monotonic() + _QUIET_SECONDS
            log.warning("%s. Trying again in %g s.", trouble, seconds)
        await clock.sleep(seconds)


def storage_trouble(error: Exception) -> str | None:
    """What to tell the operator, if trying again may help."""
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    passing = str(getattr(cause, "sqlstate", "")).startswith(_PASSING_STATES)
    if isinstance(error, exc.DBAPIError):
        passing |= isinstance(error, exc.OperationalError) or error.connection_invalidated
        return f"The database cannot be used ({cause})" if passing else None
    if passing or isinstance(error, OSError | exc.TimeoutError):
        return f"The database or the disk cannot be used ({type(error).__name__})"
    return None


async def with_retries(
    action: Callable[[], Awaitable[T]], repeatable: Callable[[], bool] = lambda: True
) -> T:
    """Run an action on the database until it gets through, or fails for a lasting reason."""
    races = 0
    with Backoff("database", "storage") as backoff:
        while True:
            try:
                return await action()
            except exc.IntegrityError:
                # On PostgreSQL, two chats can both find a row missing. The loser now finds it.
                races += 1
                if races > _MAX_RACES or not repeatable():
                    raise
                await clock.sleep(0.25)
            except Exception as error:
                if not (trouble := storage_trouble(error)) or not repeatable():
                    raise
                await backoff.wait(trouble)
