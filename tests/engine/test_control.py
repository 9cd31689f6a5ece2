"""The perturbation's feedback loop, and what the attribute models make of a text."""

from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.api.language import language
from engine.api.messages import Failed
from engine.api.topics import new_mood
from engine.decoding.batch import Batch
from engine.decoding.inputs import Row, StepInputs, min_layout, stack
from engine.generation.samples import build_passages, prompt_for
from engine.serving.engine import Engine
from engine.steering.attributes import Attribute
from engine.steering.control import VERSIONS
from engine.steering.resumable import run_to_end
from engine.steering.subject import subject_words
from tests.engine.conftest import passages_for, request_for, write
from tests.engine.reference_control import Reference
from tests.engine.test_scheduler import texts


class Dictation:
    """Takes passages through a `Batch`, with given tokens, states and gradients."""

    def __init__(self, steering, *passages):
        self.batch = Batch(steering.model, steering.tuning, len(passages))
        self.rows = [Row(each, self.batch.next_index()) for each in passages]
        for row in self.rows:
            self.batch.begin(row)

    def demand(self):
        layout = min_layout(packed := [row.pack() for row in self.rows])
        self.inputs = StepInputs(layout, stack(packed, layout))
        return self.batch.demand(self.inputs)

    def step(self, tokens, gradients=None, states=None):
        demand, inputs = self.demand(), self.inputs
        gradients = torch.zeros_like(demand.delta) if gradients is None else gradients
        states = torch.zeros(len(tokens), 768) if states is None else states
        self.batch.control.read(inputs.rows, inputs.lengths, states)
        self.batch.learn(inputs, demand, gradients, is_static=len(tokens) % 2)
        for row, token in zip(self.rows, tokens, strict=True):
            row.sequence.append(token)
        return demand


def after(steering, text, *chosen, prompt="Then", **fields):
    dictation = Dictation(
        steering, *passages_for(steering, request_for("", prompt, *chosen, **fields))
    )
    for token in steering.model.vocabulary.encode(text):
        dictation.step([token])
    return dictation


class Fickle(Attribute):
    length = 0

    def follow(self, tokens):
        self.length = len(tokens)

    def shortfall(self):
        return self.length % 7 / 4

    def relief(self):
        return self.length % 3 / 10

    def scores(self):
        return torch.zeros(50257)


WORDS = (
    " rocket planet moon stars orbit oven soup cooked like a as if war soldier tank battle piano"
    " snow judge Thistlewick and the we saw , ."
)
CHOICES = [
    ("space", "positive"),
    ("space, cooking", "negative"),
    ("cooking, -military", None),
    ("mine", "neutral"),
    ("space, cooking, mine, -military", "positive"),
]


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 4))
@pytest.mark.slow
def test_the_batched_update_is_each_texts_own_under_random_rewinds(steering, seed, count):
    random, generator, passages = Random(seed), torch.Generator().manual_seed(seed), []
    for _ in range(count):
        prompt = random.choice(["Then came Thistlewick.", "You stupid idiot."])
        request = request_for(
            "", prompt, *random.choice(CHOICES), random.choice([2, 5, 10]),
            method=random.choice(["fast", "gradient"]), bags={"mine": ["piano", "snow", "judge"]},
        )  # fmt: skip
        plan = run_to_end(steering.plan(request.params, {}))
        built = prompt_for(steering, request.prompt, plan)
        passages += build_passages(steering, plan, built, [Fickle] * random.randint(0, 1))
    dictation, pool = Dictation(steering, *passages), steering.model.vocabulary.encode(WORDS)
    references = [Reference(each, steering.tuning) for each in passages]
    for _ in range(100):
        size = 10 ** random.uniform(-3, 1)
        gradients = torch.randn(dictation.demand().delta.shape, generator=generator) * size
        states = torch.randn(count, 768, generator=generator)
        deltas = [each.delta() for each in references]
        targets = [
            each.step(*given) for each, *given in zip(references, gradients, states, strict=True)
        ]
        demand = dictation.step(random.choices(pool, k=count), gradients, states)
        assert demand.target.tolist() == targets
        for ours, expected, passage, reference in zip(
            demand.delta, deltas, passages, references, strict=True
        ):
            torch.testing.assert_close(ours, expected + 0 * ours, atol=1e-5, rtol=1e-3)
            reference.settle()
            if (chance := random.random()) < 0.1:
                passage.rewind(length := random.randint(passage.num_final, len(passage.output)))
                reference.rewind(length)
                passage._watch.turned_down += chance < 0.02
            elif chance < 0.15 or len(passage.output) > passage.num_final + 40:
                passage.num_final = len(passage.output)


