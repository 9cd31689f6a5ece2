"""What can be checked of a Russian model without one: its texts, rules and heads."""

import pytest

from engine.api.decency import is_decent
from engine.api.language import TEXTS, language
from engine.model.model import Model
from engine.steering.tokenized_bag import TokenizedBag
from engine.steering.tuning import Tuning
from engine.training.first_start import load_or_fit_heads
from engine.training.labelled import read_labelled, sampled
from engine.training.trainer import train
from tests.conftest import SMALL_MODEL
from tests.engine.conftest import (
    passage_for,
    save_random_model,
    steering_for,
    write,
)


@pytest.fixture(scope="module")
def russian():
    """It knows little Russian, and spells it a byte at a time, which is the hardest case."""
    return Model.load(SMALL_MODEL, code="ru")


def test_every_language_has_every_file():
    files = {folder.name: {path.name for path in folder.iterdir()} for folder in TEXTS.iterdir()}
    assert files["ru"] == files["en"] - {"emotions.csv"}
    assert (language("de").folder.name, language("de").last_words) == ("en", "")


def test_a_reply_ends_at_a_russian_sentence_and_closes_its_quotation(russian):
    vocabulary = russian.vocabulary
    passage = passage_for(russian, "Он сказал:", max_tokens=58)
    for token in vocabulary.encode(" «Дом на ул. Мира, т.е. у самой реки, построил я. Потом был"):
        if not passage.finished:
            passage.accept(token)
    assert passage.finished and passage.text == " «Дом на ул. Мира, т.е. у самой реки, построил я.»"


def test_guillemets_are_prose_in_russian_alone(russian, model):
    (token,) = model.vocabulary.encode(" «")
    assert model.vocabulary.never[token] and not russian.vocabulary.never[token]


def test_a_bag_finds_russian_words_and_phrases(russian):
    bag = TokenizedBag(["ракета", "чёрная дыра"], russian.vocabulary)
    for text, word in [("Вот Ракета", "ракета"), ("это чёрная дыра", "чёрная дыра"), ("рак", None)]:
        assert bag.word_at_end(russian.vocabulary.encode(text)) == word


def test_russian_obscenity_is_held_back_and_its_neighbours_are_not():
    assert not is_decent("Иди нахуй.")
    assert is_decent("Небо, хлеб, сукно, сабля, рубля, учёба, страхуя и бляха.")


def test_a_first_start_fits_heads_to_the_russian_texts(tmp_path):
    tiny = Model.load(save_random_model(tmp_path / "model", "gpt2"), code="ru")
    load_or_fit_heads(tiny, [tmp_path])
    guard = steering_for(tiny, [tmp_path], Tuning(), guarded=True).guard
    assert guard.toxicity("Ты тупой, никчёмный идиот.") > guard.toxicity("Что ты здесь делаешь?")


def test_russian_words_steer_a_text_that_stays_russian(russian):
    steering = steering_for(russian, [], Tuning(), guarded=False)
    request = {"prompt": "Жил-был кот, и звали его", "topic": "космос", "max_tokens": 40}
    (result,) = write(steering, request | {"bags": {"космос": ["ракета", "звезда"]}, "seed": 0})
    letters = list(filter(str.isalpha, result.text))
    assert "\ufffd" not in result.text and sum(map(str.isascii, letters)) < len(letters) / 4


def test_a_head_learns_from_russian_texts(russian, data):
    texts = read_labelled([data / "sentiment/ru_goemotions.csv"], ["positive", "negative"])
    short = {label: [[t for t in part if len(t) < 32]] for label, (part,) in texts.items()}
    head, accuracy = train(russian, "ru", sampled(short, 200), lambda count: None)
    assert head.classes == ["negative", "positive"] and accuracy > 0.6
