import asyncio
from contextlib import suppress

from bot.core.tasks import race


async def test_a_task_that_swallows_its_cancellation_is_still_stopped(monkeypatch):
    monkeypatch.setattr("bot.core.tasks._CANCEL_AGAIN_SECONDS", 0.01)
    stopped = []

    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async with asyncio.timeout(60):
        assert await race(stubborn(), asyncio.sleep(0, "first")) == "first"
    assert stopped
