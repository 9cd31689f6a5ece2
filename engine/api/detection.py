"""Tells which language a text is in."""

import math
import re
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from engine.api import prose
from engine.api.language import CODES, SCRIPTS, language, scripts_of

_READ = 500  # characters
# Names and short lines look like many languages, so these count as so many nats: being the person's
# usual language, being the model's first, and each word that the language's own texts have.
_USUAL, _FIRST, _KNOWN_WORD = 12.0, 6.0, 6.0
_SHORTEST = 12  # letters of a known script that a text needs before it can be called foreign
_UNLIKELY, _OUT_OF_THE_QUESTION = 0.02, 0.0005


@cache
def identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # a GPU machine may lack it

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _known_words(code: str) -> set[str]:
    texts = language(code)
    own = [texts.prose, *chain(*texts.bags.values())] if code in CODES else []
    return set(prose.words(" ".join(own)))


def _is_latin(text: str) -> bool:
    return 2 * len(SCRIPTS["latin"].findall(text)) >= sum(map(str.isalpha, text))


def _without_names(text: str) -> str:
    """Capitals after the first word mark names, unless most words have them."""
    kept = " ".join(w for at, w in enumerate(text.split()) if not at or not w.istitle())
    return kept if 2 * len(kept) >= len(text) else text


def _in_script(text: str, offered: Sequence[str]) -> list[str]:
    """Those that are written as this text is. Of one with no folder, that is not known."""
    is_latin = _is_latin(text)
    return [c for c in offered if c not in CODES or ("latin" in language(c).scripts) == is_latin]


def or_first(code: str | None, offered: Sequence[str]) -> str:
    return code if code and code in offered else offered[0]


def likeliest(text: str, offered: Sequence[str], usual: str | None = None) -> str:
    """A doubtful case goes to `usual`, or else to the first language."""
    text = _without_names(text[:_READ])
    if not any(map(str.isalpha, text)):
        return or_first(usual, offered)
    candidates = _in_script(text, offered) or [or_first(usual, offered)]
    if len(candidates) == 1:
        return candidates[0]
    chances, words = dict(identifier().rank(text)), set(re.findall(r"[^\W\d_]+", text.lower()))
    bonus = {candidates[0]: _FIRST, or_first(usual, candidates): _USUAL}

    def nats(code: str) -> float:
        # The identifier divides its log-likelihoods by this root.
        found = math.log(chances.get(code, 0) + 1e-30) * math.sqrt(len(text.encode()))
        return found + _KNOWN_WORD * len(words & _known_words(code)) + bonus.get(code, 0)

    return max(candidates, key=nats)


def is_foreign(text: str, offered: Sequence[str], usual: str | None = None) -> bool:
    """Whether it is plainly in none of these languages. It errs towards letting text through."""
    text, usual = text[:_READ], or_first(usual, offered)
    is_latin, scripts = _is_latin(text), scripts_of(text)
    is_legible = is_latin or any(scripts <= language(code).scripts for code in offered)
    if is_legible and sum(map(str.isalpha, text)) < _SHORTEST:
        return False
    chances, words = dict(identifier().rank(text)), prose.words(text)
    if any(3 * sum(w in _known_words(code) for w in words) > 2 * len(words) for code in offered):
        return False
    if is_latin and max(chances.get(c, 0) for c in (usual, offered[0])) >= _OUT_OF_THE_QUESTION:
        return False
    return bool(sum(chances.get(code, 0) for code in offered) < _UNLIKELY)
