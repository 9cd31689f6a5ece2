"""Attention of new tokens to a bf16 KV cache, forward and backward, each token by itself.

`heads` is [tokens, heads, head_size]: each token's queries, then its keys, then its values.
`past.py` describes the cache, and each token has its sequence's block table.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from engine.kernels.jit import Array, array_of, parallel, serial
from engine.kernels.past import Which, dots, mix, store
from engine.kernels.sums import dot, total


class CpuAttention:
    def __init__(self, cache: Tensor, tables: Tensor, positions: Tensor) -> None:
        self.places = cache.view(torch.int32).numpy(), array_of(tables), array_of(positions)
        self._heads: dict[int, Array] = {}  # by layer, the inputs saved for `backward`

    def forward(self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int) -> Tensor:
        heads = array_of(torch.cat([query.flatten(1, 2), key, value], 1))
        if query.requires_grad:
            self._heads[layer] = heads
        return torch.from_numpy(attend(heads, layer, window, *self.places)).view(query.shape)

    def backward(
        self, layer: int, query: Tensor, gradient: Tensor, window: int
    ) -> tuple[Tensor, ...]:
        given = array_of(gradient.flatten(1, 2))
        count = query.shape[1]
        found = attend_backward(self._heads[layer], given, layer, window, *self.places)
        queries, keys, values = torch.from_numpy(found).tensor_split([-2 * count, -count], 1)
        return queries.view(query.shape), keys, values


@serial
def exp2(x: np.float32) -> np.float32:
    """2**x for x ≤ 0. Unlike the C library's function, this one vectorizes."""
    x = np.float32(-126) if x < np.float32(-126) else x
    whole = np.rint(x)
    rest = (x - whole) * np.float32(np.log(2))
    series = np.float32(1)
    for power in range(6, 0, -1):
        series = np.float32(1) + series * rest * np.float32(1 / power)
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@serial
def _span(table: Array, position: int, size: int, window: int) -> tuple[Array, int, int]:
    """The pages that a token attends to, and where in them its window starts and ends."""
    first = max(0, position + 1 - window) if window else 0
    skipped = first // size * size
    return table[first // size : position // size + 1], first - skipped, position + 1 - skipped


@serial
def _weights(query: Array, cache: Array, keys: Which, table: Array, start: int, end: int) -> Array:
    """Softmax attention weights. Each row is zero before `start`, and undefined from `end` on."""
    weights = dots(query, cache, keys, table)
    scale = np.float32(query.shape[1] ** -0.5 / np.log(2))
    for head in range(len(weights)):
        weights[head][:start].fill(0)
        row = weights[head][start:end]
        length = end - start
        bits = row.view(np.int32)
        top = np.int32(-(2**31))
        for at in range(length):  # compared as integers, since a float max does not vectorize
            top = max(top, np.int32(bits[at] ^ (bits[at] >> 31 & 0x7FFFFFFF)))
        largest = np.int32(top ^ (top >> 31 & 0x7FFFFFFF)).view(np.float32)
        for at in range(length):
            row[at] = exp2((row[at] - largest) * scale)
        inverse = np.float32(1) / total(row)
        for at in range(length):
            row[at] *= inverse
    return weights


@parallel
def attend(
    heads: Array, layer: int, window: int, cache: Array, tables: Array, positions: Array
) -> Array:
    """Stores the keys and values, and returns an output for each query."""
    tokens = len(heads)
    count, size = cache.shape[3:5]
    queries = heads.shape[1] - 2 * count
    for token in range(tokens):
        page = tables[token, positions[token] // size]
        at = positions[token] % size
        for head in range(2 * count):
            store(heads[token, queries + head], cache[page, layer, head // count, head % count, at])
    result = np.empty((tokens, queries, heads.shape[2]), np.float32)
    for job in prange(tokens * count):  # head by head, so that texts find shared pages cached
        head, token = divmod(int(np.int64(job)), tokens)
        table, start, end = _span(tables[token], positions[token], size, window)
        own = slice(head * queries // count, (head + 1) * queries // count)
        weights = _weights(heads[token][own], cache, (layer, 0, head), table, start, end)
        mix(weights, cache, (layer, 1, head), table, end, result[token][own])
    return result


@serial
def _gradients(
    query: Array, gradient: Array, cache: Array, keys: Which, table: Array, start: int, length: int,
    found: tuple[Array, Array, Array],
) -> None:  # fmt: skip
    """Write the gradients of one KV head's queries, newest key and value into zeroed `found`."""
    weights = _weights(query, cache, keys, table, start, length)
    of_query, key, value = found
    scores = dots(gradient, cache, (keys[0], 1, keys[2]), table)
    for head in range(len(query)):
        row = scores[head]
        mean = dot(row[:length], weights[head])
        for at in range(length):
            row[at] = weights[head, at] * (row[at] - mean) * np.float32(len(key) ** -0.5)
        for at in range(len(key)):
            key[at] += row[length - 1] * query[head, at]
            value[at] += weights[head, length - 1] * gradient[head, at]
    mix(scores, cache, keys, table, length, of_query)


@parallel
def attend_backward(
    heads: Array,
    gradient: Array,
    layer: int,
    window: int,
    cache: Array,
    tables: Array,
    positions: Array,
) -> Array:
    """Return the gradient of `heads`, treating the cached past as a constant."""
    tokens = len(heads)
    queries = gradient.shape[1]
    count, size = cache.shape[3:5]
    result = np.zeros_like(heads)
    for job in prange(tokens * count):
        head, token = divmod(int(np.int64(job)), tokens)
        own = slice(head * queries // count, (head + 1) * queries // count)
        if gradient[token][own].any():
            table, start, end = _span(tables[token], positions[token], size, window)
            into = result[token]
            found = into[own], into[queries + head], into[queries + count + head]
            query = heads[token][own]
            given = gradient[token][own]
            _gradients(query, given, cache, (layer, 0, head), table, start, end, found)
    return result
