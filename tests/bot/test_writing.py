import signal
from io import BytesIO

from PIL import Image

from engine.prose import ends_sentence, words
from engine.topics import bags
from tests.telegram_server.people import is_final
from tests.telegram_server.rules import ApiError, too_many_requests
from tests.telegram_server.server import until

GROUP = -100500


async def test_a_steered_reply_streams_within_the_limits(start, telegram):
    await (await start()).says("engine is ready")
    for line in ["/topic cooking", "/strength 8", "/length 400"]:
        telegram.send(1, line)
    reply = await telegram.answer(1, telegram.send(1, "<b>My_*kitten</b> 🐈 told @someone"))

    assert reply["text"].startswith("<b>My_*kitten</b> 🐈 told @someone")
    assert {"type": "code", "offset": 26, "length": 8} in reply["entities"]
    assert reply["link_preview_options"] == {"is_disabled": True}
    assert ends_sentence(reply["text"])
    assert len(set(words(reply["text"])) & set(bags()["cooking"])) >= 3
    assert all(reply["text"].startswith(d["text"]) for d in telegram.called("sendMessageDraft"))
    assert telegram.errors == []


async def test_a_forum_gets_one_edited_message_in_the_right_topic(start, telegram):
    await start()
    await telegram.ask(1, "/length 400")
    topic = {"message_thread_id": 77, "is_topic_message": True}
    reply = await telegram.answer(GROUP, telegram.send(1, "/write The kitten", GROUP, **topic))
    assert reply["message_thread_id"] == 77
    assert list(telegram.messages[GROUP]) == [reply["message_id"]]
    assert telegram.called("editMessageText")[-1]["text"] == reply["text"]


async def test_telegrams_everyday_errors_lose_no_reply(start, telegram):
    bot = await start()
    await bot.says("engine is ready")
    await telegram.ask(1, "/length 400")
    telegram.fail("sendMessageDraft", ApiError(400, "Bad Request: TEXTDRAFT_PEER_INVALID"))
    telegram.fail("sendMessage", too_many_requests(1), ApiError(502, "Bad Gateway"))
    assert (await telegram.ask(1, "The kitten")).startswith("The kitten")

    asked = telegram.send(1, "/write The puppy", GROUP)
    await until(lambda: telegram.messages[GROUP])
    telegram.messages[GROUP].clear()  # an admin deletes the message that is being written
    assert (await telegram.answer(GROUP, asked))["text"].startswith("The puppy")

    telegram.fail("sendMessage", ApiError(403, "Forbidden: bot was blocked by the user"))
    telegram.send(2, "/help")
    await bot.says("blocked")
    assert "Topic" in await telegram.ask(3, "/settings")


async def test_more_again_and_paging_work_after_a_restart(anywhere, telegram):
    bot = await anywhere()
    reply = await telegram.post(1, "The kitten")
    first = reply["text"]
    await bot.stop()

    await anywhere()
    await telegram.press(1, reply, "Again")
    await until(lambda: "‹ 1/2" in str(reply["reply_markup"]))
    assert reply["text"] != first and reply["text"].startswith("The kitten")
    await telegram.press(1, reply, "‹")
    assert reply["text"] == first
    await telegram.press(1, reply, "More")
    assert first[-100:] in (await telegram.newest(1, reply))["text"][:-20]


async def test_stopping_keeps_what_was_shown(start, telegram):
    bot = await start()
    assert "nothing to stop" in await telegram.ask(1, "/stop")
    await telegram.ask(1, "/length 400")
    await bot.says("engine is ready")
    asked = telegram.command(1, "/write The kitten", GROUP)
    (message,) = await until(lambda: telegram.answers(GROUP, asked))
    (await bot.engine()).send_signal(signal.SIGSTOP)
    shown = message["text"].removesuffix(" …")
    assert "someone else" in await telegram.press(2, message, "Stop")
    await telegram.press(1, message, "Stop")
    assert (await telegram.answer(GROUP, asked))["text"].startswith(shown)

    asked = telegram.send(1, "The puppy")
    telegram.send(1, "/stop")
    assert (await telegram.answer(1, asked))["text"] == "Stopped."


async def test_compare_and_why(anywhere, telegram):
    await anywhere()
    assert "nothing" in await telegram.ask(1, "/why")
    telegram.send(1, "/topic cooking")
    telegram.send(1, "/strength 8")
    compared = await telegram.post(1, "/compare The kitten")
    text = compared["text"].encode("utf-16-le")
    bold = [e for e in compared["entities"] if e["type"] == "bold"]
    marked = {
        text[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le") for e in bold
    }
    assert compared["text"].count("\nThe kitten") == 2
    assert set(words(" ".join(marked))) & set(bags()["cooking"])

    picture = Image.open(BytesIO((await telegram.post(1, "/why"))["photo"].content))
    assert any(r == 255 and b < 150 for _, (r, _, b) in picture.getcolors(2**20))  # deep shading
    assert "nothing" in await telegram.ask(1, "/why", GROUP)  # a private text stays private


async def test_inline_mode_writes_only_for_the_chosen_result(start, telegram):
    await start()
    query = {"from": telegram.person(1), "query": "The kitten"}
    telegram.deliver("inline_query", query | {"id": "1", "offset": ""})
    (answer,) = await until(lambda: telegram.called("answerInlineQuery"))
    (result,) = answer["results"]
    assert answer["is_personal"] and result["reply_markup"]
    message = telegram.inline["abc"] = {"text": result["input_message_content"]["message_text"]}
    assert message["text"] == "The kitten …"
    telegram.deliver(
        "chosen_inline_result", query | {"result_id": result["id"], "inline_message_id": "abc"}
    )
    await until(lambda: is_final(message))
    assert message["text"].startswith("The kitten") and ends_sentence(message["text"])
    assert not telegram.messages[1]
