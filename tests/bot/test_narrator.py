"""What the bot does with each kind of message. The scripted engine reads them by fixed rules."""

import signal

import pytest

from engine.api.brief import Task
from engine.api.messages import Write
from tests.bot.game import labels, prose
from tests.telegram_server.server import BOT, until

READINGS = ["Use my words", "It's a direction", "It's a question"]


@pytest.mark.slow
async def test_each_kind_of_message_gets_what_it_wants(start, game, processes):
    await start()
    await a_group_is_understood(game.at(-1), processes)
    await one_tap_puts_a_reading_right(game.at(-2))
    await a_lone_player_is_you(game.at(3), processes)
    await a_one_off_answer_can_be_directed(game.at(4), processes)
    await chat_uses_up_no_turn(game.at(-5))
    await a_mention_can_mean_the_message_that_it_answers(game.at(-6), processes)
    await plain_mode_and_base_models_keep_the_words(game.at(-7), processes)


def written(processes):
    return [each for each in processes.requests() if isinstance(each, Write)][-1]


async def a_group_is_understood(game, processes):
    assert "User1 plays Orla, a driver." in await game.ask(1, "/me orla - a driver")
    assert "plays Orla already" in await game.ask(2, "/me ORLA")
    await game.send(2, "/topic pirates /mood negative")
    opening = await game.send(1, "/story a story of a heist")
    assert opening["text"].startswith("Orla did a story of a heist. ")
    assert written(processes).prompt.brief.direction == "a story of a heist"
    assert written(processes).prompt.memory.lore == ["Orla, a driver"]

    passage = await game.reply(2, "i hide lol", opening)
    asked = written(processes)
    assert asked.prompt.text == "User2 did hide lol." and prose(passage).startswith("User2 did")
    assert asked.prompt.brief.bystanders == ["Orla"] and not asked.prompt.brief.keeps_topic
    assert asked.params.max_tokens < 80
    stored = await game.rows("SELECT typed, kind, line FROM turns WHERE typed = 'i hide lol'")
    assert stored == [("i hide lol", "action", "User2 did hide lol.")]

    await game.send(1, "/note for a child of five")
    await game.reply(2, "make it funny", passage)
    asked = written(processes)
    assert (asked.prompt.text, asked.params.sentiment) == ("", "funny")
    assert asked.prompt.brief.keeps_topic and asked.prompt.memory.note == "for a child of five"
    assert asked.prompt.memory.goal == "To get home."
    await game.reply(2, "> run", passage)
    assert written(processes).params.sentiment == "negative"  # the direction was for one passage
    await game.send(2, "/again skip the chase")
    asked = written(processes)
    assert asked.prompt.text == "User2 did run." and "the chase" in asked.prompt.brief.direction
    shown = await game.ask(1, "/memory")
    assert all(each in shown for each in ("To get home.", "child of five", "Orla, a driver"))

    whole = await game.story()
    answer = await game.reply(1, "who has the key", passage)
    assert written(processes).prompt.brief.task == Task.ANSWER and "Undo" not in labels(answer)
    assert "table talk" in (await game.reply(1, "lol", answer))["text"]
    assert prose(await game.reply(1, "ok go", answer)).startswith("ok go ")
    await game.send(1, "/undo")
    assert "Latest:" in (await game.reply(1, "what did i miss", passage))["text"]
    assert "something new" in (await game.reply(1, "a poem on rain", passage))["text"]
    assert await game.story() == whole and "make it" not in str(whole)

    assert "The end." not in (await game.reply(2, "wrap it up", passage))["text"]
    assert sorted(written(processes).prompt.brief.characters) == ["Orla", "User2"]
    count = len(processes.requests())
    assert "The end." in await game.ask(1, "/end") and len(processes.requests()) == count
    assert await game.reply(2, "lol", passage) is None
    await game.send(1, "/undo")
    assert "The end." in (await game.reply(1, "wrap it up", passage))["text"]
    assert await game.story() == []


async def one_tap_puts_a_reading_right(game):
    opening = await game.send(1, "/story a story that nobody told")
    await game.press(1, opening, "Use my words")
    assert prose(opening).startswith("a story that nobody told ")
    passage = await game.reply(2, "i am the sea", opening)
    assert labels(passage)[-3:] == READINGS
    assert "its author" in await game.refusal(3, passage, "Use my words")
    assert await game.press(2, passage, "Use my words") is None
    assert await game.story() == [prose(opening), prose(passage)]
    assert prose(passage).startswith("i am the sea ") and "It's an action" in labels(passage)
    assert "last passage" in await game.refusal(1, opening, "It's a request")

    await game.press(2, passage, "It's a question")
    assert await game.story() == [prose(opening)]
    added = await game.press(2, passage, "Add it")
    assert prose(added).startswith("User2 did am the sea.")
    directed = await game.press(2, await game.reply(2, "lol", added), "It's a direction")
    assert (await game.story())[-1] == prose(directed)
    await game.send(2, "/edit Mine.")
    assert "Use my words" not in labels(directed)


