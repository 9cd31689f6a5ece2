"""Work that pauses between short pieces, so that other people's texts go on meanwhile."""

from collections import OrderedDict
from collections.abc import Generator, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
Pieces = Generator[None, None, T]


def at_once(work: Pieces[T]) -> T:
    """Do all of it now."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


class Memo(Generic[T]):
    """Keeps the results that were used last."""

    def __init__(self, size: int) -> None:
        self._size, self._results = size, OrderedDict[Hashable, T]()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._results

    def __getitem__(self, key: Hashable) -> T:
        return self._results[key]

    def recall(self, key: Hashable, work: Pieces[T]) -> Pieces[T]:
        """`work` is not started if its result is known."""
        if key not in self._results:
            self._results[key] = yield from work
        self._results.move_to_end(key)
        if len(self._results) > self._size:
            self._results.popitem(last=False)
        return self._results[key]
