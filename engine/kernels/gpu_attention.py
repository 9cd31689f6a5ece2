"""Attention of new tokens to a paged KV cache on a GPU. Each reads only as far as its own text.

A program takes one token and one key-value head. The queries that share that head are the rows of
its products, which are summed in fp32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_LEAST_SIDE = 16  # of a product in Triton


class GpuAttention:
    def __init__(self, cache: Tensor, tables: Tensor, positions: Tensor) -> None:
        self._cache, self._tables, self._positions = cache, tables, positions
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}  # each layer's output and its log-sums

    def forward(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key, value, query = (each.contiguous() for each in (key, value, query))
        self._launch(_store, layer, query, key, value)
        output, sums = self._kept[layer] = torch.empty_like(query), query.new_empty(query.shape[:3])
        self._launch(_attend, layer, query, output, sums)
        return output

    def backward(self, layer: int, query: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        query, gradient = query.contiguous(), gradient.contiguous()
        pair = query.new_empty(2, *query.shape[:2], query.shape[3])
        found = torch.empty_like(query), pair[0], pair[1]
        self._launch(_gradients, layer, query, gradient, *self._kept.pop(layer), *found)
        return found

    def _launch(self, kernel: Any, layer: int, query: Tensor, *tensors: Tensor) -> None:
        tokens, heads, sharing, size = query.shape
        cache, tables = self._cache[:, layer], self._tables
        # So many positions are read at once. A card from before Ampere has room for fewer.
        block = 32 if cache.is_cuda and torch.cuda.get_device_capability()[0] < 8 else 64
        kernel[tokens, heads](
            query, *tensors, cache, tables, self._positions, cache.stride(0), tables.stride(0),
            HEADS=heads, SHARING=sharing, SIZE=size, PAGE=cache.shape[3], BLOCK=block,
            ROWS=max(_LEAST_SIDE, triton.next_power_of_2(sharing)),
            COLUMNS=max(_LEAST_SIDE, triton.next_power_of_2(size)),
            PRECISION="ieee" if cache.dtype == torch.float32 else "tf32",
        )  # fmt: skip


@triton.jit
def _keys_at(  # type: ignore[no-untyped-def]
    cache, tables, page_stride, table_stride, at, valid, SIZE, PAGE, COLUMNS
):
    """The addresses of this program's keys at these positions. Values follow those of all heads."""
    pages = tl.load(tables + tl.program_id(0) * table_stride + at // PAGE, valid, 0).to(tl.int64)
    starts = pages * page_stride + (tl.program_id(1) * PAGE + at % PAGE) * SIZE
    return cache + starts[:, None] + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _past(  # type: ignore[no-untyped-def]
    cache, tables, page_stride, table_stride, at, valid, HEADS, SIZE, PAGE, COLUMNS
):
    """Those keys and their values in fp32, with zeros for what is not valid."""
    cells = _keys_at(cache, tables, page_stride, table_stride, at, valid, SIZE, PAGE, COLUMNS)
    held = valid[:, None] & (tl.arange(0, COLUMNS) < SIZE)[None, :]
    keys, values = tl.load(cells, held, 0.0), tl.load(cells + HEADS * PAGE * SIZE, held, 0.0)
    return keys.to(tl.float32), values.to(tl.float32)


@triton.jit
def _own_rows(HEADS, SHARING, SIZE, ROWS, COLUMNS):  # type: ignore[no-untyped-def]
    """This program's queries: their numbers, their elements' offsets, and masks for both."""
    rows, columns = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    numbers = (tl.program_id(0) * HEADS + tl.program_id(1)) * SHARING + rows
    real = (rows < SHARING)[:, None] & (columns < SIZE)[None, :]
    return numbers, numbers[:, None] * SIZE + columns[None, :], rows < SHARING, real


@triton.jit
def _store(  # type: ignore[no-untyped-def]
    queries, keys, values, cache, tables, positions, page_stride, table_stride,
    HEADS: tl.constexpr, SHARING: tl.constexpr, SIZE: tl.constexpr, PAGE: tl.constexpr,
    BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    at, columns = tl.load(positions + tl.program_id(0)) + tl.arange(0, 1), tl.arange(0, COLUMNS)
    cells = _keys_at(cache, tables, page_stride, table_stride, at, at >= 0, SIZE, PAGE, COLUMNS)
    own = (tl.program_id(0) * HEADS + tl.program_id(1)) * SIZE + columns[None, :]
    real = (columns < SIZE)[None, :]
    tl.store(cells, tl.load(keys + own, real), real)
    tl.store(cells + HEADS * PAGE * SIZE, tl.load(values + own, real), real)


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    queries, outputs, log_sums, cache, tables, positions, page_stride, table_stride,
    HEADS: tl.constexpr, SHARING: tl.constexpr, SIZE: tl.constexpr, PAGE: tl.constexpr,
    BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    numbers, own, is_row, real = _own_rows(HEADS, SHARING, SIZE, ROWS, COLUMNS)
    query = tl.load(queries + own, real, 0.0) * SIZE**-0.5
    last = tl.load(positions + tl.program_id(0))
    largest, total = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
    output = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, last + 1, BLOCK):
        at = start + tl.arange(0, BLOCK)
        keys, values = _past(
            cache, tables, page_stride, table_stride, at, at <= last, HEADS, SIZE, PAGE, COLUMNS
        )
        scores = tl.dot(query, tl.trans(keys), input_precision=PRECISION)
        scores = tl.where((at <= last)[None, :], scores, -1e30)
        larger = tl.maximum(largest, tl.max(scores, 1))
        weights, kept = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        output = output * kept[:, None] + tl.dot(weights, values, input_precision=PRECISION)
        largest, total = larger, total * kept + tl.sum(weights, 1)
    tl.store(outputs + own, output / total[:, None], real)
    tl.store(log_sums + numbers, largest + tl.log(total), is_row)


@triton.jit
def _gradients(  # type: ignore[no-untyped-def]
    queries, gradients, outputs, log_sums, of_queries, of_keys, of_values,
    cache, tables, positions, page_stride, table_stride,
    HEADS: tl.constexpr, SHARING: tl.constexpr, SIZE: tl.constexpr, PAGE: tl.constexpr,
    BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    numbers, own, is_row, real = _own_rows(HEADS, SHARING, SIZE, ROWS, COLUMNS)
    query = tl.load(queries + own, real, 0.0) * SIZE**-0.5
    last = tl.load(positions + tl.program_id(0))
    gradient = tl.load(gradients + own, real, 0.0)
    log_sum = tl.load(log_sums + numbers, is_row, 0.0)
    mean = tl.sum(gradient * tl.load(outputs + own, real, 0.0), 1)
    of_query = tl.zeros([ROWS, COLUMNS], tl.float32)
    newest_weight, newest_slope = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for start in range(0, last + 1, BLOCK):
        at = start + tl.arange(0, BLOCK)
        keys, values = _past(
            cache, tables, page_stride, table_stride, at, at <= last, HEADS, SIZE, PAGE, COLUMNS
        )
        scores = tl.dot(query, tl.trans(keys), input_precision=PRECISION)
        weights = tl.where((at <= last)[None, :], tl.exp(scores - log_sum[:, None]), 0.0)
        along = tl.dot(gradient, tl.trans(values), input_precision=PRECISION)
        slopes = weights * (along - mean[:, None])
        of_query += tl.dot(slopes, keys, input_precision=PRECISION)
        newest_weight += tl.sum(tl.where((at == last)[None, :], weights, 0.0), 1)
        newest_slope += tl.sum(tl.where((at == last)[None, :], slopes, 0.0), 1)
    tl.store(of_queries + own, of_query * SIZE**-0.5, real)
    columns = tl.arange(0, COLUMNS)
    head = (tl.program_id(0) * HEADS + tl.program_id(1)) * SIZE + columns
    tl.store(of_keys + head, tl.sum(newest_slope[:, None] * query, 0), columns < SIZE)
    tl.store(of_values + head, tl.sum(newest_weight[:, None] * gradient, 0), columns < SIZE)
