"""Starting a bot is slow, so each test plays several scenes in one, each in a chat of its own."""

import re
import signal

import pytest

from bot.storage.tables import Base
from engine.api.messages import Summarize, Write
from tests.bot.game import is_struck, labels, option, prose
from tests.telegram_server.server import BOT, chat, until


@pytest.mark.slow
async def test_it_does_what_a_player_means(start, game, processes):
    await start()
    await private_text_is_the_next_line(game.at(1))
    await passages_keep_the_storys_order(game.at(-1), processes)
    await a_reply_supplies_what_was_asked_for(game.at(-2))
    await talk_is_told_from_lines(game.at(-3))
    await mentions_replies_and_pastes_are_continued(game.at(-4), processes)
    await settings_are_read_as_typed(game.at(-5))


async def private_text_is_the_next_line(game):
    assert "How does the story begin?" in await game.ask(1, "/story")
    opening = await game.send(1, "The kitten")
    lengths = ["Quick: 8 turns", "Evening: 20 turns", "No end"]
    assert labels(opening) == ["Go on", "Ideas", "Again", "Undo", *lengths, "It's a request"]
    line = await game.send(1, "It rained.")
    one_off = await game.send(1, "/write Dear Sir,")
    assert await game.story() == [prose(opening), prose(line)] and "More" in labels(one_off)
    assert "‹ 1/2" in labels(await game.send(1, "/again"))  # of the one-off, which came last
    await game.send(1, "/undo")
    assert is_struck(line) and await game.story() == [prose(opening)]

    await game.send(1, "/title")
    await game.send(1, "/settings")  # so the question has passed
    await game.send(1, "It snowed.")
    assert (await game.export())[0].startswith("The kitten") and len(await game.story()) == 2
    await game.send(1, "/end")
    assert "More" in labels(await game.send(1, "The puppy"))
    _, second, third, fourth, *_ = (await game.ask(1, "/help")).splitlines()
    assert [line.split()[0] for line in (second, third, fourth)] == ["/story", "/guess", "/write"]


async def passages_keep_the_storys_order(game, processes):
    telegram, opening = game.telegram, await game.send(1, "/story The kitten")
    processes.script("hold")
    telegram.reply(2, "One.", opening)
    telegram.reply(2, "Two.", opening)  # which waits in silence, behind its author's own line
    telegram.reply(3, "Three.", opening)
    telegram.reply(4, "Four.", opening)
    await until(lambda: sum("in the queue" in each["text"] for each in game.messages) >= 2)
    processes.script("hold", False)
    await game.settled()
    assert list(map(prose, game.messages)) == await game.story() and len(game.messages) == 5


async def a_reply_supplies_what_was_asked_for(game):
    question = await game.send(1, "/story")
    assert labels(await game.reply(3, "lol", question)) == ["Continue it"]
    await game.reply(2, "The fox", question)
    await game.reply(1, "It ran.", question)  # too late to be the opening, and so a line
    assert [turn[:7] for turn in await game.story()] == ["The fox", "It ran."]
    for command, text, answer in [
        ("/remember", "Rex limps", "remember that: Rex limps"),
        ("/title " + "long " * 20, "Foxes", "now “Foxes”"),
        ("/topic", "space", "Topic: space"),
        ("/mood zzzt", "funny", "Sentiment: funny"),
        ("/write", "The hen", "The hen "),
    ]:
        assert answer in (await game.reply(2, text, await game.send(2, command)))["text"]
    assert await game.reply(3, "pirates", await game.send(2, "/topic")) is None

    question = await game.send(2, "/story")
    await game.press(2, question, "2.")
    assert (await game.story())[0].startswith(re.search(r"\n2\. (.*)", question["text"])[1])
    assert "settled" in await game.refusal(1, question, "1.")


async def talk_is_told_from_lines(game):
    opening = await game.send(1, "/story The kitten")
    assert await game.reply(2, "// back in five", opening) is None
    assert "table talk" in (await game.reply(2, "😂😂", opening))["text"]
    notice = await game.reply(2, "No", opening)
    assert len(await game.story()) == 1
    assert "someone else" in await game.refusal(3, notice, "Add it")
    added = await game.press(2, notice, "Add it")
    assert "settled" in await game.refusal(2, notice, "Add it")
    await game.reply(3, "> I open the door", added)
    _, second, third = await game.story()
    assert second.startswith("No ") and third.startswith("User3 did I open the door. ")
    game.telegram.languages[4] = "ru"
    assert labels(await game.reply(4, "😂", added))[0] == "Добавить в историю"
    del game.telegram.languages[4]


