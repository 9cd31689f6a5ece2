"""The feedback loop: how hard to steer the next token, given how far the text falls short."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from engine.steering.attributes import Attribute
from engine.steering.tuning import Gains, Tuning

_MAX_GAIN = 3.2  # beyond this, text falls apart


@dataclass
class Controller:
    """One attribute model of one sequence, and the means of steering towards it."""

    attribute: Attribute
    offset: Tensor | None  # the standing offset: [layers, heads * head_size]
    gains: Gains
    scale: float  # the request's strength, as a multiple of the default
    name: str | None = None  # None for what the person did not ask for, such as the guard
    blended: bool = False  # whether it takes turns with the other subjects of a blend


class Signal(NamedTuple):
    """What a controller asks of one decoding step."""

    gain: float = 0.0  # on the standing offset
    kl_budget: float = 0.0  # for the gradient step
    weighted_kl: float = 0.0  # the KL budget for weighted decoding


def control_signals(
    controllers: list[Controller], method: str, num_tokens: int, tuning: Tuning
) -> list[Signal]:
    """One for each controller, after `num_tokens` of output."""
    signals = [_signal(each, method, num_tokens, tuning) for each in controllers]
    # Two subjects' offsets added together give neither, so the most neglected one takes the turn.
    blended = [at for at, each in enumerate(controllers) if each.blended]
    for at in sorted(blended, key=lambda at: -controllers[at].attribute.shortfall())[1:]:
        signals[at] = Signal()
    # A strong offset blurs copying, and a name misspelt once stays so for the rest of a story.
    if any(each.attribute.is_spelling() for each in controllers):
        return [signal._replace(gain=0.0) for signal in signals]
    return signals


def _signal(controller: Controller, method: str, num_tokens: int, tuning: Tuning) -> Signal:
    gains, scale = controller.gains, controller.scale
    if method == "weighted":
        return Signal(weighted_kl=tuning.weighted_kl * scale**2)
    shortfall = controller.attribute.shortfall()
    takes_gradient = shortfall > (gains.trigger if num_tokens >= gains.patience else 1)
    if controller.name and not tuning.feedback:
        shortfall, takes_gradient = 0.5, True
    gain = gains.rest + (gains.full - gains.rest) * shortfall
    if controller.name and tuning.every_token:
        shortfall, takes_gradient = max(shortfall, gains.trigger), True
    return Signal(
        min(gain * scale, _MAX_GAIN) if tuning.offset and controller.offset is not None else 0.0,
        gains.kl_budget * shortfall * scale**2 if tuning.gradient and takes_gradient else 0.0,
        gains.weighted_kl * shortfall * scale**2,
    )
