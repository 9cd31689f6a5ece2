"""One decoding step as a function from one tensor to one tensor, backward pass included.

Its shapes depend on its `Layout` alone, and it reads nothing back from the device, so a GPU can
replay it as a CUDA graph. The CPU runs the same code.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.decoding.kv_cache import DecodeBatch, Group, KVCache, PerturbedBatch
from engine.decoding.perturb import GradientStep, gradient_step
from engine.decoding.sampling import CANDIDATES, FAVOUR, Candidates, LogitBias, weighted_decoding
from engine.generation.rules import PACKED_SIZE, TokenRules
from engine.generation.sequence import StepOutput
from engine.model.model import Model
from engine.model.text_batch import standardize
from engine.steering.control import Signal
from engine.steering.tuning import Tuning

USUAL_ATTRIBUTES = 4  # topic, sentiment, the prompt's subject and the guard
MAX_ATTRIBUTES = 10  # with a blend, things to avoid, and a program's own


class Layout(NamedTuple):
    """The first rows take the gradient step, and the others do not."""

    with_gradient: tuple[Group, ...]
    without_gradient: tuple[Group, ...]
    weighted: bool  # whether any row is decoded by weighting
    attributes: int  # how many each row has room for


class StepInput(NamedTuple):
    """What the step is to do for one sequence. The lists have an entry for each attribute."""

    slot: int
    position: int
    token: int
    rules: TokenRules
    levels: list[float]  # added to the attribute's score for each token
    signals: list[Signal]

    @property
    def takes_gradient(self) -> bool:
        return any(signal.kl_budget for signal in self.signals)

    def pack(self, attributes: int) -> list[float]:
        """As fp32, which holds every whole number that occurs here exactly."""
        row = [self.slot, self.position, self.token, *self.rules.pack()]
        for level, signal in zip(self.levels, self.signals, strict=True):
            row += [level, *signal]
        return row + [0.0] * 4 * (attributes - len(self.signals))


def unpack(output: Tensor, inputs: list[StepInput]) -> list[StepOutput]:
    tokens, probs, states = output.tensor_split([CANDIDATES, 2 * CANDIDATES], 1)
    gradients = (each.takes_gradient for each in inputs)
    return list(map(StepOutput, tokens.long().tolist(), probs.tolist(), states, gradients))


class Step:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        network = self.network = model.fast_network
        shape, device = network.shape, network.device
        self.tuning, self.cache = tuning, KVCache(network, slots)
        self.logit_bias = LogitBias(model.vocabulary, device)
        # What each slot's attributes bring: their standing offsets, and their score for each token.
        width = shape.heads * shape.head_size
        self.offsets = torch.zeros(slots, MAX_ATTRIBUTES, shape.layers, width, device=device)
        self.scores = torch.zeros(slots, MAX_ATTRIBUTES, len(network.embeddings), device=device)

    def __call__(self, layout: Layout, inputs: Tensor) -> Tensor:
        network, shape = self.network, self.network.shape
        places, rules, controls = inputs.tensor_split([3, 3 + PACKED_SIZE], 1)
        levels, gains, kl_budgets, weights = controls.unflatten(1, (-1, 4)).unbind(2)
        slots, positions, tokens = places.long().unbind(1)
        standing = self.offsets[:, : layout.attributes][slots]
        offsets = (standing * gains[:, :, None, None]).sum(1).transpose(0, 1)

        batch = DecodeBatch(
            self.cache, layout.with_gradient + layout.without_gradient, slots, positions
        )
        with torch.inference_mode():  # spares each small operation autograd's bookkeeping
            trunk = network.run(network.embed(tokens, batch), batch, range(shape.trunk))
            hidden = network.run(trunk, batch, range(shape.trunk, shape.top), offsets)
        hidden = hidden.clone()

        count, finals = sum(group.size for group in layout.with_gradient), []
        if layout.with_gradient:
            perturbed = PerturbedBatch(
                self.cache, layout.with_gradient, slots[:count], positions[:count]
            )
            step = GradientStep(network, perturbed, hidden[:count])
            finals.append(step.final.detach())
        if layout.without_gradient:
            if layout.with_gradient:
                batch = DecodeBatch(
                    self.cache, layout.without_gradient, slots[count:], positions[count:]
                )
            top = network.run(hidden[count:], batch, range(shape.top, shape.layers))
            finals.append(network.final_norm(top))
        final = torch.cat(finals)
        favour = None
        if layout.with_gradient or layout.weighted:
            scores = self.scores[:, : layout.attributes][slots]  # [texts, attributes, vocabulary]
            favour = (scores * ((kl_budgets + weights > 0) * FAVOUR)[:, :, None]).sum(1)
        candidates = Candidates.find(network, final, self.logit_bias(rules), favour)
        logits = candidates.logits(final)

        if layout.with_gradient or layout.weighted:
            scores = scores.gather(2, candidates.tokens[:, None].expand(-1, layout.attributes, -1))
            likelihoods = F.logsigmoid(scores + levels[:, :, None])
        if layout.with_gradient:
            logits[:count] = self._gradient_step(
                step, candidates[:count], likelihoods[:count], kl_budgets[:count]
            )
        if layout.weighted:
            logits = weighted_decoding(logits, likelihoods, weights)
        probs, ranks = logits.softmax(1).sort(descending=True, stable=True)
        return torch.cat([candidates.tokens.gather(1, ranks), probs, standardize(trunk)], 1)

    def _gradient_step(
        self, step: GradientStep, candidates: Candidates, likelihoods: Tensor, kl_budgets: Tensor
    ) -> Tensor:
        def move(loss: Tensor) -> Tensor:
            shift = step.take(loss, self.tuning.step_size) - step.final.detach()
            return (candidates.embeddings * shift[:, None]).sum(2)

        with torch.enable_grad():
            logits = candidates.logits(step.final)
        return gradient_step(logits, likelihoods, kl_budgets, self.tuning, move)
