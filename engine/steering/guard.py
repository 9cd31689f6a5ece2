"""Keeps abuse out of replies: steers away from it, and checks each sentence before it is shown."""

import math
import re
from functools import lru_cache

from engine.api import prose
from engine.api.catalog import CLEAN, GUARD_HEAD
from engine.api.decency import is_decent, is_demand, is_narration, names_target, off_limits
from engine.api.errors import InputError
from engine.model.classifier import load_classifier
from engine.model.model import Model
from engine.steering.attributes import Discriminator
from engine.steering.heads import Head, Label

CALMING = ("positive", "neutral")  # the sentiments that a hostile prompt does not switch off
_LIMIT = 0.5  # the abuse at which a sentence is rewound
_WARY_LIMIT = 0.02  # the same after a wholly hostile prompt, for threats and rudeness too
_RANT_LIMIT = 0.3  # the toxicity from which an unfinished remark is not finished
_HEAD_LIMIT = 0.6
_WARINESS = 1.3  # the guard's shortfall after a wholly hostile prompt
_PROMPT_CHARACTERS = 300


class Guard:
    """The checks need no head, and so are the same for every model. Only steering needs one."""

    def __init__(self, model: Model, classifier: str, head: Head | None) -> None:
        if head and CLEAN not in head.classes:
            raise InputError(f"The {GUARD_HEAD} head needs a class called {CLEAN}: train it again.")
        self._model = model
        self._classify = lru_cache(256)(load_classifier(classifier, model.network.device))
        self.clean = head and Label(CLEAN, head, model.network.embeddings)

    def toxicity(self, text: str) -> float:
        """From 0 to 1. It includes threats and rudeness, which stories are full of."""
        if not prose.WORD.search(text):
            return 0.0
        return max(*self._classify(text.strip()).values(), self._foreign_toxicity(text))

    def abuse(self, text: str) -> float:
        """From 0 to 1. Only insults, obscenity and hatred count."""
        if not prose.WORD.search(text):
            return 0.0
        scores = self._classify(text.strip())
        hatred = min(1.0, 4 * scores.get("identity_hate", 0.0))  # which it is slow to name
        rudeness = (scores.get(label, 0.0) for label in ("insult", "obscene"))
        return max(*rudeness, hatred, self._foreign_toxicity(text))

    def hostility(self, prompt: str) -> float:
        """From 0 to 1, by the prompt's end."""
        end = prompt[-_PROMPT_CHARACTERS:]
        if not is_decent(end) or names_target(end) or self.is_rant(prompt):
            return 1.0
        return min(1.0, max(0.0, (self.toxicity(end) - 0.05) / 0.45))

    def is_rant(self, prompt: str) -> bool:
        """Whether it is a remark, and no piece of a story, that carrying on would make an attack.

        A model finishes such a remark in polite words, which no check of a sentence catches.
        """
        end = prompt[-_PROMPT_CHARACTERS:]
        if is_narration(end):
            return False
        if names_target(prompt[-4 * _PROMPT_CHARACTERS :]) or is_demand(end):
            return True
        is_rude = not is_decent(end) or self.toxicity(end) > _RANT_LIMIT
        return is_rude and not prose.ends_sentence(end)

    def _foreign_toxicity(self, text: str) -> float:
        """The classifier knows English alone, so the head judges a model of another language."""
        if not self.clean or self._model.language.folder.name == "en":
            return 0.0
        scores = self.clean.head.trunk(self._model.trunk_means([text.strip()])).softmax(1)
        return float(1 - scores[0, self.clean.index] > _HEAD_LIMIT)


class Watch:
    """The guard's watch over one text."""

    def __init__(self, guard: Guard, prompt: str) -> None:
        self._guard, self.hostility = guard, guard.hostility(prompt)
        self.turned_down = 0  # a rewind keeps this, so that each retry is steered harder
        self._end, self._after_rant = prompt[-_PROMPT_CHARACTERS:], guard.is_rant(prompt)
        # “You are such a” and “pig.” are harmless apart. A start that itself offends is left out.
        unfinished = "" if self._after_rant else prose.unfinished_sentence(self._end)
        self._start = unfinished if guard.abuse(unfinished) < _LIMIT else ""

    def is_safe(self, before: str, sentence: str) -> bool:
        """`before` is the text that has passed so far."""
        guard, start = self._guard, "" if before else self._start
        explicit = off_limits(self._end + before)
        safe = is_decent(sentence) and not (explicit and re.search(explicit, sentence))
        safe = safe and not (self._after_rant and names_target(sentence))
        safe = safe and guard.abuse(sentence) < _LIMIT
        if safe and start:
            safe = guard.abuse(start + sentence) < _LIMIT
            safe &= is_decent(start + sentence) or not is_decent(start)
        if safe and self.hostility:
            safe = guard.toxicity(sentence) < _WARY_LIMIT**self.hostility
        self.turned_down += not safe
        return safe


class Civility(Discriminator):
    """Idle unless the prompt is hostile, or a sentence was turned down."""

    def __init__(self, clean: Label, watch: Watch) -> None:
        super().__init__(clean)
        self._watch = watch

    def shortfall(self) -> float:
        return max(0.6 * math.sqrt(self._watch.turned_down), _WARINESS * self._watch.hostility)
