"""Hands out the cache's slots, and keeps stories' text in free ones from turn to turn."""

from dataclasses import dataclass, field

from engine.decoding.kv_cache import BLOCK, KVCache

STORY_BYTES = 2**30


@dataclass(eq=False)
class Slot:
    index: int
    story: str | None = None
    tokens: list[int] = field(default_factory=list)  # prompt tokens to prefill without steering
    num_filled: int = 0  # how many of those have been prefilled

    @property
    def num_pending(self) -> int:
        return len(self.tokens) - self.num_filled

    def retarget(self, tokens: list[int]) -> None:
        """Prefix caching: keep the whole blocks that `tokens` starts with, and prefill the rest."""
        pairs = enumerate(zip(self.tokens[: self.num_filled], tokens, strict=False))
        same = next((index for index, (a, b) in pairs if a != b), min(self.num_filled, len(tokens)))
        self.tokens, self.num_filled = tokens, same // BLOCK * BLOCK


class Slots:
    """Only what was prefilled without steering is kept, so no turn inherits another's."""

    def __init__(self, cache: KVCache, count: int, budget: int = STORY_BYTES) -> None:
        self._cache, self._budget = cache, budget
        self.all = [Slot(index) for index in range(count)]
        self.free = list(self.all)  # the longest unused first

    def take(self, story: str | None, tokens: list[int]) -> Slot:
        """The story's own slot, or else the first empty one, or else the longest unused."""
        own = [slot for slot in self.free if story and slot.story == story]
        empty = sorted((slot for slot in self.free if not slot.story), key=lambda slot: slot.index)
        slot = (own or empty or self.free)[0]
        self.free.remove(slot)
        if not own:
            self._empty(slot)
        slot.story = story
        slot.retarget(tokens)
        return slot

    def release(self, slot: Slot, tokens: list[int]) -> None:
        """`tokens` is how the story's next turn is expected to start."""
        self.free.append(slot)
        if slot.story:
            slot.retarget(tokens[: min(len(tokens), self._cache.context - 1) // BLOCK * BLOCK])
        else:
            self._empty(slot)
        room = self._budget // self._cache.token_bytes
        for each in reversed(self.free):
            room -= len(each.tokens)
            if room < 0 and each.story:
                self._empty(each)

    def _empty(self, slot: Slot) -> None:
        if slot.tokens:
            self._cache.clear(slot.index)
        slot.story, slot.tokens, slot.num_filled = None, [], 0
