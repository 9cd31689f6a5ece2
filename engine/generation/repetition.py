"""N-gram blocking: finds the next tokens that would make a text repeat itself."""

from collections import defaultdict
from collections.abc import Iterable

from engine.api import prose
from engine.model.vocabulary import Vocabulary

_OWN_WORDS = 3  # no run of this many words comes twice in the output
_PROMPT_WORDS = 5  # names may be taken up from the prompt, but not whole clauses
_TOKENS = 8  # the same within one word, and for scripts written without spaces
_LOOKBACK = 32  # tokens that are decoded to find the last few words


class Repetition:
    def __init__(self, vocabulary: Vocabulary, prompt: list[int], output: Iterable[int] = ()):
        self._vocabulary = vocabulary
        self._tokens: list[int] = []  # of the output
        self._spaced: list[str] = []  # what stands between spaces, without its signs
        self._last_words: tuple[str, ...] = ()  # of the output, whatever stands between them
        # The tokens that have followed each run of words, or of tokens.
        self._followers: dict[tuple[object, ...], set[int]] = defaultdict(set)
        for token in prompt:
            self._add_spaced(token, _PROMPT_WORDS)
        for token in output:
            self.add(token)

    def add(self, token: int) -> None:
        self._add_spaced(token, 2, _OWN_WORDS)
        self._followers[tuple(self._tokens[1 - _TOKENS :])].add(token)
        # Words may be joined by signs alone, as in “curse—curse—curse”.
        recent, decode = self._tokens[-_LOOKBACK:], self._vocabulary.decode
        before, after = prose.words(decode(recent)), prose.words(decode([*recent, token]))
        if len(after) > len(before) >= _OWN_WORDS - 1 and prose.words(decode([token])):
            self._followers[None, *self._last_words].add(token)
        self._last_words = tuple(after[1 - _OWN_WORDS :])
        self._tokens.append(token)

    def banned(self) -> list[int]:
        contexts = [
            (None, *self._last_words),
            tuple(self._spaced[1 - _OWN_WORDS :]),
            tuple(self._spaced[1 - _PROMPT_WORDS :]),
            tuple(self._tokens[1 - _TOKENS :]),
        ]
        tokens = [token for key in contexts for token in self._followers.get(key, ())]
        if len(self._tokens) > 2 and len(set(self._tokens[-3:])) == 1:
            tokens.append(self._tokens[-1])
        return list(dict.fromkeys(tokens))

    def penalized(self) -> list[int]:
        """The tokens that would repeat a pair of words, which is allowed but not welcome."""
        return sorted(self._followers.get(tuple(self._spaced[-1:]), ()))

    def _add_spaced(self, token: int, *lengths: int) -> None:
        piece = self._vocabulary.pieces[token]
        if piece[:1].isspace() or not self._spaced:
            for length in lengths:
                self._followers[tuple(self._spaced[1 - length :])].add(token)
            self._spaced.append("")
        self._spaced[-1] += "".join(filter(str.isalnum, piece)).lower()
