"""The static key-value cache, and the batches that attend to it."""

import math
import mmap
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.model.network import Network

# Attention runs over whole blocks. Texts of about one length can then share a call, and each still
# gets the very arithmetic that it would get alone, however its prefill was chunked.
BLOCK = 32


class Span(NamedTuple):
    """`size` new tokens of the text in `slot`, which already holds `start`."""

    slot: int
    start: int
    size: int = 1


class Group(NamedTuple):
    """Neighbouring slots that share an attention call, over their first `length` positions."""

    slot: int
    size: int
    length: int


def bytes_per_token(network: Network) -> int:
    shape = network.shape
    return 2 * shape.layers * shape.kv_heads * shape.head_size * network.cache_dtype.itemsize


class KVCache:
    """Allocated once: a slot of full context length for each text being written."""

    def __init__(self, network: Network, slots: int) -> None:
        shape, dtype = network.shape, network.cache_dtype
        self.device, self.dtype, self.context = network.device, dtype, shape.context
        size = (slots, shape.layers, 2, shape.kv_heads, shape.context, shape.head_size)
        self.token_bytes = bytes_per_token(network)
        self._pages = None
        if self.device.type == "cpu":
            # Anonymous pages read as zeros, and take memory only once they are written.
            self._pages = mmap.mmap(-1, math.prod(size) * dtype.itemsize, access=mmap.ACCESS_COPY)
            storage = torch.frombuffer(self._pages, dtype=dtype).view(size)
        else:
            storage = torch.zeros(size, dtype=dtype, device=self.device)
        self._storage = storage
        self.layers = [(layer[:, 0], layer[:, 1]) for layer in storage.unbind(1)]

    def clear(self, slot: int) -> None:
        """Give a slot's memory back to the system, where that is possible."""
        size = self.token_bytes * self.context
        if self._pages and size % mmap.PAGESIZE == 0:
            self._pages.madvise(mmap.MADV_DONTNEED, slot * size, size)

    def copy(self, source: int, target: int, positions: slice) -> None:
        self._storage[target, :, :, :, positions] = self._storage[source, :, :, :, positions]

    def reach(self, position: int) -> int:
        """How many positions the token at `position` attends over."""
        return min((position // BLOCK + 1) * BLOCK, self.context)

    def groups(self, spans: list[Span]) -> tuple[Group, ...]:
        runs = groupby(enumerate(spans), lambda p: (p[1].slot - p[0], self.reach(p[1].start)))
        slots = [([span.slot for _, span in run], length) for (_, length), run in runs]
        return tuple(Group(run[0], len(run), length) for run, length in slots)


class _CacheBatch:
    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor) -> None:
        self.cache, self.slots, self.positions = cache, slots, positions
        self.starts: dict[int, list[int]] = {}

    def store(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.cache.layers[layer]
        keys[self.slots, :, self.positions] = key
        values[self.slots, :, self.positions] = value
        return keys, values

    def mask(self, positions: Tensor, length: int) -> Tensor:
        ahead = torch.arange(length, device=positions.device) > positions
        return torch.zeros_like(ahead, dtype=self.cache.dtype).masked_fill_(ahead, -torch.inf)


class PrefillBatch(_CacheBatch):
    """Several new tokens for each text. Each span must start where a block does."""

    def __init__(self, cache: KVCache, spans: list[Span], tokens: list[int]) -> None:
        places = [(slot, start + index) for slot, start, size in spans for index in range(size)]
        super().__init__(cache, *torch.tensor(places, device=cache.device).T.contiguous())
        for row in (row for row, (_, position) in enumerate(places) if position == 0):
            self.starts.setdefault(tokens[row], []).append(row)
        blocks = [
            Span(slot, start + done, min(BLOCK, size - done))
            for slot, start, size in spans
            for done in range(0, size, BLOCK)
        ]
        self.sizes = [block.size for block in blocks]
        self.pasts = [
            (slice(b.slot, b.slot + 1), slice(None), slice(b.start + b.size)) for b in blocks
        ]
        self.masks = [
            self.mask(positions[:, None], block.start + block.size)
            for block, positions in zip(blocks, self.positions.split(self.sizes), strict=True)
        ]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dtype = self.cache.dtype
        keys, values = self.store(layer, key.to(dtype), value.to(dtype))
        queries = query.to(dtype).transpose(0, 1)[None].split(self.sizes, 2)
        outputs = [
            F.scaled_dot_product_attention(part, keys[past], values[past], mask, enable_gqa=True)
            for part, past, mask in zip(queries, self.pasts, self.masks, strict=True)
        ]
        return torch.cat(outputs, 2)[0].transpose(0, 1).float()


class DecodeBatch(_CacheBatch):
    """One new token for each text. Its shapes depend on `groups` alone."""

    def __init__(
        self, cache: KVCache, groups: tuple[Group, ...], slots: Tensor, positions: Tensor
    ) -> None:
        super().__init__(cache, slots, positions)
        self.sizes = [group.size for group in groups]
        self.pasts = [
            (slice(g.slot, g.slot + g.size), slice(None), slice(g.length)) for g in groups
        ]
        self.newest = positions.view(-1, 1, 1, 1).split_with_sizes(self.sizes)
        self.masks = [
            self.mask(at, group.length) for group, at in zip(groups, self.newest, strict=True)
        ]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Query heads that share their keys stand in the place of tokens.
        query = query.view(key.shape[0], key.shape[1], -1, key.shape[2])
        if (dtype := self.cache.dtype) != query.dtype:
            query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
        keys, values = self.store(layer, key, value)
        pasts = [(keys[past], values[past]) for past in self.pasts]
        if len(pasts) == 1:
            return F.scaled_dot_product_attention(query, *pasts[0], self.masks[0]).float()
        parts = zip(query.split_with_sizes(self.sizes), pasts, self.masks, strict=True)
        return torch.cat(
            [F.scaled_dot_product_attention(q, *past, m) for q, past, m in parts]
        ).float()


class GradientBatch(DecodeBatch):
    """The same, with gradients reaching the new tokens. The cached past is a constant, and so is
    neither copied nor given a gradient.
    """

    def __init__(
        self, cache: KVCache, groups: tuple[Group, ...], slots: Tensor, positions: Tensor
    ) -> None:
        super().__init__(cache, groups, slots, positions)
        pairs = zip(groups, self.newest, strict=True)
        self.masks = [self.mask(at - 1, group.length) for group, at in pairs]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dtype, outputs = self.cache.dtype, []
        keys, values = self.store(layer, key.detach().to(dtype), value.detach().to(dtype))
        query = query.view(key.shape[0], key.shape[1], -1, key.shape[2]) * key.shape[2] ** -0.5
        parts = (
            x.split_with_sizes(self.sizes) for x in (query, key[:, :, None], value[:, :, None])
        )
        for past, mask, q, k, v in zip(self.pasts, self.masks, *parts, strict=True):
            # Without `data`, autograd would take later layers' writes for changes to this one.
            old_keys, old_values = keys[past].data, values[past].data
            scores = [(q.to(dtype) @ old_keys.mT + mask).float(), (q * k).sum(3, keepdim=True)]
            old, new = torch.cat(scores, 3).softmax(3).tensor_split([-1], 3)
            outputs.append(old.to(dtype) @ old_values + new * v)
        return torch.cat(outputs)
