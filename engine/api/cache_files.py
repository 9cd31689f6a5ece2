"""Writes the files of the caches on disk, so that each is there whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_SCRATCH = "tmp"  # the start of the name of each folder that a file is written in


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes this one's place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch, _locked(Path(scratch)):
        yield (partial := Path(scratch, "partial"))
        partial.replace(path)


def sweep(folder: Path) -> None:
    """Delete the partial files that killed processes have left, and none that is being written."""
    with suppress(OSError):
        for scratch in folder.glob(f"{_SCRATCH}*/"):
            with suppress(OSError), _locked(scratch):
                shutil.rmtree(scratch)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Raises `BlockingIOError` if another writer holds the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
