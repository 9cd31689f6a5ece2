"""One timed piece of work, and what was measured of it."""

from dataclasses import dataclass

from engine.api.params import SamplingParams

_TOPICS = ("space", "cooking", "military", "fantasy")
_MOODS = ("positive", "negative")
_OPENINGS = ("The kitten", "My neighbour said that", "It was late, and the road", "In the end")


@dataclass(frozen=True)
class Trial:
    rows: int = 1
    tokens: int = 64
    prompt_tokens: int = 0  # or a short opening
    steering: str = "both"  # topic, sentiment, both, or mixed: each row its own
    method: str = "fast"
    every_token: bool = False
    seed: int = 0

    def opening(self, row: int) -> str:
        return _OPENINGS[(row + self.seed) % len(_OPENINGS)]

    def params(self, row: int) -> SamplingParams:
        by = ("both", "topic", "sentiment")[row % 3] if self.steering == "mixed" else self.steering
        return SamplingParams(
            None if by == "sentiment" else _TOPICS[(row + self.seed) % 4],
            None if by == "topic" else _MOODS[(row // 4 + self.seed) % 2],
            max_tokens=self.tokens, min_tokens=self.tokens, seed=self.seed + row,
            method=self.method, mode="plain",
        )  # fmt: skip


@dataclass
class Timing:
    rate: float  # tokens a second over all rows, once each has its first
    first_token: float  # seconds
    first_text: float | None = None  # seconds until a whole sentence can be shown
    peak: float | None = None  # megabytes
    gradient_share: float | None = None
