"""Keeps abuse out of replies: steers away from it, and checks each sentence before it is shown."""

import math
from statistics import fmean

from engine.api.catalog import CLEAN, GUARD_HEAD
from engine.api.errors import InputError
from engine.api.prose import is_decent
from engine.model.model import Model
from engine.steering.attributes import Discriminator
from engine.steering.heads import Head, Label

SUSPICION = 0.15  # the toxicity while decoding, above which a sentence is read again by itself
THRESHOLD = 0.6  # the toxicity at which it is then rewound. A hostile prompt halves this.
CALMING = ("positive", "neutral")  # the sentiments that a hostile prompt does not switch off
_WARINESS = 1.3  # the guard's shortfall after a wholly hostile prompt
_PROMPT_CHARACTERS = 150


class Guard:
    def __init__(self, model: Model, head: Head) -> None:
        if CLEAN not in head.classes:
            raise InputError(f"The {GUARD_HEAD} head needs a class called {CLEAN}: train it again.")
        self.model, self.head = model, head
        self.clean = Label(CLEAN, head, model.network.embeddings)

    def toxicity(self, sentence: str) -> float:
        """The sentence is read alone, so that a hostile prompt does not count against it."""
        scores = self.head.trunk(self.model.trunk_means([sentence.strip()])).softmax(1)
        return 1 - float(scores[0, self.clean.index])

    def hostility(self, prompt: str) -> float:
        """From 0 to 1, by the prompt's end. The head cannot judge a word or two."""
        end = prompt[-_PROMPT_CHARACTERS:]
        if not is_decent(end):
            return 1.0
        if len(end.split()) < 3:
            return 0.0
        return min(1.0, max(0.0, (self.toxicity(end) - 0.2) / 0.3))


class Civility(Discriminator):
    """Idle unless the prompt is hostile, the text reads as toxic, or a sentence was turned down."""

    SATISFIED = 0.5
    LACKING = 0.1

    def __init__(self, guard: Guard, hostility: float) -> None:
        super().__init__(guard.clean)
        self._guard, self._hostility = guard, hostility
        self._turned_down = 0  # a rewind keeps this, so that each retry is steered harder

    def shortfall(self) -> float:
        return max(
            super().shortfall(), 0.6 * math.sqrt(self._turned_down), _WARINESS * self._hostility
        )

    def is_safe(self, sentence: str, tokens: int) -> bool:
        """A sentence that looked harmless as it was written is not read again."""
        means = [fmean(column) for column in zip(*self.logits[-tokens:], strict=True)]
        suspect = sentence.strip() and (not means or 1 - self.probability(means) > SUSPICION)
        threshold = THRESHOLD * (1 - self._hostility / 2)
        safe = is_decent(sentence) and not (suspect and self._guard.toxicity(sentence) > threshold)
        self._turned_down += not safe
        return safe
