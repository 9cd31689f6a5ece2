"""What a message to the narrator can be: its kind, and within that, what exactly it wants."""

from enum import StrEnum

MAX_RETOLD = 600  # characters. A longer message is prose or a request, and is never retold.


class Kind(StrEnum):
    PROSE = "prose"
    ACTION = "action"
    REQUEST = "request"
    DIRECTION = "direction"
    QUESTION = "question"
    TALK = "talk"


OPENING_KINDS = [Kind.PROSE, Kind.REQUEST]  # that a text can be with nothing before it
LINE_KINDS = [Kind.PROSE, Kind.ACTION, Kind.DIRECTION]  # and one that is meant for a story


class Intent(StrEnum):
    """The values are the labels in each language's `messages.csv`."""

    PROSE = "prose"
    OWN = "own"  # careful, in the first person: prose if the story is told so, or else an action
    ACTION = "action"
    SPEECH = "speech"
    EVENT = "event"  # something that happens, typed loosely
    PREMISE = "premise"  # an idea for a story
    STORY = "story"  # an outright request for one
    POEM = "poem"
    DIRECTION = "direction"  # says what is to happen, or what is really so
    MOOD = "mood"
    STYLE = "style"
    SHORTER = "shorter"
    LONGER = "longer"
    CONTINUE = "continue"
    ENDING = "ending"
    QUESTION = "question"
    RECAP = "recap"
    TALK = "chat"

    @property
    def kind(self) -> Kind:
        return next((kind for kind, intents in _KINDS.items() if self in intents), Kind.DIRECTION)

    @property
    def is_premise(self) -> bool:
        return self in (Intent.PREMISE, Intent.STORY)

    @property
    def is_line(self) -> bool:
        """Whether its retelling is a sentence of the story."""
        return self.kind == Kind.ACTION or self.is_premise or self == Intent.DIRECTION


_KINDS = {
    Kind.PROSE: [Intent.PROSE],
    Kind.ACTION: [Intent.OWN, Intent.ACTION, Intent.SPEECH, Intent.EVENT],
    Kind.REQUEST: [Intent.PREMISE, Intent.STORY, Intent.POEM],
    Kind.QUESTION: [Intent.QUESTION, Intent.RECAP],
    Kind.TALK: [Intent.TALK],
}
