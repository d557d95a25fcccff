"""Products of a few float32 rows with 16-bit or 8-bit weights, which are widened in registers.

A decoding step is bound by reading the weights, so half the bytes take half the time.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, as_array, compiled, in_parallel
from vllm_deepseek_ocr.inference.cpu.loops.lanes import LINE_BYTES, fetch_and_add
from vllm_deepseek_ocr.inference.cpu.loops.tiles import fill_products

_INPUT_STEP = 16  # The values in the widest register.
_OUTPUTS_PER_PART = 64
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


def supports(weights: Tensor) -> bool:
    return weights.is_contiguous() and weights.shape[-1] % _INPUT_STEP == 0


@in_parallel
def multiply(x: Floats, matrices: Matrices, groups: NDArray, threads: int) -> Floats:
    """x is (row, input). `groups` has each row's group, with equal ones side by side."""
    weights, scales = matrices
    out, counters = _allocate(len(x), weights.shape[1], threads)
    for thread in numba.prange(threads):
        _fill_shares(x, weights, groups, out, counters, thread)
    for row in range(len(x) if scales.size else 0):
        for n in range(out.shape[1]):
            out[row, n] *= scales[groups[row], n]
    return out


@compiled
def _allocate(rows: int, outputs: int, threads: int) -> tuple[Floats, NDArray]:
    """For the products, and for a counter for each thread, each in its own cache line."""
    return np.empty((rows, outputs), np.float32), np.zeros((threads, LINE_BYTES), np.int64)


@compiled
def _fill_shares(
    x: Floats, weights: NDArray, groups: NDArray, out: Floats, counters: NDArray, thread: int
) -> None:
    """Each thread has a share of the outputs. It does that, and then helps those that lag."""
    threads, outputs = len(counters), out.shape[1]
    starts = [row for row in range(len(x)) if row == 0 or groups[row] != groups[row - 1]]
    starts.append(len(x))
    parts = outputs // (threads * _OUTPUTS_PER_PART) + 1
    for turn in range(threads):
        owner = (thread + turn) % threads
        share = outputs * owner // threads, outputs * (owner + 1) // threads
        while True:
            run, part = divmod(fetch_and_add(counters, owner * LINE_BYTES), parts)
            if run >= len(starts) - 1:
                break
            rows = slice(starts[run], starts[run + 1])
            fill_products(x[rows], weights[groups[rows.start]], out[rows], share, part, parts)
