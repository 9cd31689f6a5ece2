"""Retells a player's message in clean prose, by one short greedy decoding.

The prompt is a transcript of worked examples, whose KV cache is kept on disk, and then the message
and the form that it is to take. It has nothing of the story, so it costs the same in any story.
"""

from functools import cache
from typing import Any

from engine.api.brief import Brief
from engine.api.intents import Intent
from engine.api.language import Language, read_table
from engine.api.messages import Read
from engine.api.params import MAX_TOKENS, SamplingParams
from engine.generation.brief import describe_voice
from engine.generation.passage import Passage
from engine.generation.prompt import BuiltPrompt
from engine.generation.reader import Reader, Voice
from engine.generation.rules import GREEDY, TokenRules
from engine.generation.sequence import Status
from engine.model.model import Model
from engine.steering.guard import Watch

_SLOT = "retelling"  # all stories share one kept KV cache
_SPARE_TOKENS = 12  # by which a retelling may be longer than twice its message
_FORMS = {
    Intent.OWN: "action",
    Intent.ACTION: "action",
    Intent.SPEECH: "speech",
    Intent.EVENT: "event",
    Intent.DIRECTION: "event",
    Intent.PREMISE: "premise",
    Intent.STORY: "premise",
    Intent.QUESTION: "question",
    Intent.MOOD: "mood",
}


class Retelling(Passage):
    """A message retold on one line. The guard checks its sentences like any other passage's."""

    SAMPLING = GREEDY
    is_whole = False  # whether it reached the end of its line

    def rules(self) -> TokenRules:
        return self._alphabet

    def accept(self, token: int) -> None:
        if "\n" in (piece := self.vocabulary.pieces[token]):
            rest = self._pending + piece.partition("\n")[0].rstrip()
            self.is_whole = bool(self.output) and self._finalize(rest)
            self._close()
        elif len(self.output) + 1 < self.params.max_tokens:
            super().accept(token)
        else:
            self.status = Status.FINISHED

    def _is_complete(self) -> bool:
        return False

    def _reject_sentence(self, may_retry: bool) -> None:
        """Give up on a retelling that the guard rejects, since another wording would be untrue."""
        self.status = Status.FINISHED


def _texts(language: Language) -> dict[str, Any]:
    return read_table(language.folder.name, "retelling")


def _query(language: Language, speaker: str, text: str, form: str, *voice: str) -> str:
    """One query of the few-shot prompt. The message is on one line, so it cannot fake an answer."""
    texts = _texts(language)
    how = describe_voice(language, *voice)
    heading = texts["forms"][form] + (f" ({how})" if how else "")
    return f"{speaker or texts['player']}: {' '.join(text.split())}\n{heading}:"


@cache
def _transcript(language: Language) -> str:
    rows = _texts(language)["examples"]
    return "".join(f"{_query(language, *row[:-1])} {row[-1]}\n\n" for row in rows)


def examples(model: Model, language: Language) -> list[int]:
    """The tokens that each retelling's prompt starts with."""
    template = model.template(language)
    encode = model.vocabulary.encode
    instruction = encode(_texts(language)["instruction"])
    return template.bare + instruction + template.after + encode(_transcript(language))


def speaker_and_voice(reader: Reader, request: Read) -> tuple[str, Voice]:
    """The speaker's name and the voice for a retelling. A group's players go by name. A solo
    player is “you”, unless the story calls them “I” or by their character's name.
    """
    opening = request.prompt.opening
    told = reader.voice(opening) if opening else Voice("second", "past")
    is_named = told.person == "third" and request.speaker and request.speaker in opening
    if is_named or not request.is_alone:
        return request.speaker, told._replace(person="third")
    return "", told if told.person == "first" else told._replace(person="second")


def retelling_of(
    model: Model,
    language: Language,
    text: str,
    intent: Intent,
    speaker: str,
    voice: Voice,
    watch: Watch | None,
) -> Retelling | None:
    """Set up a retelling to decode. None if the intent has none, or the context has no room."""
    if not (form := _FORMS.get(intent)):
        return None
    named = {"mood": (), "question": ("third" if speaker else "first",)}.get(form, voice)
    # An action is made to start with its player, so that it cannot become another's.
    subject = _texts(language)["subjects"].get(voice.person, speaker)
    lead = f" {subject}" if form == "action" and subject else ""
    encode = model.vocabulary.encode
    asked = _query(language, speaker, text, form, *named)
    tokens = examples(model, language) + encode(asked + lead)
    most = min(MAX_TOKENS, 2 * len(encode(f"{speaker} {text}")) + language.tokens(_SPARE_TOKENS))
    if len(tokens) + most > model.network.shape.context:
        return None
    prompt = BuiltPrompt(":", tokens, _SLOT, language, fresh=text, picked=speaker, lead=lead)
    prompt = prompt._replace(brief=Brief(person="" if form == "question" else voice.person))
    params = SamplingParams(method="plain", max_tokens=most)
    return Retelling(model.vocabulary, prompt, params, [], is_safe=watch.is_safe if watch else None)
