"""A repair lands where it was aimed, and loses nothing. Each scene has a chat of its own."""

from functools import partial

import pytest

from tests.bot.game import is_struck, labels, prose
from tests.telegram_server.server import until


@pytest.mark.slow
async def test_a_repair_lands_where_it_was_aimed(start, game, processes):
    await start()
    await a_line_that_is_being_written_is_safe(game.at(-1), processes)
    await bare_commands_follow_their_senders_own(game.at(2), processes)
    await a_story_that_is_put_away_is_mended_there(game.at(-3))
    await a_players_own_words_are_theirs(game.at(-4))
    await only_a_plain_yes_counts(game.at(-5))


async def while_held(game, processes, *actions):
    """Do all of these while the engine writes nothing."""
    processes.script("hold")
    game.telegram.clock.advance(60)
    sent = [action() for action in actions]
    await until(lambda: not game.telegram.updates)
    while await game.rows("SELECT 1 FROM updates WHERE payload IS NOT NULL"):
        pass
    processes.script("hold", False)
    await game.settled()
    return [game.telegram.answers(game.chat, each)[-1] for each in sent]


async def a_line_that_is_being_written_is_safe(game, processes):
    telegram, newest = game.telegram, await game.send(1, "/story The kitten")
    for command in ("/undo", "/edit Mine.", "/again"):
        for is_reply in (True, False):
            before, line = await game.story(), partial(telegram.reply, 2, "Theirs.", newest)
            repair = partial(telegram.reply, 1, command, newest)
            if not is_reply:
                repair = partial(telegram.command, 1, command, game.chat)
            newest, answer = await while_held(game, processes, line, repair)
            assert "last passage" in answer["text"]
            assert await game.story() == [*before, prose(newest)]


async def bare_commands_follow_their_senders_own(game, processes):
    await game.send(2, "/story The kitten")
    await game.send(2, "One.")
    whole = await game.story()

    def sending(*texts):
        return [lambda text=text: game.telegram.send(2, text) for text in texts]

    await while_held(game, processes, *sending("Two.", "/undo", "/undo", "/redo"))
    assert await game.story() == whole
    passage = await game.send(2, "Three.")
    await game.press(2, passage, "‹ 1/2")
    assert (await game.story())[2] == prose(passage) and prose(passage).startswith("Two.")

    for command in ("/undo", "/undo", "/edit purred.", "/redo", "/redo"):
        await game.send(2, command)
    assert await game.story() == ["The kitten purred.", whole[1], prose(passage)]


async def a_story_that_is_put_away_is_mended_there(game):
    old = await game.send(1, "/story Bob slept.")
    await game.send(1, "/story Bob woke.")
    running = await game.story()
    await game.reply(1, "/replace Bob -> Al", old)
    await game.reply(1, "He snored.", await game.reply(1, "/edit", old))
    assert prose(old) == "Al slept. He snored." and await game.story() == running
    assert (
        "no part of a story"
        in (await game.reply(1, "/undo", await game.send(1, "/write Hi")))["text"]
    )
    await game.press(1, await game.reply(1, "/delete", old), "Delete it")
    assert "no longer have" in (await game.reply(1, "/undo", old))["text"]
    assert await game.story() == running


async def a_players_own_words_are_theirs(game):
    opening = await game.send(1, "/story The kitten")
    await game.reply(3, "Three.", opening)
    passage = await game.send(2, "/add Two.")
    await game.send(2, "/edit Mine.")
    for label in ("Again", "‹"):
        assert "Only its author" in await game.refusal(3, passage, label)
    for _ in range(21):
        await game.press(1, passage, "Again")
    while "‹ 1/23" not in labels(passage):
        await game.press(1, passage, "‹")
    assert (await game.story())[2] == "Two. Mine."


