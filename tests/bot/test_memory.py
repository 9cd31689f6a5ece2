"""What a long story remembers: its summary and cast, old sentences, and pinned facts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.api.language import language
from engine.api.memory import LEAST_IN_VIEW, MOST_IN_VIEW, RecallIndex, leaving
from engine.api.messages import Explain, Write
from tests.telegram_server.rules import buttons
from tests.telegram_server.server import until

GROUP = -500
LINES = ["Ada hid the key in a teapot. " + "A day went by. " * 250]
LINES += [f"Week {number} went by. " * 230 for number in (2, 3, 4)]


@given(st.lists(st.integers(1, 6000), min_size=1, max_size=40), st.integers(1, 25))
def test_the_window_moves_seldom_and_always_leaves_enough_in_view(lengths, repeats):
    in_view = []
    for length in lengths * repeats:
        in_view.append("x" * length)
        if count := leaving(in_view, language()):
            assert len("".join(in_view)) > MOST_IN_VIEW
            del in_view[:count]
            assert len("".join(in_view)) >= LEAST_IN_VIEW
        assert len("".join(in_view)) <= max(MOST_IN_VIEW, LEAST_IN_VIEW + 6000)


def test_an_old_sentence_is_recalled_by_its_rare_words_alone():
    turns = [f"Ada walked on, and it was day {day}. The road was long." for day in range(1000)]
    turns[2] = "It rained. Ada promised Dr. Lee a trombone. They ate."
    index, in_view = RecallIndex(language(), turns[:-30]), turns[-30:]
    assert index.recall("What did Ada PROMISE?", in_view) == ["Ada promised Dr. Lee a trombone."]
    assert index.recall("Ada walked on the road.", in_view) == index.recall("", in_view) == []
    assert RecallIndex(language(), turns[:1]).recall("What did Ada promise?", turns[1:]) == []


async def test_after_a_restart_a_long_story_is_read_before_its_next_line(
    start, telegram, processes
):
    bot = await start()
    await telegram.post(2, "/story A short one")
    await telegram.answer(1, telegram.reply(1, LINES[0], await telegram.post(1, "/story The cat")))
    await bot.stop()
    before = len(processes.requests())
    await start()
    (request,) = await until(lambda: processes.requests()[before:])
    await telegram.post(1, "And then.")
    turn = next(each for each in processes.requests()[before:] if each.prompt.text == "And then.")
    assert request.background and request.prompt.story == turn.prompt.story
    assert request.prompt.parts == turn.prompt.parts[:-1]


async def long_story(telegram):
    opening = await telegram.post(1, "/story The kitten")
    for line in LINES:
        await telegram.answer(1, telegram.reply(1, line, opening))
    return opening


async def remembered(telegram):
    """The answer to /memory, once it has a summary."""
    for _ in range(20):
        if "Summary" in (shown := await telegram.post(1, "/memory"))["text"]:
            return shown
    raise AssertionError(shown)


async def next_prompt(telegram, processes, opening, line):
    await telegram.answer(1, telegram.reply(1, line, opening))
    turns = [r for r in processes.requests() if isinstance(r, Write) and not r.background]
    return turns[-1].prompt


async def test_old_turns_are_summed_up_recalled_and_brought_back_by_undo(
    anywhere, telegram, processes
):
    await anywhere()
    opening = await long_story(telegram)
    shown = await remembered(telegram)
    assert "Summary: Up to Ada hid the key" in shown["text"] and "<b>kitten</b>" in shown["text"]

    prompt = await next_prompt(telegram, processes, opening, "Where was that teapot?")
    assert (prompt.window, prompt.memory.summary) == (2, "Up to Ada hid the key in a")
    assert prompt.memory.recalled == ["Ada hid the key in a teapot."]
    (prefill,) = [r for r in processes.requests() if isinstance(r, Write) and r.background]
    assert (prefill.prompt.story, prefill.prompt.turns) == (prompt.story, prompt.turns)

    for _ in range(2):
        await telegram.ask(1, "/undo")
    prompt = await next_prompt(telegram, processes, opening, "Another way.")
    assert (prompt.window, prompt.memory.summary, len(prompt.turns)) == (1, "", 3)


async def test_no_turn_waits_for_a_summary_and_a_stale_one_is_not_kept(start, telegram, processes):
    await start()
    processes.script("slow-summary")
    opening = await long_story(telegram)
    assert (await next_prompt(telegram, processes, opening, "Meanwhile.")).window == 1
    for _ in range(5):
        await telegram.ask(1, "/undo")
    for line in ["Bo lost a shoe. " * 230, *LINES[1:]]:
        await telegram.answer(1, telegram.reply(1, line, opening))
    processes.script("slow-summary", on=False)
    assert "Up to Bo lost a shoe" in (await remembered(telegram))["text"]


async def test_facts_are_pinned_shown_and_dropped(start, telegram, processes):
    await start()
    assert "only in the running story" in await telegram.ask(1, "/remember Rex limps", GROUP)
    opening = await telegram.post(1, "/story The kitten", GROUP)
    facts = {"": "Give me a fact", "a " * 101: "up to 200", "Rex  limps": "Rex limps"}
    facts |= {"rex limps": "I will", "<i>Ada</i> is rich": "<i>Ada</i>"}
    for typed, answer in facts.items():
        assert answer in await telegram.ask(2, f"/remember {typed}", GROUP)
    await telegram.answer(GROUP, telegram.reply(2, "A line.", opening))
    assert processes.requests()[-1].prompt.memory.facts == ["Rex limps", "<i>Ada</i> is rich"]

    shown = await telegram.post(2, "/memory", GROUP)
    (first,) = [each["callback_data"] for each in buttons(shown) if each["text"] == "✕ 1"]
    assert "Only the story's players" in await telegram.press(3, shown, data=first)
    for _ in range(2):  # the second press must not drop the fact that has moved up
        await telegram.press(2, shown, data=first)
    assert "Rex limps" not in shown["text"] and "1: <i>Ada</i> is rich" in shown["text"]


@pytest.mark.parametrize("last", ["One more line.", "/end", "/vote"])
@pytest.mark.slow
async def test_why_gets_the_very_prompt_though_the_memory_has_changed(processes, telegram, last):
    await processes.bot()
    for line in ("/topic space", "/length 50"):
        await telegram.ask(1, line)
    processes.script("slow-summary")
    opening = await long_story(telegram)
    await telegram.ask(1, "/remember Rex limps")
    shown = await telegram.answer(1, telegram.reply(1, last, opening))
    written = processes.requests()[-3 if last == "/vote" else -1]
    if last == "/vote":
        await telegram.press(1, shown, "1")
        await until(lambda: "the vote" in shown["text"])
    if last == "/end":
        await telegram.press(1, await telegram.post(1, "/stories"), "The kitten")
    processes.script("slow-summary", on=False)
    await telegram.press(1, await remembered(telegram), "✕ 1")
    await telegram.post(1, "/why")

    (why,) = [each for each in processes.requests() if isinstance(each, Explain)]
    assert why.prompt == written.prompt and why.prompt.memory.facts == ["Rex limps"]
    assert why.params.max_tokens == written.params.max_tokens and why.text.strip() in shown["text"]
    assert why.text.startswith(" ") and why.text[1].isupper()
