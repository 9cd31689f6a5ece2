"""What was stored with commit e9eab5c. Its bot was killed with a job of each kind at each stage."""

import json
import shutil
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, select

from bot.core.settings import Settings
from bot.delivery.buttons import unpack
from bot.storage.database import alembic_config, connect, open_database
from tests.telegram_server.people import is_final
from tests.telegram_server.server import until

RELEASE = Path(__file__).with_name("release")
ROWS = json.loads((RELEASE / "rows.json").read_text())


def tables(connection):
    metadata = MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if ROWS.get(table.name)]


async def restore(database_url):
    def fill(connection):
        command.upgrade(alembic_config(connection), "0001")
        for table in tables(connection):
            rows = [{k: v for k, v in row.items() if v is not None} for row in ROWS[table.name]]
            for row in rows:
                connection.execute(table.insert(), row)

    engine = connect(url := Settings(database_url=database_url).database)
    async with engine.begin() as connection:
        await connection.run_sync(fill)
    await engine.dispose()
    return url


async def test_its_database_opens_whole(database_url):
    def compare(session):
        for table in tables(session.connection()):
            stored = [dict(row) for row in session.execute(select(table)).mappings()]
            assert len(stored) == len(ROWS[table.name])
            for row in ROWS[table.name]:
                if (row.get("kind"), row.get("state")) == ("vote", "written"):
                    row = {"kind": "poll", "details": row["details"] | row["outcome"]}
                assert any(row.items() <= each.items() for each in stored), row

    async with open_database(await restore(database_url)) as database, database() as session:
        await session.run_sync(compare)


@pytest.mark.sampled
async def test_its_jobs_finish_and_its_buttons_and_head_work(
    real_engine, start, telegram, database_url, data_dir
):
    await restore(database_url)
    shutil.copy(next(RELEASE.glob("voices-*")), data_dir / "heads")
    telegram.inline["abc"] = {"text": "The owl …"}
    await start(database_url=database_url)

    async def shown(chat, *words):
        def texts():
            sent = filter(is_final, telegram.messages[chat].values())
            return [
                each for each in sent if all(w in each.get("caption", each["text"]) for w in words)
            ]

        return (await until(texts))[0]

    for written, waiting, words in [
        (1, 11, ["The puppy"]),
        (2, 12, ["Plain", "The hen", "Steered: space"]),
        (3, 13, ["The deeper the colour"]),
        (4, 14, ["Topic: coffee", "coffee: coffee, "]),
        (-1, -11, ["A line.", ": space"]),
        (-2, -12, ["Undone"]),
    ]:
        await shown(written, *words)
        await shown(waiting, *words)
    await shown(-13, "What happens next?")
    await shown(-14, "The end.")
    await until(lambda: is_final(telegram.inline["abc"]))
    assert "‹ 1/2" in str((await shown(13, "The kitten"))["reply_markup"])

    await telegram.post(5, "/why", -2)  # of a turn that has no record of its prompt
    assert [unpack(data).pack() for data in ROWS["buttons"]] == ROWS["buttons"]
    if "What happens next?" in (paper := await shown(-3, "space"))["text"]:
        await telegram.press(5, paper, "Close")
    (vote,) = [job for job in ROWS["jobs"] if job["outcome"].get("options")]
    await shown(-3, vote["outcome"]["options"][1]["text"], "the vote, 1 of 1")
    assert "Topic: pets\nSentiment: pirate" in await telegram.ask(1, "/settings")
    assert (await telegram.ask(1, "The cook")).startswith("The cook")