async def only_a_plain_yes_counts(game):
    passage = await game.reply(2, "Two.", await game.send(1, "/story The kitten"))
    whole = await game.story()
    for question in (await game.send(3, "/end"), await game.send(1, "/delete")):
        asked = question
        for unclear in ("ok cancel", "ok wait no", "yeah no", "sure?"):
            asked = await game.reply(1, unclear, asked)
            assert "plain yes or no" in asked["text"] and labels(asked) == labels(question)
        await game.reply(1, "no", asked)
        assert "settled" in (await game.reply(1, "yes", question))["text"]
        assert await game.story() == whole

    talk = await game.reply(2, "lol", passage)
    forwarded = game.telegram.messages[-6][talk["message_id"]] = talk | {"chat_id": -6}
    assert "out of date" in await game.at(-6).refusal(2, forwarded, "Add it")
    await game.reply(1, "Yes!", await game.reply(1, "hm", await game.send(1, "/delete")))
    assert await game.story() == []


@pytest.mark.slow
async def test_replacements_and_branches_copy_nothing(start, game_anywhere, database_url):
    await start(database_url=database_url)
    await a_replacement_can_always_be_undone(game_anywhere.at(-1))
    await a_branch_outlives_its_source(game_anywhere.at(-2))
    await a_vote_outlives_its_caller(game_anywhere.at(-3))


async def a_replacement_can_always_be_undone(game):
    async def stored():
        return sorted(await game.rows("SELECT id, line, passage FROM turns"))

    await game.send(1, "/story Ann met Bob.")
    passage = await game.send(1, "/add Bob saw the dog.")
    await game.press(1, passage, "Again")
    rows, first = await stored(), await game.send(1, "/replace Bob -> Ann")
    await game.send(1, "/replace met -> hugged")
    await game.press(1, passage, "‹")
    assert prose(passage).startswith("Ann saw") and await stored() == rows
    await game.send(1, "/add Ann left.")
    undone = await game.press(1, first, "Undo")
    heading, *turns = await game.export()
    assert heading.startswith("Ann hugged Bob.")
    assert [turn[:7] for turn in turns] == ["Ann hug", "Bob saw", "Ann lef"] and "Bob" in turns[0]
    await game.send(1, "/add It rained.")
    await game.press(1, undone, "Redo")
    assert (await game.story())[0].startswith("Ann hugged Ann.")

    before, question = await game.story(), await game.send(1, "/replace the dog")
    assert labels(question) == ["the → dog"] and await game.story() == before
    await game.send(1, "/replace hugged -> " + "very " * 30)
    assert len((await game.export())[0].splitlines()[0]) <= 60
    await game.send(1, "/end Bye.")
    await game.send(1, "/replace Bye ->")
    assert "Latest: …" in await game.ask(1, "/recap")


async def a_branch_outlives_its_source(game):
    opening = await game.send(1, "/story The kitten")
    fork = await game.send(1, "/add Shared.")
    await game.press(1, fork, "Again")
    await game.send(1, "/add Doomed.")
    stray = await game.reply(1, "Or not.", fork)
    (before,) = await game.rows("SELECT count(*) FROM turns")
    await game.press(1, stray, "Branch")
    assert is_struck(stray) and await game.rows("SELECT count(*) - 1 FROM turns") == [before]
    whole = await game.story()
    await game.press(1, await game.reply(1, "/delete", opening), "Delete it")
    assert await game.story() == whole and whole[1] == prose(fork)
    assert "Doomed" not in str(await game.rows("SELECT line FROM turns"))
    await game.send(1, "/undo")
    await game.press(1, await game.send(1, "/again"), "Undo")
    await game.press(1, await game.send(1, "/delete"), "Delete it")
    assert "Shared" not in str(await game.rows("SELECT line FROM turns"))


async def a_vote_outlives_its_caller(game):
    await game.reply(2, "Two.", await game.send(1, "/story The kitten"))
    paper = await game.send(987654321, "/vote")
    await game.reply(2, "It snowed.", paper)
    await until(lambda: "4. It snowed." in paper["text"])
    await game.send(987654321, "/forget confirm")
    await until(lambda: any("forgotten" in each["text"] for each in game.messages))
    for player in (1, 2):
        await game.reply(player, "4", paper)
    await game.settled(polls_too=True)
    assert (await game.story())[2].startswith("It snowed.")
    assert "987654321" not in str(await game.rows("SELECT * FROM jobs"))
