"""Attention of new tokens to a bf16 KV cache, forward and backward, each token by itself.

Arrays are [tokens, kv_heads, query heads for each, head_size]. Keys and values lack the third axis.
`past.py` describes the cache, and each token has a table of its text's pages.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from engine.kernels.jit import Array, array_of, parallel, serial
from engine.kernels.past import Which, dots, mix, store


class CpuAttention:
    def __init__(self, cache: Tensor, tables: Tensor, positions: Tensor) -> None:
        self._places = cache.view(torch.int32).numpy(), array_of(tables), array_of(positions)

    def forward(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        arrays = array_of(query), array_of(key), array_of(value)
        return torch.from_numpy(_forward(*arrays, layer, *self._places))

    def backward(self, layer: int, query: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        found = _backward(array_of(query), array_of(gradient), layer, *self._places)
        return tuple(map(torch.from_numpy, found))


@serial
def _exp2(x: np.float32) -> np.float32:
    """For x ≤ 0. Unlike the C library's, this works on whole vectors."""
    x = np.float32(-126) if x < np.float32(-126) else x
    whole = np.rint(x)
    rest, series = (x - whole) * np.float32(np.log(2)), np.float32(1)
    for power in range(6, 0, -1):
        series = np.float32(1) + series * rest * np.float32(1 / power)
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@serial
def _weights(query: Array, cache: Array, keys: Which, table: Array, length: int) -> Array:
    """Only the first `length` of each row mean anything."""
    weights = dots(query, cache, keys, table)
    scale = np.float32(query.shape[1] ** -0.5 / np.log(2))
    for head in range(len(weights)):
        row, total = weights[head], np.float32(0)
        bits, top = row.view(np.int32), np.int32(-(2**31))
        for at in range(length):  # as whole numbers, since only those are compared in vectors
            top = max(top, np.int32(bits[at] ^ (bits[at] >> 31 & 0x7FFFFFFF)))
        largest = np.int32(top ^ (top >> 31 & 0x7FFFFFFF)).view(np.float32)
        for at in range(length):
            row[at] = _exp2((row[at] - largest) * scale)
            total += row[at]
        inverse = np.float32(1) / total
        for at in range(length):
            row[at] *= inverse
    return weights


@parallel
def _forward(
    query: Array,
    key: Array,
    value: Array,
    layer: int,
    cache: Array,
    tables: Array,
    positions: Array,
) -> Array:
    (tokens, heads), size = query.shape[:2], cache.shape[4]
    for token in range(tokens):
        page, at = tables[token, positions[token] // size], positions[token] % size
        for head in range(heads):
            store(key[token, head], cache[page, layer, 0, head, at])
            store(value[token, head], cache[page, layer, 1, head, at])
    result = np.empty_like(query)
    for job in prange(tokens * heads):  # head by head, so that texts find shared pages cached
        head, token = divmod(np.int64(job), tokens)
        table, end = tables[token][: positions[token] // size + 1], positions[token] + 1
        weights = _weights(query[token, head], cache, (layer, 0, head), table, end)
        result[token, head] = mix(weights, cache, (layer, 1, head), table, end)
    return result


@serial
def _gradients(
    query: Array, gradient: Array, cache: Array, keys: Which, table: Array, length: int
) -> tuple[Array, ...]:
    """Of one head's queries, and of its newest key and value."""
    weights = _weights(query, cache, keys, table, length)
    scores = dots(gradient, cache, (keys[0], 1, keys[2]), table)
    key, value = np.zeros((2, query.shape[1]), np.float32)
    for head in range(len(query)):
        row, mean = scores[head], np.float32(0)
        for at in range(length):
            mean += weights[head, at] * row[at]
        for at in range(length):
            row[at] = weights[head, at] * (row[at] - mean) * np.float32(len(key) ** -0.5)
        for at in range(len(key)):
            key[at] += row[length - 1] * query[head, at]
            value[at] += weights[head, length - 1] * gradient[head, at]
    return mix(scores, cache, keys, table, length), key, value


@parallel
def _backward(
    query: Array, gradient: Array, layer: int, cache: Array, tables: Array, positions: Array
) -> tuple[Array, ...]:
    tokens, heads, _, size = query.shape
    queries, pairs = np.zeros_like(query), np.zeros((2, tokens, heads, size), np.float32)
    for job in prange(tokens * heads):
        head, token = divmod(np.int64(job), tokens)
        if gradient[token, head].any():
            end = positions[token] + 1
            table = tables[token][: positions[token] // cache.shape[4] + 1]
            found = _gradients(
                query[token, head], gradient[token, head], cache, (layer, 0, head), table, end
            )
            queries[token, head], pairs[0, token, head], pairs[1, token, head] = found
    return queries, pairs[0], pairs[1]
