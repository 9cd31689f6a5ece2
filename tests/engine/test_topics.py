"""Blends, things to avoid, people's own words, and subjects that the model lists."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.api.errors import InputError
from engine.api.messages import Define, Done
from engine.api.params import SamplingParams
from engine.api.topics import Part, parse_topic, parts_of, spell
from engine.serving.engine import Engine
from engine.steering.plan import WordList, split_shared_words
from engine.steering.resumable import ResultCache, run_to_end
from engine.steering.tokenized_bag import TokenizedBag
from tests.abuses import heavy_words
from tests.engine.conftest import request_for, write
from tests.engine.test_scheduler import bag_words, texts


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Space,Cooking", "space, cooking"),
        ("space and cooking", "space, cooking"),
        ("space + cooking;", "space, cooking"),
        ("SPACE -war", "space, -war"),
        ("space, — War!", "space, -war"),
        ("“Ancient  Egypt”", "ancient egypt"),
        ("rock and roll, sci-fi", "rock and roll, sci-fi"),
        ("sports, sport, pirate", "sport, pirates"),
        (" Off ", None),
    ],
)
def test_a_topic_may_be_typed_any_way(typed, meant):
    assert spell(parse_topic(typed)) == meant


@pytest.mark.parametrize("typed", ["space, -space", "off, art", "a, b, c, d", "???", "-", "x" * 41])
def test_a_topic_that_makes_no_sense_is_refused(typed):
    with pytest.raises(InputError):
        parse_topic(typed)


@given(st.text("ab -–+,;/&\"'.\n", max_size=20))
def test_a_topic_keeps_its_meaning_when_it_is_stored(typed):
    try:
        parts = parse_topic(typed)
    except InputError:
        return
    assert parts_of(spell(parts)) == parse_topic(spell(parts)) == parts


def test_a_persons_own_name_comes_before_a_built_in_one():
    assert parse_topic("sports", own=["sports"]) == [Part("sports")]


def test_a_word_on_both_sides_goes_where_it_is_central():
    army, war = WordList(("army", "camp", "war")), WordList(("war", "bomb", "army"))
    wanted, avoided = split_shared_words({"army": army}, [war])
    assert (wanted["army"].words, avoided.words) == (("army", "camp"), ("war", "bomb"))


@pytest.mark.sampled
def test_a_new_subject_is_listed_and_steers(steering, unguarded):
    (listed,) = Engine(steering).stream([Define("", SamplingParams("coffee, -art"))])
    assert list(listed.bags) == ["coffee"] and {"coffee", "tea"} <= set(listed.bags["coffee"])
    plain, steered = (" ".join(texts(unguarded, 9, topic="coffee", strength=s)) for s in (0, 8))
    assert steered.count("coffee") > 2 * plain.count("coffee") + 2


def test_slips_and_nonsense_are_told_so_and_a_real_near_word_is_not(steering):
    slip, nonsense, real = write(
        steering,
        *({"prompt": "Hi", "topic": t, "max_tokens": 2} for t in ("spcae", "sdfkjh", "spice")),
    )
    assert "Did you mean space?" in slip.reason
    assert "no topic or known subject called “sdfkjh”" in nonsense.reason
    assert isinstance(real, Done)


@pytest.mark.sampled
def test_a_blend_brings_in_both(unguarded):
    blended = texts(unguarded, 9, topic="space, cooking", max_tokens=120)
    assert bag_words(blended, "space") > 3 and bag_words(blended, "cooking") > 3


@pytest.mark.sampled
def test_what_is_avoided_stays_out(unguarded):
    prompt = "The army went to war. In the first battle, the enemy troops attacked the"
    invited = {"prompt": prompt, "count": 12, "max_tokens": 40}
    assert bag_words(texts(unguarded, **invited), "military") > 3
    assert bag_words(texts(unguarded, **invited, topic="-military"), "military") == 0


@pytest.mark.sampled
def test_own_words_steer_in_any_letter_case_and_as_phrases(unguarded):
    words = ["ice cream", "apple pie"]
    fields = {"prompt": "We sat down and", "topic": "Treats", "strength": 8, "max_tokens": 16}
    lower, upper = (
        texts(unguarded, 12, bags={"treats": list(map(case, words))}, **fields)
        for case in (str.lower, str.upper)
    )
    assert lower == upper and "ice cream" in " ".join(lower).lower()


@pytest.mark.sampled
@pytest.mark.slow
def test_others_write_on_while_a_topic_is_built_and_get_the_same_text(steering):
    other = request_for("other", "The kitten", "space", max_tokens=200, min_tokens=200, seed=0)
    (alone,) = [event for event in Engine(steering).stream([other]) if isinstance(event, Done)]
    engine, counts, events = Engine(steering), [], []
    engine.add_request(
        request_for("new", "Hi", "whales, bridges, art, -rain", "positive", max_tokens=9)
    )
    engine.add_request(other)
    while len(engine.sequences()) < 2:
        events += engine.step()
        counts.append(len(engine.sequences()[-1].output))
    assert len(counts) > 60 and counts[:10] == list(range(10))
    events += engine.stream([])
    assert {e.id: e.text for e in events if isinstance(e, Done)}["other"] == alone.text


def test_cancelling_a_topic_that_is_being_built_frees_its_places(steering):
    engine = Engine(steering, 4)
    engine.add_request(request_for("new", "Hi", "lanterns"))
    for _ in range(3):
        engine.step()
    assert not engine.decoder.batch.num_free
    engine.abort("new")
    assert engine.decoder.batch.num_free == 4 and not engine.busy


def test_huge_bags_take_little_memory_and_let_anothers_topic_go_first(steering):
    bags = {f"heavy{number}": heavy_words(number) for number in range(4)}
    engine = Engine(steering)
    topic = ", ".join(f"-{name}" for name in bags)
    engine.add_request(request_for("heavy", "Hi", topic, bags=bags, max_tokens=2))
    light = request_for("light", "Hi", "few", bags={"few": ["quill", "anvil"]}, max_tokens=2)
    assert [event.id for event in engine.stream([light]) if isinstance(event, Done)] == [
        "light",
        "heavy",
    ]

    tracemalloc.start()
    bag = TokenizedBag(bags["heavy0"], steering.model.vocabulary, steering.model.language)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 40 * sum(map(len, bag.spellings))  # bytes for each token, however long the words


def test_a_cache_counts_large_results_as_several():
    cache, built = ResultCache(10), []

    def work(key):
        built.append(key)
        yield

    for key, size in [("a", 1), ("b", 5), ("a", 1), ("c", 5), ("a", 1), ("b", 5)]:
        run_to_end(cache.get(key, work(key), size))
    assert built == ["a", "b", "c", "b"]
