"""Reads lines from a file, pipe or terminal as they arrive, without blocking the event loop."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress


async def read_lines(descriptor: int) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    wanted = threading.Semaphore()

    def read() -> None:
        # RuntimeError: the loop has closed.
        with suppress(RuntimeError), os.fdopen(os.dup(descriptor), "rb") as file:
            try:
                for line in file:
                    wanted.acquire()
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    # A daemon thread, unlike an executor's, does not keep the program alive while it waits.
    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        wanted.release()
        yield line
