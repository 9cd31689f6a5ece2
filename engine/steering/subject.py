"""Keeps a steered text about whoever its prompt is about."""

import re

from engine.model.vocabulary import Vocabulary
from engine.steering.bags import BagOfWords
from engine.steering.tokenized_bag import TokenizedBag

# The phrase after an article or a possessive, up to the next short word or verb.
_PHRASE = re.compile(r"\b(?:the|an?|my|our|his|her|their)((?: (?!\w+ed\b)[^\W\d]{3,}){1,2})", re.I)
_CAPITALISED = re.compile(r"\b[A-ZА-Я][^\W\d_A-ZА-Я]{2,}\b(?!,)")
_COMMON = 1600  # tokens are numbered roughly by frequency, and those below this are everyday words
_RECENT = 400  # characters


def subject_words(prompt: str, vocabulary: Vocabulary) -> list[str]:
    """The first thing that the prompt speaks of, and the names near its start or its end."""

    def rarity(word: str) -> tuple[int, int]:
        tokens = vocabulary.encode_inside(word)
        return len(tokens), tokens[0]

    text = prompt if len(prompt) <= 2 * _RECENT else f"{prompt[:_RECENT]}. {prompt[-_RECENT:]}"
    capitalised = dict.fromkeys(_CAPITALISED.findall(text))
    # A name is capitalised inside a sentence, or is better known with its capital than without.
    inside = set(re.findall(r"(?<=[a-zа-я] )\w+", text))
    uncommon = [word for word in capitalised if rarity(word) > (1, _COMMON)]
    names = [w for w in uncommon if w in inside or rarity(w) < rarity(w.lower())][:3]
    things = (max(phrase.lower().split(), key=rarity) for phrase in _PHRASE.findall(text[:_RECENT]))
    return names + [word for word in things if rarity(word) > (1, _COMMON)][:1]


def subject_bag(
    prompt: str, vocabulary: Vocabulary, avoided: TokenizedBag | None
) -> TokenizedBag | None:
    words = subject_words(prompt, vocabulary)
    words = [w for w in words if not (avoided and avoided.word_at_end(vocabulary.encode_inside(w)))]
    return TokenizedBag(words, vocabulary) if words else None


class Subject(BagOfWords):
    """Falls short as the last mention recedes. The prompt counts as a mention already half gone."""

    DECAY = 0.985

    def shortfall(self) -> float:
        return 1 - self.DECAY ** (self.length - max(self.hits, default=-35))

    def is_spelling(self) -> bool:
        return bool(self.continuations)
