"""Which parts of the bot are failing just now, for /health."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

# Whether updates are being fetched, stored and answered.
Check = Literal["updates", "database", "answers"]

_failures: Counter[Check] = Counter()


@contextmanager
def failing(part: Check) -> Iterator[None]:
    _failures[part] += 1
    try:
        yield
    finally:
        _failures[part] -= 1


def is_well(part: Check) -> bool:
    return not _failures[part]
