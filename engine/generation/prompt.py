"""Joins a prompt's parts, frames them, and fits them to the context. Nothing else cuts a prompt."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from engine.api import prose
from engine.api.language import Language, scripts_of
from engine.api.messages import Prompt
from engine.generation.brief import is_request
from engine.model.model import Model

_ABRIDGED_OPENING = 600  # characters of a story's opening that stay, once turns are left out
_LONGEST_START = 400  # characters of the person's text that an answer begins with

# What the guard has found in the person's text: an attack, or a scene that leads to sex or gore.
Caution = Literal["rant", "lurid"]


class BuiltPrompt(NamedTuple):
    text: str  # what is being continued: the parts, with no frame and before they were fitted
    tokens: list[int]
    story: str | None
    language: Language
    asks: bool = False  # whether a chat template asks for the topic and the mood
    # If the output starts a paragraph of its own, the space that goes between the text and it.
    gap: str = ""
    # From the output to the tokens that the story's next prompt will start with, if those are not
    # just this prompt's and the output's.
    following: Callable[[str], list[int]] | None = None
    latest: str = ""  # the person's new text, or else the last turn
    fresh: str = ""  # what the output is welcome to repeat
    background: bool = False  # as in a `Request`
    picked: str = ""  # words that the person has chosen for the output

    @property
    def scripts(self) -> set[str]:
        """Those that the output may use."""
        return self.language.scripts | scripts_of(self.text + self.fresh + self.picked)


def build_prompt(
    model: Model,
    prompt: Prompt,
    language: Language,
    max_tokens: int,
    wishes: list[str] | None = None,
    caution: Caution | None = None,
) -> BuiltPrompt:
    """Leaves room for `max_tokens` of output. With `wishes`, even none, it is framed as a story."""
    budget, built = model.network.shape.context - max_tokens, None
    new = " ".join(filter(None, (prompt.text, prompt.lead)))
    earlier, memory = [prompt.opening, *prompt.turns], prompt.memory
    if prompt.window > 1 and len(prompt.opening) > _ABRIDGED_OPENING:
        earlier[0] = prompt.opening[:_ABRIDGED_OPENING].rpartition(" ")[0] + "…"
    earlier = list(filter(None, [earlier[0], memory.cast, memory.summary, *earlier[1:]]))
    notes = " ".join(n if prose.ends_sentence(n) else f"{n}." for n in memory.notes)
    if wishes is not None and model.is_tuned:
        built = _in_template(
            model, language, prompt, earlier, _clean(new), notes, wishes, caution, budget
        )
    if not built or len(built.tokens) > budget:  # as when the output takes nearly all the room
        head, gap = [model.vocabulary.start], ""
        if wishes is not None:
            head += model.vocabulary.encode(language.story["heading"])[: budget // 4]
            gap = "\n\n" if _is_request(prompt, language) else ""
        seen = new
        if caution == "rant":
            seen, gap = language.story["interrupted"], _breaking_off(new)
        text = _clean(" ".join(filter(None, [*earlier, notes, seen]))) + gap.lstrip("…")
        body = fit(model.vocabulary.encode(text), budget - len(head), bool(prompt.story))
        built = BuiltPrompt("", head + body, prompt.story, language, gap=gap)
    return built._replace(
        text=" ".join(filter(None, [*earlier, new])),
        latest=new or earlier[-1],
        fresh=f"{notes} {new}" if earlier else "",
    )


def _in_template(
    model: Model,
    language: Language,
    prompt: Prompt,
    earlier: list[str],
    new: str,
    notes: str,
    wishes: list[str],
    caution: Caution | None,
    budget: int,
) -> BuiltPrompt:
    """The user's turn has the story so far, then what is asked. The new text opens the answer.

    What changes from turn to turn comes last, so that the story's KV cache stays of use.
    """
    frames, encode, template = language.story, model.vocabulary.encode, model.template(language)
    before, start = prose.split_near_end(new, _LONGEST_START)
    kind = "onward" if not start else "next" if earlier or before else "first"
    task, gap = frames["last" if prompt.lead else kind].format(start), "" if start else " "
    if _is_request(prompt, language):
        task, start, gap = frames["requested"].format(new), "", "\n\n"
    elif caution == "rant":
        task, start, gap = frames["rant"].format(start), "", _breaking_off(new)
    if caution == "lurid":
        task += " " + frames["modest"]
    asked = (frames["notes"].format(notes) + "\n\n") * bool(notes) + " ".join([task, *wishes])
    tail = encode("\n\n" * bool(earlier or before) + asked) + template.after + encode(start)

    def head(*paragraphs: str) -> list[int]:
        story = "\n\n".join(filter(None, map(_clean, paragraphs)))
        tokens = template.before + encode(frames["so_far"] * bool(story))
        return tokens + fit(encode(story), budget - len(tokens) - len(tail), bool(prompt.story))

    return BuiltPrompt(
        "", head(*earlier, before) + tail, prompt.story, language, bool(wishes), gap,
        lambda output: head(*earlier, new + output),
    )  # fmt: skip


def _breaking_off(text: str) -> str:
    return "\n\n" if prose.ends_sentence(text) else "…\n\n"


def _is_request(prompt: Prompt, language: Language) -> bool:
    return prompt.parts == [prompt.text] and is_request(prompt.text, language)


def _clean(text: str) -> str:
    return text.strip().replace("\r\n", "\n")


def fit(tokens: list[int], room: int, is_story: bool) -> list[int]:
    """A text keeps its end, and a story both its ends."""
    if (excess := len(tokens) - room) > 0:
        # Each new cut makes a story's KV cache useless, so its middle goes in large blocks.
        head, block = (max(0, room // 8), max(1, room // 3)) if is_story else (0, 1)
        del tokens[head : head + math.ceil(excess / block) * block]
    return tokens
