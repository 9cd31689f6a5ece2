"""Keeps one person from using up the 20 messages a minute that a group may get."""

from bot.core.rate_limit import RateLimit

_BURST = 10
_INTERVAL = 10.0  # seconds for each answer after the burst


class Throttle:
    def __init__(self) -> None:
        self._left: dict[tuple[int, int], RateLimit] = {}
        self._warned: set[tuple[int, int]] = set()

    def allows(self, chat: int, sender: int) -> bool:
        """Whether this person may have one more answer here. A private chat has no limit."""
        if chat > 0:
            return True
        self._left = {key: left for key, left in self._left.items() if not left.is_full}
        self._warned &= self._left.keys()
        return self._left.setdefault((chat, sender), RateLimit(_INTERVAL, _BURST)).take()

    def first_warning(self, chat: int, sender: int) -> bool:
        first = (chat, sender) not in self._warned
        self._warned.add((chat, sender))
        return first
