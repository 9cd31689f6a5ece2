"""Decides which waiting job goes to the engine next, so that a flood delays only its sender."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from bot.allowance import Allowance

MOST_AT_ONCE = 2  # jobs of one person in the engine


@dataclass(eq=False)
class Ticket:
    user: int
    lane: str
    admitted: bool = False
    holding: bool = False  # one of the engine's places


class Turnstile:
    """A lane's jobs go one at a time, in order. Between lanes, people take turns."""

    def __init__(self, places: Callable[[], int], per_minute: float) -> None:
        self._places = places
        self.lanes: dict[str, deque[Ticket]] = {}
        self._holding: Counter[int] = Counter()
        self._served: dict[int, int] = {}
        self._left = defaultdict[int, Allowance](
            lambda: Allowance(60 / per_minute, max(1, per_minute))
        )
        self._clock = count(1)
        self._line: dict[Ticket, int] = {}

    def join(self, ticket: Ticket) -> None:
        self.lanes.setdefault(ticket.lane, deque()).append(ticket)

    def admit(self) -> Iterator[Ticket]:
        """The tickets that may go now."""
        heads = [lane[0] for lane in self.lanes.values() if not lane[0].admitted]
        heads.sort(key=lambda ticket: self._served.get(ticket.user, 0))
        for ticket in heads:
            if self._holding.total() >= self._places():
                break
            if self._holding[ticket.user] < MOST_AT_ONCE and self._left[ticket.user].take():
                ticket.admitted = ticket.holding = True
                self._holding[ticket.user] += 1
                self._served[ticket.user] = next(self._clock)
                yield ticket
        self._line = {t: index for index, t in enumerate((t for t in heads if not t.admitted), 1)}
        present = {lane[0].user for lane in self.lanes.values()}
        for user in [u for u, left in self._left.items() if u not in present and left.untouched]:
            del self._left[user], self._served[user]

    def position(self, ticket: Ticket) -> int:
        """1 for the next to go."""
        lane = self.lanes[ticket.lane]
        return max(1, self._line.get(lane[0], 0) + lane.index(ticket))

    def release(self, ticket: Ticket) -> None:
        """The job is done with the engine, though it still holds its lane."""
        if ticket.holding:
            ticket.holding = False
            self._holding -= Counter([ticket.user])

    def leave(self, ticket: Ticket) -> None:
        self.release(ticket)
        self.lanes[ticket.lane].remove(ticket)
        if not self.lanes[ticket.lane]:
            del self.lanes[ticket.lane]
