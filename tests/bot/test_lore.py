"""Lore: entries, facts, characters and the cast."""

import json

import pytest

from bot.stories.cues import called_up
from engine.api.language import language
from tests.bot.game import labels
from tests.bot.test_narrator import written
from tests.telegram_server.server import until

ROWS = [
    ("bell", "The Salt Bell", "tower\nharbour bell"),
    ("reyes", "Captain Reyes", ""),
    ("ito", "Captain Ito", ""),
    ("anna", "Анна", ""),
]


@pytest.mark.parametrize(
    ("code", "text", "called"),
    [
        ("en", "i ring the SALT BELL", ["bell"]),
        ("en", "Two towers. Reyes's hat.", ["bell", "reyes"]),
        ("en", "A towering bell, and a captain.", []),
        ("en", "Captain Ito saluted.", ["ito"]),
        ("ru", "Я зову Анну.", ["anna"]),
    ],
)
def test_an_entry_is_called_up_by_its_name_or_its_keys(code, text, called):
    assert called_up(ROWS, text, language(code)) == called


async def test_lore_comes_into_view_and_is_corrected(start, game_anywhere, database_url, processes):
    await start(database_url=database_url)
    game = game_anywhere

    async def lore_for(line):
        await game.reply(2, line, opening)
        return written(processes).prompt.memory.lore

    assert "/story begins" in await game.ask(1, "/lore Otto, ferryman: afraid of <b>gulls</b>")
    await game.send(1, "/me Orla, a driver")
    opening = await game.send(1, "/story Once")
    shown = await game.send(1, "/memory")
    assert all(each in shown["text"] for each in ("Orla, a driver", "Otto: afraid", "Rex: a"))
    assert await lore_for("Rex slept.") == []  # the model still sees all that it noted
    assert await lore_for("The ferryman woke.") == ["Otto: afraid of <b>gulls</b>"]

    question = await game.press(2, shown, "✎ 3")
    assert "Corrected: Rex: a hound" in (await game.reply(2, "a hound", question))["text"]
    assert (await lore_for("Rex woke."))[0] == "Rex: a hound"
    await game.send(2, "/recap")
    assert await game.ask(2, "/lore rex") == "Rex: a hound"  # which the model leaves alone
    assert "its author" in await game.ask(2, "/lore Orla: a fool")
    assert "players" in await game.ask(3, "/lore Otto: a fool")

    assert (await game.reply(2, "i call otto", opening))["text"].startswith("User2 did call Otto.")
    assert written(processes).prompt.memory.is_featured
    await game.send(1, "/replace Otto -> Udo")
    assert (await lore_for("Udo waved."))[0].startswith("Udo: ")
    assert "Dropped" in await game.ask(2, "/lore udo: off")
    await game.send(1, "/forget confirm")
    await until(lambda: any("forgotten" in each["text"] for each in game.messages))
    assert await game.rows("SELECT name FROM lore") == [("Rex",)]


async def test_a_story_holds_2000_entries(start, game, processes):
    await start()
    game = game.at(1)
    await game.send(1, "/story Once")
    book = [{"keys": f"town{n}", "value": f"It has {n} wells."} for n in range(2000)]
    refusal = await game.upload(1, "cards.json", json.dumps(book).encode())
    assert "2000 lore entries, and that makes 2001" in refusal["text"]
    await game.send(1, "/lore Rex: off")
    await game.upload(1, "cards.json", json.dumps(book).encode())
    await game.send(1, "They reached Town1999.")
    assert written(processes).prompt.memory.lore == ["town1999: It has 1999 wells."]
    shown = await game.send(1, "/memory")
    await game.press(1, shown, "‹ 200/200")
    assert "2000: town1999" in shown["text"] and "✕ 2000" in labels(shown)


async def test_anyone_may_bring_a_lorebook_and_see_it_wait_for_the_next_story(start, game):
    await start()
    assert "only in the running story" in await game.ask(1, "/memory")
    await game.upload(1, "world_info.json", caption="/lore")
    assert "Otto: " in await game.ask(2, "/memory")
    await game.send(1, "/story Once")
    book = json.dumps([{"keys": "Udo", "value": "A cook."}]).encode()
    assert "Lore (1): Udo" in (await game.upload(3, "cards.json", book, caption="/lore"))["text"]


@pytest.mark.parametrize("change", ["Bob -> Robin", "Robin -> Bob", "geese ->", "tower ->"])
async def test_undoing_a_replacement_restores_each_entry(start, game, change):
    await start()
    game = game.at(1)
    for line in ("/story Once", "/lore Robin: a thief", "/lore Bob, tower: a cook"):
        await game.send(1, line)
    await game.send(1, "/remember geese")
    entries = "SELECT name, text, cues FROM lore ORDER BY id"
    before = await game.rows(entries)
    await game.send(1, f"/replace {change}")
    assert await game.rows(entries) != before
    await game.send(1, "/undo")
    assert await game.rows(entries) == before
