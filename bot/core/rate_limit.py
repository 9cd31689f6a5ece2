"""A token bucket, for Telegram's limits, a person's jobs and their commands in a group."""

from dataclasses import dataclass

from bot.core import clock


@dataclass
class RateLimit:
    """One use each `interval` seconds on average, of which `burst` may come at once."""

    interval: float
    burst: float
    full_at: float = 0.0  # when the whole burst is available again

    @property
    def is_full(self) -> bool:
        return self.full_at <= clock.monotonic()

    def delay(self, spare: float = 0) -> float:
        """Return the seconds until one use would still leave `spare` uses in the bucket."""
        return max(0.0, self.full_at - (self.burst - 1 - spare) * self.interval - clock.monotonic())

    def take(self) -> bool:
        """Use the bucket if that needs no waiting, and return whether it was used."""
        if self.delay():
            return False
        self.reserve()
        return True

    def reserve(self) -> float:
        """Book the next use, and return how long to wait for it."""
        now = clock.monotonic()
        self.full_at = max(self.full_at, now) + self.interval
        return max(0.0, self.full_at - self.burst * self.interval - now)

    def pause(self, seconds: float) -> None:
        """Allow no use for this long."""
        self.full_at = max(
            self.full_at, clock.monotonic() + seconds + (self.burst - 1) * self.interval
        )
