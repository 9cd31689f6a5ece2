"""The built-in topics, each a bag of words in `bags/`. Nothing here imports torch."""

import re
from functools import cache
from importlib.resources import files

from engine.errors import choose

OFF = "off"


@cache
def bags() -> dict[str, tuple[str, ...]]:
    """Each topic's words and phrases, the most central first."""
    paths = sorted((files("engine") / "bags").iterdir(), key=lambda path: path.name)
    return {
        path.name.removesuffix(".txt"): tuple(re.split(r",\s*", path.read_text("utf-8").strip()))
        for path in paths
    }


def parse_choice(kind: str, typed: str | None, names: list[str]) -> str | None:
    """A topic or sentiment as people type it. None stands for no steering."""
    if typed is None or not typed.strip():
        return None
    name = choose(kind, typed, [*names, OFF])
    return None if name == OFF else name


def parse_topic(typed: str | None) -> str | None:
    return parse_choice("topic", typed, list(bags()))
