"""How the kernels are compiled, where the result is kept, and which threads run it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import torch
from numpy.typing import NDArray

from engine.api.catalog import cache_folder

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Numba notices a change to a kernel's own file, but not to a function that it calls in another.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_FOLDER = cache_folder() / "kernels" / hashlib.sha256(_SOURCE).hexdigest()[:16]
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}
_NOT_PARALLEL = (
    "comprehension",
    "reduction",
    "inplace_binop",
    "setitem",
    "numpy",
    "stencil",
    "fusion",
)

numba.config.CACHE_DIR = str(_FOLDER)
# With OpenMP, Numba runs on torch's own threads. Two pools would each spin while the other works.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
_threads = torch.get_num_threads()
numba.set_num_threads(min(_threads, numba.config.NUMBA_NUM_THREADS))
torch.set_num_threads(_threads)  # which starting Numba's threads has overwritten


def serial(function: F) -> F:
    return cast(F, numba.njit(**_OPTIONS)(function))


def parallel(function: F) -> F:
    """Its `prange` loops are shared among the threads, and nothing else is."""
    options = _OPTIONS | {"parallel": dict.fromkeys(_NOT_PARALLEL, False)}
    return cast(F, numba.njit(**options)(function))
