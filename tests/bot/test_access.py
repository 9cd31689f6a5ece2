import re

from tests.telegram_server.server import BOT, until

GROUP, OTHER_GROUP = -100500, -100600


async def test_whoever_opens_the_link_is_the_owner_once_and_for_good(start, telegram):
    bot = await start(allow="")
    await bot.says("?start=")
    code = re.search(rf"https://t\.me/{BOT['username']}\?start=([\w-]{{20,64}})\n", bot.output)[1]

    assert "Your id is 7" in await telegram.ask(7, "/start неверно")
    assert "owner" in await telegram.ask(8, f"/start {code}")
    assert "Your id is 9" in await telegram.ask(9, f"/start {code}")
    assert await bot.stop() == 0

    bot = await start(allow="")
    assert "Topic: off" in await telegram.ask(8, "/settings")
    assert "?start=" not in bot.output


async def test_only_listed_people_and_groups_are_served(start, telegram):
    await start(allow=f"5, {GROUP}")
    anonymous = {"sender_chat": {"id": OTHER_GROUP, "type": "supergroup"}}
    assert "Topic" in await telegram.ask(5, "/settings")
    assert "Topic" in await telegram.ask(6, "/settings", GROUP)
    assert f"This chat's is {OTHER_GROUP}" in await telegram.ask(
        5, "/settings", OTHER_GROUP, **anonymous
    )

    assert "Your id is 6" in await telegram.ask(6, "The kitten")
    telegram.send(6, "/topic space")
    telegram.send(6, "Please")
    assert "Topic: off" in await telegram.ask(6, "/settings", GROUP)
    await telegram.ask(5, "/help")
    assert len(telegram.messages[6]) == 1


async def test_the_owner_lets_in_and_bans_and_every_way_in_obeys(anywhere, telegram):
    bot = await anywhere(allow="")
    await telegram.ask(1, "/start " + re.search(r"start=(\S+)", bot.output)[1])
    assert "Allowed: 2" in await telegram.ask(1, "/allow 2")
    assert "owner" in await telegram.ask(2, "/allow 3")
    assert f"Allowed: {GROUP}" == await telegram.ask(1, "/allow", GROUP)
    own = await telegram.post(3, "/settings", GROUP)
    assert "Banned: 3" in await telegram.ask(1, "/ban 3")
    await bot.stop()

    await anywhere(allow="")
    await telegram.press(3, own, "Topic")
    assert own["text"].count("\n") == 5  # still the overview
    for number in (2, 3, 4):
        query = {
            "id": str(number),
            "from": telegram.person(number),
            "query": "The kitten",
            "offset": "",
        }
        telegram.deliver("inline_query", query)
    await until(lambda: len(telegram.called("answerInlineQuery")) == 2)
    offered = {
        a["inline_query_id"]: len(a["results"]) for a in telegram.called("answerInlineQuery")
    }
    assert offered == {"2": 1, "4": 0}
    await telegram.ask(1, "/revoke 3")
    assert "Topic" in await telegram.ask(3, "/settings", GROUP)
    assert "In the queue: 0" in await telegram.ask(1, "/stats")
