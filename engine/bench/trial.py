"""One timed piece of work, and what was measured of it."""

from dataclasses import dataclass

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

    def attributes(self, row: int) -> tuple[str | None, str | None]:
        steering = (
            ("both", "topic", "sentiment")[row % 3] if self.steering == "mixed" else self.steering
        )
        topic, mood = _TOPICS[(row + self.seed) % 4], _MOODS[(row // 4 + self.seed) % 2]
        return None if steering == "sentiment" else topic, None if steering == "topic" else mood


@dataclass
class Timing:
    rate: float  # tokens a second over all rows, once each has its first
    first_token: float  # seconds
    first_text: float | None = None  # seconds until a whole sentence can be shown
    peak: float | None = None  # megabytes
    gradient_share: float | None = None
