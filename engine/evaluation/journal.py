"""An on-disk cache of every text and judgement, so that a stopped run can resume."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def in_batches(
    items: list[T], size: int, compute: Callable[[list[T]], Iterable[Any]]
) -> Iterator[tuple[T, Any]]:
    """Compute the items' values a batch at a time, and yield each item with its value."""
    for start in range(0, len(items), size):
        batch = items[start : start + size]
        yield from zip(batch, compute(batch), strict=True)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, Any] = {}
        path.touch()
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a line that was cut short
                entry = json.loads(line)
                self._known[entry["key"]] = entry["value"]

    def recall(
        self,
        title: str,
        items: Sequence[T],
        identity: Callable[[T], object],
        work: Callable[[list[T]], Iterable[tuple[T, Any]]],
    ) -> list[Any]:
        """A value for each item. `work` gets the uncached items, and yields each with its value."""

        def key(item: T) -> str:
            return hashlib.sha256(repr(identity(item)).encode()).hexdigest()[:24]

        uncached = {key(item): item for item in items if key(item) not in self._known}
        if new := list(uncached.values()):
            for item, value in tqdm(work(new), title, len(new), leave=False, disable=None):
                self._known[key(item)] = value
                with self._path.open("a") as file:
                    file.write("\n" + json.dumps({"key": key(item), "value": value}))
        return [self._known[key(item)] for item in items]
