"""The static key-value cache."""

import mmap

import torch

from engine.model.network import Network

BLOCK = 16  # tokens. Prompts are compared, and copied between slots, in whole blocks.


def _dtype(network: Network) -> torch.dtype:
    return torch.bfloat16 if network.quantized else network.embeddings.dtype


def bytes_per_token(network: Network) -> int:
    shape = network.shape
    return 2 * shape.layers * shape.kv_heads * shape.head_size * _dtype(network).itemsize


class KVCache:
    """Allocated once: a slot of full context length for each text being written."""

    def __init__(self, network: Network, slots: int) -> None:
        shape, dtype = network.shape, _dtype(network)
        self.device, self.dtype, self.context = network.device, dtype, shape.context
        each = (shape.kv_heads, shape.context, shape.head_size)
        self._slot_bytes, self._pages = bytes_per_token(network) * shape.context, None
        if network.quantized:
            # Anonymous pages read as zeros, and take memory only once they are written.
            self._pages = mmap.mmap(-1, slots * self._slot_bytes, access=mmap.ACCESS_COPY)
            storage = torch.frombuffer(self._pages, dtype=dtype).view(slots, -1, 2, *each)
        else:  # a layer's slots lie together, or a batched product would copy them
            storage = torch.zeros(shape.layers, 2, slots, *each, dtype=dtype, device=self.device)
            storage = storage.movedim(2, 0)
        self.storage = storage  # [slots, layers, 2, kv_heads, context, head_size]

    def clear(self, slot: int) -> None:
        """On a CPU, its memory goes back to the system."""
        if self._pages and self._slot_bytes % mmap.PAGESIZE == 0:
            self._pages.madvise(mmap.MADV_DONTNEED, slot * self._slot_bytes, self._slot_bytes)
        else:
            self.storage[slot].zero_()

    def copy(self, source: int, target: int, positions: slice) -> None:
        self.storage[target, :, :, :, positions] = self.storage[source, :, :, :, positions]

    def swap(self, first: int, second: int) -> None:
        held = self.storage[first].clone()
        self.copy(second, first, slice(None))
        self.storage[second] = held
