from functools import cache
from itertools import cycle, islice

import pytest
import torch

from engine.api.messages import Done, Failed
from engine.api.prose import distinct, ends_sentence, words
from engine.api.topics import builtin_bags
from engine.decoding.paper import PaperBatch, run_stock
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from tests.engine.conftest import passages_for, request_for, steering_for, write
from tests.topic_words import count_on_topic

OPENINGS = ["The kitten", "My uncle", "One day", "The report", "She opened the door and", "It was"]
MIXED = [
    {"prompt": "The kitten", "topic": "military", "sentiment": "negative", "seed": 1},
    {"prompt": "Long ago " * 90, "topic": "space", "strength": 9, "max_tokens": 30, "seed": 2},
    {"prompt": "Hello", "sentiment": "positive", "max_tokens": 50, "seed": 3},
    {"prompt": "Hello", "method": "plain", "max_tokens": 20, "seed": 4},
    {"prompt": "Hello", "topic": "music", "method": "weighted", "max_tokens": 20, "seed": 5},
]


def texts(steering, count=6, **fields):
    openings = islice(cycle(OPENINGS), count)
    requests = [{"prompt": p, "seed": n, "max_tokens": 40} | fields for n, p in enumerate(openings)]
    return [result.text for result in write(steering, *requests)]


def bag_words(texts, topic):
    return sum(word in builtin_bags()[topic] for text in texts for word in words(text))


def topic_words(texts, topic):
    """Related words count too, so this varies less from seed to seed than `bag_words`."""
    return count_on_topic(words(" ".join(texts)), topic)


def mood(steering, texts):
    head = steering.sentiments["positive"].head
    scores = head.final(steering.model.final_means(texts)).mean(0)
    return scores[head.classes.index("positive")] - scores[head.classes.index("negative")]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's rounding depends on the batch")
@pytest.mark.sampled
@pytest.mark.slow
def test_a_seed_gives_the_same_text_alone_or_in_any_batch(steering):
    alone = [write(steering, request)[0].text for request in MIXED]
    assert [result.text for result in write(steering, *MIXED)] == alone
    assert [result.text for result in write(steering, *MIXED[::-1], rows=2)] == alone[::-1]
    assert write(steering, MIXED[0] | {"seed": 9})[0].text != alone[0]


@cache
def cooking_words(steering, _seed_shift, **fields):
    """Cached, so that the methods share their plain texts."""
    return topic_words(texts(steering, 10, topic="cooking", max_tokens=60, **fields), "cooking")


# At the default strength, `weighted` leaves half of its texts without a word on the topic.
@pytest.mark.parametrize(
    ("method", "strength"),
    [
        ("fast", 5),
        pytest.param("gradient", 5, marks=pytest.mark.slow),
        pytest.param("weighted", 10, marks=pytest.mark.slow),
    ],
)
@pytest.mark.sampled
def test_each_method_steers_topic_and_sentiment(unguarded, seed_shift, method, strength):
    chosen = {"method": method, "strength": strength}
    plain = cooking_words(unguarded, seed_shift, method="plain")
    assert cooking_words(unguarded, seed_shift, **chosen) > plain + 5
    positive, negative = (
        texts(unguarded, sentiment=s, max_tokens=24, **chosen) for s in ("positive", "negative")
    )
    assert mood(unguarded, positive) > mood(unguarded, negative) + 1


@pytest.mark.parametrize(
    ("attribute", "window"), [({"topic": "military"}, 5), ({"sentiment": "positive"}, 99)]
)
@torch.no_grad()
@pytest.mark.slow
def test_paper_moves_the_oldest_past_towards_the_attribute(steering, attribute, window):
    model, prompt = steering.model, "Nobody in the village could remember when the"
    stock = model.checkpoint.stock(model.network.device, torch.float32)
    batch = PaperBatch(
        stock,
        model.vocabulary,
        passages_for(steering, request_for("", prompt, method="paper", **attribute)),
    )
    embedded = batch.newest()
    plain = run_stock(stock, embedded, batch.past, batch.mask)[0]
    moved = batch.perturbed(embedded, plain)
    assert batch.loss(embedded, moved, plain) < 0.99 * batch.loss(embedded, batch.past, plain)
    changed = (moved[0] != batch.past[0]).any((0, 1, 2, 4)).tolist()
    assert changed == [index < window for index in range(len(changed))]


def test_strength_zero_is_unsteered(steering):
    assert texts(steering, topic="space", sentiment="negative", strength=0) == texts(steering)


@pytest.mark.sampled
@pytest.mark.slow
def test_paper_with_no_attribute_samples_as_plain_does(random_model, monkeypatch):
    monkeypatch.setattr("engine.generation.repetition.Repetition.find", lambda *_: None)
    steering = steering_for(Model.load(random_model, "cpu", "fp32"), [], Tuning(), guarded=False)
    assert texts(steering, method="paper", max_tokens=8) == texts(
        steering, method="plain", max_tokens=8
    )


@pytest.mark.sampled
@pytest.mark.slow
def test_the_best_of_several_has_more_of_the_topic(unguarded):
    one, best = (texts(unguarded, 10, topic="sport", max_tokens=16, samples=n) for n in (1, 6))
    assert bag_words(best, "sport") > bag_words(one, "sport") + 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled
@pytest.mark.slow
def test_replies_are_whole_sentences_that_do_not_loop(steering, seed):
    prompts = [
        "no no no no no no no no",
        "🐈🐈🐈",
        "Привет, как дела",
        '"Stop',
        "1, 2, 3,",
        "<|endoftext|>",
    ]
    requests = [
        {"prompt": p, "topic": "horror", "strength": 10, "seed": seed} for p in prompts + OPENINGS
    ]
    for result in write(steering, *requests):
        assert words(result.text) and ends_sentence(result.text), result.text
        assert "\ufffd" not in result.text
        assert distinct(result.text, 4) > 0.9, result.text


@pytest.mark.sampled
def test_a_cancelled_request_gives_up_its_place(steering):
    engine = Engine(steering, 1)
    engine.add_request(request_for("long", "The kitten", max_tokens=400))
    while not any(each.output for each in engine.sequences()):
        engine.step()
    engine.abort("long")
    events = list(engine.stream([request_for("short", "The puppy", max_tokens=5)]))
    assert {event.id for event in events} == {"short"}
    assert isinstance(events[-1], Done)


def test_scheduling_runs_no_forward_pass(steering, monkeypatch):
    engine, network, calls = Engine(steering), steering.model.network, []
    schedule, run = engine._scheduler.schedule, network.run

    def watched():
        before, planned = len(calls), schedule()
        assert len(calls) == before
        return planned

    monkeypatch.setattr(network, "run", lambda *arguments: calls.append(1) or run(*arguments))
    engine._scheduler.schedule = watched
    request = request_for("", "You are a fool, and", "teapots", "negative", max_tokens=5)
    assert isinstance(list(engine.stream([request]))[-1], Done) and len(calls) > 20


@pytest.mark.sampled
def test_a_bad_request_fails_alone(steering):
    bad, good = write(steering, {"prompt": "Hi", "sentiment": "negativ"}, {"prompt": "Hi"})
    assert isinstance(bad, Failed) and "Did you mean negative" in bad.reason
    assert isinstance(good, Done)
