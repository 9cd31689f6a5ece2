"""The default model, where heads are kept, and their classes. Nothing here imports torch."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M"
SHIPPED = Path(__file__).parent / "trained"
GUARD_HEAD = "toxicity"


def known_sentiments(folder: Path) -> list[str]:
    """The classes of every head at hand. Only a loaded engine knows which ones fit its model."""
    classes: set[str] = set()
    for path in [*SHIPPED.glob("*.safetensors"), *folder.glob("*.safetensors")]:
        # The engine reports a damaged head, if it is one that it needs.
        with suppress(SafetensorError, KeyError), safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata["name"] != GUARD_HEAD:
                classes.update(json.loads(metadata["classes"]))
    return sorted(classes)
