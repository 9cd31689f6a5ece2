"""What a sequence allows its next token to be."""

from dataclasses import dataclass, field
from itertools import chain

TOP_K = 10  # in plain mode, as in the paper
MIN_P, TEMPERATURE = 0.1, 0.9  # in story mode
FORBIDDEN = -1e4  # a logit that never wins, and unlike infinity is safe in sums and products
TOKEN_CLASSES = ("line_breaks", "word_tails", "spaces", "wordless", "closing", "never")
LIST_SIZE = 32
PACKED_SIZE = len(TOKEN_CLASSES) + 2 * LIST_SIZE


@dataclass
class TokenRules:
    """A logit bias for each class of token that `Vocabulary` marks, and two lists of tokens."""

    line_breaks: float = 0.0
    word_tails: float = 0.0
    spaces: float = 0.0
    wordless: float = 0.0
    closing: float = 0.0
    never: float = FORBIDDEN
    banned: list[int] = field(default_factory=list)
    penalized: list[int] = field(default_factory=list)

    def pack(self) -> list[float]:
        """`PACKED_SIZE` numbers. The lists of tokens are padded with -1."""
        lists = (([-1] * LIST_SIZE + each)[-LIST_SIZE:] for each in (self.banned, self.penalized))
        return [*(getattr(self, name) for name in TOKEN_CLASSES), *chain(*lists)]
