"""Hands out the cache's slots, and keeps stories' text in free ones from turn to turn."""

from dataclasses import dataclass, field

from engine.cache import BLOCK, Cache

STORY_BYTES = 2**30


@dataclass(eq=False)
class Slot:
    index: int
    story: str | None = None
    tokens: list[int] = field(default_factory=list)  # what it is to hold, read unsteered
    read: int = 0  # how many of those it holds

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.read

    def aim(self, tokens: list[int]) -> None:
        """Keep the whole blocks that `tokens` starts with, and leave the rest to be read."""
        pairs = enumerate(zip(self.tokens[: self.read], tokens, strict=False))
        same = next((index for index, (a, b) in pairs if a != b), min(self.read, len(tokens)))
        self.tokens, self.read = tokens, same // BLOCK * BLOCK


class Slots:
    """Only text that was read unsteered is kept, so no turn inherits another's steering."""

    def __init__(self, cache: Cache, count: int, budget: int = STORY_BYTES) -> None:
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
        slot.aim(tokens)
        return slot

    def give_back(self, slot: Slot, tokens: list[int]) -> None:
        """`tokens` is how the story's next turn is expected to start."""
        self.free.append(slot)
        if slot.story:
            slot.aim(tokens[: min(len(tokens), self._cache.context - 1) // BLOCK * BLOCK])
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
        slot.story, slot.tokens, slot.read = None, [], 0
