"""Whatever several players do at once, the chat, the export and the database tell one story."""

import random
from itertools import count

from tests.bot.game import is_struck, labels, prose
from tests.telegram_server.server import until

PLAYERS = (1, 2, 3, 4)
UNPLAYED = ("Branch", "Ideas")


def in_the_chat(game):
    """A passage that is struck out has lost its buttons. Of the first, the bold line stays."""
    for message in game.messages:
        if "Again" in labels(message):
            yield prose(message)
        elif is_struck(message) and (first := message["entities"][0])["type"] == "bold":
            yield message["text"][: first["length"]]


def act(game, generator, player, number):
    telegram = game.telegram
    passages = [dict(each) for each in game.messages if "Again" in labels(each)]
    kind = generator.choice(["line"] * 4 + ["command"] * 4 + ["button"] * 3 + ["talk"])
    commands = ["/again", "/undo", "/undo", "/redo", "/redo", "/vote", f"/edit Edit {number}."]
    commands += [f"/replace Line{number - generator.randrange(8)} -> Mended{number}"]
    command, which, label = generator.choice(commands), generator.random(), generator.random()
    if kind == "command" or not passages:
        return telegram.command(player, command, game.chat)
    passage = passages[-1] if which < 0.8 else passages[0]
    if kind == "button":
        offered = [each for each in labels(passage) if each not in UNPLAYED]
        return telegram.tap(player, passage, offered[int(label * len(offered))])
    lines = [f"Line{number} came.", f"i met Line{number}", f"skip to Line{number}"]
    return telegram.reply(player, "lol" if kind == "talk" else lines[number % 3], passage)


async def test_the_chat_the_export_and_the_database_agree(
    start, game_anywhere, database_url, processes, clock
):
    await start(database_url=database_url, vote_seconds=10)
    clock.set_speed(200)
    game, numbers, generator = game_anywhere, count(), random.Random(database_url[:6])
    game.telegram.admins[game.chat] = [2, 3]
    for player in PLAYERS:
        await game.send(player, "/length 20")
    await game.send(1, "/story The kitten")
    for round_ in range(8):
        clock.advance(120)
        if is_slow := round_ % 2:  # so that queue notices are posted
            processes.script("hold")
        for player in generator.choices(PLAYERS, k=7):
            act(game, generator, player, next(numbers))
        if is_slow:
            later = clock.now() + 30
            await until(lambda: clock.now() > later)  # noqa: B023
            processes.script("hold", False)
        await game.settled(polls_too=True)
        stored = await game.story()
        assert list(in_the_chat(game)) == stored == (await game.export())[1:]
        assert not any(each["text"].endswith(" …") for each in game.messages)
    assert len(stored) > 5
