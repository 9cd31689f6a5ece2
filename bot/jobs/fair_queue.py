"""Decides which waiting job goes to the engine next, so that a flood delays only its sender."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Generic, TypeVar

from bot.core.rate_limit import RateLimit

MAX_AT_ONCE = 2  # jobs of one person in the engine
NOBODY = 0  # the user of a background job


class Place(Enum):
    """Where a job joins its lane."""

    FIRST = auto()  # at the head, as for a job that was under way when the bot last stopped
    IN_TURN = auto()  # round-robin: a person's nth waiting job follows everyone's nth
    ATTACHED = auto()  # as IN_TURN, but no later job comes between it and the one before it
    LAST = auto()  # at the tail, and no later job passes it


@dataclass(eq=False)
class Ticket:
    """A job's place in the queue."""

    user: int
    lane: str
    place: Place = Place.IN_TURN
    admitted: bool = False  # whether its wait is over
    in_engine: bool = False  # whether it still holds a slot in the engine


T = TypeVar("T", bound=Ticket)


class FairQueue(Generic[T]):
    """A lane's jobs go one at a time. People take turns, within a lane and between lanes.

    Background jobs go one at a time, after everyone's. A job that others wait behind goes as soon
    as any of them could, so that no one waits for another's rate limit.
    """

    def __init__(self, capacity: Callable[[], int], per_minute: float) -> None:
        self._capacity = capacity
        self.lanes: dict[str, deque[T]] = {}
        self._in_engine: Counter[int] = Counter()
        self._last_served: dict[int, int] = {}
        self._rates = defaultdict[int, RateLimit](
            lambda: RateLimit(60 / per_minute, max(1, per_minute))
        )
        self._admissions = count(1)
        self._positions: dict[T, int] = {}

    def join(self, ticket: T) -> None:
        lane = self.lanes.setdefault(ticket.lane, deque())
        seen = Counter[int]()
        if ticket.place is Place.FIRST and not (lane and lane[0].admitted):
            return lane.appendleft(ticket)
        own = sum(each.user == ticket.user for each in lane)
        at = 0
        for index, each in enumerate(lane, 1):
            goes_before = seen[each.user] <= own or each.user == ticket.user
            goes_before |= each.place is Place.ATTACHED and at == index - 1
            if goes_before or Place.LAST in (each.place, ticket.place):
                at = index
            seen[each.user] += 1
        lane.insert(at, ticket)

    def admit(self) -> Iterator[T]:
        """Admit and yield the tickets that may use the engine now."""
        heads = [lane[0] for lane in self.lanes.values() if not lane[0].admitted]
        heads.sort(key=self._rank)
        for ticket in heads:
            user = ticket.user
            if self._in_engine.total() >= self._capacity():
                break
            if not any(map(self._may_go, {user, *self._people(ticket)})):
                continue
            if user != NOBODY:
                self._rates[user].reserve()
                self._last_served[user] = next(self._admissions)
            ticket.admitted = ticket.in_engine = True
            self._in_engine[user] += 1
            yield ticket
        self._positions = {t: at for at, t in enumerate((t for t in heads if not t.admitted), 1)}
        present = {lane[0].user for lane in self.lanes.values()}
        for user in [u for u, rate in self._rates.items() if u not in present and rate.is_full]:
            del self._rates[user], self._last_served[user]

    def position(self, ticket: T) -> int:
        """The ticket's place in the queue, where 1 is the next to go."""
        lane = self.lanes[ticket.lane]
        return max(1, self._positions.get(lane[0], 0) + lane.index(ticket))

    def release(self, ticket: T) -> None:
        """Free the ticket's slot in the engine. The ticket still holds its lane."""
        if ticket.in_engine:
            ticket.in_engine = False
            self._in_engine -= Counter([ticket.user])

    def leave(self, ticket: T) -> None:
        self.release(ticket)
        self.lanes[ticket.lane].remove(ticket)
        if not self.lanes[ticket.lane]:
            del self.lanes[ticket.lane]

    def _may_go(self, user: int) -> bool:
        if user == NOBODY:
            return not self._in_engine[user]
        rate = self._rates.get(user)
        return self._in_engine[user] < MAX_AT_ONCE and not (rate and rate.delay())

    def _rank(self, head: T) -> float:
        """Sort key of a lane: the earliest of its people's last admissions."""
        return min((self._last_served.get(u, 0) for u in self._people(head)), default=float("inf"))

    def _people(self, head: T) -> set[int]:
        return {each.user for each in self.lanes[head.lane]} - {NOBODY}
