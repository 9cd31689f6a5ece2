"""Waits out trouble that passes: a full disk, a database restart, Telegram being down."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sqlalchemy import exc
from telegram.error import BadRequest, NetworkError, RetryAfter

from bot.core import clock, metrics

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_WAIT = 30
_MAX_RACES = 3
# PostgreSQL's classes of error for a lost connection, a rolled-back race, no room and a shutdown.
_PASSING_STATES = ("08", "40", "53", "57")


def _passing(error: Exception) -> str | None:
    """What to tell the operator, if trying again may help."""
    if isinstance(error, NetworkError | RetryAfter) and not isinstance(error, BadRequest):
        return f"Telegram did not answer ({type(error).__name__})"
    if isinstance(error, exc.DBAPIError):
        state = str(getattr(error.orig, "sqlstate", ""))
        if (
            isinstance(error, exc.OperationalError)
            or error.connection_invalidated
            or state.startswith(_PASSING_STATES)
        ):
            return f"The database cannot be used ({error.orig})"
    if isinstance(error, OSError | exc.TimeoutError) or str(
        getattr(error, "sqlstate", "")
    ).startswith(_PASSING_STATES):
        return f"The database or the disk cannot be used ({type(error).__name__})"
    return None


async def with_retries(action: Callable[[], Awaitable[T]]) -> T:
    """Run an action that is safe to repeat until it gets through, or fails for a lasting reason."""
    wait, races = 0.25, 0
    while True:
        try:
            return await action()
        except exc.IntegrityError:
            # On PostgreSQL, two chats can both find a row missing. The loser now finds it there.
            races += 1
            if races > _MAX_RACES:
                raise
        except Exception as error:
            if not (trouble := _passing(error)):
                raise
            metrics.ERRORS.labels("telegram" if trouble.startswith("Telegram") else "storage").inc()
            log.warning("%s. Trying again in %g s.", trouble, wait)
        await clock.sleep(wait)
        wait = min(2 * wait, _LONGEST_WAIT)
