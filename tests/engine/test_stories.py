"""Reading prompts in pieces, and keeping a story's cache between turns."""

from dataclasses import replace

import pytest

from engine.api.language import language
from engine.api.messages import Done, Prompt
from engine.decoding.kv_cache import PAGE
from engine.decoding.pages import Pages
from engine.generation.prompt import build_prompt
from engine.model.resources import usable_cores
from engine.serving.engine import Engine
from tests.engine.conftest import passage_for, request_for

STORY = " ".join(language().everyday)


def written_and_read(engine, request):
    """The passage, and how many prompt tokens the engine had to read for it."""
    unread, pages = [], engine.decoder.pages

    def counting(*arguments):
        unread.append((table := Pages.take(pages, *arguments)).num_pending)
        return table

    pages.take = counting
    text = list(engine.stream([request]))[-1].text
    del pages.take
    return text, unread[0]


def turn(engine, story, **fields):
    request = request_for("turn", story, max_tokens=30, seed=1, story="tale", **fields)
    return written_and_read(engine, request)


@pytest.mark.sampled
@pytest.mark.slow
def test_a_late_turn_reads_little_and_writes_what_a_fresh_engine_would(steering):
    engine, story = Engine(steering, 4), STORY * 5
    story += turn(engine, story, topic="horror", strength=10)[0]
    while engine.prefill_idle():
        pass
    list(
        engine.stream(
            [request_for(str(n), "Somebody else", "sport", max_tokens=9) for n in range(3)]
        )
    )
    story += " Then the lights came on."

    fresh = Engine(steering, 4)
    text, read = turn(engine, story, topic="cooking")
    assert turn(fresh, story, topic="cooking") == (
        text,
        len(steering.model.vocabulary.encode(story)),
    )
    assert read < PAGE + 8 and turn(engine, story, topic="cooking")[1] < PAGE


def test_an_overlong_story_keeps_its_opening_and_its_end_and_is_cut_seldom(model):
    heads = set()
    for turns in range(200, 240):
        story = "Once a fox. " + "".join(f"Then came day {day}. " for day in range(turns))
        prompt = passage_for(model, story, story="tale").prompt.tokens
        text = model.vocabulary.decode(prompt[1:])
        assert len(prompt) <= 1024 - 80
        assert text.startswith("Once a fox.") and text.endswith(f"day {turns - 1}.")
        heads.add(tuple(prompt[:400]))
    assert len(heads) <= 2


def test_a_long_opening_is_shortened_only_once_turns_are_left_out(model):
    prompt = Prompt("A line.", "tale", "Once a fox. " * 60, ["A turn."])
    whole, abridged = (
        build_prompt(model, replace(prompt, window=it), language(), 80) for it in (1, 5)
    )
    assert whole.text == "Once a fox. " * 60 + " A turn. A line."
    assert abridged.text == "Once a fox. " * 49 + "Once a fox.… A turn. A line."


@pytest.mark.sampled
def test_a_prompt_that_another_text_has_is_read_once_and_gives_the_same_text(steering, monkeypatch):
    requests = [request_for(str(n), STORY * 4, "space", max_tokens=9, seed=n) for n in range(3)]
    alone = [list(Engine(steering, 1).stream([request]))[-1].text for request in requests]
    network, rows = steering.model.network, []
    embed = network.embed
    monkeypatch.setattr(network, "embed", lambda t, b: rows.append(len(t)) or embed(t, b))
    events = Engine(steering, 3).stream(requests)
    done = {event.id: event.text for event in events if isinstance(event, Done)}
    assert [done[request.id] for request in requests] == alone
    assert sum(rows) < 1.7 * len(steering.model.vocabulary.encode(STORY * 4))


@pytest.mark.sampled
def test_a_background_prompt_is_read_when_no_one_is_waiting(steering):
    engine = Engine(steering)
    engine.add_request(replace(request_for("long", STORY * 8, max_tokens=1), background=True))
    engine.add_request(request_for("short", "Hi", max_tokens=20, min_tokens=20))
    while len(engine.sequences()) != 1 or not engine.decoder._tables:
        engine.step()
    assert [each.num_filled <= 2 * PAGE for each in engine.decoder._tables.values()] == [True]
    assert isinstance(list(engine.stream([]))[-1], Done)


@pytest.mark.sampled
def test_a_long_prompt_stalls_no_one(steering):
    engine = Engine(steering)
    engine.add_request(request_for("long", STORY * 8))
    engine.add_request(request_for("short", "Hi", method="plain"))
    for _ in range(5):  # the first prepares them
        engine.step()
    assert [len(each.output) for each in engine.sequences()] == [0, 4]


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