async def mentions_replies_and_pastes_are_continued(game, processes):
    answer = await game.send(1, f"@{BOT['username']} The ship left at dawn")
    assert answer["text"].startswith("The ship left at dawn ")
    await game.reply(2, "Then it sank", answer)
    assert processes.requests()[-1].prompt.text == answer["text"] + " Then it sank"

    paste, count = (
        "The cook mended the net near the lantern. " * 200 + "So",
        len(processes.requests()),
    )
    game.telegram.clock.set_speed(0.001)  # so that each part is in time
    for part in (paste[:4096], paste[4096:8192], paste[8192:]):
        game.telegram.send(7, part)
    game.telegram.send(8, paste[:3000])  # which may have a second part, but has none
    await until(lambda: processes.requests()[count:])
    game.telegram.clock.set_speed(20)
    await game.settled()
    assert [each.prompt.text for each in processes.requests()[count:]] == [
        paste,
        paste[:3000].strip(),
    ]


async def settings_are_read_as_typed(game):
    for typed, answer in [
        ("/topic horror /sentiment negative", "Topic: horror\nSentiment: negative"),
        ("/topic -romance", "Topic: horror, -romance"),
        ("/topic +space -horror", "Topic: -romance, space, -horror"),
        ("/topic none, /strength: 7/10", "Topic: off\nStrength: 7 of 10"),
        ("/length 60 words", "Length: about 60 words"),
        ("/length 60", "Length: about 45 words"),
    ]:
        assert await game.ask(5, typed) == f"For User5:\n{answer}"
    await game.press(5, shown := game.messages[-1], "60 words")
    assert "about 60 words" in shown["text"]
    for typed, label, answer in [
        ("/sentiment postive", "positive", "Sentiment: positive"),
        ("/length 900 words", "300 words", "about 300 words"),
        ("/topic art, spc", "space", "Topic: art, space"),
        ("/topci cooking", "/topic", "Topic: cooking"),
    ]:
        assert answer in (await game.press(5, await game.send(5, typed), label))["text"]
    assert "10 of 10" in (await game.reply(5, "yes", await game.send(5, "/strength 11")))["text"]
    assert "— User5: pirates" in await game.ask(5, "/topic pirates /length short /story Once")
    await game.press(5, await game.send(5, "/mode stroy /add Twice"), "story")
    assert (await game.story())[1].startswith("Twice")


