"""The brief: what the model is asked to do with a prompt."""

from dataclasses import dataclass, field
from enum import StrEnum

from engine.api.intents import Intent


class Task(StrEnum):
    CONTINUE = "continue"
    REQUEST = "request"  # the prompt's text asks for a story
    PREMISE = "premise"  # the text is a retold request for a story, and opens that story
    POEM = "poem"  # the text asks for a poem
    ANSWER = "answer"  # the text is a question about the story
    IDEA = "idea"  # one sentence that could come next
    ENDING = "ending"
    TALE = "tale"  # the prompt's text asks for a whole story for a child
    CLUE = "clue"  # one sentence that is about the topic, and never names it


class Stage(StrEnum):
    """Where a turn stands in a story that has a set length."""

    GOAL = "goal"
    TROUBLE = "trouble"
    SETBACK = "setback"
    CLIMAX = "climax"
    ENDING = "ending"


def task_for(intent: Intent | None) -> Task:
    """The task for a text outside any story, given the intent that the reader found in it."""
    if intent and intent.is_premise:
        return Task.REQUEST
    return Task.POEM if intent == Intent.POEM else Task.CONTINUE


@dataclass(frozen=True)
class Brief:
    """Instructions for one passage. Only an instruction-tuned model gets them in words."""

    # With None, the engine reads a lone text to see whether it is a request.
    task: Task | None = None
    direction: str = ""  # an instruction for this passage alone
    draft: str = ""  # an earlier attempt, which this passage is to be a new version of
    characters: list[str] = field(default_factory=list)  # names that must each get a part
    bystanders: list[str] = field(default_factory=list)  # characters who must not act or speak
    addressed: list[str] = field(default_factory=list)  # characters spoken to, who must not answer
    keeps_topic: bool = False  # whether its author's last passage had the same topic
    variant: int = 0  # picks among the ways to ask for an idea, or to open an ending
    # The story's grammatical person and tense, which the engine fills in from its opening.
    # Empty means the default: third person, past tense.
    person: str = ""
    tense: str = ""
    is_group: bool = False  # whether players go by name, whatever person the opening is in
    stage: Stage | None = None
    roll: int = 0  # a die's face, from 1 to 6, which decides how well the line's action goes
