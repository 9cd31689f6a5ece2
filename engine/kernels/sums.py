"""Vectorized sums that add in a fixed order.

LLVM vectorizes a plain loop's sum only under `fastmath`. It then picks another order each time it
optimizes the loop, so a kernel would round one way when compiled, and another when read from disk.
"""

from typing import Any

from llvmlite.ir import VectorType
from numba import types
from numba.extending import intrinsic

from engine.kernels.vectors import F32, Vectors

_FLOATS = VectorType(F32, 32)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of a contiguous fp32 array."""
    return types.float32(a), _sum_of_products


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Any:
    """The dot product of contiguous fp32 arrays, over the length of the first."""
    return types.float32(a, b), _sum_of_products


def _sum_of_products(*given: Any) -> Any:
    v = Vectors(*given)
    builder = v.builder
    lanes = _FLOATS.count
    length = v.size(v.arguments[0], 0)
    sums = v.variable(_FLOATS(0))
    with v.steps(length, lanes) as start:
        real = v.first_lanes(builder.sub(length, start), lanes)
        a, *b = (v.load_some(v.at(array, start), _FLOATS, real) for array in v.arguments)
        v.add_product(sums, a, b[0] if b else _FLOATS(1))
    left = builder.load(sums)
    while lanes := lanes // 2:
        halves = (v.pick(list(range(first, first + lanes)), left) for first in (0, lanes))
        left = builder.fadd(*halves)
    return builder.bitcast(left, F32)
