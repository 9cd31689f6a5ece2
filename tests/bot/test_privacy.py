import asyncio
import random
import signal
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text

from bot.core.settings import Settings
from bot.core.tasks import race
from bot.storage import erasing
from bot.storage.database import open_database
from bot.storage.tables import Bag, Story
from bot.storage.values import SteeringSettings
from bot.storage.wiping import Wiper
from tests.bot.test_release import restore
from tests.conftest import steerbot
from tests.telegram_server.rules import Page
from tests.telegram_server.server import TOKEN, until

GROUP, SOMEONE = -100500, 987654321


def holds(folder, *secrets):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return [secret for secret in secrets if any(secret.encode() in each for each in files)]


async def test_forget_takes_a_bags_name_out_of_every_story_turn_and_open_vote(
    processes, telegram, data_dir, database_url
):
    await processes.bot(database_url=database_url)
    await telegram.ask(SOMEONE, "/bag zebrish cake, tea")
    opening = await telegram.post(SOMEONE, "/story Once", GROUP)
    await telegram.ask(SOMEONE, "/bag zebrish off")
    await telegram.ask(SOMEONE, "/bag quokkish cake, tea")
    await telegram.ask(SOMEONE, "/topic quokkish, space, yakkish")
    await telegram.ask(SOMEONE, "/fix", GROUP)
    await telegram.answer(GROUP, telegram.reply(2, "A line.", opening))
    paper = await telegram.post(2, "/vote", GROUP)
    await telegram.press(SOMEONE, question := await telegram.post(SOMEONE, "/forget"), "Forget me")
    await until(lambda: "forgotten" in question["text"])
    secrets = ("zebrish", "quokkish", "yakkish")
    assert holds(data_dir, *secrets) == []

    await telegram.press(2, paper, "Close")
    later = await telegram.answer(GROUP, telegram.reply(2, "Another.", opening))
    assert "fixed for all: space\n" in later["text"] + "\n" and paper["text"].endswith(": space")
    async with open_database(Settings(database_url=database_url).database) as db, db() as session:
        for name in Story.metadata.tables:
            rows = str((await session.execute(text(f"SELECT * FROM {name}"))).all())
            assert not any(secret in rows for secret in (*secrets, str(SOMEONE))), name


async def test_forget_finds_bags_in_settings_that_name_no_owner(database_url):
    async with open_database(await restore(database_url)) as db, db.begin() as session:
        fixed = '{"topic": "pets, art", "bags": {"pets": "%s"}, "strength": 5, "owner": null}'
        for number, owner in enumerate((1, 11)):
            bag = await session.scalar(text("SELECT id FROM bags WHERE user_id = 1"))
            if owner == 11:
                session.add(
                    Bag(
                        id=(bag := "kept"),
                        user_id=11,
                        name="pets",
                        words=[],
                        written=True,
                        updated=0,
                    )
                )
            change = f"UPDATE stories SET steering = :fixed WHERE chat_id = {-1 - number}"
            await session.execute(text(change), {"fixed": fixed % bag})
        await erasing.forget(session, 1)
        await session.flush()
        found = await session.execute(text("SELECT chat_id, CAST(steering AS text) FROM stories"))
        topics = {chat: SteeringSettings.model_validate_json(s).topic for chat, s in found if s}
        assert topics == {-1: "art", -2: "pets, art"}


async def test_a_story_fixed_on_a_deleted_bag_goes_on(start, telegram):
    await start()
    await telegram.ask(1, "/bag xyz cake, tea")
    opening = await telegram.post(1, "/story Once", GROUP)
    await telegram.ask(1, "/fix", GROUP)
    await telegram.ask(1, "/bag xyz off")
    later = await telegram.answer(GROUP, telegram.reply(2, "Another.", opening))
    assert later["text"].endswith("fixed for all")


