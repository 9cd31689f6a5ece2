"""What was stored with the two releases. Each bot was killed with jobs at each stage.

`rows-0001.json` is from commit e9eab5c. `rows-0007.json` is from 15b7e3f, and also has that bot's
messages and what its /export gave.
"""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, select

from bot.core.settings import Settings
from bot.delivery.buttons import unpack
from bot.storage import ballots
from bot.storage.database import alembic_config, connect, open_database
from bot.storage.tables import Lore, Offer, Story, Turn
from bot.stories import history
from tests.bot.game import is_struck, labels, prose
from tests.telegram_server.people import is_final
from tests.telegram_server.server import until

RELEASE = Path(__file__).with_name("release")
RELEASED = {n: json.loads((RELEASE / f"rows-{n}.json").read_text()) for n in ("0001", "0007")}
ROWS = RELEASED["0001"]
NOW_TURNS = ("turns", "turn_attempts", "replies", "revisions")


def tables(connection, rows):
    metadata = MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if rows.get(table.name)]


async def restore(database_url, revision="0001"):
    def fill(connection):
        command.upgrade(alembic_config(connection), revision)
        for table in tables(connection, rows := RELEASED[revision]):
            for row in rows[table.name]:
                connection.execute(table.insert(), {k: v for k, v in row.items() if v is not None})

    engine = connect(url := Settings(database_url=database_url).database)
    async with engine.begin() as connection:
        await connection.run_sync(fill)
    await engine.dispose()
    return url


def moved_to_lore(session, story_id, memory):
    """Check that a story's facts and cast are now its lore, and return the rest of its memory."""
    entries = session.scalars(select(Lore).filter_by(story_id=story_id).order_by(Lore.id)).all()
    assert [each.text for each in entries if each.is_fact] == memory["facts"]
    assert "".join(each.text for each in entries if each.noted_at) == memory["cast"]
    return {name: value for name, value in memory.items() if name not in ("facts", "cast")}


@pytest.mark.parametrize("revision", RELEASED)
async def test_its_database_opens_whole(database_url, revision):
    rows = RELEASED[revision]

    def compare(session):
        for table in tables(session.connection(), rows):
            stored = [dict(row) for row in session.execute(select(table)).mappings()]
            for row in rows[table.name] * (table.name not in NOW_TURNS):
                if (row.get("kind"), row.get("state")) == ("vote", "written"):
                    row = {"kind": "poll", "details": row["details"] | row["outcome"]}
                if table.name == "ballots":
                    row = {name.replace("job", "poll"): value for name, value in row.items()}
                # What a migration rewrites, the tests below put to use.
                rewritten = ("revised", "details", "outcome", "actions") * (revision == "0007")
                if table.name == "stories" and row.get("memory"):
                    row = row | {"memory": moved_to_lore(session, row["id"], row["memory"])}
                kept = {name: value for name, value in row.items() if name not in rewritten}
                assert any(kept.items() <= each.items() for each in stored), row

    async with open_database(await restore(database_url, revision)) as db, db() as session:
        await session.run_sync(compare)

        async def attempt(story_id, line_id, number):
            parent = (await session.get_one(Turn, line_id)).parent_id
            return await history.attempt(session, story_id, line_id, number, parent)

        turns = {row["id"]: row for row in rows["turns"]}
        for row in turns.values():
            story = await session.get_one(Story, row["story_id"])
            path = await history.in_view(session, story.id, story.head_id, 1)
            undone = [await history.turn(session, story.id, each) for each in story.undone]
            path += [each for each in reversed(undone) if each and each.number >= len(path)]
            turn = await history.turn(session, story.id, path[row["number"]].id)
            assert (turn.line, turn.passage) == (row["line"], row["passage"])
            assert (turn.author, turn.window) == (row["author"], row.get("window"))
            assert (turn.id in story.undone) == row.get("undone", False)
            assert (turn.memory and turn.memory.summary) == row.get("memory", {}).get("summary")
        for row in rows.get("turn_attempts", []):
            found = await attempt(turns[row["turn_id"]]["story_id"], row["turn_id"], row["number"])
            assert (found.passage, found.edited) == (row["passage"], row["edited"])
        for row in rows["replies"]:
            for number, each in enumerate(row["attempts"]):
                found = await attempt(row["id"], row["id"], number)
                assert (found.line, found.passage) == (row["prompt"], each["text"])
            assert (await history.last_turn(session, row["id"])).attempt == row["shown"]
        stored = {each.line for each in await session.scalars(select(Turn))}
        for change in (each for row in rows.get("revisions", []) for each in row["changes"]):
            assert not change[0].endswith(".line") or change[1] in stored


