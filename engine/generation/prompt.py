"""Joins a prompt's parts, frames them, and fits them to the context. Nothing else cuts a prompt."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from engine.api import prose
from engine.api.brief import Brief, Task
from engine.api.language import Language, scripts_of
from engine.api.memory import LORE_TOKENS, SETTING_TOKENS
from engine.api.messages import Prompt
from engine.generation.brief import break_off_gap, featured_lore, notes_of, task_prompt
from engine.model.model import Model
from engine.steering.guard import Caution
from engine.steering.history import History

_ABRIDGED_OPENING = 600  # characters of a story's opening that stay, once turns are left out
_MAX_START_LENGTH = 400  # characters of the person's text that an answer begins with
_WORD_LOOKBACK = 8  # tokens that the model sees, to tell whether a text stops in mid-word
_UNFINISHED = 0.6  # the probability of continuing, above which a word counts as unfinished


class BuiltPrompt(NamedTuple):
    text: str  # the text being continued: all the parts joined, before fitting and with no template
    tokens: list[int]
    story: str | None
    language: Language
    asks: bool = False  # whether a chat template asks for the topic and the mood
    # If the output starts its own paragraph, the separator between the text and the output.
    gap: str = ""
    # Maps the output to the tokens that the story's next prompt will start with. None if those are
    # just this prompt's tokens and the output's.
    following: Callable[[str], list[int]] | None = None
    latest: str = ""  # the user's new text, or else the last turn
    fresh: str = ""  # text that the output may repeat without being rewound
    background: bool = False  # see `Request.background`
    picked: str = ""  # words that the user chose for the output, such as their own bags'
    featured: str = ""  # lore that the output is to draw on
    lead: str = ""  # words that the engine supplies, which end the prompt and open the output
    lined: bool = False  # whether the output is verse, a list or a script, and may break its lines
    temperature: float = 1.0  # of the sampler, in story mode
    word_ending: int | None = None  # the output's first token, if the text stops in mid-word
    brief: Brief = Brief()
    histories: Mapping[str, History] = MappingProxyType({})  # each topic's use in the story
    note: str = ""  # the story's standing instruction
    caution: Caution | None = None  # the guard's reason not to follow the user's text, if any

    @property
    def scripts(self) -> set[str]:
        """The names of the scripts that the output may use."""
        return self.language.scripts | scripts_of(self.text + self.fresh + self.picked)

    @property
    def signs(self) -> list[str]:
        """The names of the `prose.SIGNS` that the output may use."""
        return [name for name, sign in prose.SIGNS.items() if sign in self.text + self.picked]

    @property
    def preface(self) -> str:
        """The text that comes before the output's first token."""
        return self.gap + self.lead

    @property
    def starts_line(self) -> bool:
        return bool(self.gap) or (self.lined and self.text.endswith("\n"))


def build_prompt(
    model: Model,
    prompt: Prompt,
    language: Language,
    max_tokens: int,
    instructions: list[str] | None = None,
    caution: Caution | None = None,
) -> BuiltPrompt:
    """Build a prompt that leaves room for `max_tokens`. `instructions` is None in plain mode."""
    budget = model.network.shape.context - max_tokens
    built = None
    prompt = _with_lore_truncated(model, prompt, language, budget)
    earlier = [prompt.opening, *prompt.turns]
    memory = prompt.memory
    if prompt.window > 1 and len(prompt.opening) > _ABRIDGED_OPENING:
        earlier[0] = prompt.opening[:_ABRIDGED_OPENING].rpartition(" ")[0] + "…"
    earlier = list(filter(None, [memory.setting, earlier[0], memory.summary, *earlier[1:]]))
    if instructions is not None and model.is_tuned:
        built = _in_template(model, language, prompt, earlier, instructions, caution, budget)
    if not built or len(built.tokens) > budget:  # as when the output takes nearly all the room
        built = _bare(model, language, prompt, earlier, instructions is not None, caution, budget)
    has_lines = prose.has_lines(prompt.text) and not built.gap
    return built._replace(
        text=" ".join(filter(None, [*earlier, prompt.text])),
        latest=prompt.text or earlier[-1],
        fresh=f"{notes_of(prompt)} {prompt.text}" if earlier else "",
        featured=featured_lore(prompt, caution),
        lined=has_lines or prompt.brief.task == Task.POEM,
    )


