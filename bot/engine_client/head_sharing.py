"""Brings the heads in the bot's data folder to its workers, through the broker.

Each bot has a hash for each model's fingerprint. A field is a file's version and name, so both
sides only compare lists of fields. One more field tells a bot with no heads from an empty broker.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.api.catalog import head_files, write_atomically

_HEADS = "steerbot:heads:{fingerprint}:{bot}"
_PRESENT = "present"
_KEPT_SECONDS = 3600  # how long heads stay in the broker after their bot last published
_LOAD_SECONDS = 10  # the time that an engine is given to load a head


async def publish(redis: Any, bot_id: int, fingerprint: str, folder: Path) -> None:
    key = _HEADS.format(fingerprint=fingerprint, bot=bot_id)
    ours = {f"{written}/{p.name}": p for p, written in head_files(fingerprint, [folder]).items()}
    there = {field.decode() for field in await redis.hkeys(key)} - {_PRESENT}
    changes = redis.pipeline().hset(key, _PRESENT, "")
    for field in ours.keys() - there:
        with suppress(FileNotFoundError):
            changes.hset(key, field, ours[field].read_bytes())
    for field in there - ours.keys():
        changes.hdel(key, field)
    await changes.expire(key, _KEPT_SECONDS).execute()


class Receiver:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[Path, int] = {}  # each file's version
        self._loaded_by = 0.0

    async def sync(self, redis: Any, fingerprint: str) -> bool:
        """Mirror the published heads into the folder, keeping the mtimes that rank them.

        Returns whether the engine may lack one: no bot has published yet, or one has just arrived.
        """
        offered = {}
        present = False
        async for key in redis.scan_iter(_HEADS.format(fingerprint=fingerprint, bot="*"), 1000):
            for field in await redis.hkeys(key):
                written, _, name = field.decode().partition("/")
                present = True
                if name:
                    offered[self._folder / Path(name).name] = (int(written), key, field)
        for path, (written, key, field) in offered.items():
            if self._held.get(path) != written and (content := await redis.hget(key, field)):
                os.utime(write_atomically(path, content), ns=(written, written))
                self._held[path] = written
                self._loaded_by = time.monotonic() + _LOAD_SECONDS
        for path in self._held.keys() - offered.keys() if present else ():
            path.unlink()
            del self._held[path]
        return not present or time.monotonic() < self._loaded_by
