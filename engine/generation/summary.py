"""Has an instruction-tuned model report on a story: its summary, its cast and its goal."""

import re

from engine.api import prose
from engine.api.language import Language
from engine.api.messages import Summarize
from engine.api.params import SamplingParams
from engine.generation.brief import notes_of
from engine.generation.passage import Passage
from engine.generation.prompt import BuiltPrompt, fit
from engine.generation.repetition import Repetition
from engine.generation.rules import FORBIDDEN, GREEDY, TokenRules
from engine.steering.guard import Watch
from engine.steering.judge import contradicts
from engine.steering.steering import Steering

_TOKENS = {"summary": 200, "cast": 140, "goal": 40}


class Digest(Passage):
    """A report on a story, decoded greedily, since it must not invent."""

    MAY_END_FROM = END_SLOPE = 0.0
    MUST_END_FROM = 0.9
    SAMPLING = GREEDY

    def rules(self) -> TokenRules:
        rules = super().rules()
        return rules if rules.line_breaks == FORBIDDEN else rules._replace(line_breaks=0.0)


class OneSentence(Digest):
    MUST_END_FROM = 0.0


def digests(steering: Steering, request: Summarize, language: Language) -> dict[str, Digest]:
    """A passage to decode for each part that the request asks for. A base model gets none."""
    model = steering.model
    if not model.is_tuned:
        return {}
    prompt = request.prompt
    memory = prompt.memory
    frames = language.story
    template = model.template(language)
    encode = model.vocabulary.encode
    told = "\n\n".join(filter(None, [memory.summary or prompt.opening, *prompt.turns]))
    told = frames["so_far"] + told
    facts = "\n\n" + frames["notes"].format(notes_of(prompt)) if memory.notes else ""
    story = encode(told)
    watch = Watch(steering.guard, language) if steering.guard else None
    pinned = [sentence for fact in memory.notes for sentence in prose.sentences(fact)]

    def is_fit(before: str, sentence: str) -> bool:
        """Reject a sentence that is unsafe or contradicts a note, which outranks the story."""
        related = (fact for fact in pinned if _shares_a_word(fact, sentence, language))
        if any(contradicts(model, fact, sentence.strip()) for fact in related):
            return False
        return not watch or watch.is_safe(before, sentence)

    made = {}
    for part in request.parts:
        task, start = frames["digests"][part]
        tokens = language.tokens(_TOKENS[part])
        tail = encode(f"{facts}\n\n{task}") + template.after + encode(start)
        room = model.network.shape.context - tokens - len(template.bare) - len(tail)
        whole = template.bare + fit(list(story), room, is_story=True) + tail
        built = BuiltPrompt(
            start, whole, "digests", language, fresh=told + facts, background=request.background
        )
        params = SamplingParams(method="plain", max_tokens=tokens)
        kind = OneSentence if part == "goal" else Digest
        repetition = Repetition("", "", [], language)
        made[part] = kind(model.vocabulary, built, params, [], 0, is_fit, repetition)
    return made


def _shares_a_word(fact: str, sentence: str, language: Language) -> bool:
    """Whether a fact and a sentence share a word root. Short words count only if they are names."""
    fact = re.sub(rf"^(?:{language.articles})\b", "", fact, flags=re.IGNORECASE)
    first, second = (
        {language.root(w) for w in prose.WORD.findall(text) if len(w) > 3 or w.istitle()}
        for text in (fact, sentence)
    )
    return bool(first & second)
