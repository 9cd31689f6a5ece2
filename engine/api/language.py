"""The texts that the engine itself reads, in the model's language."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from engine.api.topics import builtin_bags

TEXTS = Path(__file__).parents[1] / "texts"


@dataclass(frozen=True)
class Language:
    folder: Path  # also holds the labelled texts for a model's first start
    everyday: list[str]  # the calibration text for quantization and for strength
    keywords: str  # the heading of a list of a topic's words
    openings: list[str]  # on no topic, to be read after such a list
    others: list[
        list[str]
    ]  # lists on many topics, to contrast one with. Default: the built-in bags.
    listings: list[str]  # prompts that a model follows with words on the subject {}
    fillers: list[str]  # what turns up in such lists, and says nothing of the subject
    about: str  # the start of a sentence that a subject's name completes
    examples: list[str]  # openings to show steering on
    last_words: str  # lead a story's last passage
    similes: str  # a pattern for the words that open one
    mood_listings: list[str]  # as `listings`, for a mood
    story: dict[str, Any]  # how a story is asked for: see `generation/brief.py` and `prompt.py`


@cache
def language(code: str = "en") -> Language:
    """A language with no folder of its own gets the English texts, but none that would
    become part of its text.
    """
    folder = TEXTS / code if (TEXTS / code).is_dir() else TEXTS / "en"
    frames = tomllib.loads((folder / "frames.toml").read_text("utf-8"))
    frames.setdefault("others", [list(words) for words in builtin_bags().values()])
    if folder.name != code:
        frames["last_words"] = frames["story"]["heading"] = ""
    return Language(folder, **frames)
