"""Products of a few float32 rows with 16-bit or 8-bit weights, which are converted in registers.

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

_INPUT_STEP = 16  # Input widths must be a multiple of the widest register.
_OUTPUTS_PER_PART = 64
_NO_SCALES = np.empty((0, 0), np.float32)


class Matrices(NamedTuple):
    """Views of a layer's weights. Each expert is a group, and a plain layer has one group."""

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
    """Multiply each row of x by its group's matrix. Rows of one group must be adjacent."""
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
    """Return the output array, and a counter for each thread in a cache line of its own."""
    return np.empty((rows, outputs), np.float32), np.zeros((threads, LINE_BYTES), np.int64)


@compiled
def _fill_shares(
    x: Floats, weights: NDArray, groups: NDArray, out: Floats, counters: NDArray, thread: int
) -> None:
    """Compute this thread's share of the outputs part by part, and then help the slower threads."""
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
