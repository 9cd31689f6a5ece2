"""Keeps one person from using up the 20 messages a minute that a group may get."""

import time

_BURST = 10
_INTERVAL = 10.0  # seconds for each answer after the burst


class Throttle:
    def __init__(self) -> None:
        self._rested: dict[tuple[int, int], float] = {}  # when the whole burst is available again
        self._warned: set[tuple[int, int]] = set()

    def allows(self, chat: int, sender: int) -> bool:
        """Whether this person may have one more answer here. A private chat has no limit."""
        now, key = time.monotonic(), (chat, sender)
        if chat > 0:
            return True
        self._rested = {each: rested for each, rested in self._rested.items() if rested > now}
        self._warned &= self._rested.keys()
        rested = self._rested.get(key, now) + _INTERVAL
        if rested > now + _BURST * _INTERVAL:
            return False
        self._rested[key] = rested
        return True

    def first_warning(self, chat: int, sender: int) -> bool:
        first = (chat, sender) not in self._warned
        self._warned.add((chat, sender))
        return first
