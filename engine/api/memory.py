"""What a long story keeps in view, and what it looks up from the turns that have left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from engine.api import prose
from engine.api.language import Language

# Characters of recent turns in English, and fewer in a language that takes more tokens.
# Once there are the most, the oldest leave, down to the least.
LEAST_IN_VIEW, MOST_IN_VIEW = 9_000, 12_000
_MAX_RECALLED = 3
_MAX_CUES = 24  # words of a line that are looked up
_LONGEST_NOTE = 240  # characters


@dataclass(frozen=True)
class Memory:
    """What the model is told of a story, beside the turns that it sees."""

    summary: str = ""  # of the turns that have left
    cast: str = ""  # who and what is in them
    facts: list[str] = field(default_factory=list)  # that players have pinned
    recalled: list[str] = field(default_factory=list)  # old sentences that bear on the new line
    goal: str = ""  # what the story's people are after
    note: str = ""  # a standing instruction to the narrator
    characters: list[str] = field(default_factory=list)  # who the new line's characters are

    @property
    def notes(self) -> list[str]:
        """What goes right before the new line, where a model heeds it best."""
        return [*self.characters, *self.facts, *self.recalled]


def sizes(turns: Sequence[str], language: Language) -> list[float]:
    """The room that each takes, in characters of English."""
    return [len(turn) * language.stretch for turn in turns]


def leaving(turns: Sequence[str], language: Language) -> int:
    """How many of the turns in view are due to be summed up and left out. Mostly none.

    Each such move costs a new KV cache, so it comes seldom, and takes many turns at once.
    """
    total = sum(each := sizes(turns, language))
    sums = enumerate(accumulate(each)) if total > MOST_IN_VIEW else ()
    # No more leave at once than a model can read, unless the first alone is that long.
    return sum(
        total - gone >= LEAST_IN_VIEW and (gone <= MOST_IN_VIEW or not n) for n, gone in sums
    )


def recall(line: str, turns: Sequence[str], in_view: int, language: Language) -> list[str]:
    """The sentences that share the rarest words with a line, from all but the last few turns."""
    old = turns[: max(0, len(turns) - in_view)]
    stems = [*dict.fromkeys(language.root(w) for w in prose.words(line) if len(w) > 2)][-_MAX_CUES:]
    lowered, rarity = [turn.lower() for turn in turns], {}
    for stem in stems if old else ():
        if 0 < (count := sum(stem in turn for turn in lowered)) <= len(turns) / 3:
            rarity[stem] = math.log(len(turns) / count)
    scored: list[tuple[float, int, str]] = []
    for turn, lower in zip(old, lowered, strict=False):
        for sentence in prose.sentences(turn) if any(stem in lower for stem in rarity) else ():
            shared = rarity.keys() & map(language.root, prose.words(sentence))
            # It takes a word that is nowhere else, or several rare ones.
            if (score := sum(map(rarity.__getitem__, shared))) >= math.log(len(turns)):
                scored.append((-score, len(scored), sentence[:_LONGEST_NOTE]))
    best = sorted(scored)[:_MAX_RECALLED]
    return list(dict.fromkeys(sentence for *_, sentence in sorted(best, key=lambda it: it[1])))
