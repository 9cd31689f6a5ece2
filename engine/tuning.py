"""The constants of `fast`, at the default strength. docs/steering.md explains them."""

from dataclasses import dataclass

from engine.messages import DEFAULT_STRENGTH


@dataclass(frozen=True)
class Drive:
    """How hard one attribute is steered, from when the text is fine to when it falls well short."""

    rest: float  # gain on the calibrated standing offset at no shortfall
    full: float  # the same at full shortfall
    budget: float  # KL that the gradient step may spend on one token, at full shortfall
    trigger: float = 0.5  # the shortfall above which the gradient step runs
    patience: int = 0  # tokens that the offset gets to itself first, unless the shortfall is over 1
    weight: float = 0.0  # KL for weighted decoding, at full shortfall


@dataclass(frozen=True)
class Tuning:
    topic: Drive = Drive(0.4, 1.3, 0.1, trigger=0.75, patience=12)
    # Words that someone picked may have no theme in common for an offset to catch.
    picked: Drive = Drive(0.4, 1.3, 0.1, trigger=0.75, patience=12, weight=0.07)
    sentiment: Drive = Drive(0.85, 1.4, 0.04, trigger=0.8, patience=8)
    style: Drive = Drive(1.15, 1.9, 0.07, trigger=0.8, patience=8)  # any class but the three moods
    avoided: Drive = Drive(0.9, 0.9, 0.0)
    custom: Drive = Drive(0.0, 0.0, 0.1, weight=0.3)  # a program's own attribute has no offset
    subject: Drive = Drive(0.0, 0.0, 0.2)
    guard: Drive = Drive(0.0, 1.0, 0.2)
    weighted_budget: float = 0.3  # KL that weighted decoding spends on every token
    step_size: float = 0.4  # norm of the change to one layer's past
    most_stretch: float = 4.0  # how far the step's effect on the logits may be scaled up
    most_rise: float = 2.0  # the most that it may add to one logit
    thrift: float = 6.0  # the most KL that it spends on a bag, over the chance of a bag word

    # Switches for `steerbot eval`, which takes the parts away one at a time.
    offset: bool = True
    gradient: bool = True
    feedback: bool = True  # without it the shortfall is held at one half, and the step always runs
    every_token: bool = False


def dial(strength: float) -> float:
    """A strength as a multiple of the default push. KL grows with about its square."""
    ratio = strength / DEFAULT_STRENGTH
    return float(ratio if ratio <= 1 else ratio**0.75)
