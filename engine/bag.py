"""A bag's words and phrases as token sequences."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from engine.vocabulary import Vocabulary

_PIECE = 0.1  # the weight of a first token that may lead to other words too
_USED = 0.3  # what is left of a word's weight each time it is used


def _telling_place(pieces: list[str]) -> int:
    """The first piece that leaves the last word half spelt, and four letters long."""
    last = len("".join(pieces).rpartition(" ")[2])
    left = [len("".join(pieces[at + 1 :])) for at in range(len(pieces))]
    return next(at for at, rest in enumerate(left) if not rest or last - rest >= max(4, last / 2))


class Bag:
    """Each word counts as it is given, capitalised, and with a plural s."""

    def __init__(self, words: Iterable[str], vocabulary: Vocabulary) -> None:
        self.spellings: dict[tuple[int, ...], str] = {}
        self._followers: dict[tuple[int, ...], set[int]] = defaultdict(set)
        self._firsts: dict[str, set[int]] = defaultdict(set)
        self._telling: dict[tuple[int, ...], set[int]] = defaultdict(set)
        self._openers = torch.zeros(len(vocabulary.pieces))
        for word in words:
            forms = [
                tuple(vocabulary.encode_inside(f)) for f in (word, word[:1].upper() + word[1:])
            ]
            if len(plural := tuple(vocabulary.encode_inside(word + "s"))) == 1:
                forms.append(plural)
            for tokens in forms:
                self.spellings[tokens] = word
                self._firsts[word].add(tokens[0])
                at = _telling_place([vocabulary.pieces[token] for token in tokens])
                self._telling[tokens[:at]].add(tokens[at])
                for length in range(1, len(tokens)):
                    self._followers[tokens[:length]].add(tokens[length])
        self._openers[[tokens[0] for tokens in self.spellings]] = _PIECE
        self._openers[[tokens[0] for tokens in self.spellings if len(tokens) == 1]] = 1.0
        self._longest = max(map(len, self.spellings))

    def ending(self, tokens: list[int]) -> str | None:
        """The word that these tokens end with, if it is in the bag."""
        tails = (tuple(tokens[-length:]) for length in range(self._longest, 0, -1))
        return next((self.spellings[tail] for tail in tails if tail in self.spellings), None)

    def continuations(self, tokens: list[int]) -> list[int]:
        """The tokens that would carry on a word which these tokens have begun."""
        tails = (tuple(tokens[-length:]) for length in range(1, self._longest))
        return sorted({token for tail in tails for token in self._followers.get(tail, ())})

    def telling(self, tokens: list[int]) -> set[int]:
        """The next tokens that would all but spell one of the words."""
        tails = [(), *(tuple(tokens[-length:]) for length in range(1, self._longest))]
        return set().union(*(self._telling.get(tail, ()) for tail in tails))

    def weights(self, continuations: list[int], used: Iterable[str] = ()) -> Tensor:
        """[vocabulary]: how much each next token counts towards the bag."""
        weights = self._openers.clone()
        for word in used:
            weights[list(self._firsts[word])] *= _USED
        weights[continuations] = 1.0
        return weights
