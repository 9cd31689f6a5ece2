import signal
from io import BytesIO

import pytest
from PIL import Image

from bot.delivery.shading import RAISED, Word
from engine.api.messages import NOTICES
from engine.api.prose import ends_sentence, words
from tests.conftest import STEERBOT
from tests.telegram_server.people import is_final
from tests.telegram_server.rules import ApiError, buttons, too_many_requests
from tests.telegram_server.server import until
from tests.topic_words import count_on_topic

GROUP = -100500


@pytest.mark.sampled
@pytest.mark.slow
async def test_a_steered_reply_streams_within_the_limits(real_engine, processes, telegram, clock):
    """The installed command and the real engine, in real time, and so with a random seed."""
    processes.program = STEERBOT
    clock.set_speed(1)
    await (await processes.bot(candidates=3)).says("engine is ready")
    for line in ["/topic cooking", "/strength 8", "/length 400"]:
        await telegram.ask(1, line)
    await clock.sleep(3)  # until the chat's rate limit has room for previews
    reply = await telegram.answer(1, telegram.send(1, "<b>My_*kitten</b> 🐈 told @someone"))

    assert reply["text"].startswith("<b>My_*kitten</b> 🐈 told @someone")
    assert {"type": "code", "offset": 26, "length": 8} in reply["entities"]
    assert reply["link_preview_options"] == {"is_disabled": True}
    assert ends_sentence(reply["text"])
    drafts = [draft["text"] for draft in telegram.called("sendMessageDraft")]
    assert drafts and all(map(reply["text"].startswith, drafts)) and drafts[0] != reply["text"]
    assert telegram.errors == []


@pytest.mark.sampled
@pytest.mark.slow
async def test_a_line_that_is_not_followed_gets_a_notice_that_is_no_part_of_the_story(
    real_engine, start, telegram
):
    await start()
    await telegram.ask(1, "/length short")
    rant = "/story You are a fucking idiot. Shut up, you stupid piece of"
    assert (await telegram.ask(1, rant)).endswith(NOTICES["rant"])
    assert NOTICES["rant"] not in await telegram.ask(1, "/recap")


async def test_a_forum_gets_one_edited_message_in_the_right_topic(start, telegram, processes):
    await start()
    processes.script("hold")
    topic = {"message_thread_id": 77, "is_topic_message": True}
    asked = telegram.send(1, "/write The kitten", GROUP, **topic)
    await until(lambda: telegram.messages[GROUP])
    processes.script("hold", False)
    reply = await telegram.answer(GROUP, asked)
    assert reply["message_thread_id"] == 77
    assert list(telegram.messages[GROUP]) == [reply["message_id"]]
    assert telegram.called("editMessageText")[-1]["text"] == reply["text"]


async def test_telegrams_everyday_errors_lose_no_reply(start, telegram, processes):
    bot = await start()
    await bot.says("engine is ready")
    processes.script("hold")
    telegram.fail("sendMessageDraft", ApiError(400, "Bad Request: TEXTDRAFT_PEER_INVALID"))
    telegram.fail("sendMessage", too_many_requests(1), ApiError(502, "Bad Gateway"))
    asked = telegram.send(1, "The kitten")
    await until(lambda: len(telegram.errors) >= 2)
    processes.script("hold", False)
    assert (await telegram.answer(1, asked))["text"].startswith("The kitten")
    assert [error.code for _, error in telegram.errors][:3] == [400, 429, 502]

    processes.script("hold")
    asked = telegram.send(1, "/write The puppy", GROUP)
    await until(lambda: telegram.messages[GROUP])
    telegram.messages[GROUP].clear()  # an admin deletes the message that is being written
    processes.script("hold", False)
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


async def test_stopping_keeps_what_was_shown(start, telegram, processes):
    bot = await start()
    assert "nothing to stop" in await telegram.ask(1, "/stop")
    processes.script("hold")
    await bot.says("engine is ready")
    asked = telegram.command(1, "/write The kitten", GROUP)
    (message,) = await until(lambda: telegram.answers(GROUP, asked))
    await until(lambda: message["text"].startswith("The kitten"))
    (await bot.engine()).send_signal(signal.SIGSTOP)
    shown = message["text"].removesuffix(" …")
    assert "someone else" in await telegram.press(2, message, "Stop")
    await telegram.press(1, message, "Stop")
    assert (await telegram.answer(GROUP, asked))["text"].startswith(shown)

    asked = telegram.send(1, "The puppy")
    telegram.send(1, "/stop")
    assert (await telegram.answer(1, asked))["text"] == "Stopped."


@pytest.mark.sampled
async def test_compare_and_why(real_engine, anywhere, telegram):
    await anywhere()
    assert "nothing" in await telegram.ask(1, "/why")
    telegram.send(1, "/topic cooking")
    telegram.send(1, "/strength 10")
    telegram.send(1, "/length 120")
    compared = await telegram.post(1, "/compare The kitten")
    text = compared["text"].encode("utf-16-le")
    bold = [e for e in compared["entities"] if e["type"] == "bold"]
    marked = {
        text[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le") for e in bold
    }
    assert compared["text"].startswith("Plain\nThe kitten")
    assert "\n\nSteered: cooking\nThe kitten" in compared["text"]
    assert count_on_topic(words(" ".join(marked)), "cooking")

    picture = Image.open(BytesIO((await telegram.post(1, "/why"))["photo"].content))
    _, _, raised = Word("", RAISED).colour  # a bold word is shaded at least this deeply
    assert any(r == 255 and b <= raised for _, (r, _, b) in picture.getcolors(2**20))
    assert "nothing" in await telegram.ask(1, "/why", GROUP)  # a private text stays private


async def test_inline_mode_writes_only_for_the_chosen_result(start, telegram):
    await start()
    query = {"from": telegram.person(1), "query": "The kitten"}
    telegram.deliver("inline_query", query | {"id": "1", "offset": ""})
    (answer,) = await until(lambda: telegram.called("answerInlineQuery"))
    (result,) = answer["results"]
    assert (
        answer["is_personal"] and "switch_inline_query" in buttons(result)[0]
    )  # as channels allow
    message = telegram.inline["abc"] = {"text": result["input_message_content"]["message_text"]}
    assert message["text"] == "The kitten …"
    telegram.deliver(
        "chosen_inline_result", query | {"result_id": result["id"], "inline_message_id": "abc"}
    )
    await until(lambda: is_final(message))
    assert message["text"].startswith("The kitten") and ends_sentence(message["text"])
    assert not telegram.messages[1]
