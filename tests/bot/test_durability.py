import asyncio
import os
import signal
import sqlite3
from contextlib import closing

import asyncpg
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
from tests.telegram_server.rules import ApiError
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
    await clock.sleep(4)
    assert "has been silent" not in bot.output
    clock.advance(3600)
    assert (await telegram.answer(1, asked))["text"].startswith("The kitten")
    assert "has been silent" in bot.output


@pytest.mark.slow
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
    await telegram.clock.sleep(5)
    engine.send_signal(signal.SIGCONT)
    assert await bot.wait() == 0
    assert telegram.answers(1, asked)[0]["text"].startswith("The kitten")


async def test_sigterm_delivers_what_is_written_though_the_engine_is_down(
    start, telegram, processes
):
    bot = await start()
    telegram.broken["sendMessage"] = ApiError(502, "Bad Gateway")
    await bot.says("engine is ready")
    asked = telegram.send(1, "The kitten")
    await until(lambda: any(method == "sendMessage" for method, _ in telegram.errors))
    telegram.clock.set_speed(0)  # so that the next try waits
    processes.script("loading")
    engine = await bot.engine()
    engine.kill()
    await until(lambda: not engine.is_running())
    await asyncio.sleep(0.3)
    os.kill(bot.pid, signal.SIGTERM)
    await asyncio.sleep(0.5)
    telegram.broken.clear()
    telegram.clock.set_speed(100, ahead=60)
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


@pytest.fixture
def results_of(data_dir, monkeypatch):
    """Runs requests with these ids at once, through a kind of `LocalClient`, to their results."""
    monkeypatch.setattr("bot.engine_client.local.ENGINE_COMMAND", [*SCRIPTED_ENGINE, data_dir])

    async def run(client, *names):
        engine = client(Settings(data_dir=data_dir, model=SMALL_MODEL, candidates=1))

        async def last(name):
            return [event async for event in engine.generate(Write(name, Prompt("Hi")))][-1]

        async def every():
            return await asyncio.gather(*map(last, names))

        return await race(engine.supervise(), every())

    return run


@pytest.mark.parametrize(("fatal", "tries"), [(signal.SIGUSR1, 2), (signal.SIGKILL, 5)])
async def test_a_request_that_keeps_ending_the_engine_is_set_aside_alone(results_of, fatal, tries):
    alone = []

    class Poisoned(LocalClient):
        def _send(self, message):
            if message.id == "poison":
                alone.append(message.isolated)
                self._process.send_signal(fatal)
            super()._send(message)

    poison, innocent = await results_of(Poisoned, "poison", "innocent")
    assert poison.reason == CRASHED and isinstance(innocent, Done)
    assert sum(alone) == tries


@pytest.mark.parametrize(("fatal", "names"), [(signal.SIGUSR1, "abcd"), (signal.SIGKILL, "a")])
async def test_an_engine_that_dies_often_for_another_reason_fails_no_request(
    results_of, fatal, names
):
    killed = set()

    class Unlucky(LocalClient):
        def _send(self, message):
            if len(killed) < 4 and self._process.pid not in killed:
                killed.add(self._process.pid)
                self._process.send_signal(fatal)
            super()._send(message)

    results = await results_of(Unlucky, *names)
    assert len(killed) == 4 and all(isinstance(each, Done) for each in results)


@pytest.mark.slow
async def test_only_the_job_that_ran_alone_is_blamed_for_dead_workers(processes, broker, telegram):
    processes.settings["queue_url"] = broker.url
    processes.script("mute")
    worker = await processes.worker()
    await processes.bot()
    suspect = telegram.send(1, "The puppy")
    await until(processes.requests)
    innocent = telegram.send(2, "The foal")
    for sent in (2, 4, 5, 6):  # both go to two workers, and then the older one goes alone to two
        await until(lambda sent=sent: len(processes.requests()) >= sent)
        await worker.stop(signal.SIGKILL)
        worker = await processes.worker()
    processes.script("mute", False)
    assert (await telegram.answer(1, suspect))["text"] == CRASHED
    assert (await telegram.answer(2, innocent))["text"].startswith("The foal")


@pytest.mark.slow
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


