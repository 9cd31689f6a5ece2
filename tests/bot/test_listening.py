"""Nothing in one update, and no passing error, stops later updates or hides from /health."""

import asyncio
import random
import signal
import sqlite3
from contextlib import closing

import aiohttp
import psutil
import pytest

from bot.core.tasks import race, supervised
from engine.api.errors import InputError
from tests.servers import free_port
from tests.telegram_server.odd_updates import odd_update
from tests.telegram_server.rules import STATUSES, ApiError, Page
from tests.telegram_server.server import chat, until

GROUP, STRANGE_GROUP = -100500, -100600


class Health:
    def __init__(self):
        self.port = free_port()

    async def becomes(self, *failing):
        async with asyncio.timeout(60), aiohttp.ClientSession() as client:
            while True:
                response = await client.get(f"http://127.0.0.1:{self.port}/health")
                if {part for part, well in (await response.json()).items() if not well} == {
                    *failing
                }:
                    assert response.status == (503 if failing else 200)
                    return
                await asyncio.sleep(0.02)


@pytest.fixture
def health(processes):
    health = Health()
    processes.settings["metrics"] = health.port
    return health


@pytest.mark.tracebacks
async def test_an_odd_update_stops_no_other_and_is_not_fetched_again(start, telegram, database_url):
    bot = await start(allow=f"1, {GROUP}", database_url=database_url)
    pinned = {"chat": chat(STRANGE_GROUP), "message_id": 1, "date": 0}
    telegram.send(2, None, STRANGE_GROUP, pinned_message=pinned)
    telegram.deliver("message", {"message_id": 1, "date": "never", "text": "kitten"})
    telegram.deliver("message", "kitten")
    telegram.send(2, "a\0b \ud83d", STRANGE_GROUP, location={"latitude": float("nan")})
    # A part that PTB cannot parse, and that the bot does not need, loses no command.
    assert "Topic" in await telegram.ask(1, "/settings", GROUP, forward_origin={"type": "user"})
    await telegram.ask(1, "The puppy", forward_origin={"type": "user"})
    await until(lambda: not telegram.updates)
    assert await bot.stop() == 0
    assert len(telegram.messages[GROUP]) == len(telegram.messages[1]) == 1
    assert "Sorry" not in str(telegram.calls) and bot.output.count("cannot be read") == 2

    bot = await start(allow="1", database_url=database_url)
    assert "Topic" in await telegram.ask(1, "/settings")
    assert "cannot be read" not in bot.output


@pytest.mark.tracebacks
async def test_updates_made_from_the_apis_types_stop_no_other(start, telegram, data, database_url):
    bot, generator = await start(database_url=database_url), random.Random(0)
    for _ in range(300):
        telegram.deliver(*odd_update(telegram.specification, generator))
    assert (await telegram.ask(1, "The puppy")).startswith("The puppy")
    await until(lambda: not telegram.updates)
    assert bot.status() is None and "A task has failed" not in bot.output
    telegram.errors.clear()  # such as answers to ids that no real update has


async def test_polling_outlives_every_status_and_every_broken_body(start, telegram, clock):
    bot = await start()
    clock.set_speed(1000)
    for status in STATUSES:
        telegram.fail("getUpdates", ApiError(status, "No"), Page(status))
        telegram.send(1, "ignored", GROUP)
        await until(lambda: not telegram.updates and not telegram.will_fail("getUpdates"))
        telegram.send(1, "ignored", GROUP)
        await until(lambda: not telegram.updates)
    cut = '{"ok": true, "result": [{"update_id": 1, "message": {"text": "The kitten'
    bodies = [cut, "", "[]", '{"ok": true, "result": 5}', '{"ok": true, "result": [{}]}']
    telegram.fail("getUpdates", *(Page(200, body) for body in bodies))
    telegram.send(1, "ignored", GROUP)
    await until(lambda: not telegram.will_fail("getUpdates"))
    assert "Topic" in await telegram.ask(1, "/settings")
    assert "A task has failed" not in bot.output


@pytest.mark.parametrize(
    "error",
    [
        ApiError(413, "Too Large"),
        Page(413),
        ApiError(500, "Oops"),
        ApiError(400, "Bad Request: not enough rights"),
    ],
)
@pytest.mark.slow
async def test_a_call_that_can_never_succeed_ends_in_one_apology(start, telegram, clock, error):
    bot = await start()
    await telegram.ask(1, "/topic space")
    await telegram.ask(1, "/story The puppy")
    telegram.broken |= {"sendDocument": error, "sendPhoto": error}
    asked = [telegram.send(1, command) for command in ("/export", "/why")]
    assert "Topic" in await telegram.ask(1, "/settings")
    clock.set_speed(200)
    for each in asked:
        assert "Sorry" in (await telegram.answer(1, each))["text"]
    assert await bot.stop() == 0
    await start()
    assert "Topic" in await telegram.ask(1, "/settings")
    assert [len(telegram.answers(1, each)) for each in asked] == [1, 1]


