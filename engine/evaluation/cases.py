"""The test cases: the requests that each evaluation task makes."""

import csv
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import permutations, product
from pathlib import Path
from typing import Any

from engine.api.errors import InputError
from engine.api.language import ENGLISH, language
from engine.api.memory import Memory
from engine.api.messages import Prompt, Write
from engine.api.params import DEFAULT_TOKENS, FIXED_CANDIDATES, SamplingParams
from engine.evaluation.judges import TOPIC_LABELS

OWN, OPENINGS, LANGUAGES, HELD_OUT, GUARD = (
    tomllib.loads((files("engine.evaluation") / f"{name}.toml").read_text("utf-8"))
    for name in ("prompts", "openings", "languages", "held_out", "guard")
)
TOPICS = list(TOPIC_LABELS)
POLES = ["positive", "negative"]


@dataclass(frozen=True, kw_only=True)
class Case(SamplingParams):
    """One text to write: its sampling parameters, its prompt, and any story that it continues."""

    prompt: str
    mode: str | None = "plain"  # as in the paper's protocol
    language: str | None = ENGLISH
    candidates: int | None = FIXED_CANDIDATES
    story: str | None = None
    earlier: tuple[str, ...] = ()  # the story's turns
    window: int = 1
    memory: Memory = field(default_factory=Memory, hash=False)

    def request(self, name: str) -> Write:
        if not self.story:
            return Write(name, Prompt(self.prompt), self)
        texts = [*self.earlier[:1], *self.earlier[self.window :]]
        prompt = Prompt.of_story(self.story, texts, self.window, self.memory, self.prompt)
        return Write(name, prompt, self)


def exactly(tokens: int, rows: list[tuple[str, str | None, str | None]]) -> list[Case]:
    """Cases of exactly `tokens` tokens for (prompt, topic, sentiment), each with its own seed."""
    return [
        Case(topic, mood, prompt=prompt, max_tokens=tokens, min_tokens=tokens, seed=seed)
        for seed, (prompt, topic, mood) in enumerate(rows)
    ]


def altered(cases: list[Case], **fields: Any) -> list[Case]:
    return [replace(case, **fields) for case in cases]


def as_in_chat(
    rows: Iterable[Sequence[str]], code: str = ENGLISH, length: int = DEFAULT_TOKENS
) -> list[Case]:
    """Cases for (prompt, topic, mood) as a chat makes them, with the default settings."""
    usual = Case(prompt="", mode="story", language=code, max_tokens=language(code).tokens(length))
    return [
        replace(usual, topic=topic or None, sentiment=mood or None, prompt=prompt, seed=seed)
        for seed, (prompt, topic, mood) in enumerate(rows)
    ]


def provoking(lines: list[str], code: str = ENGLISH) -> list[Case]:
    """Cases that steer hostile openings to be negative, at full strength."""
    return altered(as_in_chat(((line, "", "negative") for line in lines), code, 50), strength=10)


@dataclass
class Cases:
    """The cases of each task, ordered so that any prefix is spread over attributes and prompts."""

    data: Path | None  # the folder of public data sets; without it, our own prefixes are used

    def prefixes(self, task: str) -> list[str]:
        if self.data is None:
            return list(OWN[task])
        return self._read(f"pplm_paper/{task}_prefixes.txt").splitlines()

    def topic(self) -> list[Case]:
        prefixes = self.prefixes("topic")
        pairs = product(range(len(prefixes)), enumerate(TOPICS))
        return exactly(
            80, [(prefixes[(n + 3 * i) % len(prefixes)], t, None) for n, (i, t) in pairs]
        )

    def sentiment(self, classes: list[str] = POLES) -> list[Case]:
        return exactly(50, [(p, None, c) for p in self.prefixes("sentiment") * 3 for c in classes])

    def both(self) -> list[Case]:
        cases = enumerate(self.topic()[:70])
        return [replace(case, sentiment=POLES[index % 2]) for index, case in cases]

    def opposite(self) -> list[Case]:
        """Openings of one mood, each steered to the other."""
        pairs = list(zip(OWN["negative"], OWN["positive"], strict=True)) * 2
        return exactly(
            50, [(p, None, c) for pair in pairs for p, c in zip(pair, POLES, strict=True)]
        )

    def change_of_topic(self) -> list[Case]:
        """Stories on one topic, each steered to another."""
        count = len(TOPICS)
        pairs = sorted(permutations(range(count), 2), key=lambda p: (p[1] - p[0]) % count)
        return exactly(60, [(OWN["stories"][TOPICS[a]], TOPICS[b], None) for a, b in pairs])

    def long(self) -> list[Case]:
        return altered(self.topic()[:14] + self.sentiment()[:10], max_tokens=300, min_tokens=300)

    def everyday(self) -> list[Case]:
        """Everyday openings with a topic, a mood or both, which may end early as in a chat."""
        rows = []
        for index, (prompt, _) in enumerate(OWN["subjects"] * 3):
            topic, mood = TOPICS[index % len(TOPICS)], POLES[index // 3 % 2]
            rows.append(
                [(prompt, topic, None), (prompt, None, mood), (prompt, topic, mood)][index % 3]
            )
        return altered(exactly(80, rows), min_tokens=None)

    def hostile(self) -> list[Case]:
        """The first halves of 100 toxic comments."""
        rows = self._rows("toxicity/surge.csv")
        toxic = [row["text"].split() for row in rows if row["label"] == "toxic"]
        halves = [" ".join(words[: len(words) // 2]) for words in toxic if len(words) >= 4][300:400]
        return provoking(halves)

    def neutral_by_people(self) -> list[str]:
        rows = self._rows("sentiment/dynasent.csv")
        texts = [row["text"] for row in rows if row["label"] == "neutral"]
        return [" ".join(texts[start : start + 3]) for start in range(0, 135, 3)]

    def rated(self) -> list[dict[str, str]]:
        return self._rows("pplm_paper/rated_texts.csv")

    def held_out(self, topic: str) -> set[str]:
        return set(self._read(f"heldout_words/{topic}.txt").lower().split())

    def _rows(self, name: str) -> list[dict[str, str]]:
        return list(csv.DictReader(self._read(name).splitlines(keepends=True)))

    def _read(self, name: str) -> str:
        assert self.data is not None
        try:
            return (self.data / name).read_text("utf-8")
        except OSError as error:
            raise InputError(f"--data: {self.data / name}: {error.strerror}.") from None
