"""Finds the tokens that would make a text repeat itself."""

from collections import defaultdict

_OWN_WORDS = 3  # no run of this many words comes twice in a reply
_PROMPT_WORDS = 5  # names may be taken up from the prompt, but not whole clauses
_TOKENS = 8  # the same within one word, and for scripts written without spaces


class Loops:
    def __init__(self, pieces: list[str], prompt: list[int]) -> None:
        self._pieces = pieces
        self._words: list[str] = []
        self._tokens: list[int] = []
        self._followers: dict[tuple[str | int, ...], set[int]] = defaultdict(set)
        for token in prompt:
            self.add(token, lengths=(_PROMPT_WORDS,))

    def add(self, token: int, lengths: tuple[int, ...] = (2, _OWN_WORDS)) -> None:
        piece = self._pieces[token]
        if piece[:1].isspace() or not self._words:
            for length in lengths:
                self._followers[tuple(self._words[1 - length :])].add(token)
            self._words.append("")
        self._words[-1] += "".join(filter(str.isalnum, piece)).lower()
        if _OWN_WORDS in lengths:
            self._followers[tuple(self._tokens[1 - _TOKENS :])].add(token)
            self._tokens.append(token)

    def blocked(self) -> list[int]:
        contexts: list[tuple[str | int, ...]] = [
            tuple(self._words[1 - _OWN_WORDS :]),
            tuple(self._words[1 - _PROMPT_WORDS :]),
            tuple(self._tokens[1 - _TOKENS :]),
        ]
        tokens = [token for key in contexts for token in self._followers.get(key, ())]
        if len(self._tokens) > 2 and len(set(self._tokens[-3:])) == 1:
            tokens.append(self._tokens[-1])
        return tokens

    def stale(self) -> list[int]:
        """The tokens that would repeat a pair of words, which is allowed but not welcome."""
        return sorted(self._followers.get(tuple(self._words[-1:]), ()))
