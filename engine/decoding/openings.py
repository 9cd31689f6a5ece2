"""The keys and values of each language's template, which all of its stories open with."""

import torch
from torch import Tensor

from engine.decoding.kv_cache import BLOCK, KVCache
from engine.decoding.slots import Slot
from engine.model.model import Model


class Openings:
    """Each is prefilled once, kept on disk, and copied into every slot that starts with it."""

    def __init__(self, model: Model, cache: KVCache) -> None:
        self._store, self._cache = model.store, cache
        self._tokens = {
            code: template.before[: len(template.before) // BLOCK * BLOCK]
            for code, template in model.templates.items()
            if BLOCK <= len(template.before) < cache.context
        }
        self._kept: dict[str, Tensor | None] = {}

    def missing(self, code: str) -> list[int]:
        """A language's opening, if it has yet to be prefilled."""
        return self._tokens[code] if code in self._tokens and self._load(code) is None else []

    def lend(self, slot: Slot) -> None:
        for code, tokens in self._tokens.items():
            is_wanted = slot.num_filled < len(tokens) and slot.tokens[: len(tokens)] == tokens
            if is_wanted and (kept := self._load(code)) is not None:
                self._part(slot, tokens).copy_(kept)
                slot.num_filled = len(tokens)

    def learn(self, slot: Slot) -> None:
        """Keep the opening that this slot has just prefilled, if it is a new one."""
        for code, tokens in self._tokens.items():
            is_held = slot.num_filled >= len(tokens) and slot.tokens[: len(tokens)] == tokens
            if is_held and self._load(code) is None:
                part = self._part(slot, tokens).clone(memory_format=torch.contiguous_format)
                stored = self._store.save(f"opening-{code}", tokens, part)
                self._kept[code] = stored.to(self._cache.device)

    def _load(self, code: str) -> Tensor | None:
        if code not in self._kept:
            stored = self._store.load(f"opening-{code}", self._tokens[code])
            self._kept[code] = None if stored is None else stored.to(self._cache.device)
        return self._kept[code]

    def _part(self, slot: Slot, tokens: list[int]) -> Tensor:
        return self._cache.storage[slot.index, :, :, :, : len(tokens)]
