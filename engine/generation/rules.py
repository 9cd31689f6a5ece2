"""What a sequence allows its next token to be."""

from typing import NamedTuple

TOP_K = 10  # in plain mode, as in the paper
MIN_P, TEMPERATURE = 0.1, 0.45  # in story mode
FORBIDDEN = -1e4  # a logit that never wins, and unlike infinity is safe in sums and products


class TokenRules(NamedTuple):
    """A logit bias for each class of token that `Vocabulary` marks."""

    line_breaks: float = 0.0
    word_tails: float = 0.0
    spaces: float = 0.0
    wordless: float = 0.0
    closing: float = 0.0
    ends: float = FORBIDDEN
    never: float = FORBIDDEN
    latin: float = 0.0
    cyrillic: float = 0.0
    other_scripts: float = 0.0
    guillemets: float = 0.0
    asterisks: float = FORBIDDEN
    underscores: float = FORBIDDEN
    hashes: float = FORBIDDEN
