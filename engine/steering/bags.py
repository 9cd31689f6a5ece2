"""Attribute models that are bags of words: topics, moods by name, and things to avoid."""

import re
from collections.abc import Collection

from torch import Tensor

from engine.steering.attributes import Attribute
from engine.steering.tokenized_bag import TokenizedBag

_STEM = 5  # letters, by which forms of one word count once
_CLAUSE = 12  # tokens that are searched for the start of a simile


class BagOfWords(Attribute):
    """Falls short until the text has had enough different words of its subject, of late.

    Related words count in part. A word in a simile does not, since it is no part of the plot.
    """

    DECAY = 0.98  # of a word's presence, with each later token
    GRACE = 10  # tokens without such a word, after which the shortfall keeps growing
    URGENCY, MAX_URGENCY = 0.03, 0.6  # how fast, and how far
    REUSE = 0.3  # on a word's weight, each time that the text has used it
    RELIEF = 0.3  # ΔH leans towards the word that just came, and left whole would bring it again

    def __init__(
        self, bag: TokenizedBag, similes: str = "", enough: float = 1.0, used: Collection[str] = ()
    ) -> None:
        """`similes` is a pattern for the words that open one. `used` has the words that count as
        used before the text begins, once for each use.
        """
        self.bag, self.enough, self._used = bag, enough, used
        self._simile = re.compile(rf"\b(?:{similes or '(?!)'})\b[^.,;!?]*$", re.IGNORECASE)
        self.continuations: list[int] = []
        self.length = 0
        self.hits: dict[int, tuple[str, float]] = {}  # by where each ends: a word, and its worth
        self._scores: Tensor | None = None

    def follow(self, tokens: list[int]) -> None:
        self.length, continuations = len(tokens), self.bag.continuations(tokens)
        for end in self.bag.outgrown(tokens):
            if self.hits.pop(end, None):
                self._scores = None
        word, worth = self.bag.hit_at_end(tokens)
        if worth:
            is_figurative = self._simile.search(self.bag.vocabulary.decode(tokens[-_CLAUSE:]))
            self.hits[len(tokens)] = word, 0.0 if is_figurative else worth
        if worth or continuations != self.continuations:
            self.continuations, self._scores = continuations, None

    def rewind(self, length: int) -> None:
        self.hits = {end: hit for end, hit in self.hits.items() if end <= length}
        self._scores = None

    def relief(self) -> float:
        return self.RELIEF * self.hits.get(self.length, ("", 0.0))[1]

    def presence(self) -> float:
        """From 0 to 1."""
        latest = {
            word.lower()[:_STEM]: worth * self.DECAY ** (self.length - end)
            for end, (word, worth) in self.hits.items()
            if worth
        }
        return min(1.0, sum(latest.values()) / self.enough)

    def shortfall(self) -> float:
        last = max((end for end, (_, worth) in self.hits.items() if worth > 0.5), default=0)
        urgency = min(self.MAX_URGENCY, max(0, self.length - last - self.GRACE) * self.URGENCY)
        return (1 - self.presence()) * (1 + urgency)

    def scores(self) -> Tensor:
        if self._scores is None:
            used = [*self._used, *(word for word, _ in self.hits.values())]
            self._scores = self.bag.weights(self.continuations, used, self.REUSE).add_(1e-6).log_()
        return self._scores

    def level(self) -> float:
        return -5.0  # so far down that the sigmoid is proportional to the weights


class PickedWords(BagOfWords):
    """Words that someone chose, and that are each to come up once."""

    DECAY, REUSE, RELIEF = 1.0, 0.001, 1.0

    def __init__(
        self, bag: TokenizedBag, similes: str, enough: float, used: Collection[str]
    ) -> None:
        super().__init__(bag, "", min(len(set(bag.spellings.values())), 1.5 * enough), used)


class Avoidance(BagOfWords):
    """Bars each of a bag's words, from the token on which it can be told from other words, and
    steers away once related ones come up.
    """

    repels = True
    DECAY, REUSE, RELIEF = 0.95, 1.0, 0.0

    def __init__(self, bag: TokenizedBag) -> None:
        super().__init__(bag)
        self._barred = bag.committing([])

    def follow(self, tokens: list[int]) -> None:
        super().follow(tokens)
        self._barred = self.bag.committing(tokens)

    def barred(self) -> Collection[int]:
        return self._barred

    def shortfall(self) -> float:
        return max(0.5, self.presence())
