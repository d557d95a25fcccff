"""Products of a few float32 rows with 16-bit or 8-bit weights, which are widened in registers.

A decoding step is bound by reading the weights, so half the bytes take half the time.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.cpu.loops.jit import Floats, as_array, compiled, in_parallel
from vllm_deepseek_ocr.cpu.loops.tiles import fill_products

_INPUT_STEP = 16  # The values in the widest register.
_NO_SCALES = np.empty((0, 0), np.float32)


class Matrices(NamedTuple):
    """A layer's weights, or those of each of its experts. They share the layer's memory."""

    values: NDArray  # Group, output, input.
    scales: Floats  # Group, output. Empty unless the values have 8 bits.

    @classmethod
    def of(cls, weights: Tensor, scales: Tensor | None = None) -> "Matrices":
        values = as_array(weights).reshape(-1, *weights.shape[-2:])
        return cls(
            values, _NO_SCALES if scales is None else as_array(scales).reshape(len(values), -1)
        )


def takes(weights: Tensor) -> bool:
    return weights.is_contiguous() and weights.shape[-1] % _INPUT_STEP == 0


@in_parallel
def multiply(x: Floats, matrices: Matrices, groups: NDArray, threads: int) -> Floats:
    """x is (row, input). `groups` has each row's group, with equal ones side by side."""
    weights, scales = matrices
    out = np.empty((len(x), weights.shape[1]), np.float32)
    for thread in numba.prange(threads):
        _fill_share(x, weights, scales, groups, out, thread, threads)
    return out


@compiled
def _fill_share(
    x: Floats,
    weights: NDArray,
    scales: Floats,
    groups: NDArray,
    out: Floats,
    thread: int,
    threads: int,
) -> None:
    outputs, start = out.shape[1], 0
    first, last = outputs * thread // threads, outputs * (thread + 1) // threads
    for stop in range(1, len(x) + 1):
        if stop == len(x) or groups[stop] != groups[start]:
            fill_products(x[start:stop], weights[groups[start]], out[start:stop], first, last)
            start = stop
    if scales.size:
        for row, group in enumerate(groups):
            for n in range(np.uint64(first), np.uint64(last)):
                out[row, n] *= scales[group, n]
