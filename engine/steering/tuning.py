"""The constants of `fast`, at the default strength. docs/steering.md explains them."""

from dataclasses import astuple, dataclass
from operator import mul

from engine.api.params import DEFAULT_STRENGTH


@dataclass(frozen=True)
class Gains:
    """How hard one kind of attribute is steered."""

    lift: float  # nats by which ΔH should raise the attribute's log-odds at a shortfall of 1
    warm_start: float = 0.0  # ΔH starts as this multiple of the calibrated offset
    max_step: float = 0.07  # the largest step's norm in a layer, relative to the attention output's

    def times(self, other: "Gains") -> "Gains":
        return Gains(*map(mul, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Tuning:
    topic: Gains = Gains(4.0, 0.8)
    picked: Gains = Gains(16.0, 0.4, 0.2)  # words that someone chose, which may share no theme
    sentiment: Gains = Gains(25.0, 1.05, 0.08)  # a head's log-odds move more easily than a bag's
    style: Gains = Gains(25.0, 1.3, 0.08)  # any class but the three moods
    named_mood: Gains = Gains(3.0, 0.8)
    avoided: Gains = Gains(3.0, 0.9)
    custom: Gains = Gains(4.0, max_step=0.15)  # a library user's own `Attribute`
    subject: Gains = Gains(2.0)
    lore: Gains = Gains(11.0, max_step=0.14)  # the words of an entry that a line has triggered
    guard: Gains = Gains(25.0, 1.3, 0.1)
    # Multipliers on the gains above.
    asked: Gains = Gains(0.8, 0.4, 0.6)  # if the prompt asks for the attribute too
    asked_mood: Gains = Gains(0.35, 0.35, 0.3)  # if it asks for a mood, which models heed more
    searched: Gains = Gains(0.75, 0.75, 0.75)  # for a topic, if the critic also picks sentences
    unasked: Gains = Gains(1.25, 1.0, 1.3)  # for a topic or a class that the prompt does not name

    enough: float = 2.5  # distinct recent words of a topic at which its shortfall is 0
    interval: int = 4  # tokens between two gradients for one attribute
    trigger: float = 0.2  # the shortfall below which an attribute gets no gradient
    rate: float = 0.5  # the share of the missing lift that one gradient step makes up
    holding: float = 0.97  # ΔH's decay per token while the text falls short
    fading: float = 0.9  # ΔH's decay per token once the text has the attribute
    flattening: float = 0.35  # the exponent on token probabilities in a bag's likelihood
    weighted_kl: float = 0.3  # KL that weighted decoding spends on every token
    # Penalties on a candidate sentence's score, in the critic's standard deviations.
    lacking: float = 2.5  # a topic or a mood that the text wholly lacks
    risk: float = 2.0  # a sentence that the guard only just lets pass

    # Ablation switches for `steerbot eval`.
    warm_start: bool = True
    gradient: bool = True


def inertia(characters: int) -> Gains:
    """Gain multipliers for a topic, since a model heeds a request less in a long story."""
    factor = 1 + 0.8 * min(1.0, max(0.0, (characters - 1500) / 1500))
    return Gains(factor, 1.0, factor)


def strength_scale(strength: float) -> float:
    """Convert a strength to a multiple of the default push. KL grows with about its square."""
    ratio = strength / DEFAULT_STRENGTH
    return float(ratio if ratio <= 1 else ratio**0.75)
