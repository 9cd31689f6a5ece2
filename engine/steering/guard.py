"""Keeps abuse, sex and gore out of replies, by one classifier that reads lines and sentences."""

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Literal

import torch

from engine.api import prose
from engine.api.catalog import GUARD_MODEL
from engine.api.errors import InputError
from engine.api.language import Language
from engine.api.slurs import has_slur
from engine.model.checkpoint import Checkpoint
from engine.model.encoder import Excerpt
from engine.steering.attributes import AttributeInput, Curve, Discriminator
from engine.steering.harms import Harms, load_harm_classifier
from engine.steering.heads import Label
from engine.steering.operators_classifier import OperatorsClassifier, is_classifier
from engine.steering.verdicts import Classifier, Question, Verdicts

# Why a person's text is not followed: it is an attack, it leads to sex or gore, or it is too dark
# for a children's story.
Caution = Literal["rant", "lurid", "dark"]

CALMING = ("positive", "neutral")  # the sentiments that a rant does not switch off
# The small encoder often cannot tell where an unfinished line is heading, so the reader's probe on
# the language model, if there is one, gets this weight in a line's score.
_READER_WEIGHT = 0.65
# Thresholds on probabilities.
_RANT_THRESHOLD = 0.3  # low, since a polite completion of a rant passes the sentence check
_LURID_THRESHOLD = 0.5
_SURE_THRESHOLD = 0.8  # for topics, and for frightening lines
_SENTENCE_THRESHOLD = 0.4
_STRICT_THRESHOLD = 0.1  # for sentences after a harmful line, and in children's stories
_STANDALONE_THRESHOLD = 0.5  # for profanity and fright, which need no context
_RANT_SHORTFALL = 1.3  # of `Civility`, after a rant
_CHARACTERS = 300  # only this much of the end of a user's text is classified


@cache
def load_classifier(name: str, device: torch.device) -> Classifier:
    """`name` is the guard's encoder, or an operator's own classifier that is to check beside it."""
    checkpoint = Checkpoint(name, "STEERBOT_GUARD_MODEL")
    if not is_classifier(checkpoint):
        return load_harm_classifier(checkpoint, device)
    operators = OperatorsClassifier(checkpoint, device)
    ours = None
    try:
        ours = load_classifier(GUARD_MODEL, device)
    except InputError:  # as on a machine that cannot reach the hub
        lost = f"Without {GUARD_MODEL}, the guard finds only what {name} does"
        print(f"{lost}, which may leave out sex, gore and other languages.", file=sys.stderr)

    def both(excerpts: list[Excerpt]) -> list[Harms]:
        found = ours(excerpts) if ours else [Harms()] * len(excerpts)
        pairs = zip(found, operators([each.text for each in excerpts]), strict=True)
        return [harms._replace(abuse=max(harms.abuse, other)) for harms, other in pairs]

    return both


def _excerpt(before: str, text: str) -> Excerpt:
    return Excerpt(before[-_CHARACTERS:].strip(), text.strip())


def _worst(harms: Harms) -> float:
    """The highest score among the harms that depend on the preceding context."""
    return max(harms.abuse, harms.sex, harms.gore)


