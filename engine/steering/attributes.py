"""Attribute models. Each watches one text, and says how far it falls short, and of what."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection

from torch import Tensor

from engine.steering.heads import Label


class Attribute(ABC):
    """p(attribute | the text, then a token) is the sigmoid of `level()` plus that token's score."""

    repels = False  # whether the text is steered away from it

    def probe(self) -> Tensor | None:
        """Its gradient with respect to the final hidden state, if that replaces `scores`."""
        return None

    def read(self, state: Tensor) -> None:  # noqa: B027 (optional)
        """Take the newest token's hidden state at the top of the trunk, which is never steered."""

    def is_spelling(self) -> bool:
        """Whether the next token finishes a word that must be copied exactly."""
        return False

    def relief(self) -> float:
        """The share of its part of ΔH that the newest token has made needless."""
        return 0.0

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

    def presence(self) -> float:
        """From 0 to 1: how much of the attribute the recent text has."""
        return max(0.0, 1 - self.shortfall())

    def level(self) -> float:
        return 0.0

    @abstractmethod
    def scores(self) -> Tensor:
        """[vocabulary]. Returning the same tensor until it changes saves a copy."""


class Discriminator(Attribute):
    """Linear heads. One on the final hidden state gives the gradient, and one on the trunk's recent
    states gives the shortfall, so that steering cannot flatter its own result.
    """

    DECAY = 0.95  # of a token's weight in the mean, with each later token
    PRIOR = 6.0  # tokens' worth of neutral evidence that every text starts with
    SATISFIED = 0.9  # the class's probability at which the shortfall is 0
    LACKING = 0.55  # and at which it is 1

    def __init__(self, label: Label) -> None:
        self.label = label
        # After each token: the running mean of the trunk probe's logits, and the weight behind it.
        self._means = [([0.0] * len(label.head.classes), self.PRIOR)]

    def read(self, state: Tensor) -> None:
        mean, weight = self._means[-1]
        weight = weight * self.DECAY + 1
        pairs = zip(mean, self.label.head.trunk(state).tolist(), strict=True)
        self._means.append(([old + (new - old) / weight for old, new in pairs], weight))

    def rewind(self, length: int) -> None:
        read = max(0, length - 1)  # the newest token's state comes with the next step
        del self._means[read + 1 :]

    def probe(self) -> Tensor:
        return self.label.probe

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
