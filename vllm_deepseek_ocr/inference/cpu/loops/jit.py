"""Compiling the platform's inner loops with numba, on first use."""

import ctypes
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# numba's cache watches only a function's own file, but the loops are built from one another and for
# one width of register. So a hash of all that is added to each function's cached name.
_SOURCE = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
_SOURCE_HASH = zlib.crc32(_SOURCE + torch.backends.cpu.get_cpu_capability().encode())


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    function.__qualname__ += f"_{_SOURCE_HASH:x}"
    # Sums may be reordered, but infinities and NaN keep their meaning.
    jit = partial(numba.njit, fastmath={"reassoc", "contract"}, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # There is no folder to keep the cache in.
        return jit()(function)


in_parallel = partial(compiled, parallel=True)


def use_threads(count: int) -> None:
    """Set the number of threads for both numba and torch, which share OpenMP's."""
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    # numba turns nested parallelism on. MKL would then start threads for every small product within
    # torch's attention, which makes attention many times slower.
    if forbid_nesting := getattr(ctypes.CDLL(None), "omp_set_max_active_levels", None):
        forbid_nesting(1)


def as_array(tensor: torch.Tensor) -> NDArray:
    """Return a NumPy view of a tensor. NumPy has no bfloat16, so that is viewed as uint16."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