def test_a_sentence_that_has_used_every_version_gets_no_more_gradients_until_it_ends(steering):
    dictation = after(steering, " we" * 4 * VERSIONS, "space", method="gradient")
    assert [int(dictation.step([0]).target) for _ in range(4)] == [-1] * 4
    dictation.rows[0].sequence.num_final = 4 * VERSIONS
    assert dictation.demand().target == 0


def test_related_words_count_towards_a_topic_and_similes_do_not(steering):
    def presence(text):
        return after(steering, text, "horror").demand().presences[0, 0]

    assert presence(" she screamed at the horrible, frightening witch") > 0.5
    assert presence(" he was like a ghost, and he ran as if a monster came") == 0
    assert presence(" we had tea and cake") == 0


def test_a_used_word_scores_less_and_the_rest_of_a_begun_one_in_full(steering):
    def score(text, token):
        dictation = after(steering, text, "mine", bags={"mine": ["piano", "Thistlewick"]})
        demand, first = dictation.demand(), torch.zeros(1).long()
        return dictation.batch.scores(dictation.inputs, demand, slice(None), first)[0, token]

    encode = steering.model.vocabulary.encode
    (piano,), (begun, rest, *_) = encode(" piano"), encode(" Thistlewick")
    assert score(" a piano", piano) < score(" a", piano) - 5
    assert score(steering.model.vocabulary.decode([begun]), rest) == -5 > score(" a", rest) + 10


@pytest.mark.parametrize("size", [1e2, 1e5])
def test_the_perturbation_grows_to_its_lift_and_no_further(unguarded, size):
    dictation = after(unguarded, "", "space", method="gradient")
    gradient, lift = torch.randn(dictation.demand().delta.shape) * size, unguarded.tuning.topic.lift
    lifts = [float((dictation.step([0], gradient).delta * gradient).sum()) for _ in range(90)]
    most = lift * unguarded.tuning.unasked.lift * 1.6  # with all the urgency that there is
    assert 0 == lifts[0] < lifts[1] < lifts[5] and 0.7 * most < lifts[-1] and max(lifts) < most


def test_a_flat_gradient_makes_no_huge_step(unguarded):
    dictation = after(unguarded, "", "space", method="gradient")
    dictation.step([0], torch.full(dictation.demand().delta.shape, 1e-6))
    controller = dictation.rows[0].sequence.controllers[0]
    shares = dictation.demand().delta[0].norm(dim=1, keepdim=True) / controller.units
    assert torch.allclose(shares, torch.tensor(controller.gains.max_step))


def test_a_picked_word_that_has_come_is_pushed_no_more(steering):
    def applied(text):
        words = {"mine": ["piano", "snow", "judge"]}
        return after(steering, text, "mine", bags=words).demand().delta.norm()

    assert applied(" a piano") == 0 < applied(" a plan")


def test_the_subjects_of_a_blend_take_turns(steering):
    def pushed(text):
        dictation = after(steering, text, "space, cooking")
        delta, (first, second, *_) = (
            dictation.demand().delta,
            dictation.rows[0].sequence.controllers,
        )
        starts = (each.warm_start.flatten() for each in (first, second))
        return [torch.cosine_similarity(delta.flatten(), each, 0) > 0.99 for each in starts]

    assert (pushed(" we saw"), pushed(" we saw a planet and")) == ([True, False], [False, True])


def test_a_gradient_is_taken_only_while_the_text_falls_short(steering):
    assert after(steering, " we sat and sat", "space").demand().target == 0
    assert (
        after(steering, " rockets orbit planets and stars far far far", "space").demand().target < 0
    )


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
        assert first == again
        sequence.advance(again)
    assert sequence.num_gradient_steps


@pytest.mark.sampled
@pytest.mark.slow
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
@pytest.mark.slow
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
    assert subject_words(prompt, model, language()) == expected


def test_the_perturbation_pauses_inside_a_name_from_the_prompt(steering):
    def applied(text):
        return (
            after(steering, text, "horror", prompt="Then came Thistlewick.").demand().delta.norm()
        )

    vocabulary = steering.model.vocabulary
    begun = vocabulary.decode(vocabulary.encode(" Thistlewick")[:1])
    assert applied(begun) == 0 < applied(" Thistlewick")
