"""Rounds a network's weights one layer at a time, or takes them as they were rounded before."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from engine.model.architectures import Weights, build
from engine.model.checkpoint import Checkpoint
from engine.model.linear import PLANES, FloatLinear, Precision, frozen_linear
from engine.model.network import Layer, Network
from engine.model.resources import return_memory
from engine.model.store import Store
from engine.model.text_batch import TextBatch

Part = dict[str, Any]  # a layer's rounded matrices and its `start`, or those of the output layer


@torch.no_grad()
def load_network(
    checkpoint: Checkpoint,
    device: torch.device,
    precision: Precision,
    store: Store,
    sample: list[int],
    starts: list[int],
) -> Network:
    """`sample` is the calibration text, and `starts` what texts open with."""
    network, build_layer = build(Weights(checkpoint, device, precision, store))
    rounding = _rounded_parts(network, build_layer, precision, sample, starts)
    names, inputs = (
        [*map("layer-{}".format, range(network.shape.layers)), "output"],
        (sample, starts),
    )
    if precision not in PLANES:
        parts = list(rounding)
    elif not all(parts := store.load_all(names, inputs)):
        title = f"First start: rounding {Path(checkpoint.name).name}"
        progress = tqdm(rounding, title, len(names), leave=False, unit=" layers", delay=2)
        parts = [store.save(name, inputs, p) for name, p in zip(names, progress, strict=True)]
        return_memory()
    network.layers = [_frozen(build_layer(at), part) for at, part in enumerate(parts[:-1])]
    network.output = frozen_linear(parts[-1]["output"])
    return network


def _frozen(layer: Layer, part: Part) -> Layer:
    linears: Part = {
        name: frozen_linear(part[name], each.bias) for name, each in _linears(layer).items()
    }
    return replace(layer, start=part["start"], **linears)


def _linears(layer: Layer) -> dict[str, FloatLinear]:
    return {name: part for name, part in vars(layer).items() if isinstance(part, FloatLinear)}


def _rounded_parts(
    network: Network,
    build_layer: Callable[[int], Layer],
    precision: Precision,
    sample: list[int],
    starts: list[int],
) -> Iterator[Part]:
    """Each layer's, and then the output's. Only one layer is in fp32 at a time."""
    text_batch = TextBatch([sample[: network.shape.context]], network.device)
    hidden = network.embed(text_batch.tokens, text_batch)
    openers = TextBatch([[token] for token in starts], network.device)
    opened = network.embed(openers.tokens, openers)
    for index in range(network.shape.layers):
        layer, only = build_layer(index), range(index, index + 1)
        network.layers = [layer] * (index + 1)
        start = dict(zip(starts, layer.query_key_value(layer.attention_norm(opened)), strict=True))
        opened = network.run(opened, openers, only)
        # This call comes last, and so is the one that calibrates the layer.
        hidden = network.run(hidden, text_batch, only)
        backward, linears = index >= network.shape.middle, _linears(layer).items()
        yield {"start": start} | {n: e.rounded(precision, backward=backward) for n, e in linears}
        return_memory()
    table = network.output_embeddings
    if precision not in PLANES:
        yield {"output": table}
    else:
        # Taking the mean away shifts all logits alike, and leaves less to round.
        output = FloatLinear(lambda: table - table[::16].mean(0))
        output.sizes = network.final_norm(hidden[1:]).square().mean(0).sqrt()
        yield {"output": output.rounded(precision)}
