"""Attribute models. Each watches one text, and says which next tokens would suit it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection

from torch import Tensor

from engine.steering.heads import Label
from engine.steering.tokenized_bag import TokenizedBag

_RECENT = 60  # tokens at the end of a prompt


class Attribute(ABC):
    """p(attribute | the text, then a token) is the sigmoid of `level()` plus that token's score."""

    def read(self, state: Tensor) -> None:  # noqa: B027 (optional)
        """Take the newest token's hidden state at the top of the trunk, which is never steered."""

    def is_spelling(self) -> bool:
        """Whether the next token finishes a word that must be copied exactly."""
        return False

    def barred(self) -> Collection[int]:
        """Tokens that must not come next."""
        return ()

    def follow(self, tokens: list[int]) -> None:  # noqa: B027 (optional)
        """Take the output so far, after each new token and after each rewind."""

    def rewind(self, length: int) -> None:  # noqa: B027 (optional)
        """Go back to the state that it had when the output was `length` tokens long."""

    def shortfall(self) -> float:
        """0 when the recent text has the attribute, 1 when it has none, or more if that lasts."""
        return 1.0

    def level(self) -> float:
        return 0.0

    @abstractmethod
    def scores(self) -> Tensor:
        """[vocabulary]. Returning the same tensor until it changes saves a copy."""


class BagOfWords(Attribute):
    """Falls short when bag words have been scarce of late. A word counts for less once used."""

    DECAY = 0.95  # of a bag word's presence, with each later token
    ENOUGH = 1.5  # the presence at which there is no shortfall
    GRACE = 14  # tokens without a bag word, after which the shortfall keeps growing
    INERTIA = 1.3  # the shortfall that a long prompt on another topic adds at first
    INERTIA_DECAY = 0.975

    def __init__(self, bag: TokenizedBag, prompt: list[int] | None = None) -> None:
        self.bag, recent = bag, (prompt or [])[-_RECENT:]
        found = {bag.word_at_end(recent[:end]) for end in range(len(recent) + 1)} - {None}
        momentum = min(1.0, max(0, len(recent) - 8) / 24)  # a few words set no course yet
        self._inertia = self.INERTIA * momentum * max(0.0, 1 - len(found) / 3)
        self.continuations: list[int] = []
        self.length = 0
        self.hits: dict[int, str] = {}  # the bag words in the output, by where each ends
        self._scores: Tensor | None = None

    def follow(self, tokens: list[int]) -> None:
        self.length, continuations = len(tokens), self.bag.continuations(tokens)
        if word := self.bag.word_at_end(tokens):
            self.hits[len(tokens)] = word
        if word or continuations != self.continuations:
            self.continuations, self._scores = continuations, None

    def rewind(self, length: int) -> None:
        self.hits = {end: word for end, word in self.hits.items() if end <= length}
        self._scores = None

    def shortfall(self) -> float:
        latest = {word: end for end, word in self.hits.items()}
        presence = sum(self.DECAY ** (self.length - end) for end in latest.values())
        overdue = self.length - max(self.hits, default=0) - self.GRACE
        urgency = max(min(0.6, overdue * 0.03), self._inertia * self.INERTIA_DECAY**self.length)
        return max(0.0, 1 - presence / self.ENOUGH) + urgency

    def scores(self) -> Tensor:
        if self._scores is None:
            weights = self.bag.weights(self.continuations, self.hits.values())
            self._scores = weights.add_(1e-4).log_()
        return self._scores

    def level(self) -> float:
        return -5.0  # so far down that the sigmoid is proportional to the weights


class Avoidance(Attribute):
    """Bars each of a bag's words, from the token on which it can be told from other words."""

    def __init__(self, bag: TokenizedBag) -> None:
        self.bag, self._barred = bag, bag.committing([])
        self._scores = bag.weights([]) * -5

    def follow(self, tokens: list[int]) -> None:
        self._barred = self.bag.committing(tokens)

    def barred(self) -> Collection[int]:
        return self._barred

    def scores(self) -> Tensor:
        return self._scores


class Discriminator(Attribute):
    """A linear head on the recent mean of hidden states.

    It looks one token ahead through a second linear head, on embeddings, which costs no further
    pass through the model.
    """

    DECAY = 0.95  # of a token's weight in the mean, with each later token
    PRIOR = 6.0  # tokens' worth of neutral evidence that every text starts with
    SATISFIED = 0.75  # the class's probability at which the shortfall is 0
    LACKING = 0.35  # and at which it is 1

    def __init__(self, label: Label) -> None:
        self.label = label
        self.logits: list[list[float]] = []  # each token's
        # The running mean of those after each token, and the total weight behind it.
        self._means = [([0.0] * len(label.head.classes), self.PRIOR)]

    def read(self, state: Tensor) -> None:
        self.logits.append(self.label.head.trunk(state).tolist())
        mean, weight = self._means[-1]
        weight = weight * self.DECAY + 1
        pairs = zip(mean, self.logits[-1], strict=True)
        self._means.append(([old + (new - old) / weight for old, new in pairs], weight))

    def rewind(self, length: int) -> None:
        read = max(0, length - 1)  # the newest token's state comes with the next step
        del self.logits[read:], self._means[read + 1 :]

    def shortfall(self) -> float:
        lack = self.SATISFIED - self.probability(self._means[-1][0])
        return min(1.0, max(0.0, lack / (self.SATISFIED - self.LACKING)))

    def scores(self) -> Tensor:
        return self.label.token_scores

    def level(self) -> float:
        probability = min(0.999, max(0.001, self.probability(self._means[-1][0])))
        return math.log(probability / (1 - probability))

    def probability(self, logits: list[float]) -> float:
        odds = [math.exp(logit - max(logits)) for logit in logits]
        return odds[self.label.index] / sum(odds)
