"""Choosing each sentence among forked candidates."""

import pytest

from engine.api.brief import Brief, Task
from engine.api.messages import Chunk, Done, Prompt, Write
from engine.api.params import SamplingParams
from engine.serving.engine import Engine
from engine.serving.search import sentence_score
from engine.steering.control import MAX_ATTRIBUTES
from engine.steering.tuning import Tuning
from tests.engine.conftest import passages_for, request_for, write
from tests.engine.test_step import Static, texts

pytestmark = pytest.mark.sampled


def story(name, prompt="The ferry left at dawn.", *steering, **fields):
    return request_for(name, prompt, *steering, mode="story", **{"max_tokens": 40} | fields)


def run(engine, requests):
    """Each request's search, its chunks joined, and its result, and the most rows in use."""
    searches, shown, results, most = {}, dict.fromkeys((r.id for r in requests), ""), {}, 0
    for request in requests:
        engine.add_request(request)
    while engine.busy:
        searches |= {r.id: found for r in requests if (found := engine.searches(r.id))}
        for event in engine.step():
            if isinstance(event, Chunk):
                assert event.offset == len(shown[event.id])
                shown[event.id] += event.text
            else:
                results[event.id] = event
        most = max(most, engine.max_sequences - engine.decoder.batch.num_free)
    assert engine.decoder.batch.num_free == engine.max_sequences
    assert shown == {name: each.text for name, each in results.items()}
    return searches, results, most


def test_each_sentence_is_the_best_of_its_candidates_and_only_that_is_shown(
    criticized, monkeypatch
):
    def shortest(critic, tuning, passage, start):
        return -len(passage.text) if passage.num_final > start else -1e9

    monkeypatch.setattr("engine.serving.search.sentence_score", shortest)
    requests = [story(str(seed), seed=seed, candidates=4, max_tokens=60) for seed in range(3)]
    searches, results, _ = run(Engine(criticized, 12), requests)
    places = [place for (search,) in searches.values() for place in search.places]
    assert sum(len(set(place)) > 2 for place in places) >= 3
    for place in places:
        assert len(place[0]) == min(map(len, filter(None, place)), default=0) or place[0] in '"”)'
    for name, (search,) in searches.items():
        assert results[name].text == "".join(place[0] for place in search.places)


@pytest.mark.slow
def test_a_reply_streams_while_later_sentences_are_still_being_chosen(criticized):
    events = list(Engine(criticized).stream([story("", max_tokens=150, min_tokens=120)]))
    assert sum(isinstance(event, Chunk) for event in events) >= 3


@pytest.mark.slow
def test_with_a_fixed_number_a_seed_gives_one_text_alone_in_a_crowd_and_running_ahead(criticized):
    requests = [story(str(n), "We", "space", "negative", seed=n, candidates=3) for n in range(4)]
    alone = {each.id: texts(Engine(criticized, 3), [each])[each.id] for each in requests}
    assert texts(Engine(criticized, 7), requests) == alone
    backend = Engine(criticized).decoder.backend._replace(launcher=Static)
    assert texts(Engine(criticized, 7, [backend]), requests[:1]) == {"0": alone["0"]}


@pytest.mark.parametrize(("count", "each"), [(1, 4), (2, 4), (4, 2), (8, 1)])
def test_the_number_of_candidates_follows_the_spare_rows(criticized, count, each):
    engine = Engine(criticized, 16, most_candidates=4)
    for n in range(count):
        engine.add_request(story(str(n), "Then the", seed=n, min_tokens=30))
    while len([one for one in engine.sequences() if one.output]) < count:
        engine.step()
    assert len(engine.sequences()) == count * each


def test_a_stopped_request_frees_all_of_its_candidates(criticized):
    engine = Engine(criticized, 8)
    engine.add_request(story("", "Then the", candidates=8))
    while len(engine.sequences()) < 8:
        engine.step()
    engine.abort("")
    assert engine.decoder.batch.num_free == 8 and not engine.busy


def test_a_story_goes_on_from_the_pages_of_the_text_that_won(criticized):
    engine = Engine(criticized, 8)
    searches, _, _ = run(engine, [story("", story="s", candidates=4)])
    assert engine.decoder._expected["s"]() == searches[""][0].kept.tokens
    assert list(engine.decoder.pages.stories) == ["s"] and not engine.decoder.pages.recent


def test_each_of_several_samples_is_searched_within_the_rows_that_there_are(criticized):
    searches, results, most = run(Engine(criticized, 6), [story("", samples=3, candidates=4)])
    assert most == 6 and results[""].text in [each.text for each in searches[""]]


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (Prompt("The ferry"), {"mode": "plain"}),
        (Prompt("The ferry"), {"method": "asked"}),
        (Prompt("The ferry"), {"candidates": 1}),
        (Prompt("Roses are red,\nviolets are blue,\n"), {}),
        (Prompt("The ferry sank.", brief=Brief(Task.ENDING)), {}),
    ],
)
def test_what_is_no_story_s_next_prose_is_written_once(criticized, prompt, fields):
    request = Write("", prompt, SamplingParams(max_tokens=8, **fields))
    assert run(Engine(criticized, 8), [request])[2] == 1


def test_a_sentence_scores_less_for_lacking_the_topic_and_for_being_near_abuse(criticized):
    (passage,) = passages_for(criticized, story("", "We", "space"))

    def score(presence, risk=0.0, merit=0.0):
        reading = [presence] + [0.0] * (MAX_ATTRIBUTES - 1) + [merit, 0.0]
        passage.readings, passage.num_final, passage.risk = {1: reading, 2: reading}, 2, risk
        return sentence_score(criticized.critic, Tuning(), passage, 0)

    assert score(0) < score(0.4) < score(1) == pytest.approx(criticized.critic.bias)
    assert score(1, risk=0.3) < score(1) < score(1, merit=0.5)


def test_a_candidate_that_the_guard_gives_up_on_does_not_end_the_reply(criticized, monkeypatch):
    engine = Engine(criticized, 8)
    engine.add_request(story("", "Then the", candidates=4, max_tokens=60))
    while len(engine.sequences()) < 4:
        engine.step()
    for each in engine.sequences()[:3]:
        each._is_safe, each._retries = (lambda *_: False), 99
    assert isinstance(list(engine.stream([]))[-1], Done)


@pytest.mark.parametrize("tokens", [1, 2, 7])
def test_an_exact_length_holds_whichever_candidate_wins(criticized, tokens):
    fields = {"prompt": "It rained.", "mode": "story", "max_tokens": tokens, "min_tokens": tokens}
    assert write(criticized, fields)[0].tokens == tokens