async def test_open_questions_of_revision_0007_keep_their_answers_and_buttons(database_url):
    def ask(connection):
        metadata = MetaData()
        metadata.reflect(connection)
        delete, motion = RELEASED["0007"]["offers"]
        forget = delete | {"id": "f", "command": "forget", "actions": []}
        connection.execute(metadata.tables["offers"].insert(), forget)
        answers = [{"offer_id": motion["id"], "user_id": n, "agrees": n == 1} for n in (1, 2)]
        connection.execute(metadata.tables["consents"].insert(), answers)
        return motion["id"]

    engine = connect(url := await restore(database_url, "0007"))
    async with engine.begin() as connection:
        motion = await connection.run_sync(ask)
    await engine.dispose()
    async with open_database(url) as db, db() as session:
        assert await ballots.choices(session, motion) == {1: 1, 2: 0}
        button = unpack("forget:1:yes")
        offer = await session.get_one(Offer, button.offer)
        assert button.agrees and offer.motion and offer.actions[0].command == "forget"


@pytest.mark.slow
async def test_play_goes_on_where_revision_0007_left_it(
    start, game_anywhere, database_url, processes, clock
):
    rows, game, telegram = RELEASED["0007"], game_anywhere, game_anywhere.telegram
    await restore(database_url, "0007")
    for message in rows["messages"]:
        telegram.messages[message["chat_id"]][message["message_id"]] = dict(message)
    telegram.ids = count(10_000)
    clock.advance(rows["jobs"][0]["created"] - clock.now())  # so that nothing has expired
    await start(database_url=database_url)
    await game.settled()

    for export in rows["exports"]:
        assert await game.at(export["chat_id"]).export() == export["parts"]
    for first in (-11, -21):  # whose jobs were waiting, and whose were written
        again, edit, replace, undo, redo, page = (game.at(first - n) for n in range(6))
        assert is_struck(again.messages[2]) and "‹ 2/3" in labels(again.messages[-1])
        assert prose(edit.messages[2]) == (await edit.story())[2] == "Bob waved 2. It was mine."
        assert prose(replace.messages[2]).startswith("Al waved 2.")
        assert is_struck(undo.messages[2]) and len(await undo.story()) == 2
        assert prose(redo.messages[-1]) == (await redo.story())[2]
        assert "2/2 ›" in labels(page.messages[2])
    opening, line = await game.at(-17).story()
    assert opening.startswith("Ann met Bob.") and line.startswith("Or not.")

    edited = game.at(-1)
    *_, passage = (each for each in edited.messages if "Again" in labels(each))
    await edited.send(1, "/undo")
    assert "mine" not in passage["text"] and labels(passage)[2:5] == ["‹ 1/4", "Again", "3/4 ›"]
    replaced = game.at(-2)
    await replaced.press(1, replaced.messages[-3], "Undo")
    await replaced.send(1, "/redo")
    await replaced.send(1, "/undo")
    assert (await replaced.story())[0].startswith("Ann met Bob.")
    assert "Bob limps" in await replaced.ask(1, "/memory")
    await game.at(-3).send(1, "/redo")
    assert (await game.at(-3).story())[2].endswith("It was mine.")
    for _ in range(3):
        await game.at(-4).send(1, "/redo")
    assert [len(turn) > 20 for turn in await game.at(-4).story()] == [True] * 3
    await game.at(5).send(5, "Where was that teapot?")
    memory = processes.requests()[-1].prompt.memory
    assert memory.summary and memory.recalled == ["Ada hid the key in a teapot."]

    private = game.at(6)
    (reply,) = [each for each in private.messages if "More" in labels(each)]
    await private.press(6, reply, "3/3")
    await private.press(6, reply, "Again")
    assert "‹ 3/4" in labels(reply)
    assert (await private.press(6, reply, "More"))["text"].startswith(reply["text"])
    question = game.at(-7).messages[-3]
    assert "plain yes" in (await game.at(-7).reply(1, "ok cancel", question))["text"]
    await game.at(-7).reply(1, "yes", question)
    await until(lambda: any("Deleted" in each["text"] for each in game.at(-7).messages))
    await game.at(-9).press(1, game.at(-9).messages[-3], "Agree")
    assert (await game.at(-9).story())[2].endswith("By agreement.")


@pytest.mark.sampled
@pytest.mark.slow
async def test_the_jobs_buttons_and_head_of_revision_0001_work(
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
    assert all(unpack(data).pack().endswith(data.partition(":")[2]) for data in ROWS["buttons"])
    if "What happens next?" in (paper := await shown(-3, "space"))["text"]:
        await telegram.press(5, paper, "Close")
    (vote,) = [job for job in ROWS["jobs"] if job["outcome"].get("options")]
    await shown(-3, vote["outcome"]["options"][1]["text"], "the vote, 1 of 1")
    assert "Topic: pets\nSentiment: pirate" in await telegram.ask(1, "/settings")
    assert (await telegram.ask(1, "The cook")).startswith("The cook")
