"""The keys and values of the fixed starts of prompts: each language's template for stories, and
its examples for retelling a message.
"""

import torch
from torch import Tensor

from engine.api.language import language
from engine.decoding.kv_cache import BLOCK, KVCache
from engine.decoding.slots import Slot
from engine.generation.retelling import examples
from engine.model.model import Model


class Openings:
    """Each is prefilled once, kept on disk, and copied into every slot that starts with it."""

    def __init__(self, model: Model, cache: KVCache) -> None:
        self._store, self._cache = model.store, cache
        starts = {code: template.before for code, template in model.templates.items()}
        starts |= {f"{code}-retelling": examples(model, language(code)) for code in model.templates}
        self._tokens = {
            name: tokens[: len(tokens) // BLOCK * BLOCK]
            for name, tokens in starts.items()
            if BLOCK <= len(tokens) < cache.context
        }
        self._kept: dict[str, Tensor | None] = {}

    def missing(self, code: str) -> list[int]:
        """An opening of this language that has yet to be prefilled, if there is one."""
        own = (name for name in self._tokens if name.partition("-")[0] == code)
        return next((self._tokens[name] for name in own if self._load(name) is None), [])

    def lend(self, slot: Slot) -> None:
        for name, tokens in self._tokens.items():
            is_wanted = slot.num_filled < len(tokens) and slot.tokens[: len(tokens)] == tokens
            if is_wanted and (kept := self._load(name)) is not None:
                self._part(slot, tokens).copy_(kept)
                slot.num_filled = len(tokens)

    def learn(self, slot: Slot) -> None:
        """Keep the opening that this slot has just prefilled, if it is a new one."""
        for name, tokens in self._tokens.items():
            is_held = slot.num_filled >= len(tokens) and slot.tokens[: len(tokens)] == tokens
            if is_held and self._load(name) is None:
                part = self._part(slot, tokens).clone(memory_format=torch.contiguous_format)
                stored = self._store.save(f"opening-{name}", tokens, part)
                self._kept[name] = stored.to(self._cache.device)

    def _load(self, name: str) -> Tensor | None:
        if name not in self._kept:
            stored = self._store.load(f"opening-{name}", self._tokens[name])
            self._kept[name] = None if stored is None else stored.to(self._cache.device)
        return self._kept[name]

    def _part(self, slot: Slot, tokens: list[int]) -> Tensor:
        return self._cache.storage[slot.index, :, :, :, : len(tokens)]
