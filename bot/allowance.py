"""The one rate rule, for Telegram's limits, a person's jobs and their commands in a group."""

import time
from dataclasses import dataclass


@dataclass
class Allowance:
    """One use each `interval` seconds on average, of which `burst` may come at once."""

    interval: float
    burst: float
    rested: float = 0.0  # when the whole burst is available again

    @property
    def untouched(self) -> bool:
        return self.rested <= time.monotonic()

    def take(self) -> bool:
        """Use it now, if that needs no waiting."""
        if self.rested - (self.burst - 1) * self.interval > time.monotonic():
            return False
        self.reserve()
        return True

    def reserve(self) -> float:
        """Take the next place, and return how long to wait for it."""
        now = time.monotonic()
        self.rested = max(self.rested, now) + self.interval
        return max(0.0, self.rested - self.burst * self.interval - now)

    def pause(self, seconds: float) -> None:
        self.rested = max(
            self.rested, time.monotonic() + seconds + (self.burst - 1) * self.interval
        )