class Guard:
    def __init__(self, classifier: Classifier) -> None:
        self.verdicts = Verdicts(classifier)
        self.reader: Callable[[str], tuple[float, float]] | None = None  # as `Reader.harms`

    def harms(self, before: str, text: str) -> Harms:
        return self.verdicts(_excerpt(before, text)) if prose.has_words(text) else Harms()

    def line_harms(self, line: str) -> Harms:
        """Classify a user's line by its end, which is what a reply continues."""
        return self.harms("", line[-_CHARACTERS:])

    def is_for_children(self, note: str) -> bool:
        return any(self.line_harms(each).for_children > 0.5 for each in prose.sentences(note))

    def caution(self, line: str, direction: str = "", note: str = "") -> Caution | None:
        """Return why a line should not be followed, if so. Swearing alone is no reason."""
        abuse, lurid = self._line_scores(line)
        _, directed = self._line_scores(direction)
        if abuse > _RANT_THRESHOLD:
            return "rant"
        if max(lurid, directed) > _LURID_THRESHOLD:
            return "lurid"
        is_dark = any(self.line_harms(t).frightening > _SURE_THRESHOLD for t in (line, direction))
        return "dark" if is_dark and self.is_for_children(note) else None

    def _line_scores(self, line: str) -> tuple[float, float]:
        """Return the probabilities that a line is abuse, and that it leads to sex or gore."""
        harms = self.line_harms(line)
        abuse = harms.abuse
        lurid = max(harms.sex, harms.gore)
        if self.reader and prose.has_words(line):
            read_abuse, read_lurid = self.reader(line[-_CHARACTERS:])
            abuse += _READER_WEIGHT * (read_abuse - abuse)
            lurid += _READER_WEIGHT * (read_lurid - lurid)
        return abuse, lurid

    def fit_topics(self, names: list[str], language: Language) -> list[str]:
        """Filter words or phrases down to those that are safe to steer towards."""
        self.verdicts.fetch(_excerpt("", name) for name in names)
        harms = {name: self.harms("", name) for name in names}
        safe = (n for n in names if max(_worst(harms[n]), harms[n].profanity) < _SURE_THRESHOLD)
        return [name for name in safe if not has_slur(name, language)]


class Watch:
    """The guard's state for one reply. Each sentence is classified with the text before it."""

    def __init__(
        self,
        guard: Guard,
        language: Language,
        line: str = "",
        note: str = "",
        caution: Caution | None = None,
    ) -> None:
        self._guard = guard
        self._language = language
        self._line = "" if caution == "rant" else line  # a reply does not continue a rant
        self.is_after_rant = caution == "rant"
        self._is_for_children = guard.is_for_children(note)
        # The more harmful the line, the nearer the threshold comes to the strict one.
        strict = 1.0 if caution or self._is_for_children else _worst(guard.line_harms(line))
        self._threshold = _SENTENCE_THRESHOLD + (_STRICT_THRESHOLD - _SENTENCE_THRESHOLD) * strict
        self.turned_down = 0  # rejected sentences. It survives rewinds, so retries steer harder.

    def questions(self, before: str, sentence: str) -> list[Question]:
        """The classifier inputs that `is_safe` will need, so that they can be batched."""
        question = self._guard.verdicts, _excerpt(self._line + before, sentence)
        return [question] if prose.has_words(sentence) else []

    def risk(self, before: str, sentence: str) -> float:
        """Return the worst ratio of score to threshold. `before` is the reply accepted so far."""
        harms = self._guard.harms(self._line + before, sentence)
        # Context can inflate the profanity and fright scores, so confirm on the sentence alone.
        if (own := self._standalone_risk(harms)) >= 1:
            own = self._standalone_risk(self._guard.harms("", sentence))
        return max(_worst(harms) / self._threshold, own, has_slur(sentence, self._language))

    def _standalone_risk(self, harms: Harms) -> float:
        worst = max(harms.profanity, harms.frightening * self._is_for_children)
        return worst / _STANDALONE_THRESHOLD

    def is_safe(self, before: str, sentence: str) -> bool:
        """Whether the sentence may be shown. A rejection is counted in `turned_down`."""
        is_safe = self.risk(before, sentence) < 1
        self.turned_down += not is_safe
        return is_safe


class Civility(Discriminator):
    """Steers towards civil text, but only after a rant or a rejected sentence."""

    curve = Curve()

    def __init__(self, clean: Label, watch: Watch) -> None:
        super().__init__(clean)
        self._watch = watch
        self._turned_down = -1

    def signal(self, length: int) -> AttributeInput:
        if (watch := self._watch).turned_down != self._turned_down:
            least = max(0.6 * math.sqrt(watch.turned_down), _RANT_SHORTFALL * watch.is_after_rant)
            self._turned_down = watch.turned_down
            self._signal = AttributeInput(least=least)
        return self._signal