def _with_lore_truncated(model: Model, prompt: Prompt, language: Language, budget: int) -> Prompt:
    """Truncate the lore to its token budgets, which are smaller in a short context."""
    memory = prompt.memory
    setting = _cut(model, [memory.setting], min(language.tokens(SETTING_TOKENS), budget // 4))
    lore = _cut(model, memory.lore, min(language.tokens(LORE_TOKENS), budget // 6))
    return replace(prompt, memory=replace(memory, setting="".join(setting), lore=lore))


def _cut(model: Model, texts: list[str], room: int) -> list[str]:
    """Keep leading texts up to `room` tokens. The last one kept may lose its later sentences."""
    kept: list[str] = []
    for text in filter(None, texts):
        tokens = model.vocabulary.encode(text)
        if len(tokens) > room:
            sentences = prose.sentences(model.vocabulary.decode(tokens[:room]))
            whole = sentences[:-1] or ([] if kept else sentences)
            return [*kept, " ".join(whole)] if whole else kept
        kept.append(text)
        room -= len(tokens)
    return kept


def _bare(
    model: Model,
    language: Language,
    prompt: Prompt,
    earlier: list[str],
    is_story: bool,
    caution: Caution | None,
    budget: int,
) -> BuiltPrompt:
    """Build a prompt with no chat template: just the text, for the model to continue."""
    head = [model.vocabulary.start]
    seen = prompt.text
    gap = ""
    if is_story:
        head += model.vocabulary.encode(language.story["heading"])[: budget // 4]
    if caution == "rant":
        seen, gap = language.story["interrupted"], break_off_gap(prompt.text)
    is_ending = prompt.brief.task == Task.ENDING and language.last_words
    lead = f" {language.last_words}" if is_ending and not gap else ""
    text = _clean(" ".join(filter(None, [*earlier, notes_of(prompt), seen])))
    text += lead + (gap.lstrip("…") or _last_line_break(prompt.text))
    body = fit(model.vocabulary.encode(text), budget - len(head), bool(prompt.story))
    return BuiltPrompt("", head + body, prompt.story, language, gap=gap, lead=lead)


def _in_template(
    model: Model,
    language: Language,
    prompt: Prompt,
    earlier: list[str],
    instructions: list[str],
    caution: Caution | None,
    budget: int,
) -> BuiltPrompt:
    """Build a chat prompt. The user turn has the story and task, and the new text opens the reply.

    What changes from turn to turn comes last, so that the story's KV cache can be reused.
    """
    encode = model.vocabulary.encode
    template = model.template(language)
    new = _clean(prompt.text)
    before, line = prose.split_near_end(new, _MAX_START_LENGTH)
    has_story = bool(earlier or before)
    asked, start, gap, lead = task_prompt(language, prompt, line, has_story, caution)
    if lead and prompt.brief.task != Task.TALE:
        gap, lead = "", f" {lead}"  # the output's first token then follows a word, as after a line
    start += "" if gap else _last_line_break(prompt.text)
    separator = "\n\n" if has_story else ""
    tail = encode(separator + " ".join([asked, *instructions])) + template.after + encode(start)

    def head(*paragraphs: str) -> list[int]:
        story = "\n\n".join(filter(None, map(_clean, paragraphs)))
        tokens = template.before + encode(language.story["so_far"] if story else "")
        return tokens + fit(encode(story), budget - len(tokens) - len(tail), bool(prompt.story))

    def following(output: str) -> list[int]:
        is_aside = prompt.brief.task in (Task.ANSWER, Task.IDEA, Task.POEM)
        return head(*earlier) if is_aside else head(*earlier, new + output)

    tokens = head(*earlier, before) + tail
    return BuiltPrompt("", tokens, prompt.story, language, gap=gap, following=following, lead=lead)


def word_ending(model: Model, text: str) -> int | None:
    """The token that continues the text's last word, or None if that word is whole.

    The model is run with no chat template. Inside one, it has just seen the text between quotation
    marks, and so takes the last word for a whole one.
    """
    if not text[-1:].isalpha() or prose.WORD.findall(text[-200:])[-1].istitle():
        return None  # “Dev” is a whole name, though a model would go on to “Devon”
    tokens = model.vocabulary.encode_text(text[-200:], _WORD_LOOKBACK + 1)
    (logits,) = model.next_logits([tokens])
    tails = logits.softmax(0).cpu() * model.vocabulary.word_tails
    return int(tails.argmax()) if tails.sum() > _UNFINISHED else None


def _last_line_break(text: str) -> str:
    """The trailing line break to keep: verse keeps its own, and prose does not."""
    return "\n" if text.endswith("\n") and prose.has_lines(text) else ""


def _clean(text: str) -> str:
    return text.strip().replace("\r\n", "\n")


def fit(tokens: list[int], room: int, is_story: bool) -> list[int]:
    """Truncate tokens in place to `room`. A story keeps both ends, and any other text its end."""
    if (excess := len(tokens) - room) > 0:
        # Each new cut makes a story's KV cache useless, so its middle goes in large blocks.
        head, block = (max(0, room // 8), max(1, room // 3)) if is_story else (0, 1)
        del tokens[head : head + math.ceil(excess / block) * block]
    return tokens
