"""Joins a prompt's parts, and fits them to the model's context. No other code cuts a prompt."""

import math
from typing import NamedTuple

from engine.api.messages import Prompt
from engine.model.model import Model

_ABRIDGED_OPENING = 600  # characters of a story's opening that stay, once turns are left out


class BuiltPrompt(NamedTuple):
    text: str  # before it was fitted
    tokens: list[int]
    story: str | None


def build_prompt(model: Model, prompt: Prompt, max_tokens: int) -> BuiltPrompt:
    """Leaves room for `max_tokens` of output. A text keeps its end, and a story both its ends."""
    parts = prompt.parts
    if prompt.abridged and len(prompt.opening) > _ABRIDGED_OPENING:
        parts[0] = prompt.opening[:_ABRIDGED_OPENING].rpartition(" ")[0] + "…"
    text = " ".join(parts)
    vocabulary, budget = model.vocabulary, model.network.shape.context - max_tokens
    tokens = [vocabulary.start, *vocabulary.encode(text.strip().replace("\r\n", "\n"))]
    if (excess := len(tokens) - budget) > 0:
        # Each new cut makes a story's KV cache useless, so its middle goes in large blocks.
        head, block = (max(1, budget // 8), max(1, budget // 3)) if prompt.story else (1, 1)
        del tokens[head : head + math.ceil(excess / block) * block]
    return BuiltPrompt(text, tokens, prompt.story)
