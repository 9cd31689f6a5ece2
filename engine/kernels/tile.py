"""The inner loop of the quantized product: one tile of weights with a few rows."""

from typing import Any

from llvmlite.ir import VectorType
from numba import types
from numba.extending import intrinsic

from engine.kernels.processor import FORM
from engine.kernels.vectors import F32, I8, I16, I32, Vectors

TILE = 16  # outputs that are worked out together
GROUP = 32  # inputs that share a scale
ZERO = 8  # the code of a weight that is 0
# A row's group is words of 32 bits: its levels, the correction for ZERO, and its step.
CORRECTION, STEP, WORDS = range(GROUP // 4, GROUP // 4 + 3)
ROWS, HAS_DOT = FORM.rows, bool(FORM.dot)
_AHEAD = 4096  # bytes of weights that are fetched before they are needed

# Each of these has 32 bits for each output of a tile.
_BYTES, _SHORTS = VectorType(I8, 4 * TILE), VectorType(I16, 2 * TILE)
_INTS, _FLOATS = VectorType(I32, TILE), VectorType(F32, TILE)


@intrinsic
def add_tile(_: Any, codes: Any, scales: Any, rows: Any, sums: Any) -> Any:
    """Add the products with the first `ROWS` rows, or with all if there are fewer, to `sums`.

    codes [groups, 4, 64], scales [groups, TILE], rows [rows, groups, WORDS], sums [ROWS, TILE].
    """

    def generate(*given: Any) -> None:
        v = Vectors(*given)
        builder, size = v.builder, v.size(v.arguments[2], 0)
        for count in range(1, ROWS + 1):  # each has a loop of its own, with its sums in registers
            test = builder.icmp_signed(">=" if count == ROWS else "==", size, size.type(count))
            with builder.if_then(test):
                (_by_dots if HAS_DOT else _by_pairs)(v, count)

    return types.void(codes, scales, rows, sums), generate


def _weights(v: Vectors, address: Any) -> tuple[Any, Any]:
    """A line of a group's codes holds eight inputs of each output: the first four, and the rest."""
    v.prefetch(address, _AHEAD)
    both = v.load(address, _BYTES)
    return v.builder.and_(both, _BYTES(15)), v.builder.lshr(both, _BYTES(4))


def _by_dots(v: Vectors, count: int) -> None:
    builder, (codes, scales, rows, sums) = v.builder, v.arguments
    totals = [v.variable(v.load(v.at(sums, row), _FLOATS)) for row in range(count)]
    with v.loop(v.size(codes, 0)) as loop:
        group = loop.index
        parts = [v.spread(v.at(rows, row, group, CORRECTION), _INTS) for row in range(count)]
        for line in range(GROUP // 8):
            for word, weights in enumerate(_weights(v, v.at(codes, group, line)), 2 * line):
                parts = [
                    v.add_dots(part, weights, v.spread(v.at(rows, row, group, word), _BYTES))
                    for row, part in enumerate(parts)
                ]
        scale = builder.sitofp(v.load(v.at(scales, group), VectorType(I8, TILE)), _FLOATS)
        for row, part in enumerate(parts):
            step = builder.fmul(scale, v.spread(v.at(rows, row, group, STEP), _FLOATS))
            v.add_product(totals[row], builder.sitofp(part, _FLOATS), step)
    for row, total in enumerate(totals):
        v.store(builder.load(total), v.at(sums, row))


def _by_pairs(v: Vectors, count: int) -> None:
    """A group gives two sums for each output. 16 bits hold one, and overflows on the way cancel."""
    builder, (codes, scales, rows, sums) = v.builder, v.arguments
    with v.loop(v.size(codes, 0)) as loop:
        group = loop.index
        starts = (v.at(rows, row, group, CORRECTION) for row in range(count))
        parts = [v.variable(v.spread(start, _SHORTS)) for start in starts]
        # With a constant count, LLVM would unroll this loop and run out of registers.
        with v.loop(v.size(codes, 1)) as line:
            first = builder.add(line.index, line.index)
            words = first, builder.add(first, first.type(1))
            for weights, word in zip(
                _weights(v, v.at(codes, group, line.index)), words, strict=True
            ):
                for row, part in enumerate(parts):
                    levels = v.spread(v.at(rows, row, group, word), _BYTES)
                    pairs = v.pair_sums(weights, levels, _SHORTS)
                    v.store(builder.add(builder.load(part), pairs), part)
        scale = v.load(v.at(scales, group), VectorType(I8, TILE))
        scale = builder.sext(v.pick(sorted([*range(TILE)] * 2), scale), _SHORTS)
        for row, part in enumerate(parts):
            scaled = builder.sitofp(v.pair_sums(builder.load(part), scale, _INTS), _FLOATS)
            v.add_product(v.at(sums, row), scaled, v.spread(v.at(rows, row, group, STEP), _FLOATS))
