"""Quantizes a weight matrix to four-bit codes, in the layout that `products` reads.

A weight is (code - 8) × its group's scale × its output's unit. Eight bits are two such planes, of
which the second quantizes the residual of the first.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from engine.kernels.jit import Array, parallel, serial
from engine.kernels.sums import dot
from engine.kernels.tile import GROUP, TILE, ZERO

_SEARCHED = np.array([7.1, 7.7, 8.3, 8.9], dtype=np.float32)  # levels for a group's largest weight
_BALANCE = 1 / 3  # at 1/2, a short calibration text is trusted too far
_UNCLIPPED = np.array([7.5], dtype=np.float32)
_AT_ONCE = 2**23  # weights per chunk, so that quantizing takes little memory


def pack(weight: Tensor, sizes: Tensor, planes: int) -> dict[str, Tensor]:
    """Quantize `weight`, [outputs, inputs]. `sizes` is the RMS of each input's activations.

    A large input is scaled down and its weights scaled up, so that they are quantized more finely.
    """
    columns = weight[:: max(1, len(weight) // 256)].float().square().mean(0).sqrt()
    columns, sizes = (each + 0.1 * each.mean() + 1e-12 for each in (columns, sizes))
    shrink = (columns / sizes) ** _BALANCE
    importance = F.pad((sizes * shrink).square(), (0, -len(shrink) % GROUP))
    importance = (importance / importance.mean()).view(-1, GROUP)
    parts = []
    for rows in weight.split(max(1, _AT_ONCE // len(shrink) // TILE) * TILE):
        padding = (0, -len(shrink) % GROUP, 0, -len(rows) % TILE)
        balanced = F.pad(rows.float() / shrink, padding).contiguous()
        tiled = balanced.view(-1, TILE, *importance.shape).numpy()
        parts.append(
            _pack(tiled, importance.numpy(), planes, _SEARCHED if planes == 1 else _UNCLIPPED)
        )
    codes, scales, units = (
        torch.cat([*map(torch.from_numpy, each)]) for each in zip(*parts, strict=True)
    )
    return {"codes": codes, "scales": scales, "units": units[: len(weight)], "shrink": shrink}


@serial
def _level(weight: np.float32, inverse: np.float32) -> np.float32:
    return min(max(np.rint(weight * inverse), np.float32(-ZERO)), np.float32(ZERO - 1))


@serial
def _best_scale(group: Array, importance: Array, reaches: Array, scratch: Array) -> np.float32:
    """The group's scale with the least weighted squared error. Its sign puts the largest weight on
    the negative side, which has one more level.
    """
    low = high = group[0]
    for at in range(GROUP):
        low = min(low, group[at])
        high = max(high, group[at])
    largest = low if -low > high else high
    best = np.float32(0)
    most = np.float32(0)
    if largest == 0 or len(reaches) == 1:
        return np.float32(-largest / reaches[0])
    levels = scratch[0]
    weighted = scratch[1]
    for reach in reaches:
        inverse = -reach / largest
        for at in range(len(group)):
            levels[at] = _level(group[at], inverse)
            weighted[at] = importance[at] * levels[at]
        cross = dot(weighted, group)
        square = dot(weighted, levels) + np.float32(1e-30)
        if cross * cross / square > most:
            best = cross / square
            most = cross * cross / square
    return best


@serial
def _pack_output(
    row: Array, importance: Array, reaches: Array, codes: Array, scales: Array, lane: int
) -> np.float32:
    """Quantize one output into a tile's lane, and return its unit. `row` becomes the residual."""
    exact = np.empty(len(row), np.float32)
    levels = np.empty(GROUP, np.uint8)
    scratch = np.empty((2, GROUP), np.float32)
    unit = np.float32(1e-30)
    for plane in range(len(codes)):
        for group in range(len(row)):
            exact[group] = _best_scale(row[group], importance[group], reaches, scratch)
            unit = max(unit, abs(exact[group]) / np.float32(127)) if plane == 0 else unit
        for group in range(len(row)):
            size = abs(exact[group]) / unit
            size = min(127, max(1, np.rint(size) if len(codes) == 1 else np.ceil(size)))
            scales[plane, group, lane] = whole = size if exact[group] > 0 else -size
            scale = np.float32(whole * unit)
            part = row[group]
            for at in range(GROUP):
                level = _level(part[at], np.float32(1) / scale)
                part[at] -= level * scale
                levels[at] = np.int32(level) + ZERO
            for line in range(GROUP // 8):
                for at in range(4):  # a byte has two inputs that are four apart
                    both = levels[8 * line + at] | levels[8 * line + at + 4] << 4
                    codes[plane, group, line, 4 * lane + at] = both
    return unit


@parallel
def _pack(weight: Array, importance: Array, planes: int, reaches: Array) -> tuple[Array, ...]:
    """Quantize `weight`, [tiles, TILE, groups, GROUP], to codes, scales and units."""
    tiles, _, groups, _ = weight.shape
    codes = np.empty((tiles, planes, groups, GROUP // 8, TILE * 4), np.uint8)
    scales = np.empty((tiles, planes, groups, TILE), np.int8)
    units = np.empty((tiles, TILE), np.float32)
    for tile in prange(tiles):
        for lane in range(TILE):
            units[tile, lane] = _pack_output(
                weight[tile, lane], importance, reaches, codes[tile], scales[tile], lane
            )
    return codes, scales, units.ravel()
