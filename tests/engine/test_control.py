"""The perturbation's feedback loop, and what the attribute models make of a text."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.api.language import language
from engine.api.messages import Failed
from engine.api.topics import new_mood
from engine.generation.sequence import StepOutput
from engine.serving.engine import Engine
from engine.steering.subject import subject_words
from tests.engine.conftest import passages_for, request_for, write
from tests.engine.test_scheduler import texts


def after(steering, text, *chosen, prompt="Then", **fields):
    (passage,) = passages_for(steering, request_for("", prompt, *chosen, **fields))
    for token in steering.model.vocabulary.encode(text):
        passage.advance(StepOutput([token], [1.0]))
    return passage


def test_related_words_count_towards_a_topic_and_similes_do_not(steering):
    def presence(text):
        return after(steering, text, "horror").controllers[0].attribute.presence()

    assert presence(" she screamed at the horrible, frightening witch") > 0.6
    assert presence(" he was pale like a ghost, and he ran as if a monster came") == 0
    assert presence(" we had tea and cake") == 0


@given(st.integers(0, 10**6), st.floats(1e2, 1e5))
def test_the_perturbation_grows_to_its_lift_and_no_further_and_then_fades(steering, seed, size):
    controller = after(steering, "", "space", method="gradient").controllers[0]
    gradient = torch.randn(3, 8, generator=torch.Generator().manual_seed(seed)) * size

    def lift():
        part = controller.history[-1]
        return float((part.vector * part.gain * gradient).sum())

    lifts = [controller.advance(1.0, gradient) or lift() for _ in range(30)]
    assert 0 < lifts[0] < lifts[1] and 0.9 < lifts[-1] / controller.gains.lift <= 1
    for _ in range(60):
        controller.advance(0.0, None)
    assert lift() < 0.1 * lifts[-1]


def test_a_flat_gradient_makes_no_huge_step(steering):
    controller = after(steering, "", "space", method="gradient").controllers[0]
    controller.advance(1.0, torch.full((3, 8), 1e-6))
    shares = controller.history[-1].vector.norm(dim=1, keepdim=True) / controller.units
    assert torch.allclose(shares, torch.tensor(controller.gains.max_step))


def test_a_picked_word_that_has_come_is_pushed_no_more(steering):
    def applied(text):
        passage = after(steering, text, "mine", bags={"mine": ["piano", "snow", "judge"]})
        return passage.controllers[0].history[-1].applied

    assert applied(" a piano") == 0 < applied(" a plan")


def test_the_subjects_of_a_blend_take_turns(steering):
    def pushed(text):
        space, cooking = after(steering, text, "space, cooking").controllers[:2]
        return space.history[-1].applied > 0, cooking.history[-1].applied > 0

    assert (pushed(" we saw"), pushed(" we saw a planet and")) == ((True, False), (False, True))


def test_a_gradient_is_taken_only_while_the_text_falls_short(steering):
    assert after(steering, " we sat", "space").gradient_target() == 0
    assert after(steering, " rockets orbit planets and stars", "space").gradient_target() is None


@pytest.mark.sampled
@torch.no_grad()
def test_a_repeated_step_changes_nothing(steering):
    (sequence,), decoder = (
        passages_for(steering, request_for("", "We", "space", seed=0)),
        Engine(steering).decoder,
    )
    decoder.admit([sequence])
    for _ in range(6):
        ((_, first),), ((_, again),) = decoder.step(), decoder.step()
        assert first[:2] == again[:2]
        sequence.advance(again)
    assert sequence.num_gradient_steps


@pytest.mark.sampled
def test_unrelated_words_come_up(steering):
    words = ["pickle", "trumpet", "glacier", "aunt", "invoice"]
    written = texts(steering, topic="mine", bags={"mine": words}, max_tokens=70)
    assert sum(word in text.lower() for text in written for word in words) >= len(written)


@pytest.mark.parametrize(
    ("typed", "name"),
    [(" Funny!", "funny"), ("film  noir", "film noir"), ("POSITIVE", None), ("postive", None),
     ("off", None), ("123", None), ("<b>", None), ("a" * 41, None)],
)  # fmt: skip
def test_a_mood_by_name_is_told_from_a_class_and_a_slip(typed, name):
    assert new_mood(typed, ["positive"]) == name


@pytest.mark.sampled
def test_any_mood_works_by_name_and_nonsense_does_not(steering, unguarded):
    fields = {"prompt": "Their", "sentiment": "romantic", "max_tokens": 14}
    plain, steered = (" ".join(texts(unguarded, 36, strength=s, **fields)) for s in (0, 8))
    assert steered.count("love") > plain.count("love") + 3
    (result,) = write(steering, {"prompt": "Hi", "sentiment": "sdfkjh"})
    assert isinstance(result, Failed) and result.unknown_sentiment


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("The kitten", ["kitten"]), ("Nina lost her violin.", ["Nina", "violin"]), ("In short,", [])],
)
def test_the_subject_is_the_prompts_names_and_first_noun(model, prompt, expected):
    assert subject_words(prompt, model.vocabulary, language()) == expected


def test_the_perturbation_pauses_inside_a_name_from_the_prompt(steering):
    def applied(text):
        passage = after(steering, text, "horror", prompt="Then came Thistlewick.")
        return passage.controllers[0].history[-1].applied

    vocabulary = steering.model.vocabulary
    begun = vocabulary.decode(vocabulary.encode(" Thistlewick")[:1])
    assert applied(begun) == 0 < applied(" Thistlewick")
