"""Reading prompts in pieces, and keeping a story's cache between turns."""

import pytest

from engine.attributes import BagOfWords
from engine.bag import Bag
from engine.cache import BLOCK, Cache
from engine.language import language
from engine.messages import Request
from engine.reply import Reply
from engine.scheduler import Engine
from engine.slots import Slots
from engine.threads import usable_cores
from engine.topics import bags

PAGE = " ".join(language().everyday)


def turn(engine, story, **fields):
    """The passage, and how many prompt tokens the engine had to read for it."""
    request = Request("turn", story, max_tokens=30, seed=1, story="tale", **fields)
    unread, take = [], engine.fast.slots.take

    def counting(*arguments):
        slot = take(*arguments)
        unread.append(slot.unread)
        return slot

    engine.fast.slots.take = counting
    text = list(engine.stream([request]))[-1].text
    engine.fast.slots.take = take
    return text, unread[0]


@pytest.mark.parametrize("padded", [False, True])
def test_a_late_turn_reads_little_and_writes_what_a_fresh_engine_would(steering, padded):
    engine, story = Engine(steering, 4), PAGE * 5
    engine.fast.padded = padded
    story += turn(engine, story, topic="horror", strength=10)[0]
    while engine.tidy():
        pass
    list(engine.stream([Request(str(n), "Somebody else", "sport", max_tokens=9) for n in range(3)]))
    story += " Then the lights came on."

    fresh = Engine(steering, 4)
    fresh.fast.padded = padded
    text, read = turn(engine, story, topic="cooking")
    assert turn(fresh, story, topic="cooking") == (
        text,
        len(steering.model.vocabulary.encode(story)),
    )
    assert read < BLOCK + 8


def test_an_overlong_story_keeps_its_opening_and_its_end_and_is_cut_seldom(model):
    heads = set()
    for turns in range(200, 240):
        story = "Once a fox. " + "".join(f"Then came day {day}. " for day in range(turns))
        prompt = Reply(model.vocabulary, Request("", story, story="tale"), 1024).prompt
        text = model.vocabulary.decode(prompt[1:])
        assert len(prompt) <= 1024 - 80
        assert text.startswith("Once a fox.") and text.endswith(f"day {turns - 1}.")
        heads.add(tuple(prompt[:400]))
    assert len(heads) <= 2


def test_kept_stories_stay_within_their_budget(model):
    cache = Cache(model.network, 4)
    slots = Slots(cache, 4, budget=150 * cache.token_bytes)
    for story in "abc":
        slots.give_back(slots.take(story, [1] * 64), [1] * 64)
    assert {slot.story for slot in slots.all} == {"b", "c", None}
    assert [slots.take(None, []).index for _ in range(3)] == [0, 3, 1]


def test_a_long_prompt_stalls_no_one(steering):
    engine = Engine(steering)
    engine.submit(Request("long", PAGE * 8))
    engine.submit(Request("short", "Hi"))
    for _ in range(4):
        engine.step()
    assert engine.written() == [0, 4]


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "150000 100000"}, True),
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_threads_follow_the_cpu_quota(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, content in (files | {"own": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path, tmp_path / "own") == (1 if limited else 8)


def test_only_a_long_prompt_on_another_topic_is_pushed_harder(model):
    bag = Bag(bags()["space"], model.vocabulary)

    def shortfall(prompt):
        return BagOfWords(bag, model.vocabulary.encode(prompt)).shortfall()

    assert shortfall("The kitten") == shortfall(PAGE + " The rocket left orbit for the moon.") == 1
    assert shortfall(PAGE) > 2
