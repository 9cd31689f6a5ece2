"""Passages that bring a story to its end, and so must have certain phrases."""

import re

from engine.generation.passage import Passage
from engine.generation.rules import FORBIDDEN, TokenRules
from engine.generation.sequence import StepOutput


class _WithRequiredPhrases(Passage):
    """While a required phrase is missing, each late sentence is forced to start with one."""

    FORCED_FROM: float  # of max_tokens: the length from which a sentence counts as late

    def _missing(self, text: str) -> list[str]:
        """The required phrases that are not in `text`."""
        raise NotImplementedError

    def pick(self, step: StepOutput) -> int:
        token = super().pick(step)
        if len(self.output) < self.FORCED_FROM * self.params.max_tokens:
            return token
        if self._starts_sentence(token):
            begun = []
        elif not (begun := self.output[self.num_final :]):
            return token
        for phrase in map(self.vocabulary.encode_inside, self._missing(self.text + self._pending)):
            if len(begun) < len(phrase) and phrase[: len(begun)] == begun:
                return phrase[len(begun)]
        return token


class Ending(_WithRequiredPhrases):
    """A story's last passage, in which each player's character gets a part. Asked to mention
    everyone, a small model forgets some, so the text cannot end while a name is missing.
    """

    FORCED_FROM = 0.3  # until then, the model may write about the story's goal

    def _missing(self, text: str) -> list[str]:
        names = self.prompt.brief.characters
        return [name for name in names if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]

    def rules(self) -> TokenRules:
        rules = super().rules()
        return rules._replace(ends=FORBIDDEN) if self._missing(self.text + self._pending) else rules

    def _is_complete(self) -> bool:
        return super()._is_complete() and not self._missing(self.text)


class Tale(_WithRequiredPhrases):
    """A whole story for a child, in one passage. To keep it from stopping in the middle at
    `max_tokens`, its last part opens with words such as “That night,”.
    """

    MAY_END_FROM = 0.45
    FORCED_FROM = 0.65

    def _missing(self, text: str) -> list[str]:
        closing = self.prompt.language.story["tale_closing"]
        return [] if closing in text else [closing]
