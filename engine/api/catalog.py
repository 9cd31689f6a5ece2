"""The default model, where heads are kept, and their classes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError, safe_open

from engine.api.errors import InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M"
SHIPPED = Path(__file__).parents[1] / "trained"
GUARD_HEAD = "toxicity"
MOODS = ("positive", "negative", "neutral")  # which every model offers
CLEAN = "clean"  # the class that the guard steers towards


def head_files(fingerprint: str, folders: Sequence[Path]) -> dict[Path, int]:
    """The files for one model, and when each was written: folder by folder, the oldest first."""
    found: dict[Path, int] = {}
    for folder in folders:
        written = {}
        for path in folder.glob(f"*-{fingerprint}.safetensors"):
            with suppress(FileNotFoundError):
                written[path] = path.stat().st_mtime_ns
        found |= sorted(written.items(), key=lambda item: (item[1], item[0]))
    return found


def write_atomically(path: Path, content: bytes) -> Path:
    """A reader sees the old file or the new, and a failed write leaves the old one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, "partial")
            partial.write_bytes(content)
            return partial.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def known_sentiments(folder: Path) -> list[str]:
    """The classes of every head at hand. Only a loaded engine knows which ones fit its model."""
    classes: set[str] = set()
    for path in [*SHIPPED.glob("*.safetensors"), *folder.glob("*.safetensors")]:
        # The engine reports a damaged head, if it is one that it needs.
        with suppress(SafetensorError, KeyError, OSError), safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata["name"] != GUARD_HEAD:
                classes.update(json.loads(metadata["classes"]))
    return sorted(classes | set(MOODS))
