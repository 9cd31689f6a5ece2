"""Picks the model when none is named, and the precision: the best that fit the machine."""

from collections.abc import Sequence
from pathlib import Path

import torch

from engine.api.bits import asked_bits
from engine.api.catalog import GUARD_HEAD, SHIPPED, head_models
from engine.model.checkpoint import is_downloaded
from engine.model.linear import Precision
from engine.model.resources import memory_of

LARGE_MODEL, SMALLER_MODEL = "HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_DOWNLOADS = {LARGE_MODEL: "6.2 GB", SMALLER_MODEL: "3.4 GB"}
# For the large one: its weights, a few full KV caches, and the system. A GPU keeps it in fp16.
_ENOUGH_GB, _ENOUGH_ON_GPU_GB = 6, 10
_FOUR_BITS_FROM = 2.5e9  # parameters. A smaller model loses too much, and is quick enough in eight.


def choose_precision(device: torch.device, parameters: int) -> Precision:
    """On a GPU it is fp16, since bf16 has too few digits for the gradient."""
    bits = asked_bits()
    if device.type != "cpu":
        return "fp16"
    return "int4" if bits == "4" or (bits == "auto" and parameters >= _FOUR_BITS_FROM) else "int8"


def choose_model(device: torch.device) -> tuple[str, str]:
    """Its name, and a line that says why. Total memory decides, so that the choice is stable."""
    gigabytes, holder, enough = memory_of(device) / 1e9, "this machine", _ENOUGH_GB
    if device.type == "cuda":
        holder, enough = "the GPU", _ENOUGH_ON_GPU_GB
    name = LARGE_MODEL if gigabytes >= enough else SMALLER_MODEL
    download = "" if is_downloaded(name) else f" It is a download of {_DOWNLOADS[name]}."
    return name, (
        f"Using {name}, since {holder} has {gigabytes:.1f} GB of memory, and "
        f"{Path(LARGE_MODEL).name} needs {enough}.{download} STEERBOT_MODEL names another."
    )


def other_models_heads(fingerprint: str, folders: Sequence[Path]) -> str | None:
    """A line for an operator whose trained heads this model cannot use."""
    models, shipped = head_models(folders), head_models([SHIPPED])
    usable = {name for name, _ in models.pop(fingerprint, [])}
    unusable = [
        (name, model)
        for other, heads in models.items()
        for name, model in heads
        # A model that ships no heads gets these two at its first start, with no one's training.
        if name not in usable and (other in shipped or name not in ("sentiment", GUARD_HEAD))
    ]
    if not unusable:
        return None
    model = unusable[0][1]
    names = ", ".join(sorted(name for name, each in unusable if each == model))
    return (
        f"Your trained heads ({names}) belong to another model. To use them, set "
        f"STEERBOT_MODEL={model}, or train them again for this one."
    )
