"""Finds loops, echoes of the story and stock phrases, and says where each began."""

import re
from collections import Counter

from engine.api import prose
from engine.api.language import Language, either

_OWN_RUN = 4  # no run of this many words comes twice in the output, nor a shorter one thrice
_STORY_RUN = 6  # names may be taken up from the story, but not whole clauses
_HABIT_RUN, _HABIT_COUNT = 4, 3  # a run that a story has had this often has become a tic
_LOOKBACK = 120  # characters, which is more than any phrase that is looked for
# A word said twice with only a space between. Numbers may repeat.
_STUTTER = re.compile(r"\b([^\W\d]{2,}) (\1)$", re.IGNORECASE)
_LOOP = re.compile(r"(\D{1,20}?)\1{3,}", re.IGNORECASE)  # anything said four times over
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]{8}$")  # scripts written without spaces
_CLAUSE = re.compile(r"[,;—][^,;—.!?\"„“”«»]{0,24}$")


def _runs(words: list[str], length: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(length)), strict=False))


class Repetition:
    def __init__(self, story: str, fresh: str, phrases: list[str], language: Language) -> None:
        """`fresh` is what the text is there to take up, such as the player's line."""
        earlier, welcome = prose.words(story), prose.words(fresh)
        habits = {run for run, n in _runs(earlier, _HABIT_RUN).items() if n >= _HABIT_COUNT}
        self._unwanted = habits.union(_runs(earlier, _STORY_RUN))
        self._unwanted -= {*_runs(welcome, _HABIT_RUN), *_runs(welcome, _STORY_RUN)}
        self._stock = re.compile(rf"(?<!\w){either(phrases)}$", re.IGNORECASE)
        self._doubled = language.doubled

    def find(self, output: str) -> int | None:
        """If the output ends on something unwanted, the index of the character that began it."""
        tail = max(0, len(output) - _LOOKBACK)
        if (stutter := _STUTTER.search(output, tail)) and stutter[1].lower() not in self._doubled:
            return stutter.start(2)
        if loop := _LOOP.match(output[tail:][::-1]):  # backwards, it is tried in one place only
            return len(output) - loop.end() + len(loop[1])
        if (run := _UNSPACED.search(output, tail)) and output.count(run[0]) > 1:
            return run.start()
        if not output[-1:].isalnum():
            return None
        if stock := self._stock.search(output, tail):
            # Left to finish the clause, a model only finds a synonym.
            clause = _CLAUSE.search(output, tail, stock.start())
            return (clause or stock).start()
        words = prose.words(output)
        for length, most in ((_STORY_RUN, 1), (_OWN_RUN, 1), (_OWN_RUN - 1, 2)):
            last = tuple(words[-length:])
            if last in self._unwanted or _runs(words, length)[last] > most:
                return [word.start() for word in prose.WORD.finditer(output)][-len(last)]
        return None
