"""A continuation as it is written: what may come next, what is final, and when it is over.

Text becomes final a sentence at a time. Until then it can be checked, taken back or trimmed,
so nothing that was shown ever changes.
"""

import math
from collections.abc import Callable

from engine import prose
from engine.loops import Loops
from engine.messages import Request
from engine.sampling import FORBIDDEN, Rules
from engine.vocabulary import Vocabulary

_ENOUGH = 0.65  # of max_tokens: the first sentence to end after this ends the reply
_FEWEST = 0.45  # of max_tokens: with this much final, an unfinished sentence may be dropped
_LONG_SENTENCE = 45  # tokens, after which a full stop is encouraged
_RAMP = 16  # tokens over which that encouragement grows
_MOST_ENCOURAGEMENT = 10.0
_LINE_BREAK_PENALTY = 3.0
_MOST_RETRIES = 8  # of one sentence


def _story_tokens(vocabulary: Vocabulary, text: str, limit: int) -> list[int]:
    """The opening and the end. The middle goes in large blocks, as each cut empties the cache."""
    tokens = [vocabulary.start, *vocabulary.encode(text)]
    if (excess := len(tokens) - limit) > 0:
        opening, block = max(1, limit // 8), max(1, limit // 3)
        del tokens[opening : opening + math.ceil(excess / block) * block]
    return tokens


class Reply:
    def __init__(
        self,
        vocabulary: Vocabulary,
        request: Request,
        context: int,
        is_safe: Callable[[str, int], bool] | None = None,
    ) -> None:
        """`is_safe` gets each sentence and its length in tokens. Without it none is taken back."""
        self._vocabulary, self._request, self._is_safe = vocabulary, request, is_safe
        self._opening = request.prompt.strip().replace("\r\n", "\n")
        read = _story_tokens if request.story else Vocabulary.opening
        self.prompt = read(vocabulary, self._opening, context - request.max_tokens)
        self.tokens: list[int] = []
        self.text = ""  # final, and the decoding of the first `_kept` tokens
        self.finished = False
        self._kept = 0
        self._pending = ""
        self._retries = 0
        self._exact = request.min_tokens == request.max_tokens
        self._enough = max(request.min_tokens or 0, round(_ENOUGH * request.max_tokens))
        self._loops = Loops(vocabulary.pieces, self.prompt)

    @property
    def refused(self) -> bool:
        return self.finished and (
            not self.text or len(self.tokens) < (self._request.min_tokens or 0)
        )

    def rules(self) -> Rules:
        """What the next token may be."""
        tail = (self._opening[-60:] + self.text[-60:] + self._pending)[-60:]
        at_end, left = prose.ends_sentence(tail), self._request.max_tokens - len(self.tokens)
        rules = Rules(blocked=self._loops.blocked(), stale=self._loops.stale())
        if not at_end or tail.endswith(("\n\n", " ")):
            rules.line_breaks = FORBIDDEN
        elif not tail.endswith("\n"):
            rules.line_breaks = -_LINE_BREAK_PENALTY
        if not self.tokens:
            rules.word_tails = FORBIDDEN  # "The cat" is not "The catalog"
        if left <= 2 and not prose.words(self.text + self._pending):
            rules.wordless = FORBIDDEN
        elif not at_end:
            overdue = len(self.tokens) - self._kept - _LONG_SENTENCE
            if not self._exact and not self._can_trim() and len(self.tokens) >= self._enough:
                overdue = max(overdue, _RAMP - left + 1)
            rules.closing = _MOST_ENCOURAGEMENT * min(1, max(0, overdue / _RAMP))
        return rules

    def add(self, token: int) -> None:
        """Take the next token. `tokens` gets shorter instead if a sentence is taken back."""
        if prose.starts_sentence(self._pending, self._vocabulary.pieces[token]):
            if not self._keep(self._pending):
                return
            if self._long_enough():
                self._close()
                return
        self.tokens.append(token)
        self._loops.add(token)
        self._pending = self._vocabulary.decode(self.tokens[self._kept :])
        if len(self.tokens) == self._request.max_tokens:
            self._finish()

    def _long_enough(self) -> bool:
        return not self._exact and self._kept >= self._enough and bool(prose.words(self.text))

    def _can_trim(self) -> bool:
        least = max(self._request.min_tokens or 0, _FEWEST * self._request.max_tokens)
        return self._kept >= least and bool(prose.words(self.text))

    def _finish(self) -> None:
        """There is no room for more. End on a whole sentence if there is one."""
        if self._exact:
            self.finished = self._keep(self._pending) or self.finished
        elif prose.ends_sentence(self._pending):
            if self._keep(self._pending.rstrip()):
                self._close()
        elif self._can_trim():
            del self.tokens[self._kept :]
            self._close()
        elif self._keep(self._pending.rstrip(" \n,;:-–—(“") + "…"):
            self._close()

    def _close(self) -> None:
        if self.text and not self._exact:
            self.text += prose.closers(self._opening[-1000:] + self.text)
        self.finished = True

    def _keep(self, sentence: str) -> bool:
        """Make a sentence final, or take it back if it is unfit to show."""
        retry = self._is_safe is not None and self._retries < _MOST_RETRIES
        safe = not self._is_safe or self._is_safe(sentence, len(self.tokens) - self._kept)
        if safe and not (retry and prose.is_debris(sentence)):
            if not self.text and self._request.prompt[-1].isspace():
                sentence = sentence.lstrip()
            self.text += sentence
            self._kept, self._pending, self._retries = len(self.tokens), "", 0
            return True
        del self.tokens[self._kept :]
        self._pending = ""
        self._retries += 1
        self._loops = Loops(self._vocabulary.pieces, self.prompt)
        for token in self.tokens:
            self._loops.add(token)
        if not retry:
            self._close()
        return False
