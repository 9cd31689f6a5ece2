"""Bags that keep a steered text on its prompt's subject, and on the lore that a line triggers."""

import re
from functools import partial

from engine.api import prose
from engine.api.language import Language
from engine.model.calibration import word_ranks
from engine.model.model import Model
from engine.steering.attributes import AttributeInput, Curve
from engine.steering.bags import BagOfWords
from engine.steering.tokenized_bag import TokenizedBag

# The phrase after an article or a possessive, up to the next short word or verb.
_PHRASE = r"(?i)\b(?:{})((?: (?!\w+ed\b)[^\W\d]{{3,}}){{1,2}})"
_WORD = re.compile(r"\b[^\W\d_]{3,}\b(?!,)")
_COMMON = 500  # this many of the most frequent words are never taken as a name or subject
_MAX_DETAILS = 12
_RECENT = 400  # characters at each end of the prompt that are searched for its subject
_PROMPT_AGE = 35  # the prompt counts as a mention this many tokens before the output


def _rarity(model: Model, word: str) -> tuple[int, int]:
    """A sort key: the word's number of tokens, and then its first token's frequency rank."""
    tokens = model.vocabulary.encode_inside(word)
    return len(tokens), int(word_ranks(model)[tokens[0]])


def subject_words(prompt: str, model: Model, language: Language) -> list[str]:
    """Return up to three names from the prompt's start or end, and its first uncommon noun."""
    rarity = partial(_rarity, model)
    text = prompt if len(prompt) <= 2 * _RECENT else f"{prompt[:_RECENT]}. {prompt[-_RECENT:]}"
    capitalised = dict.fromkeys(filter(str.istitle, _WORD.findall(text)))
    # A name is capitalised inside a sentence, or is better known with its capital than without.
    inside = {word for last, word in re.findall(r"(?<=(\w) )(\w+)", text) if last.islower()}
    uncommon = [word for word in capitalised if rarity(word) > (1, _COMMON)]
    names = [w for w in uncommon if w in inside or rarity(w) < rarity(w.lower())][:3]
    phrases = re.findall(_PHRASE.format(language.articles), text[:_RECENT])
    things = (max(phrase.lower().split(), key=rarity) for phrase in phrases)
    return names + [word for word in things if rarity(word) > (1, _COMMON)][:1]


def subject_bag(
    prompt: str, model: Model, language: Language, avoided: TokenizedBag | None
) -> TokenizedBag | None:
    vocabulary = model.vocabulary
    words = subject_words(prompt, model, language)
    words = [w for w in words if not (avoided and avoided.word_at_end(vocabulary.encode_inside(w)))]
    return TokenizedBag(words, vocabulary, language) if words else None


def detail_bag(entry: str, line: str, model: Model, language: Language) -> TokenizedBag | None:
    """A bag of a lore entry's first uncommon words, except those that the line has already."""
    known = set(map(language.root, prose.words(line)))
    words = [
        word
        for word in dict.fromkeys(re.findall(r"[^\W\d_]{4,}", entry))
        if language.root(word) not in known and _rarity(model, word) > (1, _COMMON)
    ]
    return TokenizedBag(words[:_MAX_DETAILS], model.vocabulary, language) if words else None


class Subject(BagOfWords):
    """Falls short as the subject's last mention recedes. The prompt counts as an old mention."""

    curve = Curve(1.0, -1.0, decay=0.985)

    def _with_next_tokens(self, from_hits: AttributeInput) -> AttributeInput:
        seen = max(self.hits, default=-_PROMPT_AGE)
        inputs = super()._with_next_tokens(from_hits)
        return inputs._replace(evidence=1.0, seen=seen, spelling=bool(self.continuations))
