"""The languages that a model offers when the operator names none."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.repocard import metadata_load

from engine.api.language import CODES, ENGLISH
from engine.model.checkpoint import Checkpoint

# Its card's header leaves out German, which the card's text names.
_KNOWN = {"569db97dcfa8f9b1": ["en", "de", "es", "fr", "it", "pt", "ru"]}  # SmolLM3-3B


def card_languages(checkpoint: Checkpoint) -> list[str]:
    """Those of its card that have a folder, and so a guard. A model with no card writes English."""
    listed = _KNOWN.get(checkpoint.fingerprint) or _listed(checkpoint)
    return [code for code in CODES if code in listed] or listed[:1] or [ENGLISH]


def _listed(checkpoint: Checkpoint) -> list[str]:
    card = checkpoint.folder / "README.md"
    with suppress(Exception):  # the hub, the disk or the card's YAML: no model needs its card
        if not card.exists() and not Path(checkpoint.name).expanduser().is_dir():
            hf_hub_download(checkpoint.name, card.name, revision=checkpoint.folder.name)
        listed = (metadata_load(card) or {}).get("language") or []
        codes = [listed] if isinstance(listed, str) else listed
        return [code.lower() for code in codes if isinstance(code, str) and len(code) == 2]
    return []
