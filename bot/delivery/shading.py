"""An explained text as words, each with how much steering raised it."""

from typing import NamedTuple

RAISED = 0.7  # twice as likely as it would have been
_FULL = 3.0


class Word(NamedTuple):
    text: str  # with the space before it and the punctuation after it
    lift: float  # in log-probability

    @property
    def colour(self) -> tuple[int, int, int]:
        """From white to orange."""
        depth = min(1.0, max(0.0, self.lift - 0.2) / _FULL)
        return 255, round(255 - 115 * depth), round(255 - 235 * depth)


def words_of(pieces: list[str], lifts: list[float]) -> list[Word]:
    words: list[Word] = []
    for piece, lift in zip(pieces, lifts, strict=True):
        if not words or (piece[:1].isspace() and words[-1].text.strip()):
            words.append(Word("", 0.0))
        counts = any(map(str.isalnum, piece))
        words[-1] = Word(words[-1].text + piece, words[-1].lift + lift * counts)
    return words
