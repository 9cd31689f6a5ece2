"""The host's state of one text that is being decoded: its tokens, its status and its rules."""

import math
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from enum import Enum, auto
from random import Random
from typing import NamedTuple, Self

from torch import Tensor

from engine.api.params import SamplingParams
from engine.generation.prompt import BuiltPrompt
from engine.generation.rules import CANDIDATES, PLAIN_SAMPLING, Sampling, TokenRules
from engine.model.calibration import STORY_MIN_P
from engine.steering.control import Controller
from engine.steering.verdicts import Question


class Status(Enum):
    WAITING = auto()  # for room in a decoder
    RUNNING = auto()
    PAUSED = auto()  # keeps its row in the decoder, but is left out of the steps
    FINISHED = auto()


class Details(NamedTuple):
    """A step's larger outputs, which are copied to the host only for a sequence that needs them."""

    tokens: list[int]  # the candidates for the next token, the likeliest first
    probs: list[float]
    presences: list[float]  # how far each attribute shows in the text so far
    state: Tensor | None = None  # the newest token's state after the last unperturbed layer


class StepOutput(NamedTuple):
    """What one decoding step sampled for one sequence."""

    token: int
    chance: float = 1.0  # the probability of that token
    target: int = -1  # the index of the controller that got a gradient, or -1
    details: Details | None = None
    # Each attribute's presence before that token, then the critic's scores for the token before.
    readings: list[float] | None = None

    @property
    def overflowed(self) -> bool:
        return math.isnan(self.chance)


class Sequence:
    """A text being decoded. Subclasses override the choice of token (`pick`) and `accept`."""

    SAMPLING: Sampling | None = None  # overrides the sampling of the request's mode
    NEEDS_DETAILS = False

    def __init__(
        self,
        prompt: BuiltPrompt,
        params: SamplingParams,
        controllers: list[Controller],
        seed: float,
    ) -> None:
        self.prompt = prompt
        self.params = params
        self.controllers = controllers
        self.output: list[int] = []
        self.status = Status.WAITING
        self.num_final = 0  # how many of the output's tokens are final, and never rewound
        self.num_steps = self.num_gradient_steps = 0
        for_story = Sampling(CANDIDATES, STORY_MIN_P, 1 / prompt.temperature)
        by_mode = for_story if params.mode == "story" else PLAIN_SAMPLING
        self.sampling = self.SAMPLING or by_mode
        self.forced = -1  # a token to take instead of sampling, or -1
        self._start(seed)

    def _start(self, seed: float) -> None:
        self.attributes = [each.attribute for each in self.controllers]
        self._custom = [each for each in self.attributes if not each.is_built_in]
        self.needs_details = self.NEEDS_DETAILS or bool(self._custom)
        self._random = Random(seed)
        self.draw = self._random.random()  # the uniform random number that samples the next token

    @property
    def tokens(self) -> list[int]:
        return self.prompt.tokens + self.output

    @property
    def finished(self) -> bool:
        return self.status is Status.FINISHED

    @property
    def is_due(self) -> bool:
        """Whether the decoder should sample this sequence's next token."""
        return self.status is not Status.PAUSED and self.status is not Status.FINISHED

    def pause(self) -> None:
        if not self.finished:
            self.status = Status.PAUSED

    def next_prefix(self) -> Callable[[], list[int]]:
        """Return a function that gives the tokens to prefill for the story's next prompt."""
        return self.tokens.copy

    def rules(self) -> TokenRules:
        return TokenRules()

    def barred(self) -> frozenset[int]:
        """Tokens that must not come next, besides those that the attribute models bar."""
        return frozenset()

    def advance(self, step: StepOutput) -> None:
        self.accept(self.take(step))

    def take(self, step: StepOutput) -> int:
        """Note the result of a step on the newest token, and return the token to accept."""
        self.num_steps += 1
        self.num_gradient_steps += step.target >= 0
        self.draw = self._random.random()
        if step.details and step.details.state is not None and self.output:
            for attribute in self._custom:
                attribute.read(step.details.state)
        return self.pick(step)

    def pick(self, step: StepOutput) -> int:
        return step.token

    def questions(self, token: int) -> list[Question]:
        """The classifier queries that accepting this token will make, so they can be batched."""
        return []

    def accept(self, token: int) -> None:
        self.append(token)
        if len(self.output) >= self.params.max_tokens:
            self.status = Status.FINISHED

    def append(self, token: int) -> None:
        self.output.append(token)
        for attribute in self.attributes:
            attribute.follow(self.output)

    def rewind(self, length: int) -> None:
        """Truncate the output to `length` tokens. The next step runs the last of them again."""
        if length < self.num_final:
            raise ValueError("final text may have been shown, and cannot be rewound")
        del self.output[length:]
        for attribute in self.attributes:
            attribute.rewind(length)
            attribute.follow(self.output)

    def fork(self, seed: float) -> Self:
        """Copy the sequence, to continue with another seed. Only a decoder's `fork` calls this."""
        other = copy(self)
        other.output = list(self.output)
        other.controllers = []
        for each in self.controllers:
            duplicate = copy if each.attribute.is_built_in else deepcopy
            other.controllers.append(replace(each, attribute=duplicate(each.attribute)))
        other._start(seed)
        return other
