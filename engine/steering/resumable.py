"""Slow work written as a generator that pauses often, so that decoding goes on in between."""

from collections import OrderedDict
from collections.abc import Generator, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
Y = TypeVar("Y")
Resumable = Generator[None, None, T]


def run_to_end(work: Resumable[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


class ResultCache(Generic[T]):
    """An LRU cache for the results of such work."""

    def __init__(self, size: int) -> None:
        self._size, self._results = size, OrderedDict[Hashable, T]()

    def get(self, key: Hashable, work: Generator[Y, None, T]) -> Generator[Y | None, None, T]:
        """A hit does not pause. A miss pauses first, and another request may fill it meanwhile."""
        if key not in self._results:
            yield None
        if key not in self._results:
            self._results[key] = yield from work
        self._results.move_to_end(key)
        if len(self._results) > self._size:
            self._results.popitem(last=False)
        return self._results[key]