async def a_lone_player_is_you(game, processes):
    await game.send(3, "/story You are a knight.")
    assert (await game.ask(3, "i draw my sword")).startswith("You did draw my sword.")
    assert not written(processes).prompt.brief.bystanders
    await game.send(3, "shorter")
    assert written(processes).params.max_tokens < 40


async def a_one_off_answer_can_be_directed(game, processes):
    assert "/story" in await game.ask(4, "lol")
    first = (await game.send(4, "The kitten"))["text"]
    assert "‹ 1/2" in labels(await game.send(4, "make it funny"))
    asked = written(processes)
    assert (asked.prompt.text, asked.params.sentiment) == ("The kitten", "funny")
    assert "The kitten" + asked.prompt.brief.draft == first
    short = await game.send(4, "shorter")
    assert len(short["text"]) < len(first) and written(processes).params.sentiment == "funny"
    await game.send(4, "continue")
    assert written(processes).prompt.text == short["text"]
    poem = await game.send(4, "a poem on rain")
    assert written(processes).prompt.brief.task == Task.POEM
    await game.press(4, poem, "Use my words")
    asked = written(processes).prompt
    assert (asked.text, asked.brief.task) == ("a poem on rain", Task.CONTINUE)


async def chat_uses_up_no_turn(game):
    passage = await game.reply(2, "Two.", await game.send(1, "/story One."))
    game.telegram.clock.set_speed(2)  # so that no one runs out of time
    await game.send(1, "/turns")
    for player in (1, 2):
        assert "table talk" in (await game.reply(player, "lol", passage))["text"]
    assert "User1 is next" in (await game.reply(2, "i wave", passage))["text"]
    await game.send(1, "/turns off")
    game.telegram.clock.set_speed(20)

    paper = await game.send(1, "/vote i call for help")
    await until(lambda: "User1 did call for help. (User1)" in paper["text"])
    game.telegram.reply(1, "lol", paper)
    await until(lambda: "table talk" in game.messages[-1]["text"])
    assert "lol" not in paper["text"] and "call for help" in paper["text"]
    await game.press(1, paper, "Close")
    await game.settled(polls_too=True)


async def a_mention_can_mean_the_message_that_it_answers(game, processes):
    theirs = game.telegram.received[game.telegram.send(2, "The ship left at dawn", game.chat)]
    mention = f"@{BOT['username']} continue this"
    answer = await game.send(1, mention, reply_to_message=theirs)
    assert answer["text"].startswith("The ship left at dawn ") and "this" not in answer["text"]
    await game.send(1, "/story Once")
    await game.send(1, mention, reply_to_message=theirs)
    assert (await game.story())[1].startswith("The ship left at dawn ")


async def plain_mode_and_base_models_keep_the_words(game, processes):
    opening = await game.send(1, "/story Once")
    await game.send(5, "/mode plain")
    count = len(processes.requests("readings"))
    assert prose(await game.reply(5, "i hide", opening)).startswith("i hide ")
    assert "Read" not in str(processes.requests("readings")[count:])
    processes.script("base")
    passage = await game.reply(1, "> suddenly a dragon lands", opening)
    assert prose(passage).startswith("Suddenly a dragon lands. ")
    assert "Use my words" not in labels(passage)
    processes.script("base", False)


async def test_a_retelling_shows_at_once_and_outlives_a_crash(start, game, processes):
    bot = await start()
    opening = await game.send(1, "/story Once")
    for line in ("Twice.", "Thrice."):
        await game.reply(1, line, opening)
    processes.script("slow-summary")
    game.telegram.command(1, "/recap", game.chat)
    await until(lambda: "Latest: Thrice." in game.messages[-1]["text"])
    assert "So far" not in game.messages[-1]["text"]
    processes.script("slow-summary", False)
    await game.settled()

    processes.script("mute")
    game.telegram.reply(987654321, "i wave", opening)
    await until(lambda: game.messages[-1]["text"] == "User987654321 did wave. …")
    await bot.stop(signal.SIGKILL)
    processes.script("mute", False)
    count = len(processes.requests("readings"))
    await start()
    await game.settled()
    assert (await game.story())[-1] == prose(game.messages[-1])
    assert len(processes.requests("readings")) == count

    await game.send(987654321, "/forget confirm")
    await until(lambda: any("forgotten" in each["text"] for each in game.messages))
    assert (await game.story())[-1].startswith("U did wave.")
    assert "987654321" not in str(await game.rows("SELECT * FROM turns"))