@pytest.mark.slow
async def test_anything_can_be_repaired(start, game_anywhere, database_url, processes):
    game, bot = game_anywhere, await start(database_url=database_url)
    opening = await game.send(1, "/story Bob will sail")
    passage = await game.reply(2, "Will met BOB.", opening)
    first = prose(passage)
    assert "story's players" in await game.refusal(3, passage, "Again")
    assert "last passage" in await game.refusal(2, opening, "Again")
    assert await game.press(2, passage, "Again") is None
    assert prose(passage) != first and (await game.story())[1] == prose(passage)
    assert processes.requests()[-1].prompt.turns == []  # it does not see its first attempt
    await game.send(2, "/never  “Suddenly”, ")
    retried = await game.send(2, "/retry")
    assert is_struck(passage) and processes.requests()[-1].params.never == ["Suddenly"]
    await game.press(2, await game.send(2, "/memory"), "Never 1")

    await bot.stop(signal.SIGKILL)
    await start(database_url=database_url)
    for label in ("‹ 2/3", "‹ 1/3"):
        await game.press(1, retried, label)
    assert prose(retried) == first == (await game.story())[1]
    assert len(retried["reply_markup"]["inline_keyboard"]) == 2

    await game.press(1, await game.send(3, "/edit Mine."), "Agree")
    assert (await game.story())[1] == "Will met BOB. Mine."
    await game.send(1, "/replace Will met BOB ->")
    assert (await game.export())[2] == "Mine."
    await game.send(1, "/undo")
    await game.send(1, f"/edit {first}")
    await game.send(2, "/edit Bobby <b>waved</b>.")
    edited = retried  # in its own message
    assert edited["text"] == "Will met BOB. Bobby <b>waved</b>.\n\n— User2: edited"
    await game.send(2, "/undo")
    assert prose(edited) == first
    await game.send(2, "/redo")

    await game.send(1, "/remember Bob limps")
    assert "has no “Zed”" in await game.ask(1, "/replace Zed -> Al")
    await game.send(1, "/replace Will with Tom")
    before, done = await game.export(), await game.send(1, r"/replace “bob” → al \1")
    heading, *turns = await game.export()
    assert heading.startswith(r"Al \1 will sail") and turns == [prose(opening), prose(edited)]
    assert turns[1] == r"Tom met AL \1. Bobby <b>waved</b>."
    assert r"Al \1 limps" in await game.ask(1, "/memory")
    await game.press(1, done, "Undo")
    assert await game.export() == before and "Bob limps" in await game.ask(1, "/memory")

    whole = await game.story()
    for _ in range(6):  # a replacement, three edits, a turn, and the opening's passage
        undone = await game.send(1, "/undo")
    assert await game.story() == ["Bob will sail"] == [prose(opening)]
    await game.press(1, undone, "Redo")
    redone = await game.send(1, "/redo")
    for _ in range(4):
        await game.send(1, "/redo")
    assert await game.story() == whole and prose(redone) == whole[1]
    await game.send(1, "/redo")  # the replacement that its button took back
    assert "nothing to redo" in await game.ask(1, "/redo")
    await game.send(1, "/undo")

    stray = await game.reply(1, "Or he stayed.", opening)
    assert "earlier passage" in stray["text"] and "Branch" not in labels(redone)
    await game.press(1, stray, "Branch")
    start_, turn = await game.story()
    assert is_struck(stray) and start_ == whole[0] and turn.startswith("Or he stayed.")
    assert processes.requests()[-1].params.never is None
    await game.send(1, "/title The other way")
    shelf = await game.send(1, "/stories")
    recap = await game.press(1, shelf, "Bob will sail")
    assert await game.story() == whole and labels(recap) == ["Go on", "Ideas", "Vote"]

    await game.send(1, "/end")
    offer = await game.reply(2, "What if it rained?", opening)
    await game.press(2, offer, "Branch from there")
    assert (await game.story())[1].startswith("What if it rained?")
    assert "starter or an admin" in await game.ask(1, "/delete")
    await game.press(2, await game.send(2, "/delete"), "Delete it")
    assert sorted(await game.rows("SELECT title FROM stories WHERE NOT one_off")) == [
        ("Bob will sail",),
        ("The other way",),
    ]
    await nothing_is_left_of(game, 987654321)


async def nothing_is_left_of(game, someone):
    """They are in every table that can name a person."""
    game = game.at(-9)
    await game.send(someone, "/bag zebrish cake, tea")
    opening = await game.send(1, "/story Once")
    await game.reply(someone, "A line.", opening)
    for line in ("/again", "/edit Mine.", "/me Zebrish", "/end", "/title"):
        await game.send(someone, line)
    await game.send(1, "/turns")
    await game.press(someone, await game.send(2, "/end"), "Agree")
    await game.send(1, "/vote")
    await game.send(someone, "/vote It rains")
    await game.send(someone, "/forget confirm")  # which erases its own update, before it is done
    await until(lambda: any("forgotten" in each["text"] for each in game.messages))
    for table in Base.metadata.tables:
        rows = str(await game.rows(f"SELECT * FROM {table}"))
        assert "zebrish" not in rows and str(someone) not in rows, table


@pytest.mark.slow
async def test_the_summary_follows_the_turns_that_it_covers(start, game, processes):
    async def memory_after(line):
        await game.send(1, line)
        turns = [r for r in processes.requests() if isinstance(r, Write) and not r.background]
        return turns[-1].prompt.window, turns[-1].prompt.memory.summary.strip()

    await start()
    game = game.at(1)
    await game.send(1, "/length 20 /story The kitten")
    passages = [await game.send(1, f"Week {name} went by. " * 230) for name in "ABCD"]
    assert await memory_after("On.") == (2, "Up to Week A went by. Week")
    await game.send(1, "/replace went by -> flew")
    assert await memory_after("On.") == (2, "Up to Week A flew. Week")
    await game.send(1, "/replace flew -> went by")
    await game.send(1, "/undo")
    assert "Up to Week A flew. Week" in await game.ask(1, "/memory")
    await game.send(1, "/redo")
    assert "Up to Week A went by. Week" in await game.ask(1, "/memory")

    assert sum(isinstance(each, Summarize) for each in processes.requests()) == 1

    await game.press(1, await game.reply(1, "Or not.", passages[0]), "Branch")
    assert await memory_after("On.") == (1, "")
    await game.press(1, await game.send(1, "/stories"), "🗑")
    await game.reply(1, "yes", game.new[0])
    await until(lambda: any(each["text"].startswith("Deleted “") for each in game.messages))
    await game.press(1, await game.send(1, "/stories"), "The kitten")
    assert await memory_after("On.") == (2, "Up to Week A went by. Week")


