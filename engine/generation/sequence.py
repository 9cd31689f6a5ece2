"""One text being decoded. It alone changes its tokens, its status and its steering state."""

from enum import Enum, auto
from random import Random
from typing import NamedTuple

from torch import Tensor

from engine.api.params import SamplingParams
from engine.generation.prompt import BuiltPrompt
from engine.generation.rules import MIN_P, TEMPERATURE, TOP_K, TokenRules
from engine.steering.control import Controller, Signal, control_signals
from engine.steering.tuning import Tuning


class Status(Enum):
    WAITING = auto()  # for room in a decoder
    RUNNING = auto()
    FINISHED = auto()


class StepOutput(NamedTuple):
    """What one decoding step found for one sequence."""

    tokens: list[int]  # the candidates for its next token, the likeliest first
    probs: list[float]
    state: Tensor | None = None  # its newest token's hidden state, at the top of the trunk
    took_gradient: bool = False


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

    def signals(self, tuning: Tuning) -> list[Signal]:
        return control_signals(self.controllers, self.params.method, len(self.output), tuning)

    def advance(self, step: StepOutput) -> None:
        """Take the result of a step on the newest token."""
        self.num_cached = len(self.prompt.tokens) + len(self.output)
        self.num_steps += 1
        self.num_gradient_steps += step.took_gradient
        if step.state is not None and self.output:
            for controller in self.controllers:
                controller.attribute.read(step.state)
        self.accept(self.sample(step))

    def sample(self, step: StepOutput) -> int:
        """Min-p or top-k sampling, among the candidates that no attribute bars."""
        barred = {token for each in self.controllers for token in each.attribute.barred()}
        allowed = [at for at, token in enumerate(step.tokens) if token not in barred]
        ranks = [at for at in allowed if step.probs[at] > 0] or [0]
        weights = [step.probs[at] for at in ranks]
        if self.params.mode == "story":
            weights = [p ** (1 / TEMPERATURE) for p in weights if p >= MIN_P * weights[0]]
        else:
            del weights[TOP_K:]
        return step.tokens[self._random.choices(ranks[: len(weights)], weights)[0]]

    def accept(self, token: int) -> None:
        self.append(token)
        if len(self.output) >= self.params.max_tokens:
            self.status = Status.FINISHED

    def append(self, token: int) -> None:
        self.output.append(token)
        for controller in self.controllers:
            controller.attribute.follow(self.output)

    def rewind(self, length: int) -> None:
        """Go back to when the output was `length` tokens long, and its newest was yet to be run."""
        del self.output[length:]
        self.num_cached = min(self.num_cached, len(self.prompt.tokens) + length - 1)
        for controller in self.controllers:
            controller.attribute.rewind(length)
            controller.attribute.follow(self.output)
