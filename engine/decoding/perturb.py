"""The gradient step: one move of the top layers' past towards an attribute."""

from collections.abc import Callable

import torch
from torch import Tensor

from engine.decoding.kv_cache import PerturbedBatch
from engine.decoding.sampling import within_kl
from engine.model.network import Network
from engine.steering.tuning import Tuning

Pair = tuple[Tensor, Tensor]  # keys and values, each [texts, kv_heads, length, head_size]


def attribute_loss(logits: Tensor, likelihood: Tensor) -> Tensor:
    """-log p(attribute), the next token summed out. Both arguments end in [candidates]."""
    return -(logits.log_softmax(-1) + likelihood).logsumexp(-1)


def descend(past: Pair, gradient: Pair, size: float) -> Pair:
    """One layer's past, each text's moved by `size` against its gradient."""
    norms = [
        torch.linalg.vector_norm(g, dim=(1, 2, 3), keepdim=True, dtype=torch.float32)
        for g in gradient
    ]
    scale = -size / torch.hypot(*norms).clamp_min(1e-12)
    keys, values = (
        torch.addcmul(old.detach(), change, scale).to(old.dtype)
        for old, change in zip(past, gradient, strict=True)
    )
    return keys, values


def gradient_step(
    logits: Tensor,  # [texts, candidates], with gradients reaching the past
    likelihoods: Tensor,  # [texts, attributes, candidates]
    kl_budgets: Tensor,  # [texts, attributes]
    tuning: Tuning,
    move: Callable[[Tensor], Tensor],  # from a loss to what a step on it adds to the logits
) -> Tensor:
    """The logits after the gradient step, which is scaled to spend the attributes' budgets."""
    before = logits.detach()
    with torch.enable_grad():
        losses = attribute_loss(logits[:, None], likelihoods)
        with torch.no_grad():
            # Each attribute's loss is weighted so that its gradient gets a share of the step in
            # line with its KL budget. `sizes` is the KL that a unit step on that loss would cost.
            pulls = (likelihoods + losses[:, :, None]).expm1()
            sizes = (before[:, None].softmax(2) * pulls.square()).sum(2)
            kl_budgets = kl_budgets * (sizes > 1e-6)  # below that, the gradient is rounding error
            # A bag's size is about 1 / p(bag). Where its words make no sense, spend little.
            kl_budgets = kl_budgets.minimum(tuning.kl_per_bag_probability / sizes.clamp_min(1e-12))
            shares = (kl_budgets / sizes.clamp_min(1e-12)).sqrt()
        loss = (losses * shares).sum()
    change = move(loss)
    # Each logit's rise is capped, or an unlikely token could win just for suiting the attribute.
    rise = change.amax(1) - (before.softmax(1) * change).sum(1)
    most = (tuning.max_logit_rise / rise.clamp_min(1e-6)).clamp_max(tuning.max_scale)
    return within_kl(before, change * most[:, None], kl_budgets.sum(1), 1.0)


class GradientStep:
    """Runs the top layers once, keeping what is needed to run them again on a better past."""

    def __init__(self, network: Network, batch: PerturbedBatch, hidden: Tensor) -> None:
        self._network, self.batch, self._hidden = network, batch, hidden
        with torch.enable_grad():
            self.final = self._run()

    def gradients(self, loss: Tensor) -> dict[tuple[int, int], Pair]:
        """The gradient of `loss` for each pair of keys and values in `batch.past`."""
        past = self.batch.past
        flat = torch.autograd.grad(loss, [tensor for pair in past.values() for tensor in pair])
        return dict(zip(past, zip(flat[::2], flat[1::2], strict=True), strict=True))

    def take(self, loss: Tensor, size: float) -> Tensor:
        """Move each text's past by `size` in each layer, and return the new final states."""
        past = self.batch.past
        for place, gradient in self.gradients(loss).items():
            past[place] = descend(past[place], gradient, size)
        return self._run()

    def _run(self) -> Tensor:
        network = self._network
        top = range(network.shape.top, network.shape.layers)
        return network.final_norm(network.run(self._hidden, self.batch, top))
