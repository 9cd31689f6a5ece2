"""One head's cached keys or values in bf16, and the two products that attention takes with them.

A past is [positions, head_size / 2] words of 32 bits. Each word has a number from each half of the
head, so that a shift and a mask widen a vector of them. Rows go four at a time, and where they do
not come out even, the last is done again.
"""

from typing import Any

import numpy as np
from llvmlite.ir import VectorType
from numba import types
from numba.extending import intrinsic

from engine.kernels.jit import Array, serial
from engine.kernels.vectors import F32, I32, Vectors

LANES = 8
_WORDS, _FLOATS = VectorType(I32, LANES), VectorType(F32, LANES)
_POSITIONS = 64  # whose values are mixed while they are in the cache


@serial
def store(source: Array, words: Array) -> None:
    bits = source.view(np.int32)
    for at in range(len(words)):
        words[at] = (bits[at] + 0x8000) >> 16 & 0xFFFF | (bits[at + len(words)] + 0x8000) & -65536


@serial
def dots(rows: Array, past: Array) -> Array:
    """rows @ past.T"""
    result, halves = np.empty((len(rows), len(past)), np.float32), rows.reshape(len(rows), 2, -1)
    for row in range(0, len(rows), 4):
        four = _four(row, len(rows) - 1)
        for at in range(0, len(past), 2):
            _write_dots(halves, past, result, four, (at, min(at + 1, len(past) - 1)))
    return result


@serial
def mix(weights: Array, past: Array) -> Array:
    """weights @ past"""
    result = np.zeros((len(weights), 2, past.shape[1]), np.float32)
    for start in range(0, len(past), _POSITIONS):
        span = start, min(_POSITIONS, len(past) - start)
        for row in range(0, len(weights), 4):
            for word in range(0, past.shape[1], LANES):
                _add_mix(weights, past, result, _four(row, len(weights) - 1), span, word)
    return result.reshape(len(weights), -1)


@serial
def _four(first: int, last: int) -> tuple[int, int, int, int]:
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


def _widened(v: Vectors, address: Any, bytes_ahead: int) -> list[Any]:
    v.prefetch(address, bytes_ahead)
    builder, words = v.builder, v.load(address, _WORDS)
    halves = builder.shl(words, _WORDS(16)), builder.and_(words, _WORDS(-65536))
    return [builder.bitcast(half, _FLOATS) for half in halves]


@intrinsic
def _write_dots(_: Any, halves: Any, past: Any, result: Any, rows: Any, positions: Any) -> Any:
    def generate(*given: Any) -> None:
        v = Vectors(*given)
        builder, (halves, past, result, rows, positions) = v.builder, v.arguments
        sums = {(row, at): v.variable(_FLOATS(0)) for row in rows for at in positions}
        count = v.size(past, 1)
        with v.loop(builder.udiv(count, count.type(LANES))) as step:
            word = builder.mul(step.index, count.type(LANES))
            keys = {at: _widened(v, v.at(past, at, word), 4096) for at in positions}
            for half in (0, 1):
                for (row, at), total in sums.items():
                    query = v.load(v.at(halves, row, half, word), _FLOATS)
                    v.add_product(total, query, keys[at][half])
        for place, total in sums.items():
            name, lanes = f"llvm.vector.reduce.fadd.v{LANES}f32", builder.load(total)
            v.store(v.call(name, F32, F32(-0.0), lanes, fastmath=["reassoc"]), v.at(result, *place))

    return types.void(halves, past, result, rows, positions), generate


@intrinsic
def _add_mix(_: Any, weights: Any, past: Any, result: Any, rows: Any, span: Any, word: Any) -> Any:
    def generate(*given: Any) -> None:
        v = Vectors(*given)
        builder, (weights, past, result, rows, (start, count), word) = v.builder, v.arguments
        places = {(row, half): v.at(result, row, half, word) for row in rows for half in (0, 1)}
        sums = {key: v.variable(v.load(place, _FLOATS)) for key, place in places.items()}
        with v.loop(count) as step:
            at = builder.add(start, step.index)
            values = _widened(v, v.at(past, at, word), 256 * _POSITIONS)
            for (row, half), total in sums.items():
                v.add_product(total, v.spread(v.at(weights, row, at), _FLOATS), values[half])
        for key, total in sums.items():
            v.store(builder.load(total), places[key])

    return types.void(weights, past, result, rows, span, word), generate