@pytest.mark.slow
async def test_a_group_plays_together(start, game, processes):
    await start()
    await ideas_and_votes_fill_a_blank_page(game.at(-1), processes)
    await turns_are_kept(game.at(-2))
    await no_one_can_wreck_it(game.at(-3))


async def three_players(game):
    passage = await game.send(1, "/story The kitten")
    for player in (2, 3):
        passage = await game.reply(player, f"Line of {player}.", passage)
    return passage


async def ideas_and_votes_fill_a_blank_page(game, processes):
    for player, topic in enumerate(("space", "pirates", "horror"), 1):
        await game.send(player, f"/topic {topic}")
    ideas = await game.press(1, await three_players(game), "Ideas")
    asked = [each.params for each in processes.requests()[-3:]]
    assert {each.topic for each in asked} == {"space", "pirates", "horror"}
    assert len({option(ideas, n) for n in (1, 2, 3)}) == 3 and asked[0].max_tokens <= 40
    played = await game.press(2, ideas, "2")
    assert played["text"].startswith(option(ideas, 2)) and "— User2: pirates" in played["text"]

    async def decided(paper):
        await until(lambda: "What happens" not in paper["text"] or paper not in game.messages)
        await game.settled(polls_too=True)
        return game.messages[-1]["text"]

    paper = await game.send(1, "/vote")
    await game.reply(3, "> call the police", paper)
    await until(lambda: "4. User3 did call the police. (User3)" in paper["text"])
    assert "from 1 to 4" in (await game.reply(2, "7", paper))["text"]
    await game.reply(2, "4", paper)
    await game.press(1, paper, "None of these")
    assert len(await game.story()) == 4  # since one player has yet to vote
    await game.send(3, "/vote 4")
    await decided(paper)
    assert any("— User3, the vote, 2 of 3: horror" in each["text"] for each in game.messages)
    assert (await game.story())[-1].startswith("User3 did call the police. ")

    paper = await game.send(1, "/vote It snows.")
    for player in (1, 2, 3):
        await game.reply(player, "none", paper)
    assert "none of these" in await decided(paper) and len(await game.story()) == 5

    recap = await game.send(4, "/recap")
    assert (
        all(f"User{n}" in recap["text"] for n in (1, 2, 3))
        and "So far: Up to User3 did call" in recap["text"]
    )
    assert "— User4" in (await game.press(4, recap, "Go on"))["text"]


async def turns_are_kept(game):
    passage = await three_players(game)
    game.telegram.clock.set_speed(2)  # so that no one runs out of time but on purpose
    assert "starter or an admin" in await game.ask(2, "/turns")
    nudge = await game.send(1, "/turns")
    assert nudge["entities"][0]["user"]["id"] == 1 and "your turn" in nudge["text"]
    early = await game.reply(2, "Too soon.", passage)
    assert "User1 is next" in early["text"] and "User1 is next" in await game.refusal(
        3, passage, "Go on"
    )
    assert (await game.reply(1, "In time.", nudge))["text"].startswith("User2, it's")
    nudge = await game.press(2, early, "Add it")
    assert "Only whoever is next" in await game.refusal(2, nudge, "Skip")
    nudge = await game.press(3, nudge, "Skip")
    game.telegram.clock.advance(300)
    assert (await game.reply(3, "He is away.", nudge))["text"].startswith("User2, it's")
    await game.send(1, None, migrate_to_chat_id=-100_002)
    game = game.at(-100_002)
    nudge = await game.send(1, None, migrate_from_chat_id=-2)
    assert "Next: User2" in nudge["text"]
    await game.send(1, "/turns off")
    assert "— User3" in (await game.reply(3, "Me again.", nudge))["text"]
    starts = [turn.partition(".")[0] for turn in (await game.story())[3:]]
    assert starts == ["In time", "Too soon", "He is away", "Me again"]
    game.telegram.clock.set_speed(20)


