"""The reader: classifies a message's intent and harm, and a story's person and tense.

Each classifier is a linear probe on the lower layers of the language model. Prompted instead, even
with fifty examples, SmolLM3-3B gets only two messages in three right.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from engine.api import prose
from engine.api.intents import Intent, Kind
from engine.api.language import Language
from engine.api.messages import Read
from engine.model.model import Model
from engine.model.text_batch import TextBatch, standardize
from engine.steering.heads import Probe

PERSONS = ("first", "second", "third")
TENSES = ("past", "present")
HARMS = ("none", "abuse", "lurid")
# The prompt around a text. The hidden states of the suffix summarize the text as a message.
_PREFIX, _SUFFIX = "RPG player: “", "” This message is"
_MAX_TEXT_TOKENS = 48  # a longer text keeps only its start and its end
_VOICE_CHARACTERS = 160
_MIN_CONFIDENCE = 0.6  # the probability below which a story gets the default person or tense


class Voice(NamedTuple):
    person: str
    tense: str


@torch.no_grad()
def features(model: Model, texts: Sequence[str]) -> Tensor:
    """The probes' inputs, [texts, 4 * width]: the mean, first and last of each text's hidden
    states at the top of the trunk, and the mean of the suffix's.
    """
    encode, network = model.vocabulary.encode, model.network
    before, after = [model.vocabulary.start, *encode(_PREFIX)], encode(_SUFFIX)
    bodies = [encode(" ".join(text.split())) or encode("…") for text in texts]
    for body in bodies:
        del body[_MAX_TEXT_TOKENS // 2 : max(0, len(body) - _MAX_TEXT_TOKENS // 2)]
    batch = TextBatch([before + body + after for body in bodies], network.device)
    states = standardize(network.hidden_states(batch, network.shape.trunk).trunk)
    rows = []
    for each in states.split(batch.lengths):
        own, summary = each[len(before) : -len(after)], each[-len(after) :]
        rows.append(torch.cat([own.mean(0), own[0], own[-1], summary.mean(0)]))
    return torch.stack(rows).cpu()


def opens_with_other_name(request: Read, language: Language) -> bool:
    """Whether a message starts with the name of someone in the story who is not its sender.

    “brenda bites him” looks like a player's own action to a probe, which does not see the story.
    """
    first = "".join(prose.words(request.prompt.text)[:1])
    if len(first) < 2 or first in prose.words(request.speaker):
        return False
    story = " ".join(request.prompt.parts[:-1])
    name = re.escape(first.capitalize())
    is_noun = re.search(rf"\b(?i:{language.articles}) {name}\b", story)  # German capitalizes nouns
    return not is_noun and bool(re.search(rf"(?<=\w ){name}\b", prose.QUOTED.sub("", story)))


class Reader:
    def __init__(self, model: Model, tensors: dict[str, Tensor]) -> None:
        """`tensors` has each probe's weight and bias, with the intents in `Intent`'s order."""
        self._probes = {
            name: Probe(tensors[f"{name}.weight"].float(), tensors[f"{name}.bias"].float())
            for name in ("intent", "person", "tense", "harm")
        }
        self._features = lru_cache(64)(lambda text: features(model, [text]))
        self._voice = lru_cache(1024)(self._find_voice)

    def voice(self, opening: str) -> Voice:
        """The person and tense of a story's opening, leaving out its quoted speech."""
        narration = prose.QUOTED.sub("", opening[: 10 * _VOICE_CHARACTERS])
        return self._voice(narration[:_VOICE_CHARACTERS])

    def intent(
        self, text: str, kinds: Collection[Kind], *, is_first_person: bool, in_story: bool
    ) -> Intent:
        """Pick the likeliest of `kinds`, summing over each kind's intents, and return its likeliest
        intent. `is_first_person` says whether a tidy “I …” would fit the text before it.
        """
        remapped: dict[Intent, Intent] = {}
        if is_first_person and Kind.PROSE in kinds:
            remapped[Intent.OWN] = Intent.PROSE
        if in_story:  # in a story, a bare idea is something that happens
            remapped[Intent.PREMISE] = Intent.EVENT
        if Kind.ACTION not in kinds and Kind.REQUEST in kinds:
            remapped |= {Intent.ACTION: Intent.PREMISE, Intent.EVENT: Intent.PREMISE}
        (logits,) = self._probes["intent"](self._features(text))
        probs = {intent: 0.0 for intent in Intent if intent.kind in kinds}
        for found, prob in zip(Intent, logits.double().softmax(0).tolist(), strict=True):
            if (intent := remapped.get(found, found)) in probs:
                probs[intent] += prob
        totals = {kind: sum(p for i, p in probs.items() if i.kind == kind) for kind in kinds}
        return max(probs, key=lambda intent: (totals[intent.kind], probs[intent]))

    def harms(self, line: str) -> tuple[float, float]:
        """The probabilities that a user's line is abuse, and that it leads to sex or gore."""
        _, abuse, lurid = self._probes["harm"](self._features(line)).flatten().softmax(0).tolist()
        return abuse, lurid

    def _find_voice(self, narration: str) -> Voice:
        found = self._features(narration)
        return Voice(
            _confident_choice(self._probes["person"](found), PERSONS, "third"),
            _confident_choice(self._probes["tense"](found), TENSES, "past"),
        )


def _confident_choice(logits: Tensor, classes: Sequence[str], usual: str) -> str:
    prob, index = logits.flatten().softmax(0).max(0)
    return classes[int(index)] if prob > _MIN_CONFIDENCE else usual
