"""One text being written, with all that steers it."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from torch import Tensor

from engine.attributes import Attribute
from engine.messages import Request
from engine.reply import Reply
from engine.sampling import TOP_K
from engine.tuning import Drive


@dataclass
class Steer:
    attribute: Attribute
    offset: Tensor | None  # [layers, heads * head_size]
    drive: Drive
    dial: float
    name: str | None = None  # if the person who asked chose it, unlike the guard
    blended: bool = False  # takes turns with the others that are

    @property
    def chosen(self) -> bool:
        return self.name is not None


@dataclass(eq=False)
class Draft:
    request: Request
    reply: Reply
    steers: list[Steer]
    random: Random
    steps: int = 0
    gradient_steps: int = 0

    def advance(
        self, tokens: list[int], chances: list[float], state: Tensor | None, stepped: bool
    ) -> None:
        """Draw the next token. `state` is the last token's, at the top of the trunk."""
        self.steps += 1
        self.gradient_steps += stepped
        if state is not None and self.reply.tokens:
            for steer in self.steers:
                steer.attribute.read(state)
        barred = {token for steer in self.steers for token in steer.attribute.barred()}
        ranks = [at for at, token in enumerate(tokens) if token not in barred and chances[at] > 0]
        ranks = ranks[:TOP_K] or [0]
        self.reply.add(tokens[self.random.choices(ranks, [chances[at] for at in ranks])[0]])
        for steer in self.steers:
            steer.attribute.follow(self.reply.tokens)


class Decoder(Protocol):
    """Writes drafts. Whoever admits one releases it, at the latest when it is finished."""

    def admit(self, drafts: list[Draft]) -> bool:
        """Take all of them, or none if there is no room."""

    def release(self, draft: Draft) -> None: ...

    def step(self) -> None: ...
