"""A bag's words and phrases as token sequences, indexed by their prefixes."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

import torch
from torch import Tensor

from engine.model.vocabulary import Vocabulary

_PREFIX_WEIGHT = 0.1  # of a word's first token, if it may lead to other words too


def _key(tokens: Iterable[int]) -> str:
    """Tokens as a string, which takes a tenth of a tuple's memory and sorts by prefix."""
    return "".join(map(chr, tokens))


def cases(word: str) -> Iterable[str]:
    return dict.fromkeys([word, word[:1].upper() + word[1:]])


def _commit_point(pieces: list[str]) -> int:
    """The index of the token after which the last word is half spelt, and four letters long."""
    whole = "".join(pieces)
    last = len(whole.rpartition(" ")[2])
    left = (len(whole) - spelt for spelt in accumulate(map(len, pieces)))
    return next(at for at, rest in enumerate(left) if not rest or last - rest >= max(4, last / 2))


class TokenizedBag:
    """Each word counts as it is given, capitalised, and with a plural s."""

    RELATED_WEIGHT = 0.3  # of a token that is no word of the bag, but wholly related to them

    def __init__(self, words: Iterable[str], vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._related = torch.zeros(len(vocabulary.pieces))
        self.spellings: dict[str, str] = {}  # the word that each token sequence spells
        self._sorted: list[str] = []  # the same sequences
        self._first_tokens: dict[str, set[int]] = defaultdict(set)
        self._committing: dict[str, set[int]] = defaultdict(set)
        self._weights = torch.zeros(len(vocabulary.pieces))
        self._longest = 0
        self.extend(words)

    def extend(self, words: Iterable[str]) -> None:
        pieces = self.vocabulary.pieces
        for word in words:
            for tokens in self._forms(word):
                key, first = _key(tokens), tokens[0]
                self.spellings[key] = word
                insort(self._sorted, key)
                self._first_tokens[word].add(first)
                at = _commit_point([pieces[token] for token in tokens])
                self._committing[key[:at]].add(tokens[at])
                self._weights[first].clamp_min_(1.0 if len(tokens) == 1 else _PREFIX_WEIGHT)
                self._longest = max(self._longest, len(tokens))

    def _forms(self, word: str) -> Iterator[list[int]]:
        encode = self.vocabulary.encode_inside
        yield from map(encode, cases(word))
        if len(plural := encode(word + "s")) == 1:
            yield plural

    def outgrown(self, tokens: list[int]) -> Iterable[int]:
        """Where these tokens only seemed to end with a word, which has gone on since."""
        return ()

    def relate(self, relatedness: Tensor) -> None:
        """Let each token count by how far it belongs with the words, from 0 to 1."""
        self._related = relatedness

    def hit_at_end(self, tokens: list[int]) -> tuple[str, float]:
        """The word or related token that these tokens end with, and how much it counts."""
        if word := self.word_at_end(tokens):
            return word, 1.0
        worth = self._related[tokens[-1]].item() if tokens else 0.0
        return self.vocabulary.decode(tokens[-1:]).strip() if worth else "", worth

    def word_at_end(self, tokens: list[int]) -> str | None:
        """The word of the bag that these tokens end with, if any."""
        return next(filter(None, map(self.spellings.get, self._suffixes(tokens))), None)

    def continuations(self, tokens: list[int]) -> list[int]:
        """The next tokens that would carry on a word which these tokens have begun."""
        found: set[int] = set()
        for prefix in self._suffixes(tokens):
            start, end = (bisect_left(self._sorted, prefix + edge) for edge in "\0\U0010ffff")
            found.update(ord(key[len(prefix)]) for key in self._sorted[start:end])
        return sorted(found)

    def committing(self, tokens: list[int]) -> set[int]:
        """The next tokens that would commit the text to one of the words."""
        prefixes = ["", *self._suffixes(tokens)]
        return set().union(*(self._committing.get(prefix, ()) for prefix in prefixes))

    def weights(self, continuations: list[int], used: Iterable[str], reuse: float) -> Tensor:
        """[vocabulary]: how much each next token counts, a word less each time that it was used."""
        weights = self._weights.maximum(self._related * self.RELATED_WEIGHT)
        for word, count in Counter(used).items():
            tokens = self._first_tokens.get(word) or self.vocabulary.encode_inside(word)
            weights[list(tokens)] *= reuse**count
        weights[continuations] = 1.0
        return weights

    def listed(self, continuations: list[int]) -> Tensor:
        """The same for the bag's own words alone, as the paper has it."""
        return self._weights.index_fill(0, torch.tensor(continuations, dtype=torch.long), 1.0)

    def _suffixes(self, tokens: list[int]) -> Iterator[str]:
        """The longest first."""
        end = _key(tokens[-self._longest :])
        return (end[start:] for start in range(len(end)))
