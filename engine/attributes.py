"""Attribute models. Each watches one text, and says which next tokens would suit it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from torch import Tensor

from engine.bag import Bag
from engine.heads import Head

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
        """Take the text so far: a token longer, or shorter if some was taken back."""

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

    MEMORY = 0.95  # the weight left to a bag word one token later
    ENOUGH = 1.5
    DROUGHT = 14  # tokens without a bag word, after which the shortfall keeps growing
    INERTIA = 1.3  # the shortfall that a long prompt on another topic adds at first
    FADING = 0.975

    def __init__(self, bag: Bag, prompt: Sequence[int] = ()) -> None:
        self.bag = bag
        recent = list(prompt[-_RECENT:])
        found = {bag.ending(recent[:end]) for end in range(len(recent) + 1)} - {None}
        momentum = min(1.0, max(0, len(recent) - 8) / 24)  # a few words set no course yet
        self._inertia = self.INERTIA * momentum * max(0.0, 1 - len(found) / 3)
        self.continuations: list[int] = []
        self.length = 0
        self.hits: list[tuple[int, str]] = []
        self._scores: Tensor | None = None

    def follow(self, tokens: list[int]) -> None:
        hits = [hit for hit in self.hits if hit[0] < len(tokens)]
        if word := self.bag.ending(tokens):
            hits.append((len(tokens), word))
        continuations = self.bag.continuations(tokens)
        if (hits, continuations) != (self.hits, self.continuations):
            self.hits, self.continuations, self._scores = hits, continuations, None
        self.length = len(tokens)

    def shortfall(self) -> float:
        latest = {word: at for at, word in self.hits}
        presence = sum(self.MEMORY ** (self.length - at) for at in latest.values())
        drought = self.length - (self.hits[-1][0] if self.hits else 0) - self.DROUGHT
        pressing = max(min(0.6, drought * 0.03), self._inertia * self.FADING**self.length)
        return max(0.0, 1 - presence / self.ENOUGH) + pressing

    def scores(self) -> Tensor:
        if self._scores is None:
            weights = self.bag.weights(self.continuations, (word for _, word in self.hits))
            self._scores = weights.add_(1e-4).log_()
        return self._scores

    def level(self) -> float:
        return -5.0  # so far down that the sigmoid is proportional to the weights


class Avoidance(Attribute):
    """Bars each of a bag's words, from the token on which it can be told from other words."""

    def __init__(self, bag: Bag) -> None:
        self.bag, self._barred = bag, bag.telling([])
        self._scores = bag.weights([]) * -5

    def follow(self, tokens: list[int]) -> None:
        self._barred = self.bag.telling(tokens)

    def barred(self) -> Collection[int]:
        return self._barred

    def scores(self) -> Tensor:
        return self._scores


class Discriminator(Attribute):
    """A linear head on the recent mean of hidden states.

    It looks one token ahead through a second linear head, on embeddings, which costs no further
    pass through the model.
    """

    MEMORY = 0.95
    DOUBT = 6.0  # tokens' worth of no evidence that every text starts with
    CONTENT = 0.75  # the probability at which nothing is lacking
    LACKING = 0.35  # and at which everything is

    def __init__(self, head: Head, target: str, token_scores: Tensor) -> None:
        self.head, self.target, self._scores = head, head.classes.index(target), token_scores
        self.logits: list[list[float]] = []  # each token's
        self._means = [([0.0] * len(head.classes), self.DOUBT)]  # and the weight behind each

    def read(self, state: Tensor) -> None:
        self.logits.append(self.head.trunk(state).tolist())
        mean, weight = self._means[-1]
        weight = weight * self.MEMORY + 1
        pairs = zip(mean, self.logits[-1], strict=True)
        self._means.append(([old + (new - old) / weight for old, new in pairs], weight))

    def follow(self, tokens: list[int]) -> None:
        read = max(0, len(tokens) - 1)
        del self.logits[read:], self._means[read + 1 :]

    def shortfall(self) -> float:
        lack = self.CONTENT - self.probability(self._means[-1][0])
        return min(1.0, max(0.0, lack / (self.CONTENT - self.LACKING)))

    def scores(self) -> Tensor:
        return self._scores

    def level(self) -> float:
        chance = min(0.999, max(0.001, self.probability(self._means[-1][0])))
        return math.log(chance / (1 - chance))

    def probability(self, logits: list[float]) -> float:
        odds = [math.exp(logit - max(logits)) for logit in logits]
        return odds[self.target] / sum(odds)
