"""A language's data, from its folder in `engine/texts/`."""

import csv
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

TEXTS = Path(__file__).parents[1] / "texts"
ENGLISH = "en"
# The languages that have a folder, English first.
CODES = (ENGLISH, *sorted({path.parent.name for path in TEXTS.glob("*/frames.toml")} - {ENGLISH}))

Words = tuple[str, ...]

# Classes of character that an output may use only if its language or its prompt has them.
SCRIPTS = {
    "latin": re.compile(r"[A-Za-zÀ-ÖØ-öø-ɏ]"),
    "cyrillic": re.compile(r"[Ѐ-ԯ]"),
    "other_scripts": re.compile(r"[^\W\d_\x00-\u036fЀ-ԯ]"),
    "guillemets": re.compile("[«»]"),  # English web pages use these as arrows
}
_ENGLISH_PLURAL = re.compile(r"(?:(?<=ss|ch|sh|\wx)|(?<=\w{3}o))es$|(?<=\w\w[^s])s$")
_ROOT_LENGTH = 5  # letters, so that “promise” finds “promised”


@dataclass(frozen=True, eq=False)
class Language:
    code: str
    folder: Path  # also holds the labelled texts for a model's first start
    stemmer: str  # the name of a Snowball algorithm, or empty to strip only English plurals
    stretch: float  # how many tokens this language needs for each token of English
    abbreviations: str  # a pattern for abbreviations whose full stop ends no sentence
    doubled: list[str]  # words that may come twice in a row
    articles: str  # a pattern for the words that come before a noun
    similes: str  # a pattern for the words that open a simile
    everyday: list[str]  # the calibration text, which says the same in every language
    keywords: str  # the heading of a list of a topic's words
    openings: list[str]  # neutral sentence openings, which follow such a list in a prompt
    naming: str  # a prompt that a model follows with this language's word for {}
    listings: list[str]  # prompts that a model follows with words on the subject {}
    mood_listings: list[str]  # prompts that a model follows with words for the mood {}
    fillers: list[str]  # words that turn up in such lists, and say nothing of the subject
    about: str  # the start of a sentence that a subject's name completes
    examples: list[str]  # example openings that demonstrate steering
    last_words: str  # the words that open a story's ending when there is no chat template
    story: dict[str, Any]  # templates of story prompts: see `generation/brief.py` and `prompt.py`

    @cached_property
    def bags(self) -> dict[str, Words]:
        """Each built-in topic's words and phrases, the most central first."""
        listed = read_table(self.folder.name, "bags")
        return {name: tuple(re.split(r",\s*", words.strip())) for name, words in listed.items()}

    @cached_property
    def prose(self) -> str:
        """This language's calibration text and example passages, as one string."""
        return " ".join([*self.everyday, *(answer for _, answer in self.story["examples"])])

    @cached_property
    def scripts(self) -> set[str]:
        return scripts_of(self.prose)

    def tokens(self, length: int) -> int:
        """Scale an English token budget to this language."""
        return round(length * self.stretch)

    def stem(self, word: str) -> str:
        """Return what the forms of a word have in common. Equal stems make the same word."""
        word = word.lower()
        if self.stemmer:
            return _stemmer(self.stemmer)(word)
        return _ENGLISH_PLURAL.sub("", word)

    def root(self, word: str) -> str:
        """Return the start of a word's stem, by which a search also finds its derived words."""
        return word[: min(_ROOT_LENGTH, len(self.stem(word)))].lower()


def scripts_of(text: str) -> set[str]:
    return {name for name, pattern in SCRIPTS.items() if pattern.search(text)}


@cache
def _stemmer(algorithm: str) -> Callable[[str], str]:
    from Stemmer import Stemmer  # a GPU machine may lack it

    stem: Callable[[str], str] = Stemmer(algorithm, maxCacheSize=0).stemWord
    return stem


@cache
def read_table(code: str, name: str) -> dict[str, Any]:
    return tomllib.loads((TEXTS / code / f"{name}.toml").read_text("utf-8"))


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows of a well-formed UTF-8 file with a header, such as a language's labelled texts."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def either(patterns: Iterable[str]) -> str:
    """A pattern that matches any of these patterns, and nothing if there are none."""
    return f"(?:{'|'.join(patterns) or '(?!)'})"


def language(code: str | None = None) -> Language:
    """A language's data. One with no folder gets English's, less what would enter its output."""
    return _language(code or ENGLISH)


@cache
def _language(code: str) -> Language:
    if code in CODES:
        return Language(code, TEXTS / code, **read_table(code, "frames"))
    frames = read_table(ENGLISH, "frames")
    blanked = {"last_words": "", "story": frames["story"] | {"heading": ""}}
    return Language(code, TEXTS / ENGLISH, **frames | blanked)
