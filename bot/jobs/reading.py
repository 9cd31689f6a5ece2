"""Helpers for the jobs that have the engine's reader classify a message."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from bot.delivery.rendering import continuation
from bot.jobs.runner import AnyRunner, Outcome
from bot.locale.i18n import find_anywhere
from bot.storage.values import SteeringSettings
from engine.api import prose
from engine.api.brief import Brief, Task
from engine.api.intents import Intent, Kind
from engine.api.messages import Prompt, Read, Reading
from engine.api.params import DEFAULT_STRENGTH, MAX_TOKENS, SamplingParams

_LENGTH_FACTORS = {Intent.SHORTER: 0.5, Intent.LONGER: 1.7}
_FEWEST_TOKENS = 20  # the floor for “shorter”
_ANSWER_TOKENS = 50
_MOOD_WORDS = 3


class Orders(BaseModel, frozen=True):
    """What a player's direction changes in one passage."""

    direction: str = ""  # an instruction to the writer
    mood: str | None = None  # overrides the player's own mood
    stretch: float = 1.0  # multiplies the passage's usual length

    @classmethod
    def of(cls, reading: Reading, typed: str, sentiments: list[str]) -> "Orders":
        if reading.intent in _LENGTH_FACTORS:
            return cls(stretch=_LENGTH_FACTORS[reading.intent])
        if reading.intent == Intent.MOOD and (words := prose.words(reading.text)):
            name = " ".join(words[:_MOOD_WORDS])
            return cls(mood=find_anywhere(name, sentiments) or name)
        return cls(direction="" if reading.intent == Intent.CONTINUE else reading.text or typed)

    def applied(self, steering: SteeringSettings) -> SteeringSettings:
        changes: dict[str, object] = {}
        if self.stretch != 1:
            tokens = round(steering.max_tokens * self.stretch)
            changes["max_tokens"] = min(MAX_TOKENS, max(_FEWEST_TOKENS, tokens))
        if self.mood:
            changes |= {"sentiment": self.mood, "strength": steering.strength or DEFAULT_STRENGTH}
            changes["has_stage_mood"] = False
        return steering.model_copy(update=changes)


class Aside(Outcome):
    """A message that got no passage. `text` is the answer, if it was a question."""

    kind: Kind = Kind.TALK


async def read(
    runner: AnyRunner,
    prompt: Prompt,
    language: str | None,
    kinds: Sequence[Kind],
    *,
    speaker: str = "",
    shows: bool = False,
) -> Reading:
    """Classify and retell a message. With `shows`, a retold line is previewed as it streams.

    The intent is None if the model cannot classify, the engine fails or the job is stopped.
    """
    params = SamplingParams(language=language)
    is_alone = runner.chat.private or not speaker
    request = Read(runner.request_id(), prompt, params, list(kinds), speaker, is_alone)
    result = await runner.ask(request, (lambda text: continuation(text, "")) if shows else None)
    return result if isinstance(result, Reading) else Reading(request.id, None)


async def answer(runner: AnyRunner, prompt: Prompt, language: str | None) -> Aside:
    """Answer the question in `prompt.text`. The question is the preview meanwhile."""
    runner.preview = continuation(prompt.text, "")
    params = await runner.params(SteeringSettings(language=language, max_tokens=_ANSWER_TOKENS))
    found = await runner.write(replace(prompt, brief=Brief(Task.ANSWER)), params)
    return Aside(kind=Kind.QUESTION, text=found.text.strip(), failure=found.failure)
