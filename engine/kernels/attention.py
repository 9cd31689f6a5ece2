"""Attention of new tokens to a bf16 KV cache, forward and backward, each token by itself.

Arrays are [tokens, kv_heads, query heads for each, head_size]. Keys and values lack the third axis.
The cache is [slots, layers, 2, kv_heads] of what `past.py` describes.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from engine.kernels.jit import Array, parallel, serial
from engine.kernels.past import dots, mix, store


class CachedAttention:
    """Stores the tokens' keys and values, and attends. The past is a constant to the gradient."""

    def __init__(self, cache: Tensor, slots: Tensor, positions: Tensor) -> None:
        self._cache, self._places = (
            cache.view(torch.int32).numpy(),
            [*map(_array, (slots, positions))],
        )

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, place = (
            query.view(*key.shape[:2], -1, key.shape[2]),
            (self._cache, layer, *self._places),
        )
        attended: Tensor = (_Tracked.apply if query.requires_grad else _attend)(
            query, key, value, place
        )
        return attended


def _attend(query: Tensor, key: Tensor, value: Tensor, place: tuple[Any, ...]) -> Tensor:
    return torch.from_numpy(_forward(_array(query), _array(key), _array(value), *place))


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, place: tuple[Any, ...]
    ) -> Tensor:
        ctx.query, ctx.place = _array(query), place
        return _attend(query, key, value, place)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, _backward(ctx.query, _array(gradient), *ctx.place)), None


def _array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)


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
def _weights(query: Array, keys: Array) -> Array:
    weights, scale = dots(query, keys), np.float32(query.shape[1] ** -0.5 / np.log(2))
    for head in range(len(weights)):
        row, largest, total = weights[head], weights[head, 0], np.float32(0)
        for at in range(len(row)):
            largest = row[at] if row[at] > largest else largest
        for at in range(len(row)):
            row[at] = _exp2((row[at] - largest) * scale)
            total += row[at]
        row *= np.float32(1) / total
    return weights


@parallel
def _forward(
    query: Array, key: Array, value: Array, cache: Array, layer: int, slots: Array, positions: Array
) -> Array:
    tokens, heads = query.shape[:2]
    for token in range(tokens):
        for head in range(heads):
            store(key[token, head], cache[slots[token], layer, 0, head, positions[token]])
            store(value[token, head], cache[slots[token], layer, 1, head, positions[token]])
    result = np.empty_like(query)
    for job in prange(tokens * heads):
        head, token = divmod(np.int64(job), tokens)
        own, end = cache[slots[token], layer], positions[token] + 1
        weights = _weights(query[token, head], own[0, head][:end])
        result[token, head] = mix(weights, own[1, head][:end])
    return result


@serial
def _gradients(query: Array, gradient: Array, keys: Array, values: Array) -> tuple[Array, ...]:
    """Of one head's queries, and of its newest key and value."""
    weights, scores = _weights(query, keys), dots(gradient, values)
    key, value = np.zeros((2, query.shape[1]), np.float32)
    for head in range(len(query)):
        row, mean = scores[head], np.float32(0)
        for at in range(len(row)):
            mean += weights[head, at] * row[at]
        for at in range(len(row)):
            row[at] = weights[head, at] * (row[at] - mean) * np.float32(len(key) ** -0.5)
        for at in range(len(key)):
            key[at] += row[-1] * query[head, at]
            value[at] += weights[head, -1] * gradient[head, at]
    return mix(scores, keys), key, value


@parallel
def _backward(
    query: Array, gradient: Array, cache: Array, layer: int, slots: Array, positions: Array
) -> tuple[Array, ...]:
    tokens, heads, _, size = query.shape
    queries, pairs = np.zeros_like(query), np.zeros((2, tokens, heads, size), np.float32)
    for job in prange(tokens * heads):
        head, token = divmod(np.int64(job), tokens)
        if gradient[token, head].any():
            own, end = cache[slots[token], layer], positions[token] + 1
            found = _gradients(
                query[token, head], gradient[token, head], own[0, head][:end], own[1, head][:end]
            )
            queries[token, head], pairs[0, token, head], pairs[1, token, head] = found
    return queries, pairs[0], pairs[1]
