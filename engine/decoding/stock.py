"""The decoder for architectures that `fast` does not know.

It steers the same way, on a stock transformers model, one sequence at a time and unquantized.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.decoding.base import PREFILL_CHUNK, StepOutputs
from engine.decoding.perturb import descend, gradient_step
from engine.decoding.sampling import CANDIDATES, FAVOUR, LogitBias, weighted_decoding
from engine.generation.sequence import Sequence, StepOutput
from engine.model.stock import Pass, StockNetwork
from engine.model.text_batch import standardize
from engine.model.vocabulary import Vocabulary
from engine.steering.control import Signal
from engine.steering.tuning import Tuning


@dataclass
class _Row:
    cache: Any = None
    length: int = 0  # in tokens


class StockDecoder:
    def __init__(
        self, network: StockNetwork, vocabulary: Vocabulary, tuning: Tuning, slots: int
    ) -> None:
        self._network, self._tuning, self._slots = network, tuning, slots
        self._logit_bias = LogitBias(vocabulary, network.device)
        self._rows: dict[Sequence, _Row] = {}

    def admit(self, sequences: list[Sequence]) -> bool:
        if len(self._rows) + len(sequences) > self._slots:
            return False
        self._rows |= {sequence: _Row() for sequence in sequences}
        return True

    def release(self, sequence: Sequence) -> None:
        self._rows.pop(sequence, None)

    def step(self) -> StepOutputs:
        outputs = StepOutputs()
        for sequence, row in self._rows.items():
            # After a rewind it prefills afresh, since not every kind of cache can be cropped.
            if row.cache is None or row.length > sequence.num_cached:
                row.cache, row.length = None, 0
            pending = sequence.tokens[row.length :]
            if self._network.has_past and len(pending) > PREFILL_CHUNK:
                row.cache = self._network.extend(pending[:PREFILL_CHUNK], row.cache, None).cache
                sequence.num_cached = row.length = row.length + PREFILL_CHUNK
            else:
                output, row.cache = self._decode(sequence, pending, row.cache)
                row.length += len(pending)
                outputs.append((sequence, output))
        return outputs

    def _decode(self, sequence: Sequence, pending: list[int], cache: Any) -> tuple[StepOutput, Any]:
        """Also returns the longer cache."""
        network, signals = self._network, sequence.signals(self._tuning)
        offsets = self._offsets(sequence, signals, len(pending))
        steps = any(s.kl_budget for s in signals) and network.has_past and cache is not None
        past = deepcopy(cache) if steps else None
        with torch.set_grad_enabled(steps):
            leaves = self._open(cache) if steps else []
            result = network.extend(pending, cache, offsets)
            bias = self._logit_bias(self._logit_bias.masks.new_tensor([sequence.rules().pack()]))
            logits = self._scored(result, bias)
        active = [
            (s.attribute, p)
            for s, p in zip(sequence.controllers, signals, strict=True)
            if p.kl_budget or p.weighted_kl
        ]
        scores = [attribute.scores().to(network.device) for attribute, _ in active]
        tokens = (logits + FAVOUR * sum(scores)).topk(min(CANDIDATES, logits.shape[1])).indices
        with torch.set_grad_enabled(steps):
            logits = logits.gather(1, tokens)
        if active:
            levels = logits.new_tensor([attribute.level() for attribute, _ in active])
            likelihoods = F.logsigmoid(torch.stack(scores)[:, tokens[0]] + levels[:, None])[None]
            _, kl_budgets, weights = logits.new_tensor([[signal for _, signal in active]]).unbind(2)

            def move(loss: Tensor) -> Tensor:
                gradients = torch.autograd.grad(loss, [leaf for pair in leaves for leaf in pair])
                pairs = zip(gradients[::2], gradients[1::2], strict=True)
                for layer, pair, gradient in zip(self._top(past), leaves, pairs, strict=True):
                    layer.keys, layer.values = descend(pair, gradient, self._tuning.step_size)
                after = self._scored(network.extend(pending, past, offsets), bias)
                return after.gather(1, tokens) - logits.detach()

            if steps:
                logits = gradient_step(logits, likelihoods, kl_budgets, self._tuning, move)
                for layer in self._top(result.cache):
                    layer.keys, layer.values = layer.keys.detach(), layer.values.detach()
            elif not network.has_past:  # the step's budget is then spent on the logits
                weights = weights + kl_budgets
            logits = weighted_decoding(logits, likelihoods, weights)
        probs, ranks = logits[0].softmax(0).sort(descending=True, stable=True)
        state = standardize(result.states.trunk[0, -1].detach()).cpu()
        return StepOutput(tokens[0, ranks].tolist(), probs.tolist(), state, steps), result.cache

    @staticmethod
    def _offsets(sequence: Sequence, signals: list[Signal], tokens: int) -> Tensor | None:
        """[layers, tokens, width]. Only the newest token is steered."""
        pairs = zip(sequence.controllers, signals, strict=True)
        parts = [c.offset * s.gain for c, s in pairs if c.offset is not None and s.gain]
        return F.pad(torch.stack(parts).sum(0)[:, None], (0, 0, tokens - 1, 0)) if parts else None

    @staticmethod
    def _scored(result: Pass, bias: Tensor) -> Tensor:
        assert result.logits is not None
        return result.logits[:, -1, : bias.shape[1]] + bias

    def _top(self, cache: Any) -> list[Any]:
        shape = self._network.shape
        return list(cache.layers[shape.top - shape.layers :])

    def _open(self, cache: Any) -> list[tuple[Tensor, Tensor]]:
        """The top layers' past, made ready to take a gradient."""
        top = self._top(cache)
        return [(layer.keys.requires_grad_(), layer.values.requires_grad_()) for layer in top]
