"""Numba's compile options and thread pool for the CPU kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import torch
from numpy.typing import NDArray

from engine.kernels.cache import KernelCache

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}  # no fastmath: see sums.py
_NOT_PARALLEL = (
    "comprehension",
    "reduction",
    "inplace_binop",
    "setitem",
    "numpy",
    "stencil",
    "fusion",
)

# With OpenMP, Numba runs on torch's own threads. Two pools would each spin while the other works.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
_threads = torch.get_num_threads()
numba.set_num_threads(min(_threads, numba.config.NUMBA_NUM_THREADS))
torch.set_num_threads(_threads)  # which starting Numba's threads has overwritten


def array_of(tensor: torch.Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)


def serial(function: F) -> F:
    return _compiled(function, _OPTIONS)


def parallel(function: F) -> F:
    """Compile a kernel whose `prange` loops, and nothing else, run on several threads."""
    return _compiled(function, _OPTIONS | {"parallel": dict.fromkeys(_NOT_PARALLEL, False)})


def _compiled(function: F, options: dict[str, Any]) -> F:
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = KernelCache(function)  # as `cache=True` does with Numba's own
    return cast(F, dispatcher)
