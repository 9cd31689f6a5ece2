"""One decoding step as a function from one tensor to one tensor, backward pass included.

Its shapes depend on its `Layout` alone, and it reads nothing back from the device, so a GPU can
replay it as a CUDA graph. The CPU runs the same code.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.cache import Cache, Group, PerturbedBatch, TokenBatch
from engine.model import Model
from engine.perturb import GradientStep, stepped
from engine.reading import unit
from engine.sampling import CANDIDATES, FAVOUR, RULE_NUMBERS, Candidates, Rules, Sieve, weighted
from engine.tuning import Tuning

USUAL_ATTRIBUTES = 4  # topic, sentiment, the prompt's subject and the guard
MOST_ATTRIBUTES = 10  # with a blend, things to avoid, and a program's own


class Layout(NamedTuple):
    """The first rows take the gradient step, and the others do not."""

    stepping: tuple[Group, ...]
    coasting: tuple[Group, ...]
    weighted: bool  # whether any row is decoded by weighting
    attributes: int  # how many each order has room for


@dataclass
class Order:
    """What the step is to do for one text. The last four fields go attribute by attribute."""

    slot: int
    position: int
    token: int
    rules: Rules
    gains: list[float]  # on the standing offset
    levels: list[float]  # added to the attribute's score for each token
    budgets: list[float]  # KL that the gradient step may spend
    weights: list[float]  # KL that weighted decoding may spend

    def pack(self, attributes: int) -> list[float]:
        """As fp32, which holds every whole number that occurs here exactly."""
        row = [self.slot, self.position, self.token, *self.rules.pack()]
        for each in (self.gains, self.levels, self.budgets, self.weights):
            row += each + [0.0] * (attributes - len(each))
        return row


class Result(NamedTuple):
    tokens: list[int]  # the candidates, the likeliest first
    chances: list[float]
    state: Tensor  # the order's token at the top of the trunk

    @classmethod
    def unpack(cls, output: Tensor) -> list["Result"]:
        tokens, chances, states = output.tensor_split([CANDIDATES, 2 * CANDIDATES], 1)
        return list(map(cls, tokens.long().tolist(), chances.tolist(), states))


class Step:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        network = self.network = model.tuned
        shape, device = network.shape, network.device
        self.tuning, self.cache = tuning, Cache(network, slots)
        self.sieve = Sieve(model.vocabulary, device)
        # What each slot's attributes bring: their standing offsets, and their score for each token.
        width = shape.heads * shape.head_size
        self.offsets = torch.zeros(slots, MOST_ATTRIBUTES, shape.layers, width, device=device)
        self.scores = torch.zeros(slots, MOST_ATTRIBUTES, len(network.embeddings), device=device)

    def __call__(self, layout: Layout, orders: Tensor) -> Tensor:
        network, shape = self.network, self.network.shape
        sizes = [3, RULE_NUMBERS, *[layout.attributes] * 4]
        places, rules, gains, levels, budgets, weights = orders.split_with_sizes(sizes, 1)
        slots, positions, tokens = places.long().unbind(1)
        standing = self.offsets[:, : layout.attributes][slots]
        offsets = (standing * gains[:, :, None, None]).sum(1).transpose(0, 1)

        batch = TokenBatch(self.cache, layout.stepping + layout.coasting, slots, positions)
        with torch.inference_mode():  # spares each small operation autograd's bookkeeping
            trunk = network.run(network.embed(tokens, batch), batch, range(shape.trunk))
            hidden = network.run(trunk, batch, range(shape.trunk, shape.top), offsets)
        hidden = hidden.clone()

        count, finals = sum(group.size for group in layout.stepping), []
        if layout.stepping:
            perturbed = PerturbedBatch(
                self.cache, layout.stepping, slots[:count], positions[:count]
            )
            step = GradientStep(network, perturbed, hidden[:count])
            finals.append(step.final.detach())
        if layout.coasting:
            if layout.stepping:
                batch = TokenBatch(self.cache, layout.coasting, slots[count:], positions[count:])
            top = network.run(hidden[count:], batch, range(shape.top, shape.layers))
            finals.append(network.final_norm(top))
        final = torch.cat(finals)
        favour = None
        if layout.stepping or layout.weighted:
            scores = self.scores[:, : layout.attributes][slots]  # [texts, attributes, vocabulary]
            favour = (scores * ((budgets + weights > 0) * FAVOUR)[:, :, None]).sum(1)
        candidates = Candidates.find(network, final, self.sieve(rules), favour)
        logits = candidates.logits(final)

        if layout.stepping or layout.weighted:
            scores = scores.gather(2, candidates.tokens[:, None].expand(-1, layout.attributes, -1))
            likelihoods = F.logsigmoid(scores + levels[:, :, None])
        if layout.stepping:
            logits[:count] = self._stepped(
                step, candidates[:count], likelihoods[:count], budgets[:count]
            )
        if layout.weighted:
            logits = weighted(logits, likelihoods, weights)
        chances, ranks = logits.softmax(1).sort(descending=True, stable=True)
        return torch.cat([candidates.tokens.gather(1, ranks), chances, unit(trunk)], 1)

    def _stepped(
        self, step: GradientStep, candidates: Candidates, likelihoods: Tensor, budgets: Tensor
    ) -> Tensor:
        def move(loss: Tensor) -> Tensor:
            shift = step.take(loss, self.tuning.step_size) - step.final.detach()
            return (candidates.embeddings * shift[:, None]).sum(2)

        with torch.enable_grad():
            logits = candidates.logits(step.final)
        return stepped(logits, likelihoods, budgets, self.tuning, move)
