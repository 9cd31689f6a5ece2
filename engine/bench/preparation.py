"""Gets the model, its heads and its llama.cpp copy ready, before anything is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from engine.api.errors import InputError
from engine.bench import llama_cpp, machine
from engine.bench.random_model import save_random_model
from engine.bench.trial import Timing, Trial
from engine.model.architectures import has_fast_path
from engine.model.checkpoint import Checkpoint
from engine.model.linear import pick_device, pick_precision
from engine.model.model import Model
from engine.model.resources import limit_threads
from engine.steering.heads import find_heads
from engine.training.first_start import shipped_texts
from engine.training.labelled import sampled
from engine.training.trainer import train


@dataclass
class Setup:
    model: str
    heads: list[Path]
    llama_cpp: Callable[[Trial], Timing] | None
    most_rows: int
    facts: dict[str, Any]


def prepare(
    name: str, device_name: str, heads: list[Path], scratch: Path, *, random: bool
) -> Setup:
    limit_threads()
    device = pick_device(device_name)
    if random:
        save_random_model(name, scratch)
        name = str(scratch)
    checkpoint = Checkpoint(name)
    if not has_fast_path(checkpoint):
        raise InputError(f"The benchmark times the fast path, and {name} is on the stock one.")
    if "sentiment" not in find_heads(checkpoint.fingerprint, heads):
        model = Model.load(name, device_name)
        texts = sampled(shipped_texts(model, "sentiment"), 10)
        train(model, "sentiment", texts, lambda _: None)[0].save(scratch)
        heads = [*heads, scratch]
    rival = None
    if device.type == "cpu" and llama_cpp.is_available(checkpoint):
        llama_cpp.convert(checkpoint, scratch / "model.gguf")
        rival = partial(llama_cpp.timed, scratch / "model.gguf")
    precision = pick_precision(device)
    matrices = (checkpoint.tensor(key) for key in checkpoint)
    weights = sum(matrix.numel() for matrix in matrices if matrix.dim() == 2)
    facts = {
        "machine": machine.describe(device),
        "torch": str(torch.__version__),
        "precision": precision,
        "bandwidth": machine.bandwidth(device),
        "weight_bytes": weights * (1 if precision.startswith("int8") else 2),
    }
    return Setup(name, heads, rival, 64 if device.type == "cuda" else 16, facts)
