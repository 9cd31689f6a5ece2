"""The feedback loop: each attribute's part of the perturbation ΔH, and how it grows and fades."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.steering.attributes import Attribute
from engine.steering.tuning import Gains, Tuning


class Part(NamedTuple):
    """One attribute's part of ΔH at one token. Fading changes only `gain`, and copies nothing."""

    vector: Tensor | None = None  # [steered layers, width], on the host
    gain: float = 0.0
    waited: int = 0  # tokens since its last gradient
    paused: bool = False  # whether it is left out at this token
    dormant: bool = False  # whether it is kept as it is, and left out, until its turn in a blend

    @property
    def applied(self) -> float:
        return 0.0 if self.paused or self.dormant else self.gain


@dataclass
class Controller:
    """One attribute model of one sequence, and the perturbation that it has built up."""

    attribute: Attribute
    tuning: Tuning
    units: Tensor  # [steered layers, 1]: the usual norm of each one's attention output
    gains: Gains
    scale: float  # the request's strength, as a multiple of the default
    warm_start: Tensor | None = None  # a standing offset, which its part of ΔH starts as
    name: str | None = None  # None for what the person did not ask for, such as the guard
    blended: bool = False  # whether it takes turns with the other subjects of a blend
    # Its part at each length of the output. Steps only read this, so one can be repeated.
    history: list[Part] = field(init=False)

    def __post_init__(self) -> None:
        gain = 0.0 if self.warm_start is None else self.gains.warm_start * self.scale
        self.history = [Part(self.warm_start, gain, waited=1000)]

    def join_blend(self, *, first: bool) -> None:
        self.blended, self.history[0] = True, self.history[0]._replace(dormant=not first)

    def advance(self, shortfall: float, gradient: Tensor | None) -> None:
        """Work out its part at the next token."""
        (vector, gain, waited, *_), tuning = self.history[-1], self.tuning
        if self.blended and not shortfall:
            return self.history.append(Part(vector, gain, waited + 1, dormant=True))
        gain *= tuning.fading + (tuning.holding - tuning.fading) * min(1.0, shortfall)
        if gradient is None:
            return self.history.append(Part(vector, gain, waited + 1))
        vector = torch.zeros_like(gradient) if vector is None else vector * gain
        gradient = -gradient if self.attribute.repels else gradient
        step = self._step(vector, gradient, self.gains.lift * self.scale * shortfall)
        self.history.append(Part(vector + step, 1.0, 1))

    def settle(self, *, paused: bool) -> None:
        """Adjust that part, once the attribute has seen the token that was sampled."""
        part = self.history[-1]
        gain = part.gain * (1 - self.attribute.relief())
        self.history[-1] = part._replace(gain=gain, paused=paused)

    def weighted_kl(self) -> float:
        """Its budget with the method `weighted`, which leaves the past alone."""
        return 0.0 if self.attribute.repels else self.tuning.weighted_kl * self.scale**2

    def _step(self, vector: Tensor, gradient: Tensor, lift: float) -> Tensor:
        """A step along the gradient, towards raising the attribute's log-odds by `lift` in all.

        To first order, `vector` raises them by its product with the gradient. The step makes up
        only what is missing, so ΔH cannot pile up until the text is all bag words. Its size is
        capped too, since at some tokens the gradient is so flat that no step would be enough.
        """
        missing = min(lift, max(0.0, lift - float((vector * gradient).sum())))
        scaled = gradient * self.units
        slope = max(1e-12, float(scaled.norm(dim=1).sum()))  # nats for a step of one unit
        size = min(self.tuning.rate * missing / slope, self.gains.max_step * self.scale)
        return F.normalize(scaled, dim=1) * self.units * size


def shortfalls(controllers: list[Controller]) -> list[float]:
    """Two subjects pushed at once give neither, so of a blend only the most neglected counts."""
    found = [each.attribute.shortfall() for each in controllers]
    blended = [at for at, each in enumerate(controllers) if each.blended]
    for at in sorted(blended, key=lambda at: -found[at])[1:]:
        found[at] = 0.0
    return found


def due_for_gradient(controllers: list[Controller], lacking: list[float]) -> int | None:
    """The index of the one that this step takes a gradient for: of those that fall short, the one
    that has waited the longest.
    """
    waits = {
        at: each.history[-1].waited
        for at, (each, short) in enumerate(zip(controllers, lacking, strict=True))
        if each.gains.lift
        and short > each.tuning.trigger
        and each.history[-1].waited >= each.tuning.interval
    }
    return max(waits, key=waits.__getitem__, default=None)
