"""The decoder for architectures that `fast` does not know.

It steers the same way, on a stock transformers model, one sequence at a time and unquantized.
"""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from engine.decoding.base import StepOutputs, prefill_chunk
from engine.decoding.perturb import attribute_gradient
from engine.decoding.sampling import CANDIDATES, FAVOUR, class_masks, weighted_decoding
from engine.generation.sequence import Sequence, StepOutput
from engine.model.stock import StockNetwork
from engine.model.text_batch import standardize
from engine.model.vocabulary import Vocabulary
from engine.steering.attributes import Attribute
from engine.steering.tuning import Tuning


@dataclass
class _Row:
    cache: Any = None
    length: int = 0  # in tokens
    prompt_cache: Any = None  # what a rewind goes back to, since not every cache can be cropped


def _copy_unless_weight(saved: Tensor) -> Tensor:
    is_weight = isinstance(saved, nn.Parameter) or isinstance(saved._base, nn.Parameter)
    return saved if is_weight else saved.detach().clone()


class StockDecoder:
    def __init__(
        self, network: StockNetwork, vocabulary: Vocabulary, tuning: Tuning, slots: int
    ) -> None:
        self._network, self._tuning, self._slots = network, tuning, slots
        self._class_masks = class_masks(vocabulary, network.device)
        self._rows: dict[Sequence, _Row] = {}

    def admit(self, sequences: list[Sequence]) -> bool:
        if len(self._rows) + len(sequences) > self._slots:
            return False
        self._rows |= {sequence: _Row() for sequence in sequences}
        return True

    def release(self, sequence: Sequence) -> None:
        self._rows.pop(sequence, None)

    def step(self) -> StepOutputs:
        rows = self._rows.items()
        return [(each, self._decode(each, row)) for each, row in rows if self._catch_up(each, row)]

    def _catch_up(self, sequence: Sequence, row: _Row) -> bool:
        """Run some of the tokens before the newest. True once the cache has them all."""
        network, tokens, start = self._network, sequence.tokens, len(sequence.prompt.tokens) - 1
        if row.length > sequence.num_cached:
            row.cache, row.length = deepcopy(row.prompt_cache), start
        if row.length < start:
            # A recurrent model takes a whole prompt at once, and after that one token at a time.
            end = min(start, row.length + prefill_chunk(network.device))
            end = end if network.has_past else start
            row.cache = network.extend(tokens[row.length : end], row.cache, None).cache
            sequence.num_cached = row.length = end
            row.prompt_cache = deepcopy(row.cache) if end == start else None
        while start <= row.length < len(tokens) - 1:  # each with the ΔH that it was written under
            end = len(tokens) - 1 if network.has_past else row.length + 1
            deltas = [self._delta(sequence, at - start) for at in range(row.length, end)]
            row.cache = network.extend(
                tokens[row.length : end], row.cache, torch.cat(deltas, 1)
            ).cache
            row.length = end
        return row.length >= start

    def _decode(self, sequence: Sequence, row: _Row) -> StepOutput:
        network, newest = self._network, sequence.tokens[-1:]
        delta, gradient = self._delta(sequence, len(sequence.output)), None
        bias = self._class_masks.new_tensor([sequence.rules()]) @ self._class_masks
        if (target := sequence.gradient_target()) is not None:
            attribute = sequence.controllers[target].attribute
            gradient = self._gradient(attribute, newest, deepcopy(row.cache), delta, bias)
        result = network.extend(newest, row.cache, delta)
        row.cache, row.length = result.cache, row.length + 1
        assert result.logits is not None
        logits = result.logits[:, -1, : bias.shape[1]] + bias
        weighted = sequence.controllers if sequence.params.method == "weighted" else []
        scores = [self._scores(each.attribute) for each in weighted]
        tokens = (logits + FAVOUR * sum(scores)).topk(min(CANDIDATES, logits.shape[1])).indices
        logits = logits.gather(1, tokens)
        if weighted:
            budgets = logits.new_tensor([[each.weighted_kl() for each in weighted]])
            logits = weighted_decoding(logits, torch.stack(scores)[None, :, tokens[0]], budgets)
        probs, ranks = logits[0].softmax(0).sort(descending=True, stable=True)
        state = standardize(result.states.trunk[0, -1]).cpu()
        return StepOutput(tokens[0, ranks].tolist(), probs.tolist(), state, gradient)

    def _gradient(
        self, attribute: Attribute, newest: list[int], cache: Any, delta: Tensor, bias: Tensor
    ) -> Tensor:
        """A pass of its own, on a copy of the cache, so that the real one holds no graph."""
        network, shape, leaf = self._network, self._network.shape, delta.clone().requires_grad_()
        # A recurrent model overwrites its state, so what the backward pass needs must be copied.
        copying = saved_tensors_hooks(_copy_unless_weight, lambda saved: saved)
        with torch.enable_grad(), nullcontext() if network.has_past else copying:
            lower = shape.middle - shape.trunk
            result = network.extend(newest, cache, [*delta[:lower], *leaf[lower:]])
        assert result.logits is not None and result.states.final is not None
        if (probe := attribute.probe()) is not None:
            towards = probe.to(network.device)
        else:
            logits = result.logits[:, -1, : bias.shape[1]] + bias
            scores, embeddings = self._scores(attribute), network.output_embeddings
            towards = attribute_gradient(logits, scores, embeddings, self._tuning.flattening)
        final = result.states.final
        return torch.autograd.grad(final, leaf, towards.view_as(final))[0][:, 0].cpu()

    def _scores(self, attribute: Attribute) -> Tensor:
        return attribute.scores().to(self._network.device) + attribute.level()

    def _delta(self, sequence: Sequence, length: int) -> Tensor:
        """[steered layers, 1, width]: ΔH when the output had this length."""
        delta = torch.zeros(len(self._network.shape.steered), 1, self._network.width)
        for part in (each.history[length] for each in sequence.controllers):
            if part.vector is not None:
                delta[:, 0] += part.vector * part.applied
        return delta.to(self._network.device)
