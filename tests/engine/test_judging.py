"""The requests that judge a text and write nothing."""

from engine.api.guessing import Closeness
from engine.api.messages import NOT_OFFERED, NOTICES, Failed, Match, Prompt, Vet
from engine.api.params import SamplingParams
from engine.serving.engine import Engine


def test_a_base_model_scores_guesses_by_spelling_and_by_the_bag(unguarded):
    def answer(**fields):
        guesses = ["volcano", "lava", "sofa", "?"]
        request = Match("", Prompt("volcanoes"), SamplingParams(**fields), guesses, ["lava"])
        (event,) = Engine(unguarded, 1).stream([request])
        return event

    assert answer().closeness == [Closeness.RIGHT, Closeness.WARM, Closeness.COLD, Closeness.COLD]
    assert answer(language="ru") == Failed("", NOT_OFFERED)


def test_an_imported_text_loses_only_the_sentences_that_the_guard_rejects(steering, unguarded):
    text = "It rained. You are a worthless moron and everyone hates you. It ended."
    request = Vet("", Prompt(text), SamplingParams())
    (vetted,) = Engine(steering, 1).stream([request])
    assert (vetted.text, vetted.notice) == ("It rained. It ended.", NOTICES["left out"])
    (untouched,) = Engine(unguarded, 1).stream([request])
    assert (untouched.text, untouched.notice) == (text, "")
