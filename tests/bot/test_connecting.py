"""Addresses as hosts hand them out: PostgreSQL's, Redis's and a proxy's."""

import asyncio
import os
import time

import pytest
from sqlalchemy import text
from telegram.error import TimedOut

from bot.cli import doctor
from bot.cli.backup import back_up
from bot.core.settings import Settings, load_settings
from bot.delivery.transport import Transport
from bot.engine_client import streams
from bot.storage.database import open_database
from engine.api.errors import InputError
from tests.servers import free_port, socks_proxy
from tests.telegram_server.server import TOKEN


@pytest.mark.slow
async def test_libpqs_options_reach_both_the_bot_and_its_backup(new_postgresql, tmp_path):
    options = "sslmode=prefer&channel_binding=prefer&connect_timeout=9&keepalives=1"
    url = f"{new_postgresql()}?{options}&options=-c%20work_mem%3D7MB"
    settings = Settings(database_url=url)
    async with open_database(settings.database) as database, database() as session:
        assert await session.scalar(text("SHOW work_mem")) == "7MB"
    await asyncio.to_thread(back_up, settings, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes().startswith(b"PGDMP")


@pytest.mark.slow
async def test_a_database_that_cannot_be_opened_says_why(new_postgresql, tmp_path):
    url = new_postgresql()
    for options, cause in [
        ("sslmode=require", "rejected SSL"),  # this server has none, and none is not settled for
        ("ssl=true", "rejected SSL"),
        ("sslmode=always", "sslmode"),
        ("pgbouncer=true", "pgbouncer"),
        ("connect_timeout=soon", "soon"),
    ]:
        settings = Settings(database_url=f"{url}?password=secret&{options}")
        with pytest.raises(InputError, match=f"opened: .*{cause}") as error:
            await doctor._database(settings)
        assert "secret" not in str(error.value)
        with pytest.raises(InputError, match=f"opened: .*{cause}"):
            await asyncio.to_thread(back_up, settings, tmp_path / "copy")


async def test_a_brokers_address_may_have_any_password_and_protocol(broker):
    async with streams.connect(Settings(queue_url=broker.url)) as redis:
        await redis.config_set("requirepass", "a/b+c@d")
    url = broker.url.replace("//", "//default:a/b+c@d@")
    async with streams.connect(Settings(queue_url=f"{url}/1?protocol=3")) as redis:
        entry = await redis.xadd("stream", {"a": "b"})
        assert await redis.xread({"stream": "0"}) == [[b"stream", [(entry, {b"a": b"b"})]]]
    with pytest.raises(InputError, match=r"STEERBOT_QUEUE_URL.*'family'"):
        streams.connect(Settings(queue_url=f"{url}?family=6"))


@pytest.mark.slow
async def test_a_worker_awaits_no_head_for_a_mood_by_name(processes, broker, telegram):
    processes.settings["queue_url"] = broker.url
    await processes.worker()
    await processes.bot()
    await telegram.ask(1, "The kitten")
    start = time.monotonic()
    assert await telegram.ask(1, "/mood wistful") == "Sentiment: wistful"
    assert (await telegram.ask(1, "The puppy")).startswith("The puppy")
    assert time.monotonic() - start < 10


@pytest.fixture
async def proxy(telegram):
    """A proxy's address, and one for the Bot API that answers only through it."""
    async with socks_proxy("se/cr@t", int(telegram.url.rpartition(":")[2])) as port:
        yield f"socks5://me:se/cr@t@127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"


async def test_the_bot_runs_through_a_socks_proxy(proxy, start, telegram):
    await start(proxy=proxy[0], api_url=proxy[1])
    assert await telegram.ask(1, "/topic space") == "Topic: space"


@pytest.mark.parametrize("name", ["STEERBOT_PROXY", "ALL_PROXY", "http_proxy"])
async def test_doctor_uses_a_proxy_and_says_when_it_cannot(proxy, dotenv, name):
    address, api_url = proxy
    dotenv.write_text(f"STEERBOT_TOKEN={TOKEN}\nSTEERBOT_API_URL={api_url}\n{name}={address}")
    assert (await doctor._token(load_settings())).startswith("@")
    for wrong, cause in [(("me:se", "me:no"), "password"), (("socks5", "socks4"), "socks5://")]:
        os.environ[name] = address.replace(*wrong)
        with pytest.raises(InputError, match=cause) as error:
            await doctor._token(load_settings())
        assert "/cr" not in str(error.value) and "%2Fcr" not in str(error.value)


async def test_a_proxy_that_never_answers_is_a_timeout(monkeypatch):
    monkeypatch.setattr("bot.delivery.transport._SPARE_SECONDS", 0)
    held = []
    async with await asyncio.start_server(lambda *pair: held.append(pair), "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Transport(Settings(proxy=f"socks5://{address}").proxy) as transport:
            with pytest.raises(TimedOut):
                await transport.post(f"http://{address}", read_timeout=0.05)
