import signal
from html import escape
from itertools import permutations

import pytest
from sqlalchemy import text

from bot.core.settings import Settings
from bot.storage.database import open_database
from bot.storage.tables import Story
from engine.api.prose import words
from tests.bot.game import option
from tests.telegram_server.people import is_final
from tests.telegram_server.rules import ApiError
from tests.telegram_server.server import BOT, chat, until
from tests.topic_words import count_on_topic

GROUP, SUPERGROUP = -500, -100500
ANONYMOUS = 1087968824


async def exported(telegram, to, **fields):
    asked = telegram.command(1, "/export", to, **fields)
    await until(lambda: len(telegram.answers(to, asked)) == 2)
    return [message["document"].content.decode() for message in telegram.answers(to, asked)]


async def test_lines_sent_at_once_are_taken_in_order_each_with_its_authors_steering(
    anywhere, telegram, processes
):
    await anywhere()
    await telegram.ask(2, "/topic space")
    await telegram.ask(3, "/sentiment negative")
    opening = await telegram.post(1, "/story The kitten <script>&", GROUP)
    lines = {2: "A ship landed.", 3: "Then it rained."}
    asked = {who: telegram.reply(who, line, opening) for who, line in lines.items()}
    assert (await telegram.answer(GROUP, asked[2]))["text"].endswith("— User2: space")
    assert "— User3: negative" in (await telegram.answer(GROUP, asked[3]))["text"]
    first, second, third = processes.requests()
    steering = [(each.params.topic, each.params.sentiment) for each in (first, second, third)]
    assert steering == [(None, None), ("space", None), (None, "negative")]
    assert third.prompt.text == lines[3] and third.prompt.turns[0].startswith(lines[2])

    plain, page = await exported(telegram, GROUP)
    assert plain.index("The kitten") < plain.index(lines[2]) < plain.index(lines[3])
    assert "User1, User2, User3" in page
    assert (
        escape("<script>&") in page
        and "<script" not in page
        and "http" not in page.replace("http-equiv", "")
    )


@pytest.mark.sampled
@pytest.mark.slow
async def test_each_authors_topic_shows_in_their_passage(real_engine, start, telegram):
    await start()
    opening = await telegram.post(1, "/story The kitten", GROUP)
    topics, found = {2: "cooking", 3: "military"}, {}
    for author, topic in topics.items():
        for line in (f"/topic {topic}", "/strength 9", "/length 150"):
            await telegram.ask(author, line)
        answer = await telegram.answer(GROUP, telegram.reply(author, "Later that day,", opening))
        passage = words(answer["text"].rpartition("\n\n—")[0])
        found[topic] = {t: count_on_topic(passage, t) for t in topics.values()}
    for topic, other in permutations(topics.values()):
        assert found[topic][topic] > found[other][topic], found


async def test_undo_and_fix_are_for_those_entitled(start, telegram):
    await start()
    telegram.admins[GROUP] = [9]
    opening = await telegram.post(1, "/story The kitten", GROUP)
    passage = await telegram.answer(GROUP, telegram.reply(2, "A regrettable line.", opening))
    assert "last passage" in await telegram.press(1, opening, "Undo")
    assert "Only its author" in await telegram.press(3, passage, "Undo")
    assert "Undone" in await telegram.ask(9, "/undo", GROUP)
    assert passage["entities"][0]["type"] == "strikethrough"

    other = await telegram.post(1, "/story The puppy", SUPERGROUP)
    assert "starter or an admin" in await telegram.ask(2, "/fix", SUPERGROUP)
    anonymous = {"sender_chat": chat(SUPERGROUP) | {"title": "The club"}}
    await telegram.ask(ANONYMOUS, "/topic horror", SUPERGROUP, **anonymous)
    assert "horror" in await telegram.ask(ANONYMOUS, "/fix", SUPERGROUP, **anonymous)
    fixed = await telegram.answer(SUPERGROUP, telegram.reply(2, "It barked.", other))
    assert fixed["text"].endswith("— fixed for all: horror")
    assert "regrettable" not in (await exported(telegram, GROUP))[0]


async def test_a_vote_survives_a_restart_and_later_lines_wait_for_it(anywhere, telegram, clock):
    bot = await anywhere()
    opening = await telegram.post(1, "/story The kitten", GROUP)
    await telegram.answer(GROUP, telegram.reply(3, "Someone who does not vote came.", opening))
    paper = await telegram.post(1, "/vote", GROUP)
    third = option(paper, 3)
    for voter, choice in [(1, "1"), (2, "3 "), (1, "3 ")]:
        await telegram.press(
            voter,
            paper,
            data=paper["reply_markup"]["inline_keyboard"][0][int(choice) - 1]["callback_data"],
        )
    assert "Only whoever" in await telegram.press(2, paper, "Close")
    await bot.stop(signal.SIGKILL)

    late = telegram.reply(2, "A late line.", opening)
    await anywhere()
    await telegram.ask(3, "/settings", GROUP)
    assert "What happens next?" in paper["text"]
    assert not any(map(is_final, telegram.answers(GROUP, late)))
    clock.advance(86_400)
    await telegram.answer(GROUP, late)
    assert paper["text"] == f"{third}\n\n— the vote, 2 of 2"
    plain, _ = await exported(telegram, GROUP)
    assert plain.count(third) == 1 and plain.index(third) < plain.index("A late line.")


