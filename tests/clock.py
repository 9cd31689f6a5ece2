"""A clock that a test controls, and that the bot's processes and the Bot API server share."""

import asyncio
import mmap
import struct
import time

from bot.core import clock as bots

_FORMAT = "4d"  # a version that is odd during a change, a real moment, our time then, our speed


class Clock:
    def __init__(self, path, speed=None):
        """With a speed it starts a new clock. Without one it follows the clock in this file."""
        self.path = path
        if speed is not None:
            path.write_bytes(struct.pack(_FORMAT, 0, time.time(), time.time(), speed))
        with path.open("r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def now(self):
        while True:
            version, real, ours, speed = self._numbers.tolist()
            if version % 2 == 0 and version == self._numbers[0]:
                return ours + (time.time() - real) * speed

    def set_speed(self, speed, ahead=0):
        numbers, now = self._numbers, self.now() + ahead
        numbers[0] += 1
        numbers[1], numbers[2], numbers[3] = time.time(), now, speed
        numbers[0] += 1

    def advance(self, seconds):
        self.set_speed(self._numbers[3], seconds)

    async def wait(self, event, seconds):
        """It looks at the clock often, since a test may move it at any moment."""
        end = self.now() + seconds
        await asyncio.sleep(0)
        while not event.is_set() and (left := end - self.now()) > 0:
            await _really_wait(event, min(0.05, left / (self._numbers[3] or 1e-9)))

    async def sleep(self, seconds):
        await self.wait(asyncio.Event(), seconds)

    def install(self):
        """Make it the clock of the bot in this process."""
        bots.time = bots.monotonic = self.now
        bots.sleep, bots.wait = self.sleep, self.wait


_really_wait = bots.wait
