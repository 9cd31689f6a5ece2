"""The inner loop of the quantized product: one tile of weights with up to four rows."""

from typing import Any

from llvmlite.ir import VectorType
from numba import types
from numba.extending import intrinsic

from engine.kernels.vectors import F32, I8, I16, I32, Vectors

TILE = 16  # outputs that are worked out together
GROUP = 32  # inputs that share a scale
ZERO = 8  # the code of a weight that is 0
# A row's group is words of 32 bits: its levels, the correction for ZERO, and its step.
CORRECTION, STEP, WORDS = range(GROUP // 4, GROUP // 4 + 3)
_AHEAD = 4096  # bytes of weights that are fetched before they are needed

# Each of these has 32 bits for each output of a tile.
_BYTES, _SHORTS = VectorType(I8, 4 * TILE), VectorType(I16, 2 * TILE)
_INTS, _FLOATS = VectorType(I32, TILE), VectorType(F32, TILE)


@intrinsic(prefer_literal=True)
def add_tile(_: Any, count: Any, codes: Any, scales: Any, rows: Any, sums: Any) -> Any:
    """Add the products with the first `count` rows to `sums`. `count` is a constant.

    codes [groups, 4, 64], scales [groups, TILE], rows [rows, groups, WORDS], sums [rows, TILE].
    """

    def generate(*given: Any) -> None:
        v = Vectors(*given)
        builder, (_, codes, scales, rows, sums) = v.builder, v.arguments
        with v.loop(v.size(codes, 0)) as group:
            parts = _group_sums(v, codes, rows, group.index, count.literal_value)
            scale = v.load(v.at(scales, group.index), VectorType(I8, TILE))
            scale = builder.sext(v.pick(sorted([*range(TILE)] * 2), scale), _SHORTS)
            for row, part in enumerate(parts):
                scaled = builder.sitofp(v.pair_sums(part, scale, _INTS), _FLOATS)
                step = v.spread(v.at(rows, row, group.index, STEP), _FLOATS)
                v.add_product(v.at(sums, row), scaled, step)

    return types.void(count, codes, scales, rows, sums), generate


def _group_sums(v: Vectors, codes: Any, rows: Any, group: Any, count: int) -> list[Any]:
    """For each row, the products over one group, as two sums for each output.

    16 bits hold such a sum, and any overflow on the way cancels out.
    """
    builder, starts = v.builder, (v.at(rows, row, group, CORRECTION) for row in range(count))
    sums = [v.variable(v.spread(start, _SHORTS)) for start in starts]
    # With a constant count, LLVM would unroll this loop and run out of registers.
    with v.loop(v.size(codes, 1)) as line:
        v.prefetch(address := v.at(codes, group, line.index), _AHEAD)
        both, first = v.load(address, _BYTES), builder.add(line.index, line.index)
        halves = builder.and_(both, _BYTES(15)), builder.lshr(both, _BYTES(4))
        for weights, word in zip(halves, (first, builder.add(first, first.type(1))), strict=True):
            for row, total in enumerate(sums):
                levels = v.spread(v.at(rows, row, group, word), _BYTES)
                v.store(
                    builder.add(builder.load(total), v.pair_sums(weights, levels, _SHORTS)), total
                )
    return [builder.load(total) for total in sums]
