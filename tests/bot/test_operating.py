import asyncio
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import aiohttp
import pytest
from sqlalchemy import func, select

from bot.core.retry import with_retries
from bot.core.settings import Settings
from bot.storage import moves
from bot.storage.database import open_database
from bot.storage.erasing import DAY, prune
from bot.storage.tables import Job, StoredUpdate
from tests.conftest import steerbot
from tests.servers import free_port
from tests.telegram_server.server import TOKEN, until


async def test_a_webhook_takes_only_updates_that_carry_its_secret(start, telegram):
    port = free_port()
    await start(webhook_url="https://bot.example/hook", webhook_listen=port)
    (hook,) = telegram.called("setWebhook")
    asked = telegram.send(1, "/topic space")
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        for secret, status in [
            ("wrong", 403),
            (hook["secret_token"], 200),
            (hook["secret_token"], 200),
        ]:
            headers = {"X-Telegram-Bot-Api-Secret-Token": secret}
            async with client.post("/hook", json=telegram.updates[0], headers=headers) as response:
                assert response.status == status
    await telegram.answer(1, asked)
    await telegram.clock.sleep(10)
    assert len(telegram.messages[1]) == 1


async def test_health_metrics_and_a_private_data_folder(start, telegram, data_dir):
    port = free_port()
    data_dir.chmod(0o755)
    await start(metrics=port)
    await telegram.ask(1, "The kitten")
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        assert await (await client.get("/health")).json() == dict.fromkeys(
            ["engine", "updates", "database", "answers"], True
        )
        metrics = await (await client.get("/metrics")).text()
    for line in [
        "steerbot_first_token_seconds_count 1.0",
        "steerbot_tokens_per_second_count 1.0",
        "steerbot_queue_depth",
    ]:
        assert line in metrics
    assert not (data_dir.stat().st_mode | (data_dir / "steerbot.sqlite3").stat().st_mode) & 0o077


@pytest.mark.slow
async def test_a_live_database_is_backed_up_and_never_shared_by_two_bots(
    start, telegram, database_url, data_dir
):
    await start(database_url=database_url)
    await telegram.ask(1, "/topic pirates")
    second = await start(database_url=database_url, wait=False)
    assert await second.wait() == 1 and "running already" in second.output

    copy = data_dir / "copy"
    assert steerbot(data_dir, "backup", copy, database_url=database_url).returncode == 0
    assert "exists already" in steerbot(data_dir, "backup", copy, database_url=database_url).stderr
    if database_url.startswith("sqlite"):
        with closing(sqlite3.connect(copy)) as database:
            assert database.execute("SELECT topic FROM preferences").fetchall() == [("pirates",)]
    else:
        assert b"pirates" in await asyncio.to_thread(
            subprocess.check_output, ["pg_restore", "-f", "-", copy]
        )


@pytest.mark.slow
async def test_doctor_says_what_is_wrong_and_how_to_fix_it(telegram, fitted_dir):
    good = {"token": TOKEN, "api_url": telegram.url}
    result = await asyncio.to_thread(steerbot, fitted_dir, "doctor", **good)
    assert result.returncode == 0 and result.stdout.count("ok  ") == 6
    assert "ok    self-check: the model takes up a topic and a mood" in result.stdout

    bad = {"token": "1:wrong", "database_url": "sqlite:////no/such/folder/db", "device": "cuda:9"}
    bad["queue_url"] = f"redis://127.0.0.1:{free_port()}"
    result = await asyncio.to_thread(steerbot, fitted_dir, "doctor", **good | bad)
    assert result.returncode == 1 and result.stdout.count("FAIL") == 5
    assert "FAIL  self-check: It needs a model that loads." in result.stdout
    assert all(
        fix in result.stdout
        for fix in ("@BotFather", "STEERBOT_DATABASE_URL", "Start the broker", "auto or cpu")
    )


@pytest.mark.slow
def test_doctor_names_a_language_that_the_model_cannot_write(fitted_dir):
    assert "knows too little of ru to" in steerbot(fitted_dir, "doctor", languages="en,ru").stdout


async def test_only_finished_jobs_and_handled_updates_are_pruned(database_url):
    old = time.time() - 3 * DAY
    job = {
        "created": old,
        "kind": "write",
        "lane": "",
        "bot_id": 1,
        "user_id": 1,
        "chat_id": 1,
        "language": "en",
        "payload": {},
    }
    async with (
        open_database(Settings(database_url=database_url).database) as database,
        database.begin() as session,
    ):
        session.add_all(
            Job(id=state, state=state, **job) for state in ("waiting", "written", "delivered")
        )
        for number, (received, payload) in enumerate([(old, None), (old, {}), (time.time(), None)]):
            session.add(
                StoredUpdate(bot_id=1, update_id=number, key="", received=received, payload=payload)
            )
        await session.flush()
        await prune(session)
        assert set(await session.scalars(select(Job.id))) == {"waiting", "written"}
        assert await session.scalar(select(func.min(StoredUpdate.update_id))) == 1


async def test_of_two_chats_racing_to_insert_a_row_one_wins_and_neither_fails(database_url):
    async with open_database(Settings(database_url=database_url).database) as database:

        async def move():
            async with database.begin() as session:
                moved = await moves.move(session, -1, -2)
                await asyncio.sleep(0.2)
                return moved

        assert sorted(await asyncio.gather(with_retries(move), with_retries(move))) == [False, True]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.slow
async def test_a_backup_holds_open_work_only_if_no_bot_goes_on_with_it(
    processes, telegram, database_url, data_dir, running
):
    processes.script("hold")
    bot = await processes.bot(database_url=database_url)
    await telegram.ask(1, "/topic pirates")
    telegram.send(1, "The puppy")
    await until(processes.requests)
    if not running:
        await bot.stop(signal.SIGKILL)
    copy = data_dir / "copy"
    await asyncio.to_thread(steerbot, data_dir, "backup", copy, database_url=database_url)
    content = copy.read_bytes()
    if not database_url.startswith("sqlite"):
        content = await asyncio.to_thread(subprocess.check_output, ["pg_restore", "-f", "-", copy])
    assert b"pirates" in content and (b"The puppy" in content) != running
