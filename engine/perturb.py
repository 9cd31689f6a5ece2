"""The gradient step: one move of the top layers' past towards an attribute."""

import torch
from torch import Tensor

from engine.cache import PerturbedBatch
from engine.network import Network


def attribute_loss(logits: Tensor, likelihood: Tensor) -> Tensor:
    """-log p(attribute), the next token summed out. Both arguments end in [candidates]."""
    return -(logits.log_softmax(-1) + likelihood).logsumexp(-1)


class GradientStep:
    """Runs the top layers once, keeping what is needed to run them again on a better past."""

    def __init__(self, network: Network, batch: PerturbedBatch, hidden: Tensor) -> None:
        self._network, self.batch, self._hidden = network, batch, hidden
        with torch.enable_grad():
            self.final = self._run()

    def gradients(self, loss: Tensor) -> dict[tuple[int, int], tuple[Tensor, Tensor]]:
        """The gradient of `loss` for each pair of keys and values in `batch.past`."""
        past = self.batch.past
        flat = torch.autograd.grad(loss, [tensor for pair in past.values() for tensor in pair])
        return dict(zip(past, zip(flat[::2], flat[1::2], strict=True), strict=True))

    def take(self, loss: Tensor, size: float) -> Tensor:
        """Move each text's past by `size` in each layer, and return the new final states."""
        past = self.batch.past
        for place, (for_keys, for_values) in self.gradients(loss).items():
            norms = [
                torch.linalg.vector_norm(g, dim=(1, 2, 3), keepdim=True, dtype=torch.float32)
                for g in (for_keys, for_values)
            ]
            scale = -size / torch.hypot(*norms).clamp_min(1e-12)
            keys, values = past[place]
            past[place] = (
                torch.addcmul(keys.detach(), for_keys, scale).to(keys.dtype),
                torch.addcmul(values.detach(), for_values, scale).to(values.dtype),
            )
        return self._run()

    def _run(self) -> Tensor:
        network = self._network
        top = range(network.shape.top, network.shape.layers)
        return network.final_norm(network.run(self._hidden, self.batch, top))
