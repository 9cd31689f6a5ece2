"""Lists of words, as people type them after /bag or save them in a file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from engine.api.prose import NEVER
from engine.api.topics import DASHES, MAX_NAME_LENGTH, MAX_WORD_LENGTH, normalize

_SEPARATORS = r"[,;\t\n\r，、]"
_BULLET = re.compile(rf"^[ \t]*(?:[{DASHES}*•]|\d+[.)])[ \t]+", re.MULTILINE)
_SIGN = re.compile(rf"(?:^|(?<=[\s,;]))([{DASHES}+])(?=\s*[\w\"“«])")
_QUOTED = r"[\"“«][^\"“”«»]+[\"”»]"


class Entries(NamedTuple):
    added: list[str]
    dropped: list[str]
    is_edit: bool  # whether any had a sign


def split_name(text: str, known: Iterable[str]) -> tuple[str, str]:
    """A bag's name, and the rest. A new name of several words has quotes or a colon."""
    if match := re.match(rf"({_QUOTED}):?|([^,;:+\n]{{1,{MAX_NAME_LENGTH}}}):", text):
        return normalize(match[1] or match[2]), text[match.end() :]
    for name in sorted(known, key=len, reverse=True):
        spaced = r"\s+".join(map(re.escape, name.split()))
        if match := re.match(rf"{spaced}(?![^\s,;])", text, re.IGNORECASE):
            return name, text[match.end() :]
    name, *rest = re.split(r"[\s,;]", text, maxsplit=1)
    return normalize(name), "".join(rest)


def read_words(text: str) -> list[str]:
    """Spaces part words only in a list that has no other separator."""
    text = _BULLET.sub("", text).strip(" \t\r\n,;")
    if re.search(_SEPARATORS, text):
        return _tidied(re.split(_SEPARATORS, text))
    return _tidied(re.findall(rf"{_QUOTED}|\S+", text))


def read_entries(text: str) -> Entries:
    """“+lava, ash cloud -fire” adds two and drops one. Dashes that open lines are bullets."""
    if "\n" in text.strip():
        text = _BULLET.sub("", text)
    unsigned, *rest = _SIGN.split(text)
    added, dropped = read_words(unsigned), list[str]()
    for sign, words in zip(rest[::2], rest[1::2], strict=True):
        (added if sign == "+" else dropped).extend(_tidied(re.split(_SEPARATORS, words)))
    return Entries(list(dict.fromkeys(added)), dropped, bool(rest))


def is_writable(word: str) -> bool:
    return len(word) <= MAX_WORD_LENGTH and any(map(str.isalnum, word)) and not NEVER.search(word)


def _tidied(words: list[str]) -> list[str]:
    return list(
        dict.fromkeys(normalize(word) or word.strip() for word in words if word.strip(' "'))
    )
