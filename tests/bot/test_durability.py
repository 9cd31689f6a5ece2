import asyncio
import os
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from bot.core.settings import Settings
from bot.core.tasks import race
from bot.engine_client.base import CRASHED
from bot.engine_client.local import LocalClient
from engine.api.messages import Done, Prompt, Write
from tests import load
from tests.conftest import SMALL_MODEL
from tests.scripted_engine import SCRIPTED_ENGINE
from tests.telegram_server.server import until


async def held_request(bot, telegram):
    """A request that is stuck in a frozen engine."""
    await bot.says("engine is ready")
    engine = await bot.engine()
    engine.send_signal(signal.SIGSTOP)
    asked = telegram.send(1, "The kitten")
    await until(lambda: telegram.called("sendChatAction"))
    return engine, asked


async def test_a_hung_engine_is_replaced_and_the_request_answered(start, telegram, clock):
    bot = await start(engine_timeout=3600)
    _, asked = await held_request(bot, telegram)
    await asyncio.sleep(0.2)
    assert "has been silent" not in bot.output
    clock.advance(3600)
    assert (await telegram.answer(1, asked))["text"].startswith("The kitten")
    assert "has been silent" in bot.output


async def test_a_killed_bot_leaves_no_engine_and_answers_once_after_a_restart(
    real_engine, start, telegram
):
    bot = await start()
    engine, asked = await held_request(bot, telegram)
    await bot.stop(signal.SIGKILL)
    await until(
        lambda: not psutil.pid_exists(engine.pid) or engine.status() == psutil.STATUS_ZOMBIE
    )

    again = {
        "message_id": asked,
        "date": 1,
        "chat": {"id": 1, "type": "private"},
        "text": "The kitten",
    }
    telegram.updates = [{"update_id": 1000, "message": again | {"from": telegram.person(1)}}]
    await start()
    await telegram.ask(1, "The puppy")
    assert len(telegram.answers(1, asked)) == 1


async def test_sigterm_finishes_what_is_being_written(start, telegram):
    bot = await start()
    engine, asked = await held_request(bot, telegram)
    os.kill(bot.pid, signal.SIGTERM)
    await asyncio.sleep(0.5)
    engine.send_signal(signal.SIGCONT)
    assert await bot.wait() == 0
    assert telegram.answers(1, asked)[0]["text"].startswith("The kitten")


async def test_an_update_is_not_confirmed_while_it_cannot_be_stored(start, telegram, data_dir):
    bot = await start()
    process = psutil.Process(bot.pid)
    with closing(sqlite3.connect(data_dir / "steerbot.sqlite3")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    process.rlimit(psutil.RLIMIT_FSIZE, (8000, -1))  # as on a full disk, its files cannot grow
    asked = telegram.send(1, "/topic space")
    await bot.says("The database cannot be used", times=2)
    assert len(telegram.updates) == 1 and not telegram.messages[1]
    process.rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    assert (await telegram.answer(1, asked))["text"] == "Topic: space"


async def test_a_request_that_keeps_crashing_the_engine_is_set_aside_alone(data_dir, monkeypatch):
    monkeypatch.setattr("bot.engine_client.local.ENGINE_COMMAND", [*SCRIPTED_ENGINE, data_dir])

    class Poisoned(LocalClient):
        def _send(self, message):
            if message.id == "poison":
                self._process.kill()
            super()._send(message)

    engine = Poisoned(Settings(data_dir=data_dir, model=SMALL_MODEL))

    async def last(name):
        return [event async for event in engine.generate(Write(name, Prompt("Hi")))][-1]

    async def both():
        return await asyncio.gather(last("poison"), last("innocent"))

    poison, innocent = await race(engine.supervise(), both())
    assert poison.reason == CRASHED and isinstance(innocent, Done)


async def test_jobs_outlive_a_dead_worker_and_an_emptied_broker(processes, broker, telegram):
    processes.settings["queue_url"] = broker.url
    first = await processes.worker()
    await processes.bot()
    _, asked = await held_request(first, telegram)
    await asyncio.sleep(1)  # for the worker to take it
    await first.stop(signal.SIGKILL)
    second = await processes.worker()
    assert (await telegram.answer(1, asked))["text"].startswith("The kitten")

    engine = await second.engine()
    engine.send_signal(signal.SIGSTOP)
    asked = telegram.send(2, "The puppy")
    await asyncio.sleep(1)
    broker.kill()
    broker.start()
    engine.send_signal(signal.SIGCONT)
    assert (await telegram.answer(2, asked))["text"].startswith("The puppy")


@pytest.mark.parametrize("shape", [load.Shape(requests=60, chats=20, kills=6, failure_rate=0.05)])
async def test_nothing_is_lost_doubled_or_misdelivered_under_faults(
    shape, shared, broker, processes
):
    processes.settings |= shared
    outcome = await load.run(shape, processes, broker if shared else None)
    assert (outcome.lost, outcome.doubled_turns, outcome.misdelivered) == (0, 0, 0)
    assert outcome.kills.total() == shape.kills