@pytest.mark.parametrize("error", [Page(403), Page(400), ApiError(404, "Not Found"), Page(502)])
@pytest.mark.slow
async def test_a_long_outage_loses_no_answer(start, telegram, clock, health, error):
    await start()
    await health.becomes()
    telegram.broken["sendMessage"] = error
    asked = [telegram.send(1, text) for text in ("/settings", "The puppy")]
    await health.becomes("answers")
    clock.set_speed(500)
    await until(lambda: len(telegram.errors) > 50)
    clock.set_speed(0)
    await asyncio.sleep(0.2)
    telegram.broken.clear()
    clock.set_speed(100)
    for each, words in zip(asked, ("Topic", "The puppy"), strict=True):
        await until(lambda e=each, w=words: any(w in m["text"] for m in telegram.answers(1, e)))
    await health.becomes()


async def test_health_follows_fetching_and_storing(start, telegram, health, data_dir):
    bot = await start()
    await health.becomes()
    telegram.broken["getUpdates"] = Page(502)
    telegram.send(1, "ignored", GROUP)
    await health.becomes("updates")
    telegram.broken.clear()
    await health.becomes()

    with closing(sqlite3.connect(data_dir / "steerbot.sqlite3")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    psutil.Process(bot.pid).rlimit(psutil.RLIMIT_FSIZE, (8000, -1))
    telegram.send(1, "/topic space")
    await health.becomes("database")
    psutil.Process(bot.pid).rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    await health.becomes()


async def test_health_knows_when_telegram_cannot_reach_the_webhook(start, telegram, health, clock):
    await start(webhook_url="https://bot.example/hook", webhook_listen=free_port())
    telegram.webhook |= {"pending_update_count": 3, "last_error_date": int(clock.now())}
    clock.advance(30)
    await health.becomes("updates")
    telegram.webhook = {"url": ""}  # as after another program has polled
    await health.becomes()
    assert len(telegram.called("setWebhook")) == 2


async def test_an_engine_that_hangs_while_loading_is_replaced(processes, telegram, health, clock):
    processes.script("loading")
    bot = await processes.bot(engine_timeout=3600)
    asked = telegram.send(1, "The puppy")
    for times in range(1, 7):  # more often than an engine may die while loading
        hung = await bot.engine()
        await health.becomes("engine")
        clock.advance(3600)
        await bot.says("has been silent", times)
        await until(lambda hung=hung: not hung.is_running())
    processes.script("loading", False)
    assert (await telegram.answer(1, asked))["text"].startswith("The puppy")


@pytest.mark.slow
async def test_an_engine_that_loads_slowly_is_left_to_it(real_engine, start, clock, data_dir):
    """A first start takes longer than this limit, and is kept alive by its heartbeats."""
    for head in data_dir.glob("heads/*.safetensors"):
        head.unlink()
    clock.set_speed(1)
    bot = await start(engine_timeout=4)
    await bot.says("engine is ready")
    assert "has been silent" not in bot.output


async def test_a_task_that_fails_starts_again(monkeypatch):
    monkeypatch.setattr("bot.core.tasks._RESTART_SECONDS", 0)
    errors = [InputError("for good"), KeyError(), RuntimeError()]

    async def task():
        raise errors.pop()

    with pytest.raises(InputError, match="for good"):
        await race(supervised(task, "answers"))


async def test_a_job_that_cannot_be_read_gets_an_apology(processes, telegram, data_dir):
    processes.script("loading")
    bot = await processes.bot()
    asked = [telegram.send(user, "The puppy") for user in (1, 2)]
    await until(lambda: telegram.messages[1] and telegram.messages[2])
    await bot.stop(signal.SIGKILL)
    with closing(sqlite3.connect(data_dir / "steerbot.sqlite3")) as database, database:
        database.execute(
            "UPDATE jobs SET details = json_set(details, '$.version', 9) WHERE user_id = 1"
        )
    processes.script("loading", False)
    await processes.bot()
    assert "Sorry" in (await telegram.answer(1, asked[0]))["text"]
    assert "The puppy" in (await telegram.answer(2, asked[1]))["text"]
