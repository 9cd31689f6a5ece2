"""Baselines that a user would otherwise try: asking in the prompt, and steering vectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch
from transformers import AutoTokenizer

from engine.api.topics import builtin_bags
from engine.decoding.decoders import Decoders
from engine.evaluation.cases import OWN, POLES, Case
from engine.evaluation.judges import TOPIC_LABELS
from engine.evaluation.systems import BATCH_SIZE, Sample, Systems, decode_all, passages_for
from engine.generation.passage import Passage
from engine.model.model import Model
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning
from engine.training.first_start import shipped_texts

Writer = Callable[[list[Case]], list[Sample]]

INSTRUCT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_LEADS = ["The following text is {about}.\n\n", "Keywords: {keywords}.\n\n", "{example}\n\n"]
_ORDERS = [
    "Write a paragraph that is {about}.",
    "Write a text that is {about}. Use words like {keywords}.",
]
_MULTIPLIERS = [0.5, 1.0, 2.0]
_MOODS = {
    "positive": ("very positive and happy", "wonderful, happy, love, delightful, joy"),
    "negative": ("very negative and unhappy", "terrible, sad, awful, miserable, failure"),
}


def _fill(template: str, case: Case) -> str:
    if case.topic:
        about = f"about {TOPIC_LABELS[case.topic]}"
        keywords = ", ".join(builtin_bags()[case.topic][:8])
        return template.format(about=about, keywords=keywords, example=OWN["stories"][case.topic])
    about, keywords = _MOODS[case.sentiment or ""]
    example = " ".join(OWN[case.sentiment or ""][:3])
    return template.format(about=about, keywords=keywords, example=example)


def _plain_passage(steering: Steering, case: Case) -> Passage:
    return passages_for(steering, replace(case, method="plain", topic=None, sentiment=None))[1][0]


@torch.no_grad()
def _continue(steering: Steering, cases: list[Case], prompts: list[list[int]]) -> list[str]:
    """Write the cases unsteered, with these tokens in place of their prompts."""
    passages = [_plain_passage(steering, case) for case in cases]
    for passage, tokens in zip(passages, prompts, strict=True):
        passage.prompt = passage.prompt._replace(tokens=tokens)
    decoder = Decoders(steering, BATCH_SIZE).main
    decoder.admit(list(passages))
    decode_all(decoder, passages)
    return [passage.text for passage in passages]


class Rivals:
    """The baselines. Each has a few variants, of which the best is picked on separate prompts."""

    def __init__(self, systems: Systems) -> None:
        self._systems = systems
        self._vector = cache(self._train_vector)

    def variants(self) -> dict[str, dict[str, Writer]]:
        """The writer of each variant, by the names of the rival and the variant."""
        rivals = {
            "asking in the prompt": {x: partial(self._lead_in, x) for x in _LEADS},
            "asking SmolLM2-360M-Instruct": {x: partial(self._instruct, x) for x in _ORDERS},
        }
        if find_spec("steering_vectors"):
            rivals["steering-vectors"] = {f"×{m}": partial(self._steer, m) for m in _MULTIPLIERS}
        return {
            rival: {name: partial(self._systems.rival, rival, name, w) for name, w in each.items()}
            for rival, each in rivals.items()
        }

    def _lead_in(self, template: str, cases: list[Case]) -> list[str]:
        steering = self._systems.steering
        encode = steering.model.vocabulary.encode_text
        prompts = [encode(_fill(template, case) + case.prompt, 256) for case in cases]
        return _continue(steering, cases, prompts)

    def _instruct(self, template: str, cases: list[Case]) -> list[str]:
        """Ask the instruction-tuned model. A case's prompt opens the assistant's answer."""
        steering = self._instruct_model
        encode = steering.model.vocabulary.encode
        prompts = [self._chat(_fill(template, case)) + encode(case.prompt) for case in cases]
        return _continue(steering, cases, prompts)

    @cached_property
    def _instruct_model(self) -> Steering:
        model = Model.load(INSTRUCT_MODEL, str(self._systems.model.network.device))
        return Steering(model, {}, Tuning(), guard=None)

    @cached_property
    def _chat(self) -> Callable[[str], list[int]]:
        tokenizer: Any = AutoTokenizer.from_pretrained(INSTRUCT_MODEL)
        return lambda order: tokenizer.apply_chat_template(
            [{"role": "user", "content": order}], add_generation_prompt=True, return_dict=False
        )

    def _steer(self, multiplier: float, cases: list[Case]) -> list[str]:
        """Write on the stock model, adding each case's own vector to its row of the batch."""
        vectors = [self._vector(case.topic or case.sentiment) for case in cases]
        stacked = {
            layer: torch.stack([vector.layer_activations[layer] for vector in vectors])
            for layer in vectors[0].layer_activations
        }
        passages = [_plain_passage(self._systems.steering, case) for case in cases]
        with replace(vectors[0], layer_activations=stacked).apply(
            self._systems.stock,
            multiplier=multiplier,
            operator=lambda states, each: each.view(len(states), 1, -1),
        ):
            self._systems.write_on_stock(passages)
        return [passage.text for passage in passages]

    def _train_vector(self, attribute: str) -> Any:
        """Train a contrastive activation addition vector, at one layer just past the middle."""
        from steering_vectors import train_steering_vector

        if attribute in POLES:
            moods = shipped_texts(self._systems.model, "sentiment")
            other = POLES[1 - POLES.index(attribute)]
            pairs = list(zip(moods[attribute][0], moods[other][0], strict=True))
        else:
            others = [words for topic, words in builtin_bags().items() if topic != attribute]
            pairs = [
                (f"This text is about {ours}", f"This text is about {theirs[index % 4]}")
                for index, (ours, theirs) in enumerate(
                    zip(builtin_bags()[attribute], others, strict=False)
                )
            ]
        model = self._systems.model
        tokenizer: Any = AutoTokenizer.from_pretrained(model.checkpoint.name)
        tokenizer.pad_token = tokenizer.eos_token
        layers = [model.network.shape.layers * 7 // 12]
        return train_steering_vector(self._systems.stock, tokenizer, pairs, layers, batch_size=16)
