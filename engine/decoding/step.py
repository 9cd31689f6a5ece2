"""One decoding step as a function from one tensor to one tensor, backward pass included.

Its shapes depend on its `Layout` alone, and it reads nothing back from the device, so a GPU can
replay it as a CUDA graph. The CPU runs the same code. It only reads the perturbations, and returns
their gradients, so running it twice does no harm.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.decoding.batches import KernelBatch, PaddedBatch
from engine.decoding.kv_cache import KVCache
from engine.decoding.perturb import attribute_gradient
from engine.decoding.sampling import CANDIDATES, FAVOUR, class_masks, weighted_decoding
from engine.generation.rules import TokenRules
from engine.generation.sequence import StepOutput
from engine.model.model import Model
from engine.model.network import Batch, Network
from engine.model.text_batch import standardize
from engine.steering.tuning import Tuning

USUAL_ATTRIBUTES = 4  # topic, sentiment, the prompt's subject and the guard
MAX_ATTRIBUTES = 10  # with a blend, things to avoid, and a program's own


class Layout(NamedTuple):
    rows: int
    length: int | None  # of context, if the rows are the first slots and are padded to it
    with_gradient: int  # how many of the first rows take one
    weighted: bool  # whether any row is decoded by weighting
    attributes: int  # how many each row has room for


class Signal(NamedTuple):
    """What one attribute asks of one step."""

    gain: float = 0.0  # on its part of the perturbation
    level: float = 0.0  # added to its score for each token
    weighted_kl: float = 0.0  # the KL budget for weighted decoding


class StepInput(NamedTuple):
    """What the step is to do for one sequence."""

    slot: int
    position: int
    token: int
    rules: TokenRules
    signals: list[Signal]
    target: int | None = None  # the attribute to take a gradient for
    by_probe: bool = False  # whether that one reads the final hidden state, and not the logits

    def pack(self, attributes: int) -> list[float]:
        """As fp32, which holds every whole number that occurs here exactly."""
        signals = self.signals + [Signal()] * (attributes - len(self.signals))
        whole = [self.slot, self.position, self.token, self.target or 0, self.by_probe]
        return [*whole, *self.rules, *(number for signal in signals for number in signal)]


def buffer_bytes(network: Network) -> int:
    """What a `Step` keeps for each slot, beside its cache."""
    shape = network.shape
    part = len(shape.steered) * shape.heads * shape.head_size
    return 4 * MAX_ATTRIBUTES * (part + sum(network.embeddings.shape))


class Step:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        network = self.network = model.fast_network
        shape, device = network.shape, network.device
        self.tuning, self.cache = tuning, KVCache(network, slots)
        self._unreached = shape.middle - shape.trunk  # steered layers that get no gradient
        self.class_masks = class_masks(model.vocabulary, device)
        # For each slot's attributes: their parts of ΔH, their scores for each token, their probes.
        each, (tokens, width) = (slots, MAX_ATTRIBUTES), network.embeddings.shape
        part = (len(shape.steered), shape.heads * shape.head_size)
        self.parts = torch.zeros(*each, *part, device=device)
        self.scores = torch.zeros(*each, tokens, device=device)
        self.probes = torch.zeros(*each, width, device=device)
        self._uploaded: dict[tuple[int, int, int], Tensor] = {}

    def upload(self, buffer: Tensor, slot: int, attribute: int, tensor: Tensor) -> None:
        """Copy a tensor into one of those buffers, unless it was the last to be copied there."""
        if self._uploaded.get(place := (id(buffer), slot, attribute)) is not tensor:
            buffer[slot, attribute].copy_(tensor)
            self._uploaded[place] = tensor

    def clear(self, slot: int) -> None:
        self.parts[slot].zero_()
        self._uploaded = {place: t for place, t in self._uploaded.items() if place[1] != slot}

    def __call__(self, layout: Layout, inputs: Tensor) -> Tensor:
        network, shape = self.network, self.network.shape
        places, rules, signals = inputs.tensor_split([5, 5 + len(TokenRules._fields)], 1)
        gains, levels, weights = signals.unflatten(1, (-1, 3)).unbind(2)
        slots, positions, tokens, targets, by_probe = places.long().unbind(1)
        parts = self.parts[:, : layout.attributes][slots]
        delta = (parts * gains[:, :, None, None]).sum(1).transpose(0, 1)  # [layers, texts, width]

        batch: Batch
        if layout.length is None:
            batch = KernelBatch(self.cache, slots, positions)
        else:
            batch = PaddedBatch(self.cache, slots, positions, layout.length)
        count, upper = layout.with_gradient, range(shape.middle, shape.layers)
        with torch.inference_mode():  # spares each small operation autograd's bookkeeping
            trunk = network.run(network.embed(tokens, batch), batch, range(shape.trunk))
            hidden = network.run(trunk, batch, range(shape.trunk, shape.middle), delta)
        hidden, leaf = hidden.clone(), [each.detach().requires_grad_(count > 0) for each in delta]
        with torch.enable_grad() if count else torch.inference_mode():
            tracked = network.final_norm(network.run(hidden, batch, upper, leaf))
        final, bias = tracked.detach(), rules @ self.class_masks
        rough = network.output(final).add_(bias)

        outputs = [standardize(trunk)]
        if count:
            own = slots[:count], targets[:count]
            level = levels[:count].gather(1, targets[:count, None])
            by_tokens = attribute_gradient(
                rough[:count],
                self.scores[own] + level,
                network.output_embeddings,
                self.tuning.flattening,
            )
            towards = torch.where(by_probe[:count, None] > 0, self.probes[own], by_tokens)
            towards = F.pad(towards, (0, 0, 0, layout.rows - count))
            outputs += torch.autograd.grad(tracked, leaf[self._unreached :], towards)

        if layout.weighted:
            scores = self.scores[:, : layout.attributes][slots]  # [texts, attributes, vocabulary]
            rough = rough + (scores * ((weights > 0) * FAVOUR)[:, :, None]).sum(1)
        # The likeliest tokens are scored again at full precision, since quantizing the output layer
        # costs more accuracy than quantizing all the others.
        candidates = rough.topk(CANDIDATES).indices
        rows = torch.embedding(network.output_embeddings, candidates).float()
        logits = (rows * final[:, None]).sum(2) + bias.gather(1, candidates)
        if layout.weighted:
            scores = scores.gather(2, candidates[:, None].expand(-1, layout.attributes, -1))
            logits = weighted_decoding(logits, scores + levels[:, :, None], weights)
        probs, ranks = logits.softmax(1).sort(descending=True, stable=True)
        return torch.cat([candidates.gather(1, ranks), probs, *outputs], 1)

    def unpack(self, output: Tensor, inputs: list[StepInput]) -> list[StepOutput]:
        ends = [CANDIDATES, 2 * CANDIDATES, 2 * CANDIDATES + self.probes.shape[2]]
        tokens, probs, states, flat = output.tensor_split(ends, 1)
        size, padding = self.parts.shape[3], (0, 0, self._unreached, 0)
        gradients = (
            None if each.target is None else F.pad(row.view(-1, size), padding)
            for each, row in zip(inputs, flat, strict=True)
        )
        return list(map(StepOutput, tokens.long().tolist(), probs.tolist(), states, gradients))