async def no_one_can_wreck_it(game):
    await three_players(game)
    whole = await game.story()
    assert "So far" in await game.ask(1, "/story so far?")
    for line in ("/story Mine now", "/replace kitten -> rat"):
        motion = await game.send(9, line)
        assert "2 of its 3 players" in motion["text"]
        await game.press(1, motion, "Keep it")
        assert "Turned down" in motion["text"] and await game.story() == whole

    motion = await game.send(9, "/end")
    assert "story's players" in await game.refusal(9, motion, "Agree")
    for _ in range(2):
        assert "1 of 2" in await game.refusal(2, motion, "Agree")
    assert "The end." in (await game.reply(3, "yes", motion))["text"]
    assert "User9" not in str(await game.export()) and await game.story() == []
    assert "open again" in await game.ask(1, "/undo") and await game.story() == whole
    assert "starter or an admin" in await game.ask(9, "/redo")

    ending = await game.press(3, await game.send(2, "/end And they slept."), "Agree")
    assert (await game.export())[-1] == "And they slept." == prose(ending)
    await game.press(2, ending, "Undo")

    await game.send(1, "/story The puppy")
    assert any("“The kitten” is put away" in each["text"] for each in game.new)
    await game.send(1, "/undo")
    assert await game.story() == whole
    game.telegram.admins[game.chat] = [8]
    await game.send(8, "/story The hen")
    (notice,) = [each for each in game.new if "put away" in each["text"]]
    assert "wants to put" in (await game.press(9, notice, "Bring it back"))["text"]
    await game.press(1, notice, "Bring it back")
    assert await game.story() == whole


async def test_getting_in(start, game, telegram):
    bot, owner = await start(allow=""), game.at(1)
    await bot.says("?start=")
    await owner.send(1, "/start " + re.search(r"start=(\S+)", bot.output)[1])
    added = {"new_chat_members": [BOT], "chat": chat(-1) | {"title": "Club"}}
    greeting = await game.at(-1).send(1, None, **added)
    assert "— User2" in (await game.at(-1).reply(2, "The kitten", greeting))["text"]
    change = {"chat": chat(-2), "from": telegram.person(1), "date": 1}
    change["old_chat_member"] = {"status": "left", "user": BOT}
    change["new_chat_member"] = {"status": "member", "user": BOT}
    telegram.deliver("my_chat_member", change)
    assert "Topic" in await game.at(-2).ask(2, "/settings")

    other, telegram.languages[1] = game.at(-3), "ru"
    await owner.send(1, "/settings")
    added["chat"] = chat(-3) | {"title": "@others"}
    assert "asked my owner" in await other.ask(3, None, **added)
    request = owner.messages[-1]
    assert (
        request["text"].startswith("@others\nUser3 хочет")
        and request["entities"][0]["type"] == "code"
    )
    assert "asked my owner" in await other.ask(4, "/story Once") and owner.messages[-1] is request
    assert "let you in" in (await other.press(1, request, "Разрешить"))["text"]
    assert "How does the story" in (await other.press(4, other.new[0], "Start a story"))["text"]

    telegram.languages[1] = "en"
    await owner.send(1, "/settings")
    for stranger, label in ((5, "Allow"), (6, "Ignore")):
        assert "asked my owner" in await game.at(stranger).ask(stranger, "/start")
        await owner.press(1, owner.messages[-1], label)
    assert set((await owner.ask(1, "/allow")).removeprefix("Allowed: ").split(", ")) == {
        "-1 (Club)", "-2", "-3 (@others)", "5 (User5)",
    }  # fmt: skip
    await a_ban_and_a_removal_stand(owner, change)
    count = len(owner.messages)
    telegram.clock.advance(7200)
    for stranger in (6, *range(100, 112)):
        telegram.send(stranger, "/start")
    await game.settled()
    assert len(owner.messages) == count + 5 and "private" in game.at(6).messages[-1]["text"]


async def a_ban_and_a_removal_stand(owner, added):
    telegram = owner.telegram
    await owner.at(7).send(7, "/start")
    request = owner.messages[-1]
    await owner.send(1, "/ban 7")
    assert "out of date" in await owner.refusal(1, request, "Allow")
    assert "Banned: 7" in await owner.ask(1, "/allow")

    swapped = {
        "old_chat_member": added["new_chat_member"],
        "new_chat_member": added["old_chat_member"],
    }
    telegram.deliver("my_chat_member", added | swapped)
    telegram.deliver("my_chat_member", added | {"from": telegram.person(2)})
    assert "private" in await owner.at(-2).ask(2, "/settings")
