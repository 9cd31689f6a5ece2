"""One text being decoded. It alone changes its tokens, its status and its steering state."""

import math
from enum import Enum, auto
from itertools import islice, takewhile
from random import Random
from typing import NamedTuple

from torch import Tensor

from engine.api.params import SamplingParams
from engine.generation.prompt import BuiltPrompt
from engine.generation.rules import MIN_P, TEMPERATURE, TOP_K, TokenRules
from engine.steering.control import Controller, due_for_gradient, shortfalls


class Status(Enum):
    WAITING = auto()  # for room in a decoder
    RUNNING = auto()
    FINISHED = auto()


class StepOutput(NamedTuple):
    """What one decoding step found for one sequence."""

    tokens: list[int]  # the candidates for its next token, the likeliest first
    probs: list[float]
    state: Tensor | None = None  # its newest token's hidden state, at the top of the trunk
    gradient: Tensor | None = None  # with respect to ΔH, for the sequence's `gradient_target`

    @property
    def overflowed(self) -> bool:
        return math.isnan(self.probs[0])


class Sequence:
    """Subclasses change how a token is picked (`sample`), and what follows from it (`accept`)."""

    def __init__(
        self,
        prompt: BuiltPrompt,
        params: SamplingParams,
        controllers: list[Controller],
        seed: float,
    ) -> None:
        self.prompt, self.params, self.controllers = prompt, params, controllers
        self.output: list[int] = []
        self.status = Status.WAITING
        self.num_cached = 0  # of `tokens`, the first so many have valid keys and values
        self.num_steps = self.num_gradient_steps = 0
        self._random = Random(seed)

    @property
    def tokens(self) -> list[int]:
        return self.prompt.tokens + self.output

    @property
    def finished(self) -> bool:
        return self.status is Status.FINISHED

    def next_prefix(self) -> list[int]:
        """The tokens that the next prompt of its story is expected to start with."""
        return self.tokens

    def rules(self) -> TokenRules:
        return TokenRules()

    def barred(self) -> set[int]:
        """Tokens that must not come next."""
        return {token for each in self.controllers for token in each.attribute.barred()}

    def gradient_target(self) -> int | None:
        """The controller that the next step is to take a gradient for."""
        return due_for_gradient(self.controllers, shortfalls(self.controllers))

    def advance(self, step: StepOutput) -> None:
        """Take the result of a step on the newest token."""
        self.num_cached = len(self.prompt.tokens) + len(self.output)
        self.num_steps += 1
        self.num_gradient_steps += step.gradient is not None
        short = shortfalls(self.controllers)
        target = due_for_gradient(self.controllers, short)
        for index, controller in enumerate(self.controllers):
            controller.advance(short[index], step.gradient if index == target else None)
            if step.state is not None and self.output:
                controller.attribute.read(step.state)
        self.accept(self.sample(step))

    def candidates(self, step: StepOutput) -> list[int]:
        """The ranks of the tokens that may come next: min-p or top-k, of those not barred."""
        barred, probs = self.barred(), step.probs
        allowed = (at for at, token in enumerate(step.tokens) if token not in barred and probs[at])
        best = next(allowed, 0)
        if self.params.mode == "story":
            return [best, *takewhile(lambda at: probs[at] >= MIN_P * probs[best], allowed)]
        return [best, *islice(allowed, TOP_K - 1)]

    def sample(self, step: StepOutput) -> int:
        ranks, temperature = (
            self.candidates(step),
            TEMPERATURE if self.params.mode == "story" else 1,
        )
        weights = [(step.probs[at] / step.probs[ranks[0]]) ** (1 / temperature) for at in ranks]
        return step.tokens[self._random.choices(ranks, weights)[0]]

    def accept(self, token: int) -> None:
        self.append(token)
        if len(self.output) >= self.params.max_tokens:
            self.status = Status.FINISHED

    def append(self, token: int) -> None:
        self.output.append(token)
        for controller in self.controllers:
            controller.attribute.follow(self.output)
        # A perturbation blurs copying, and a name misspelt once stays so for the rest of a story.
        is_spelling = any(each.attribute.is_spelling() for each in self.controllers)
        for controller in self.controllers:
            controller.settle(paused=is_spelling)

    def rewind(self, length: int) -> None:
        """Go back to when the output was `length` tokens long, and its newest was yet to be run."""
        del self.output[length:]
        self.num_cached = min(self.num_cached, len(self.prompt.tokens) + length - 1)
        for controller in self.controllers:
            del controller.history[length + 1 :]
            controller.attribute.rewind(length)
            controller.attribute.follow(self.output)
