"""Short texts that are about a story, and no part of it."""

from engine.generation.passage import Passage
from engine.generation.sequence import StepOutput


class Idea(Passage):
    """One thing that could happen next. It ends with the first sentence that says enough."""

    MAY_END = ENOUGH = 0.25


class Answer(Passage):
    """Takes the likeliest token, since it is to report and not to invent."""

    MAY_END, HASTE, ENOUGH = 0.0, 0.0, 0.1

    def candidates(self, step: StepOutput) -> list[int]:
        return super().candidates(step)[:1]
