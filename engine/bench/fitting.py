"""What it costs to plug something in: a new subject's first text, and training a head."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median

import torch

from engine.api.messages import Chunk, Failed, Prompt, Write
from engine.api.params import SamplingParams
from engine.bench.machine import reset_peak, resident
from engine.model.checkpoint import Checkpoint
from engine.model.model import Model
from engine.model.resources import limit_threads
from engine.serving.engine import Engine
from engine.steering.heads import find_heads
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning
from engine.training.first_start import shipped_texts
from engine.training.labelled import Texts
from engine.training.trainer import train

_SUBJECTS = ("lighthouses", "the moon landing", "tea", "wolves", "castles", "boxing", "magnets")
_BATCH = 32


def time_fitting(name: str, device: str, heads: list[Path], *, quick: bool) -> Iterator[str]:
    """Each finding as soon as it is known, since the last takes long."""
    model = Model.load(name, device)
    found = find_heads(model.checkpoint.fingerprint, heads)
    yield _new_subjects(Engine(Steering(model, found, Tuning())))
    yield from _training(model, 100 if quick else 3000)


def _new_subjects(engine: Engine) -> str:
    def seconds(topic: str, seed: int) -> tuple[float, float]:
        """To the first sentence, and to the end."""
        start, times = time.perf_counter(), []
        for event in engine.stream(
            [Write("", Prompt("The kitten"), SamplingParams(topic, seed=seed))]
        ):
            if isinstance(event, Failed):
                raise RuntimeError(event.reason)
            if isinstance(event, Chunk):
                times.append(time.perf_counter() - start)
        return times[0], times[-1]

    seconds("space", 0)
    delays, replies = [], []
    for seed, subject in enumerate(_SUBJECTS):
        new, known = seconds(subject, seed), seconds(subject, seed)  # the very same text twice
        delays.append(new[0] - known[0])
        replies.append(known[1])
    delay, reply = median(delays), median(replies)
    return (
        f"A new subject delays its first text by {delay:.2f} s, and a reply takes {reply:.2f} s: "
        f"{delay / reply:.2f}×."
    )


def _training(model: Model, count: int) -> Iterator[str]:
    shipped, random = shipped_texts(model, "sentiment"), Random(0)

    def texts(size: int) -> Texts:
        each = size // len(shipped)
        return {label: [random.choices(parts[0], k=each)] for label, parts in shipped.items()}

    def trained(some: Texts) -> tuple[float, float]:
        reset_peak()
        start = time.perf_counter()
        train(model, "bench", some, lambda _: None)
        return time.perf_counter() - start, resident("VmHWM")

    some = texts(count)
    ours, peak = trained(some)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # its memory is then its own
        rows = [
            model.vocabulary.encode_text(text, 256) for (part,) in some.values() for text in part
        ]
        theirs = pool.submit(
            _stock_pass, model.checkpoint.name, model.network.device, rows
        ).result()
    yield (
        f"Training on {count:,} sentences takes {ours:.0f} s with its calibration, and one batched "
        f"transformers pass {theirs:.0f} s: {ours / theirs:.2f}×."
    )
    _, later_peak = trained(texts(10 * count))
    yield f"Its peak memory is {peak:.0f} MB, and {later_peak:.0f} MB on ten times as many."


@torch.no_grad()
def _stock_pass(name: str, device: torch.device, rows: list[list[int]]) -> float:
    """Seconds, with the texts sorted by length and without the output layer."""
    limit_threads()
    stock = Checkpoint(name).stock(
        device, torch.bfloat16 if device.type == "cuda" else torch.float32
    )
    rows, began = sorted(rows, key=len), time.perf_counter()
    for start in range(0, len(rows), _BATCH):
        batch = [torch.tensor(row, device=device) for row in rows[start : start + _BATCH]]
        tokens = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
        stock.base_model(tokens, use_cache=False).last_hidden_state.cpu()
    return time.perf_counter() - began
