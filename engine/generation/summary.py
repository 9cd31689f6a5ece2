"""Has an instruction-tuned model sum up the turns that leave a long story's view."""

from dataclasses import replace

from engine.api.language import Language
from engine.api.messages import Prompt
from engine.api.params import SamplingParams
from engine.generation.passage import Passage
from engine.generation.prompt import BuiltPrompt, fit
from engine.generation.repetition import Repetition
from engine.generation.rules import FORBIDDEN, TokenRules
from engine.generation.sequence import StepOutput
from engine.steering.guard import Watch
from engine.steering.steering import Steering

_TOKENS = {"summary": 200, "cast": 140}


class Digest(Passage):
    """Takes the likeliest token, since it is to report and not to invent."""

    MAY_END, HASTE, ENOUGH = 0.0, 0.0, 0.9

    def rules(self) -> TokenRules:
        rules = super().rules()
        return rules if rules.line_breaks == FORBIDDEN else rules._replace(line_breaks=0.0)

    def candidates(self, step: StepOutput) -> list[int]:
        return super().candidates(step)[:1]


def digests(
    steering: Steering, prompt: Prompt, language: Language, *, background: bool
) -> list[Digest]:
    """The new summary and the new cast, still to be decoded. A base model can write neither."""
    model, params, made = steering.model, SamplingParams(method="plain"), []
    frames, encode, memory = language.story, model.vocabulary.encode, prompt.memory
    if not model.is_tuned:
        return []
    template, guard = model.template(language), steering.guard_in(language)
    known = [memory.cast, memory.summary] if memory.summary else [prompt.opening]
    told = frames["so_far"] + "\n\n".join(filter(None, [*known, *prompt.turns]))
    story = encode(told)
    for kind, in_english in _TOKENS.items():
        (task, start), tokens = frames["digests"][kind], language.tokens(in_english)
        tail = encode("\n\n" + task) + template.after + encode(start)
        room = model.network.shape.context - tokens - len(template.bare) - len(tail)
        whole = template.bare + fit(list(story), room, is_story=True) + tail
        built = BuiltPrompt(start, whole, "digests", language, fresh=told, background=background)
        is_safe = Watch(guard, "").is_safe if guard else None
        limited, repetition = replace(params, max_tokens=tokens), Repetition("", "", [], language)
        made.append(Digest(model.vocabulary, built, limited, [], 0, is_safe, repetition))
    return made
