"""Decides which waiting job goes to the engine next, so that a flood delays only its sender."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from bot.core.rate_limit import RateLimit

MAX_AT_ONCE = 2  # jobs of one person in the engine
NOBODY = 0  # the user of a background job


@dataclass(eq=False)
class Ticket:
    user: int
    lane: str
    admitted: bool = False
    in_engine: bool = False


class FairQueue:
    """A lane's jobs go one at a time, in order. Between lanes, people take turns.

    Background jobs go one at a time, after everyone's, unless a person's job waits behind one.
    """

    def __init__(self, capacity: Callable[[], int], per_minute: float) -> None:
        self._capacity = capacity
        self.lanes: dict[str, deque[Ticket]] = {}
        self._in_engine: Counter[int] = Counter()
        self._last_served: dict[int, int] = {}
        self._rates = defaultdict[int, RateLimit](
            lambda: RateLimit(60 / per_minute, max(1, per_minute))
        )
        self._admissions = count(1)
        self._positions: dict[Ticket, int] = {}

    def join(self, ticket: Ticket) -> None:
        self.lanes.setdefault(ticket.lane, deque()).append(ticket)

    def admit(self) -> Iterator[Ticket]:
        """The tickets that may go now."""
        heads = [lane[0] for lane in self.lanes.values() if not lane[0].admitted]
        heads.sort(key=lambda t: (not self._waiter(t), self._last_served.get(self._waiter(t), 0)))
        for ticket in heads:
            user = ticket.user
            if self._in_engine.total() >= self._capacity():
                break
            if user == NOBODY and self._in_engine[user] and not self._waiter(ticket):
                continue
            if user != NOBODY:
                if self._in_engine[user] >= MAX_AT_ONCE or not self._rates[user].take():
                    continue
                self._last_served[user] = next(self._admissions)
            ticket.admitted = ticket.in_engine = True
            self._in_engine[user] += 1
            yield ticket
        self._positions = {t: at for at, t in enumerate((t for t in heads if not t.admitted), 1)}
        present = {lane[0].user for lane in self.lanes.values()}
        for user in [u for u, rate in self._rates.items() if u not in present and rate.is_full]:
            del self._rates[user], self._last_served[user]

    def position(self, ticket: Ticket) -> int:
        """1 for the next to go."""
        lane = self.lanes[ticket.lane]
        return max(1, self._positions.get(lane[0], 0) + lane.index(ticket))

    def release(self, ticket: Ticket) -> None:
        """The job is done with the engine, though it still holds its lane."""
        if ticket.in_engine:
            ticket.in_engine = False
            self._in_engine -= Counter([ticket.user])

    def leave(self, ticket: Ticket) -> None:
        self.release(ticket)
        self.lanes[ticket.lane].remove(ticket)
        if not self.lanes[ticket.lane]:
            del self.lanes[ticket.lane]

    def _waiter(self, head: Ticket) -> int:
        """The first person who waits in this ticket's lane, if anyone does."""
        return next((each.user for each in self.lanes[head.lane] if each.user != NOBODY), NOBODY)
