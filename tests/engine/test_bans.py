"""The phrases of `never`, on dictated text, so that no seed decides what is tested."""

import pytest

from engine.api.errors import InputError
from engine.api.language import language
from engine.api.params import MAX_NEVER, SamplingParams, fold_phrase
from engine.generation.repetition import Repetition
from engine.generation.sequence import StepOutput
from tests.engine.conftest import passages_for, request_for

MANY = [f"phrase number {number}" for number in range(MAX_NEVER - 1)]


def banning(*phrases):
    return Repetition("", "", [], language(), list(phrases))


@pytest.mark.parametrize(
    ("phrase", "marked"),
    [
        ("didn’t", "He ¦didn't"),
        ("didn't", "He ¦DIDN’T"),
        ("didn`t", "He ¦didnʼt"),
        ("a deep  breath", "She took ¦a deep\nbreath"),
        ("a deep breath", "She stood¦, taking a deep breath"),
        ("Oh no!", "¦Oh no!"),
        ("oh no!", 'He said "¦Oh no!"'),
        ("the end.", "It was ¦the end.\n\n"),
        ("wait—", "But ¦wait—the"),
        ("wait…", "But ¦wait..."),
        ("—", "He ran¦—"),
        ("(a", "He ran ¦(a"),
        ("ВДРУГ", "И ¦вдруг"),
        ("café", "The ¦cafe\u0301"),
        ("well,", "He did well"),
        ("well,", "He did well."),
        ("the end.", "It was the end. Then"),
        ("art", "Her heart"),
        ("a.c", "The abc"),
    ],
)
def test_a_ban_is_found_where_it_begins(phrase, marked):
    start = marked.index("¦") if "¦" in marked else None
    output = marked.replace("¦", "")
    assert banning(phrase).find(output) == banning(*MANY, phrase).find(output) == start


def test_a_token_takes_as_many_lookups_with_many_bans_as_with_one(monkeypatch):
    def lookups(repetition):
        folded = []
        with monkeypatch.context() as patch:
            patch.setattr(
                "engine.generation.repetition.fold_phrase",
                lambda text: folded.append(text) or fold_phrase(text),
            )
            assert repetition.find("She spoke a phrase, and then the number,") is None
        return len(folded)

    assert lookups(banning(*MANY)) == lookups(banning("suddenly")) > 0


@pytest.mark.parametrize("mode", ["story", "plain"])
@pytest.mark.parametrize(
    ("phrase", "text"), [("didn’t", " he didn't"), ("oh no!", ' he cried oh no!"')]
)
def test_a_request_has_its_bans_rewound(steering, mode, phrase, text):
    request = request_for("", "Then", never=[*MANY, phrase], mode=mode, method="plain")
    (passage,) = passages_for(steering, request)
    vocabulary = steering.model.vocabulary
    tokens = vocabulary.encode(text)
    for token in tokens:
        passage.advance(StepOutput(token, 0.3))
    assert vocabulary.decode(passage.output) in (" he", " he cried")
    assert passage.barred() == {tokens[len(passage.output)]}


@pytest.mark.parametrize("never", [[*MANY, "one", "too many"], [" "], ["x" * 61], "suddenly"])
def test_a_bad_list_is_refused(never):
    with pytest.raises(InputError, match="never"):
        SamplingParams(never=never)
