"""One text being written, with all that steers it."""

from dataclasses import dataclass
from random import Random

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
    chosen: bool = True  # by the person who asked, unlike the guard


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
        self.reply.add(self.random.choices(tokens[:TOP_K], chances[:TOP_K])[0])
        for steer in self.steers:
            steer.attribute.follow(self.reply.tokens)
