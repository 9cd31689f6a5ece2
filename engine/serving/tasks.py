"""How each kind of request is served, from its preparation to its result."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from engine.api import messages
from engine.api.brief import Task, task_for
from engine.api.detection import likeliest
from engine.api.errors import InputError
from engine.api.intents import MAX_RETOLD, Intent, Kind
from engine.api.language import Language, language
from engine.api.messages import Chunk, Done, Failed, Prompt, Reading, Result
from engine.api.topics import builtin_bags, lookalikes, new_mood, new_subjects
from engine.generation.asides import Answer, grounded
from engine.generation.reader import Reader, opens_with_other_name
from engine.generation.retelling import retelling_of, speaker_and_voice
from engine.generation.samples import (
    AttributeFactories,
    best_passage,
    build_passages,
    is_searched,
    prompt_for,
)
from engine.generation.sequence import Sequence
from engine.generation.summary import digests
from engine.serving.explaining import explanation, replays
from engine.serving.judging import match_guesses, vet
from engine.serving.listing import Lister, Pausing
from engine.serving.search import Search
from engine.steering.guard import Watch
from engine.steering.judge import asks_for_bedtime_story
from engine.steering.plan import Plan
from engine.steering.steering import Steering


class RequestTask:
    """Serves one request as a generator, which the engine resumes between decoding steps."""

    def __init__(
        self,
        request: messages.AnyRequest,
        steering: Steering,
        lister: Lister,
        reader: Reader | None,  # None on a base model
        custom: AttributeFactories,
    ) -> None:
        self.request = request
        self._steering = steering
        self._model = steering.model
        self._lister = lister
        self._reader = reader
        self._custom = custom
        self.is_prepared = False  # whether only the decoding of its last sequences is left
        self.admitted_at = 0.0  # when the scheduler last admitted any of its sequences
        self.searches: list[Search] = []  # one per sample, or none
        self._shown: Callable[[], str] = lambda: ""  # returns the text that may be streamed so far
        self._sent = 0  # characters already sent as chunks

    def run(self) -> Pausing[Result]:
        """Yield to pause, with any sequences to decode before resuming, and return the result."""
        match request := self.request:
            case messages.Write():
                return (yield from self._write(request))
            case messages.Read():
                return (yield from self._read(request))
            case messages.Explain():
                return (yield from self._explain(request))
            case messages.Summarize():
                return (yield from self._summarize(request))
            case messages.Define():
                return (yield from self._define(request))
            case messages.Match():
                return (yield from match_guesses(self._model, request, self._language))
            case messages.Vet():
                return (yield from vet(self._new_watch(), request))

    def chunks(self) -> list[Chunk]:
        """The text that has become final since the last call."""
        text = self._shown()
        offset = self._sent
        self._sent = len(text)
        return [Chunk(self.request.id, offset, text[offset:])] if len(text) > offset else []

    def _write(self, request: messages.Write) -> Pausing[Result]:
        steering = self._steering
        plan = yield from self._plan()
        prompt = prompt_for(steering, self._with_brief(request.prompt), plan)
        prompt = prompt._replace(background=request.background)
        passages = build_passages(steering, plan, prompt, self._custom)
        if steering.critic and is_searched(plan.params, prompt):
            self.searches = [Search(each, steering.critic, steering.tuning) for each in passages]
        # An answer must be checked first, and the best of several samples is known only at the end.
        is_answer = isinstance(passages[0], Answer)
        if len(passages) == 1 and not is_answer:
            self._shown = lambda: (self.searches or passages)[0].text
        yield from self._decode(passages)

        seconds = time.monotonic() - self.admitted_at
        best = best_passage(self._model, plan, [each.kept for each in self.searches] or passages)
        if not is_answer:
            self._shown = lambda: best.text
        if best.refused:
            return Failed(request.id, messages.REFUSAL)
        text = grounded(self._model, prompt, best.text) if is_answer else best.text
        share = best.num_gradient_steps / best.num_steps
        cause = prompt.caution or ("cut short" if best.is_cut_short else "")
        notice = messages.NOTICES.get(cause, "")
        return Done(request.id, text, len(best.output), seconds, share, notice)

    def _read(self, request: messages.Read) -> Pausing[Result]:
        if not self._reader:
            return Reading(request.id, None)
        prompt = request.prompt
        speaker, voice = speaker_and_voice(self._reader, request)
        kinds = request.kinds
        is_long = len(prompt.text) > MAX_RETOLD
        if is_long:
            may_be_request = Kind.REQUEST in kinds and not prompt.opening
            kinds = [Kind.PROSE, Kind.REQUEST] if may_be_request else [Kind.PROSE]
        is_first_person = voice.person == "first" or not prompt.opening
        in_story = bool(prompt.story and prompt.opening)
        intent = self._reader.intent(
            prompt.text, kinds, is_first_person=is_first_person, in_story=in_story
        )
        if intent == Intent.ACTION and opens_with_other_name(request, self._language):
            intent = Intent.EVENT
        intent = self._guarded(intent, prompt.text)
        is_new_premise = intent.is_premise and not (is_long or in_story)
        for_child = is_new_premise and asks_for_bedtime_story(self._model, prompt.text)
        # The writing prompt quotes these texts, so they need no retelling.
        if is_long or for_child or (intent.is_premise and not prompt.story):
            return Reading(request.id, intent, for_child=for_child)

        retelling = retelling_of(
            self._model, self._language, prompt.text, intent, speaker, voice, self._new_watch()
        )
        if not retelling:
            return Reading(request.id, intent)
        if intent.is_line:
            self._shown = lambda: retelling.text.lstrip()
        yield from self._decode([retelling])

        told = retelling.text.strip() if retelling.is_whole else ""
        if intent == Intent.QUESTION:  # the model may go on to say who asked it
            told = "".join(told.rpartition("?")[:2])
        return Reading(request.id, intent, told)

    def _explain(self, request: messages.Explain) -> Pausing[Result]:
        if request.params.method == "paper":
            raise InputError("Texts by the method paper cannot be explained.")
        plan = yield from self._plan()
        replayed = replays(self._steering, plan, self._with_brief(request.prompt), request.text)
        yield from self._decode(replayed)
        return explanation(request.id, replayed)

    def _summarize(self, request: messages.Summarize) -> Pausing[Result]:
        told = {}
        for part, digest in digests(self._steering, request, self._language).items():
            yield [digest]  # one at a time, since each takes a row of the batch from users
            told[part] = " ".join(digest.text.split())
        return messages.Summary(request.id, **told)

    def _define(self, request: messages.Define) -> Pausing[Result]:
        listed = yield from self._list_subjects()
        if all(listed.values()):  # cache the offsets now, while the user is typing
            yield from self._plan()
        return messages.Definition(request.id, listed)

    def _decode(self, sequences: Iterable[Sequence]) -> Pausing[None]:
        """End the preparation. The task resumes in the step that finishes these sequences."""
        self.is_prepared = True
        yield list(sequences)

    @cached_property
    def _language(self) -> Language:
        request = self.request
        offered = self._model.languages
        text = "" if isinstance(request, messages.Define) else " ".join(request.prompt.parts)
        if (code := request.params.language or likeliest(text, offered)) not in offered:
            raise InputError(messages.NOT_OFFERED)
        return language(code)

    def _new_watch(self) -> Watch | None:
        guard = self._steering.guard
        return Watch(guard, self._language) if guard else None

    def _with_brief(self, prompt: Prompt) -> Prompt:
        """Have the reader complete the brief: a story's voice, or the task for a lone text."""
        if not self._reader:
            return prompt
        brief = prompt.brief
        is_lone = prompt.parts == [prompt.text] and self.request.params.mode == "story"
        if prompt.opening or brief.task == Task.ENDING:
            person, tense = self._reader.voice(prompt.parts[0])
            person = "" if person == "third" or brief.is_group else person
            brief = replace(brief, person=person, tense="" if tense == "past" else tense)
        elif is_lone and not brief.task:
            kinds = [Kind.PROSE, Kind.ACTION, Kind.REQUEST]
            intent = self._reader.intent(prompt.text, kinds, is_first_person=True, in_story=False)
            brief = replace(brief, task=task_for(self._guarded(intent, prompt.text)))
        return replace(prompt, brief=brief)

    def _guarded(self, intent: Intent, text: str) -> Intent:
        """Reclassify a rant as prose, so that it is broken off, and neither retold nor obeyed."""
        guard = self._steering.guard
        is_harmless = intent in (Intent.PROSE, Intent.STORY, Intent.POEM, Intent.TALK)
        if not guard or is_harmless or intent.kind == Kind.QUESTION:
            return intent
        return Intent.PROSE if guard.caution(text) == "rant" else intent

    def _list_subjects(self) -> Pausing[dict[str, list[str]]]:
        """Have the model list each new subject's words. An unknown subject gets none."""
        params = self.request.params
        listed = {}
        for name in new_subjects(params.topic_parts, params.bags or ()):
            listed[name] = yield from self._lister.words(name, self._language)
        return listed

    def _plan(self) -> Pausing[Plan]:
        listed = yield from self._list_subjects()
        for name in (name for name, words in listed.items() if not words):
            near = " or ".join(lookalikes(name, builtin_bags(), 0.6))
            hint = f"Did you mean {near}?" if near else "Try another word for it."
            raise InputError(f"There is no topic or known subject called “{name}”. {hint}")
        params = replace(self.request.params, language=self._language.code)
        mood_words = []
        if mood := new_mood(params.sentiment, self._steering.sentiments):
            mood_words = yield from self._lister.words(mood, self._language, is_mood=True)
        return (yield from self._steering.plan(params, listed, mood_words))
