"""How each kind of request is served: what it prepares and decodes, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from engine.api import messages
from engine.api.detection import likeliest
from engine.api.errors import InputError
from engine.api.language import Language, language
from engine.api.messages import Chunk, Define, Definition, Done, Explain, Failed, Result, Write
from engine.api.params import SamplingParams
from engine.api.topics import builtin_bags, lookalikes, new_mood, new_subjects
from engine.generation.samples import AttributeFactories, best_passage, build_passages, prompt_for
from engine.generation.sequence import Sequence
from engine.generation.summary import digests
from engine.serving.explaining import explanation, replays
from engine.serving.listing import Lister, Pausing
from engine.steering.plan import Plan
from engine.steering.steering import Steering

R = TypeVar("R", bound=messages.AnyRequest, covariant=True)
Preparation = Generator[list[Sequence] | None, None, list[Sequence]]


@dataclass
class _Task(ABC, Generic[R]):
    request: R
    steering: Steering
    lister: Lister

    @abstractmethod
    def prepare(self) -> Preparation:
        """Returns the sequences to decode."""

    @abstractmethod
    def result(self, seconds: float) -> Result:
        """Once they have finished, in this time."""

    def chunks(self) -> list[Chunk]:
        """The text that has become final since the last call."""
        return []

    @cached_property
    def language(self) -> Language:
        request, offered = self.request, self.steering.model.languages
        text = "" if isinstance(request, Define) else " ".join(request.prompt.parts)
        if (code := request.params.language or likeliest(text, offered)) not in offered:
            raise InputError(messages.NOT_OFFERED)
        return language(code)

    @cached_property
    def params(self) -> SamplingParams:
        return replace(self.request.params, language=self.language.code)

    def _list_subjects(self) -> Pausing[dict[str, list[str]]]:
        params, listed = self.request.params, {}
        for name in new_subjects(params.topic_parts, params.bags or ()):
            listed[name] = yield from self.lister.words(name, self.language)
        return listed

    def _list_mood(self) -> Pausing[list[str]]:
        """Empty for a head's class. Planning then refuses a mood that the model does not know."""
        name = new_mood(self.request.params.sentiment, self.steering.sentiments)
        return (yield from self.lister.words(name, self.language, is_mood=True)) if name else []

    def _plan(self) -> Pausing[Plan]:
        listed = yield from self._list_subjects()
        for name in (name for name, words in listed.items() if not words):
            near = " or ".join(lookalikes(name, builtin_bags(), 0.6))
            hint = f"Did you mean {near}?" if near else "Try another word for it."
            raise InputError(f"There is no topic or known subject called “{name}”. {hint}")
        mood = yield from self._list_mood()
        return (yield from self.steering.plan(self.params, listed, mood))


Task = _Task[messages.AnyRequest]


@dataclass
class WriteTask(_Task[Write]):
    custom: AttributeFactories = ()
    _sent = 0  # characters

    def prepare(self) -> Preparation:
        self.plan = plan = yield from self._plan()
        prompt = prompt_for(self.steering, self.request.prompt, plan)
        prompt = prompt._replace(background=self.request.background)
        self.passages = build_passages(self.steering, plan, prompt, self.custom)
        return list(self.passages)

    def chunks(self) -> list[Chunk]:
        """Of several samples, nothing is shown until the best is known."""
        if len(self.passages) > 1 and all(each.finished for each in self.passages):
            self.passages = [best_passage(self.steering.model, self.plan, self.passages)]
        if len(self.passages) > 1 or len(text := self.passages[0].text) == self._sent:
            return []
        offset, self._sent = self._sent, len(text)
        return [Chunk(self.request.id, offset, text[offset:])]

    def result(self, seconds: float) -> Result:
        (best,) = self.passages
        if best.refused:
            return Failed(self.request.id, messages.REFUSAL)
        share = best.num_gradient_steps / best.num_steps
        return Done(self.request.id, best.text, len(best.output), seconds, share)


class ExplainTask(_Task[Explain]):
    def prepare(self) -> Preparation:
        if self.request.params.method == "paper":
            raise InputError("Texts by the method paper cannot be explained.")
        self.replays = replays(self.steering, (yield from self._plan()), self.request)
        return list(self.replays)

    def result(self, seconds: float) -> Result:
        return explanation(self.request.id, self.steering.model.vocabulary, *self.replays)


class SummarizeTask(_Task[messages.Summarize]):
    def prepare(self) -> Preparation:
        self.digests = digests(
            self.steering, self.request.prompt, self.language, background=self.request.background
        )
        for digest in self.digests:  # one at a time, since they take room from people's texts
            yield [digest]
        return []

    def result(self, seconds: float) -> Result:
        summary, cast = [" ".join(each.text.split()) for each in self.digests] or ["", ""]
        return messages.Summary(self.request.id, summary, cast)


class DefineTask(_Task[Define]):
    def prepare(self) -> Preparation:
        self.listed = yield from self._list_subjects()
        if all(self.listed.values()):  # the offsets are cached now, while the person is typing
            mood = yield from self._list_mood()
            yield from self.steering.plan(self.params, self.listed, mood)
        return []

    def result(self, seconds: float) -> Result:
        return Definition(self.request.id, self.listed)