@pytest.mark.tracebacks
@pytest.mark.slow
async def test_nothing_is_lost_doubled_or_misdelivered_under_faults(shared, broker, processes):
    shape = load.Shape(requests=60, chats=20, kills=6, abuses=False, games=5)
    processes.settings |= shared
    outcome = await load.run(shape, processes, broker if shared else None)
    assert (outcome.lost, outcome.doubled_turns, outcome.misdelivered, outcome.leaks) == (
        0,
        0,
        0,
        0,
    )
    assert outcome.kills.total() == shape.kills and outcome.failed_games == []


async def test_a_revoked_token_loses_no_request(processes, telegram, clock):
    processes.script("hold")
    bot = await processes.bot()
    asked = {user: telegram.send(user, "The puppy") for user in range(1, 7)}
    await until(lambda: len(processes.requests()) == 6)
    telegram.token = "4200000:the-new-token-from-botfather"
    processes.script("hold", False)
    telegram.send(9, "ignored", -5)
    clock.set_speed(200)
    assert await bot.wait() == 1 and "STEERBOT_TOKEN" in bot.output.splitlines()[-1]

    clock.set_speed(20)
    await processes.bot(token=telegram.token)
    for place in asked.items():
        assert (await telegram.answer(*place))["text"].startswith("The puppy")


async def test_a_disk_that_fills_after_an_answer_does_not_repeat_it(start, telegram, data_dir):
    bot = await start()
    await telegram.ask(1, "/story Once", -5)
    process, send = psutil.Process(bot.pid), telegram._sendMessage

    async def fill_the_disk(params):
        process.rlimit(psutil.RLIMIT_FSIZE, (8000, -1))
        return await send(params)

    telegram._sendMessage = fill_the_disk
    answer = await telegram.post(1, "/unfix", -5)
    del telegram._sendMessage
    await bot.says("The database cannot be used", times=2)
    process.rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    line = await telegram.answer(-5, await when_linked(telegram, answer, data_dir))
    assert line["text"].startswith("On.") and len(telegram.messages[-5]) == 3


async def when_linked(telegram, message, data_dir):
    """Replies to a message once it counts as the story's."""
    with closing(sqlite3.connect(data_dir / "steerbot.sqlite3")) as database:
        query = "SELECT * FROM story_messages WHERE message_id = ?"
        await until(lambda: database.execute(query, [message["message_id"]]).fetchall())
    return telegram.reply(1, "On.", message)


@pytest.mark.slow
async def test_a_dead_workers_job_is_claimed_behind_many_live_ones(processes, broker, telegram):
    processes.settings["queue_url"] = broker.url
    processes.script("hold")
    live = await processes.worker()
    await processes.bot()
    for user in range(1, 13):
        telegram.send(user, "The puppy")
    await until(lambda: len(processes.requests()) == 12)
    os.kill(live.pid, signal.SIGSTOP)
    await asyncio.sleep(1.1)  # until its wait for a new job has ended
    doomed = await processes.worker()
    asked = telegram.send(13, "The hen")
    await until(lambda: len(processes.requests()) == 13)
    os.kill(live.pid, signal.SIGCONT)
    await doomed.stop(signal.SIGKILL)
    await until(lambda: [each.prompt.text for each in processes.requests()].count("The hen") == 2)
    processes.script("hold", False)
    assert (await telegram.answer(13, asked))["text"].startswith("The hen")


@pytest.mark.slow
async def test_postgresqls_lock_is_taken_again_after_its_connection_dies(
    start, telegram, new_postgresql, tmp_path
):
    bot = await start(database_url=(url := new_postgresql()))
    connection = await asyncpg.connect(url)
    holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 4200000"
    holders += " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    first = await connection.fetchval(holders)
    await connection.execute("SELECT pg_terminate_backend($1)", first)
    async with asyncio.timeout(60):
        while (holder := await connection.fetchval(holders)) in (None, first):
            await asyncio.sleep(0.02)
    second = await start(database_url=url, data_dir=tmp_path / "elsewhere", wait=False)
    assert await second.wait() == 1 and "running already" in second.output

    # If another bot gets there first, this one gives way.
    await connection.execute(f"SELECT pg_terminate_backend({holder}), pg_advisory_lock(4200000)")
    assert await bot.wait() == 1 and "running already" in bot.output
    await connection.close()