async def test_a_reader_delays_only_the_word_that_all_is_forgotten(start, telegram, data_dir):
    bot = await start()
    await telegram.ask(1, "My hushhush diary")
    with closing(sqlite3.connect(data_dir / "steerbot.sqlite3", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM turns").fetchall()
        await telegram.press(1, question := await telegram.post(1, "/forget"), "Forget me")
        await until(lambda: "still wiping" in question["text"])
        assert "Topic" in await telegram.ask(1, "/settings")
        reader.execute("COMMIT")
        await until(lambda: "forgotten" in question["text"])
        assert holds(data_dir, "hushhush") == []

        await telegram.ask(1, "My hushhush letter")
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM turns").fetchall()
        await telegram.press(1, question := await telegram.post(1, "/forget"), "Forget me")
        await until(lambda: "still wiping" in question["text"])
        await bot.stop(signal.SIGKILL)
        reader.execute("COMMIT")
        assert holds(data_dir, "hushhush") == ["hushhush"]
        await start()  # which finishes the wipe
        await until(lambda: not holds(data_dir, "hushhush"))


async def test_a_deleted_story_is_in_no_row_and_no_file(
    start, game_anywhere, database_url, tmp_path
):
    game = game_anywhere
    await start(database_url=database_url)
    opening = await game.send(1, "/story The hushhush began")
    for line in (
        "A hushhush line.",
        "who has the hushhush",
        "/edit A hushhush edit.",
        "/replace line -> hushhush",
    ):
        await game.reply(1, line, game.messages[-1])
    paper = await game.send(1, "/vote A hushhush plan.")
    await game.reply(1, "none", paper)
    await game.settled(polls_too=True)
    await game.press(1, await game.send(2, "/story The public one"), "Agree")
    assert "put away" in (await game.reply(1, "A late hushhush.", opening))["text"]

    async def stored():
        """PostgreSQL's write-ahead log is the operator's to keep, so only its tables count."""
        if database_url.startswith("sqlite"):
            return b"".join(path.read_bytes() for path in tmp_path.glob("steerbot.sqlite3*"))
        async with game.rows.database() as session:
            await session.execute(text("CHECKPOINT"))
            files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class WHERE "
            own = "relnamespace = 'public'::regnamespace"
            return b"".join(await session.scalars(text(files + own)))

    assert b"hushhush" in await stored()
    question = await game.reply(1, "/delete", opening)
    await game.press(1, question, "Delete it")
    await until(lambda: question["text"].startswith("Deleted “"))
    assert b"hushhush" not in await stored() and b"The public one" in await stored()


async def test_no_copy_stays_in_pages_that_were_rearranged(tmp_path):
    generator = random.Random(0)
    async with open_database(Settings(data_dir=tmp_path).database) as database:
        async with database.begin() as session:
            for number in range(1500):
                name = f"secret{number % 10}-{generator.random()}" + "a" * generator.randrange(40)
                session.add(
                    Bag(
                        id=name[-60:],
                        user_id=number % 10,
                        name=name,
                        words=[],
                        written=True,
                        updated=0,
                    )
                )
        wiper = Wiper(database)
        for user in range(9):
            async with database.begin() as session:
                await erasing.forget(session, user)
                wiper.note(session)
            wiper.start()
            await race(wiper.serve(), wiper.clean.wait())
            assert holds(tmp_path, f"secret{user}-", "secret9-") == ["secret9-"]


@pytest.mark.slow
async def test_a_proxys_page_puts_no_token_in_any_output(start, telegram, data_dir):
    telegram.broken["getMe"] = Page(502)
    bot = await start(wait=False)
    assert await bot.wait() == 1 and "HTTP 502" in bot.output

    # This one passes for the Bot API's own answer, and so is quoted.
    secret = TOKEN.partition(":")[2]
    telegram.broken["getMe"] = Page(400, f'{{"ok": false, "description": "x {secret} {TOKEN}"}}')
    bot = await start(wait=False)
    assert await bot.wait() == 1 and "<token>" in bot.output
    settings = {"token": TOKEN, "api_url": telegram.url, "model": data_dir}
    result = await asyncio.to_thread(steerbot, data_dir, "doctor", **settings)
    assert "<token>" in result.stdout and secret not in result.stdout + result.stderr


async def test_a_group_is_never_offered_a_persons_bag_names(start, telegram):
    await start()
    for line in ("/bag секреты cake", "/bag hdn-lst cake"):
        await telegram.ask(1, line)
    for slip, name in (("секрты", "секреты"), ("hdn-lsst", "hdn-lst")):
        assert name in await telegram.ask(1, f"/topic {slip}")
        assert name not in await telegram.ask(1, f"/topic {slip}", GROUP)