async def test_stories_are_kept_resumed_and_never_cross_topics(start, telegram):
    await start()
    first = await telegram.post(1, "/story The kitten")
    await telegram.post(1, "/story The puppy")
    assert "The end" in await telegram.ask(1, "/end")
    assert "put away" in (await telegram.answer(1, telegram.reply(1, "Hello?", first)))["text"]
    archive = await telegram.post(1, "/stories")
    await telegram.press(1, archive, "The kitten")
    await telegram.answer(1, telegram.reply(1, "It came back.", await telegram.newest(1, archive)))
    plain, _ = await exported(telegram, 1)
    assert plain.startswith("The kitten") and "It came back." in plain

    here, there = ({"message_thread_id": number, "is_topic_message": True} for number in (7, 8))
    assert (await telegram.post(1, "/story The fox", GROUP, **here))["message_thread_id"] == 7
    assert "no stories" in await telegram.ask(1, "/export", GROUP, **there)
    creation = {"message_id": 7, "date": 1, "chat": chat(GROUP), "from": BOT}
    creation["forum_topic_created"] = {"name": "Tales", "icon_color": 1}
    talk = telegram.send(2, "just talking", GROUP, reply_to_message=creation, **here)
    assert "only in the running story" in await telegram.ask(1, "/undo", GROUP)
    assert telegram.answers(GROUP, talk) == []


async def test_a_story_and_its_admission_follow_a_group_that_becomes_a_supergroup(
    anywhere, telegram
):
    await anywhere(allow=GROUP)
    opening = await telegram.post(1, "/story The kitten", GROUP)
    telegram.closed[GROUP] = ApiError(
        400, "Bad Request: group chat was upgraded", migrate_to_chat_id=SUPERGROUP
    )
    telegram.reply(2, "Just in time.", opening)
    (passage,) = await until(lambda: list(filter(is_final, telegram.messages[SUPERGROUP].values())))
    telegram.send(1, None, GROUP, migrate_to_chat_id=SUPERGROUP)
    await telegram.answer(
        SUPERGROUP, telegram.send(1, None, SUPERGROUP, migrate_from_chat_id=GROUP)
    )
    await telegram.answer(SUPERGROUP, telegram.reply(3, "And on it went.", passage))
    plain, _ = await exported(telegram, SUPERGROUP)
    assert all(line in plain for line in ("The kitten", "Just in time.", "And on it went."))


async def test_a_bot_that_is_removed_keeps_the_story_for_its_return(start, telegram):
    bot = await start()
    opening = await telegram.post(1, "/story The kitten", GROUP)
    telegram.closed[GROUP] = ApiError(403, "Forbidden: bot was kicked from the group chat")
    telegram.reply(2, "Last words.", opening)
    await bot.says("does not take job")
    del telegram.closed[GROUP]
    assert "with an opening" in await telegram.ask(1, None, GROUP, new_chat_members=[BOT])
    assert "Last words." in (await exported(telegram, GROUP))[0]


async def test_forgetting_leaves_no_trace_but_the_lines_given_to_groups(
    anywhere, shared, telegram, data_dir
):
    await anywhere()
    someone = 987654321
    for line in ["/topic space", "My hushhush diary", "/story My hushhush story"]:
        await telegram.ask(someone, line)
    await telegram.answer(
        GROUP,
        telegram.reply(someone, "A public line.", await telegram.post(1, "/story Once", GROUP)),
    )
    question = await telegram.post(someone, "/forget", GROUP)
    assert "someone else" in await telegram.press(1, question, "Forget me")
    await telegram.press(someone, question, "Forget me")
    await until(lambda: "forgotten" in question["text"])

    plain, page = await exported(telegram, GROUP)
    assert "A public line." in plain and str(someone) not in plain + page
    assert not any(b"hushhush" in path.read_bytes() for path in data_dir.glob("steerbot.sqlite3*"))
    url = Settings(data_dir=data_dir, database_url=shared.get("database_url")).database
    async with open_database(url) as database, database() as session:
        for name in Story.metadata.tables:
            rows = str((await session.execute(text(f"SELECT * FROM {name}"))).all())
            assert "hushhush" not in rows and str(someone) not in rows, name
