"""Products of fp32 rows with packed weights, in whole-number arithmetic.

Each row is rounded by itself and summed in a fixed order, so its result does not depend on its
neighbours, or on the number of threads.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from engine.kernels.jit import Array, array_of, parallel, serial
from engine.kernels.tile import CORRECTION, GROUP, HAS_DOT, ROWS, STEP, TILE, WORDS, ZERO, add_tile

_ROWS, _TILES = 24, 4  # of each that are multiplied together, while they are in the cache


class PackedProduct:
    """x @ weight.T, from what `pack` made of the weight."""

    def __init__(self, packed: dict[str, Tensor]) -> None:
        self.arrays = tuple(packed[name].numpy() for name in ("shrink", "codes", "scales", "units"))

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(multiply(array_of(x), *self.arrays))

    def skipping_zeros(self, x: Tensor) -> Tensor:
        """The same, for gradients, of which most rows of a batch are all zeros."""
        if len(x) == 1:
            return self(x)
        live = x.any(1)
        rows = self(x[live])
        return rows.new_zeros(len(x), rows.shape[1]).index_put_((live,), rows)


@serial
def _round(x: Array, shrink: Array, words: Array) -> None:
    """One row to eight bits, with a step for each group. `words` is [groups, WORDS]."""
    balanced = np.zeros((len(words), GROUP), np.float32)
    flat = balanced.reshape(-1)
    for at in range(len(x)):
        flat[at] = x[at] * shrink[at]
    magnitudes, levels = balanced.view(np.uint32), words.view(np.int8)
    corrections, steps = words.view(np.int16), words.view(np.float32)
    for group in range(len(words)):
        largest = np.uint32(0)
        for at in range(GROUP):  # without their signs, floats compare as their bits do
            largest = max(largest, np.uint32(magnitudes[group, at] & np.uint32(0x7FFFFFFF)))
        step = np.uint32(largest).view(np.float32) / np.float32(127)
        inverse = np.float32(1) / max(step, np.float32(1e-30))
        for at in range(GROUP):
            levels[group, at] = np.int32(np.rint(balanced[group, at] * inverse))
        first = second = 0  # the sums that `add_tile` keeps for each output
        for at in range(0, GROUP, 4):
            first += levels[group, at] + levels[group, at + 1]
            second += levels[group, at + 2] + levels[group, at + 3]
        if HAS_DOT:
            words[group, CORRECTION] = -ZERO * (first + second)
        else:
            corrections[group, 2 * CORRECTION] = -ZERO * first
            corrections[group, 2 * CORRECTION + 1] = -ZERO * second
        steps[group, STEP] = step


@serial
def _tile(
    codes: Array, scales: Array, units: Array, rows: Array, result: Array, start: int, sums: Array
) -> None:
    """Writes the outputs from `start` on, for each row."""
    for done in range(0, len(rows), ROWS):
        left, sums[:] = rows[done:], 0
        for plane in range(len(codes)):
            add_tile(codes[plane], scales[plane], left, sums)
        for row in range(min(ROWS, len(left))):
            for lane in range(min(TILE, len(units) - start)):
                result[done + row, start + lane] = sums[row, lane] * units[start + lane]


@parallel
def multiply(x: Array, shrink: Array, codes: Array, scales: Array, units: Array) -> Array:
    rows = np.empty((len(x), codes.shape[2], WORDS), np.int32)
    if len(x) == 1:  # which is done sooner than another thread is woken
        _round(x[0], shrink, rows[0])
    else:
        for row in prange(len(x)):
            _round(x[row], shrink, rows[row])
    result = np.empty((len(x), len(units)), np.float32)
    for first in range(0, len(x), _ROWS):
        for part in prange(-(-len(codes) // _TILES)):
            sums = np.empty((ROWS, TILE), np.float32)
            some, into = rows[first : first + _ROWS], result[first : first + _ROWS]
            for tile in range(part * _TILES, min(len(codes), (part + 1) * _TILES)):
                _tile(codes[tile], scales[tile], units, some, into, tile * TILE, sums)
    return result
