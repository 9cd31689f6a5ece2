"""An instruction-tuned model's chat template, as the tokens around one user's turn.

It is rendered once, with our own words alone. People's text is tokenized apart from it, with
special tokens turned off, so nothing that they type can close a turn.
"""

import json
from collections.abc import Iterable
from itertools import chain, cycle
from pathlib import Path
from typing import Any, NamedTuple

from engine.api.language import Language
from engine.model.checkpoint import Checkpoint
from engine.model.store import Store

_TURN = "\ue000"  # a private-use character, which stands for the user's turn
# Switches that some templates look for in the system turn. In SmolLM3's, they turn off reasoning
# and a preamble that holds today's date.
_SWITCHES = ("/no_think", "/system_override")
_ROOMY = 4096  # tokens of context


class ChatTemplate(NamedTuple):
    before: list[int]  # the system turn, the examples, and the start of the user's turn
    after: list[int]  # its end, and the start of the answer
    bare: list[int]  # stands in for `before`, where the answer is to be a report and no story


def load_chat_template(
    checkpoint: Checkpoint, language: Language, store: Store
) -> ChatTemplate | None:
    """None for a base model. Some of those ship a template, but never end a turn with it."""
    folder, settings = checkpoint.folder, checkpoint.folder / "tokenizer_config.json"
    in_settings = settings.exists() and json.loads(settings.read_bytes()).get("chat_template")
    if not in_settings and not (folder / "chat_template.jinja").exists():
        return None
    frames, name = language.story, f"template-{language.code}"
    inputs = frames, Path(__file__).read_bytes()
    parts = store.fetch(name, inputs, lambda: _render(checkpoint, frames))
    return ChatTemplate(*parts) if parts else None


def _render(checkpoint: Checkpoint, frames: dict[str, Any]) -> list[list[int]]:
    from jinja2 import TemplateError
    from transformers import AutoTokenizer  # takes seconds to import

    tokenizer: Any = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)

    def render(turns: Iterable[tuple[str, str]]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(tokenizer.apply_chat_template(messages, **options))

    def around(system: str, examples: list[list[str]]) -> list[list[int]]:
        switches = [each for each in _SWITCHES if each in tokenizer.get_chat_template()]
        first, *rest = zip(cycle(("user", "assistant")), [*chain(*examples), _TURN])
        try:
            text = render([("system", " ".join([system, *switches])), first, *rest])
        except TemplateError:  # it has no system turn
            text = render([("user", f"{system}\n\n{first[1]}"), *rest])
        return [tokenizer.encode(part, add_special_tokens=False) for part in text.split(_TURN)]

    # The examples take 900 tokens or more, which a short context needs for the story itself.
    is_roomy = checkpoint.config.get("max_position_embeddings", _ROOMY) >= _ROOMY
    before, after = around(frames["system"], frames["examples"] * is_roomy)
    ends = checkpoint.config.get("eos_token_id")
    is_tuned = set(ends if isinstance(ends, list) else [ends]).intersection(after)
    return [before, after, around(frames["reporter"], [])[0]] if is_tuned else []
