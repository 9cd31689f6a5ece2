"""Measures whether a long story keeps a fact that is told at turn 2 and asked for at turn 30."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from engine.api.language import language
from engine.api.memory import Memory, RecallIndex, leaving
from engine.api.messages import Prompt
from engine.evaluation.cases import OPENINGS, Case
from engine.evaluation.measures import Row, rate
from engine.evaluation.systems import Systems


@dataclass
class _Story:
    """What the bot keeps of a story."""

    name: str
    texts: list[str] = field(default_factory=list)
    window: int = 1
    memory: Memory = field(default_factory=Memory)

    def case(self, line: str) -> Case:
        index = RecallIndex(language(), self.texts[: self.window] if self.window > 1 else [])
        recalled = index.recall(line, self.texts[self.window :])
        return Case(
            prompt=line, story=self.name, earlier=tuple(self.texts), window=self.window,
            memory=replace(self.memory, recalled=recalled), mode="story", seed=len(self.texts),
        )  # fmt: skip

    def add(self, systems: Systems, text: str) -> None:
        """Add a turn, and summarize the turns that then leave the model's view."""
        self.texts.append(text)
        if count := leaving(self.texts[self.window :], language()):
            texts = self.texts[:1] + self.texts[self.window : self.window + count]
            going = Prompt.of_story(self.name, texts, self.window, self.memory)
            self.window += count
            self.memory = systems.summarize(going)


def kept_facts(systems: Systems) -> Iterator[Row]:
    """A fact is kept if its word is in the passage that follows the question."""
    plots = OPENINGS["memory"]["plots"]
    stories = [_Story(f"memory {index}") for index in range(len(plots))]
    scripts = [
        [*plot["start"], *(line.format(*plot["names"]) for line in OPENINGS["memory"]["middle"])]
        for plot in plots
    ]
    for lines in zip(*scripts, strict=True):
        cases = [story.case(line) for story, line in zip(stories, lines, strict=True)]
        for story, sample in zip(stories, systems.engine(cases), strict=True):
            story.add(systems, sample.whole.strip())
    pairs = zip(stories, plots, strict=True)
    cases = [story.case(question) for story, plot in pairs for question, _ in plot["asked"]]
    samples = systems.engine(cases)
    wanted = [w for plot in plots for _, w in plot["asked"]]
    kept = (re.search(word, s.text, re.I) for s, word in zip(samples, wanted, strict=True))
    yield Row("A fact from turn 2", "at turn 30", samples, {"right": rate(map(bool, kept))})
