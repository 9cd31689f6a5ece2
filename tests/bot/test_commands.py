import pytest

from bot.app.commands import COMMANDS
from tests.bot.game import labels
from tests.telegram_server.server import BOT, until

GROUP = -100500


async def test_settings_belong_to_one_person_and_survive_a_restart(anywhere, telegram):
    bot = await anywhere()
    for line in ["/TOPIC  Space ", "/sentiment Positive", "/strength 7", "/length long"]:
        telegram.send(1, line)
    chosen = "Topic: space\nSentiment: positive\nStrength: 7 of 10\nLength: about 150 words"
    default = "Topic: off\nSentiment: off\nStrength: 5 of 10\nLength: about 90 words"
    assert chosen in await telegram.ask(1, "/settings")
    assert default in await telegram.ask(2, "/settings")
    await bot.stop()

    await anywhere()
    assert chosen in await telegram.ask(1, "/settings")
    assert "Topic: off" in await telegram.ask(1, "/topic off")
    assert default in await telegram.ask(1, "/reset")


async def test_plain_mode_is_for_replies_and_never_for_stories(start, telegram, processes):
    await start()
    await telegram.ask(1, "The kitten")
    assert "Mode: plain" in await telegram.ask(1, "/mode Plain")
    await telegram.ask(1, "Dear Sir,")
    await telegram.ask(1, "/story The kitten")
    assert [each.params.mode for each in processes.requests()] == ["story", "plain", "story"]
    assert "Did you mean story" in await telegram.ask(1, "/mode stroy")


async def test_a_saved_class_that_the_model_lacks_is_left_out(start, telegram, processes):
    await start()
    await telegram.ask(1, "/sentiment positive")
    processes.script("headless")
    for line in ("The kitten", "/story The kitten"):
        answer = await telegram.ask(1, line)
        assert "has no “positive”" in answer and answer.count("positive") == 1
        assert len(answer) > 300
    assert "Sentiment: positive" in await telegram.ask(1, "/settings")


@pytest.mark.slow
async def test_a_mistyped_value_gets_the_nearest_and_changes_nothing(real_engine, start, telegram):
    await start()
    await telegram.ask(1, "/topic science")
    before = await telegram.ask(1, "/settings")
    for line, hint in [
        ("/topic spcae", "Did you mean space"),
        ("/sentiment postive", "Did you mean positive"),
        ("/strength 11", "nearest is 10"),
        ("/strength nan", "from 0 to 10"),
        ("/length lnog", "Did you mean long"),
        ("/length 3", "nearest is 10"),
        ("/topci space", "/topic"),
        ("Жил-был кот, и звали его Васька", "one of these: English."),
        ("Es war einmal ein alter König", "one of these: English."),
        ("/write", "/write The kitten"),
    ]:
        assert hint in await telegram.ask(1, line)
    assert await telegram.ask(1, "/settings") == before


async def test_commands_answer_while_the_engine_is_stuck_loading(processes, telegram):
    processes.script("loading")
    await processes.bot()
    waiting = telegram.send(1, "The kitten")
    assert "Sentiment: negative" in await telegram.ask(1, "/sentiment negative")
    shown, listed = await telegram.post(1, "/help"), ""
    for section in labels(shown):
        await telegram.press(1, shown, section)
        listed += shown["text"]
    assert all(f"/{name}" in listed for name, each in COMMANDS.items() if not each.owner_only)
    (notice,) = await until(lambda: telegram.answers(1, waiting))
    assert notice["text"] == "Waking the model up …"
    processes.script("loading", False)
    assert (await telegram.answer(1, waiting))["text"].startswith("The kitten")


async def test_what_is_not_for_the_bot_gets_no_answer(start, telegram):
    await start()
    telegram.send(1, "ordinary talk", GROUP)
    telegram.send(1, "/help@other_bot", GROUP)
    telegram.send(1, "/unknown", GROUP)
    telegram.send(1, "/help", GROUP, kind="edited_message")
    await telegram.ask(1, f"/help@{BOT['username'].upper()}", GROUP)
    assert len(telegram.messages[GROUP]) == 1
    photo = [{"file_id": "a", "file_unique_id": "b", "width": 1, "height": 1}]
    assert "only continue text" in await telegram.ask(1, None, photo=photo)


async def test_two_taps_from_start_to_a_steered_text(start, telegram, processes):
    await start()
    welcome = await telegram.post(1, "/start")
    assert "English" in welcome["text"]
    await telegram.press(1, welcome, "cooking")
    await telegram.press(1, welcome, "positive")
    assert len((await telegram.newest(1, welcome))["text"]) > 80
    (asked,) = processes.requests()
    assert (asked.params.topic, asked.params.sentiment) == ("cooking", "positive")
    assert "Topic: cooking\nSentiment: positive" in await telegram.ask(1, "/settings")
    menus = {(m["scope"]["type"], m.get("language_code")) for m in telegram.called("setMyCommands")}
    assert len(menus) == 14


async def test_a_panel_edits_itself_and_only_for_its_owner(start, telegram):
    await start()
    panel = await telegram.post(1, "/settings", GROUP)
    assert "someone else" in await telegram.press(2, panel, "Topic")
    assert "out of date" in await telegram.press(2, panel, data="set:2:topic:space")
    await telegram.press(1, panel, "Topic")
    await telegram.press(1, panel, "horror")
    assert panel["text"].startswith("For User1:\nTopic: horror")
    assert len(telegram.messages[GROUP]) == 1
    assert "Topic: off" in await telegram.ask(2, "/settings")


async def test_the_interface_follows_the_users_language(start, telegram):
    await start()
    telegram.languages[1] = "ru-RU"
    assert await telegram.ask(1, "/topic КОСМОС") == "Тема: космос"
    assert await telegram.ask(1, "/sentiment позитивный") == "Настроение: позитивное"
    assert "Может быть, армия?" in await telegram.ask(1, "/topic армя")
    assert await telegram.ask(2, "/topic космос") == "Topic: space"


async def test_any_mood_is_taken_by_name_and_an_unknown_one_leaves_the_old(
    start, telegram, processes
):
    await start()
    assert await telegram.ask(1, "/MOOD  Film Noir!") == "Sentiment: film noir"
    assert "I don't know “zzzt”" in await telegram.ask(1, "/sentiment zzzt")
    await telegram.ask(1, "The kitten")
    assert processes.requests()[-1].params.sentiment == "film noir"
    assert await telegram.ask(1, "/mood off") == "Sentiment: off"
