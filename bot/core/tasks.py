"""Runs long-lived tasks together, so that none fails unnoticed."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

DRAIN_SECONDS = 8  # that a stopping process gives its open work. Docker waits 10 before it kills.


async def race(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """The result, or the error, of whichever ends first. The others are cancelled, last first."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in reversed(tasks):
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def stop_requested() -> None:
    """Returns on SIGTERM or Ctrl-C."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
