"""How new tokens attend to the KV cache: by the CPU's kernel, or by torch's on any device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.decoding.kv_cache import KVCache
from engine.model.network import Batch, Network


class Span(NamedTuple):
    """New tokens of the text in `slot`, which already holds `start`."""

    slot: int
    start: int
    tokens: list[int]


def prefill(network: Network, cache: KVCache, spans: list[Span]) -> None:
    places = [
        (slot, position, token)
        for slot, start, tokens in spans
        for position, token in enumerate(tokens, start)
    ]
    slots, positions, tokens = torch.tensor(places, device=cache.device).T.contiguous()
    batch: Batch
    if network.quantized:
        batch = KernelBatch(cache, slots, positions)
    else:
        batch = PrefillBatch(cache, slots, positions, spans)
    for row, (_, position, token) in enumerate(places):
        if position == 0:
            batch.starts.setdefault(token, []).append(row)
    network.run(network.embed(tokens, batch), batch, range(network.shape.layers))


class KernelBatch:
    """Any tokens of any slots. Each gets the very arithmetic that it would get alone."""

    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor) -> None:
        from engine.kernels.attention import CachedAttention  # a GPU machine may lack Numba

        self.positions, self.starts = positions, dict[int, list[int]]()
        self.attend = CachedAttention(cache.storage, slots, positions)


class _TorchBatch:
    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor) -> None:
        self.cache, self.slots, self.positions = cache, slots, positions
        self.starts: dict[int, list[int]] = {}

    def store(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The layer's keys and values, each [slots, kv_heads, context, head_size].

        Without `data`, autograd would take later layers' writes for changes to this one.
        """
        keys, values = self.cache.storage.data[:, layer].unbind(1)
        keys[self.slots, :, self.positions] = key.detach().to(self.cache.dtype)
        values[self.slots, :, self.positions] = value.detach().to(self.cache.dtype)
        return keys, values

    def mask(self, positions: Tensor, length: int) -> Tensor:
        ahead = torch.arange(length, device=positions.device) > positions
        return torch.zeros_like(ahead, dtype=self.cache.dtype).masked_fill_(ahead, -torch.inf)


class PrefillBatch(_TorchBatch):
    """Several new tokens for each text."""

    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor, spans: list[Span]) -> None:
        super().__init__(cache, slots, positions)
        self.sizes = [len(span.tokens) for span in spans]
        self.pasts = [(slot, start + len(tokens)) for slot, start, tokens in spans]
        pairs = zip(positions.split(self.sizes), self.pasts, strict=True)
        self.masks = [self.mask(at[:, None], end) for at, (_, end) in pairs]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Query heads that share their keys stand in the place of a batch. With a mask, torch's own
        # `enable_gqa` would rule out its fused kernels.
        pasts, outputs = self.store(layer, key, value), []
        grouped = query.to(self.cache.dtype).unflatten(1, (key.shape[1], -1)).permute(2, 1, 0, 3)
        parts = zip(grouped.split(self.sizes, 2), self.pasts, self.masks, strict=True)
        for part, (slot, end), mask in parts:
            keys, values = (each[slot, :, :end].expand(len(part), -1, -1, -1) for each in pasts)
            outputs.append(F.scaled_dot_product_attention(part, keys, values, mask))
        return torch.cat(outputs, 2).permute(2, 1, 0, 3).float()


class PaddedBatch(_TorchBatch):
    """One new token for each of the first slots, over `length` positions. Its shapes depend on
    those two numbers alone.
    """

    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor, length: int) -> None:
        super().__init__(cache, slots, positions)
        self.length, newest = length, positions.view(-1, 1, 1, 1)
        self.with_newest, self.without_newest = (self.mask(newest - n, length) for n in (0, 1))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Query heads that share their keys stand in the place of tokens.
        query, dtype = query.unflatten(1, (key.shape[1], -1)), self.cache.dtype
        keys, values = (x[: len(key), :, : self.length] for x in self.store(layer, key, value))
        if not query.requires_grad:
            mask = self.with_newest
            return F.scaled_dot_product_attention(query.to(dtype), keys, values, mask).float()
        # The gradient reaches the new token alone. The cached past is neither copied nor given one.
        query, keys, values = query * key.shape[2] ** -0.5, keys.data, values.data
        older = (query.to(dtype) @ keys.mT + self.without_newest).float()
        scores = torch.cat([older, (query * key[:, :, None]).sum(3, keepdim=True)], 3)
        old, new = scores.softmax(3).tensor_split([-1], 3)
        return old.to(dtype) @ values + new * value[:, :, None]
