"""The constants of `fast`, at the default strength. docs/steering.md explains them."""

from dataclasses import dataclass

from engine.api.params import DEFAULT_STRENGTH


@dataclass(frozen=True)
class Gains:
    """How hard one attribute is steered, from when the text is fine to when it falls well short."""

    rest: float  # gain on the calibrated standing offset at no shortfall
    full: float  # the same at full shortfall
    kl_budget: float  # KL that the gradient step may spend on one token, at full shortfall
    trigger: float = 0.5  # the shortfall above which the gradient step runs
    patience: int = 0  # tokens that the offset gets to itself first, unless the shortfall is over 1
    weighted_kl: float = 0.0  # the KL budget for weighted decoding, at full shortfall


@dataclass(frozen=True)
class Tuning:
    topic: Gains = Gains(0.4, 1.3, 0.1, trigger=0.75, patience=12)
    # Words that someone picked may have no theme in common for an offset to catch.
    picked: Gains = Gains(0.4, 1.3, 0.1, trigger=0.75, patience=12, weighted_kl=0.07)
    sentiment: Gains = Gains(0.85, 1.4, 0.04, trigger=0.8, patience=8)
    style: Gains = Gains(1.15, 1.9, 0.07, trigger=0.8, patience=8)  # any class but the three moods
    avoided: Gains = Gains(0.9, 0.9, 0.0)
    custom: Gains = Gains(0.0, 0.0, 0.1, weighted_kl=0.3)  # a program's own, which has no offset
    subject: Gains = Gains(0.0, 0.0, 0.2)
    guard: Gains = Gains(0.0, 1.0, 0.2)
    asked: float = 0.8  # on the strength, where a chat template asks for the same things too
    weighted_kl: float = 0.3  # KL that weighted decoding spends on every token
    step_size: float = 0.4  # norm of the change to one layer's past
    max_scale: float = 4.0  # how far the step's effect on the logits may be scaled up
    max_logit_rise: float = 2.0  # the most that it may add to one logit
    # Caps the KL budget at this multiple of p(bag), so that bag words are not forced where they
    # are unlikely.
    kl_per_bag_probability: float = 6.0

    # Switches for `steerbot eval`, which takes the parts away one at a time.
    offset: bool = True
    gradient: bool = True
    feedback: bool = True  # without it the shortfall is held at one half, and the step always runs
    every_token: bool = False


def strength_scale(strength: float) -> float:
    """A strength as a multiple of the default push. KL grows with about its square."""
    ratio = strength / DEFAULT_STRENGTH
    return float(ratio if ratio <= 1 else ratio**0.75)
