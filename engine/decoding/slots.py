"""Hands out the cache's slots, and keeps stories' text in free ones from turn to turn."""

from bisect import bisect_left
from dataclasses import dataclass, field

from engine.decoding.kv_cache import BLOCK, KVCache


@dataclass(eq=False)
class Slot:
    index: int
    story: str | None = None
    tokens: list[int] = field(default_factory=list)  # prompt tokens to prefill without steering
    num_filled: int = 0  # how many of those have been prefilled
    extent: int = 0  # the most tokens that it has had room for since its memory was given back

    @property
    def num_pending(self) -> int:
        return len(self.tokens) - self.num_filled

    def holds(self, tokens: list[int]) -> int:
        """How much of the start of `tokens` it has prefilled, in whole blocks."""
        ends = range(BLOCK, self.num_filled + 1, BLOCK)
        return BLOCK * bisect_left(ends, True, key=lambda end: self.tokens[:end] != tokens[:end])

    def retarget(self, tokens: list[int]) -> None:
        self.tokens, self.num_filled = tokens, self.holds(tokens)


class Slots:
    """Prefix caching. Only what was prefilled without steering is kept, so no text inherits
    another's perturbation.
    """

    def __init__(self, cache: KVCache, count: int, budget: int) -> None:
        """`budget` is the tokens that all may hold."""
        self._cache, self._budget = cache, budget
        self.all = [Slot(index) for index in range(count)]
        self.free = list(self.all)  # the longest unused first

    def has_room(self, extents: list[int]) -> bool:
        """For texts of so many tokens each. Kept stories give way, and a lone request fits."""
        taken = sum(slot.extent for slot in self.all if slot not in self.free)
        return len(extents) <= len(self.free) and (
            not taken or taken + sum(extents) <= self._budget
        )

    def take(self, story: str | None, tokens: list[int], extent: int) -> Slot:
        """The story's own slot, or else the first with no story, or else the longest unused."""
        own = [slot for slot in self.free if story and slot.story == story]
        spare = sorted((slot for slot in self.free if not slot.story), key=lambda slot: slot.index)
        slot = (own or spare or self.free)[0]
        self.free.remove(slot)
        slot.story, slot.extent = story, max(slot.extent, extent)
        slot.retarget(tokens)
        for kept in self.free:
            if kept.story and sum(each.extent for each in self.all) > self._budget:
                self._empty(kept)
        return slot

    def borrow_prefix(self, slot: Slot) -> None:
        """Copy whatever another slot has prefilled of this one's prompt."""
        if slot.num_pending >= BLOCK:
            donor = max(self.all, key=lambda each: each.holds(slot.tokens))
            if (end := donor.holds(slot.tokens)) > slot.num_filled:
                self._cache.copy(donor.index, slot.index, slice(slot.num_filled, end))
                slot.num_filled = end

    def move_to_front(self, slots: list[Slot], size: int) -> None:
        """Swap these into the first `size` places, so that kept stories widen no padded batch."""
        others = (slot for slot in self.all[:size] if slot not in slots)
        for slot, other in zip([s for s in slots if s.index >= size], others, strict=False):
            self._cache.swap(slot.index, other.index)
            slot.index, other.index = other.index, slot.index
        self.all.sort(key=lambda slot: slot.index)

    def spoil(self, slot: Slot) -> None:
        """Drop all that it holds. Even masked, a number that is not finite ruins attention."""
        self._cache.clear(slot.index)
        slot.story, slot.tokens, slot.num_filled = None, [], 0

    def release(self, slot: Slot, tokens: list[int]) -> None:
        """`tokens` is how the story's next turn is expected to start."""
        if slot.story:
            slot.retarget(tokens[: min(len(tokens), self._cache.context - 1) // BLOCK * BLOCK])
        else:
            self._empty(slot)
        self.free.append(slot)

    def _empty(self, slot: Slot) -> None:
        self._cache.clear(slot.index)
        slot.story, slot.tokens, slot.num_filled, slot.extent = None, [], 0, 0
