"""Products of a few float32 rows with bfloat16 weights, which are widened in registers.

A decoding step is bound by reading the weights, so half the bytes take half the time.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.cpu.jit import Floats, compiled, in_parallel
from vllm_deepseek_ocr.cpu.simd import BAND, multiply_tile

Words = NDArray[np.uint32]

_INPUT_STEP = 32  # The bfloat16 values in the widest register.


def takes(weight: Tensor) -> bool:
    outputs, inputs = weight.shape[-2:]
    return weight.is_contiguous() and outputs % BAND == 0 and inputs % _INPUT_STEP == 0


def multiply(x: Tensor, weights: Tensor, groups: list[int], counts: list[int]) -> Tensor:
    """x is (..., input) and weights ([group,] output, input). Each group takes its count of rows.

    Shapes are changed in NumPy, whose calls cost a fraction of torch's.
    """
    rows, words = x.numpy(), weights.view(torch.uint32).numpy()
    outputs, pairs = words.shape[-2:]
    out = np.empty((*rows.shape[:-1], outputs), np.float32)
    _multiply(
        np.ascontiguousarray(rows).reshape(-1, 2 * pairs),
        words.reshape(-1, outputs, pairs),
        np.array((groups, counts)),
        out.reshape(-1, outputs),
        numba.get_num_threads(),
    )
    return torch.from_numpy(out)


@in_parallel
def _multiply(x: Floats, weights: Words, plan: NDArray, out: Floats, threads: int) -> None:
    groups, counts, halves = plan[0], plan[1], _evens_and_odds(x)
    bands = out.shape[1] // BAND
    for thread in numba.prange(threads):
        first, last = bands * thread // threads, bands * (thread + 1) // threads
        stop = 0
        for index in range(len(groups)):
            start, stop = stop, stop + counts[index]
            _fill(halves, weights[groups[index]], out, start, stop, first, last)


@compiled
def _evens_and_odds(x: Floats) -> Floats:
    """(row, even or odd input, pair), starting at a cache line so that no load spans two."""
    room = np.empty(x.size + 16, np.float32)
    skip = np.int64(16 - room.ctypes.data % 64 // 4)
    halves = room[skip : skip + x.size].reshape(len(x), 2, x.shape[1] // 2)
    for row in range(len(x)):
        for pair in range(halves.shape[2]):
            halves[row, 0, pair], halves[row, 1, pair] = x[row, 2 * pair], x[row, 2 * pair + 1]
    return halves


@compiled
def _fill(x: Floats, w: Words, out: Floats, start: int, stop: int, first: int, last: int) -> None:
    # A band's rows lie far apart, so that each is part of one long run through memory.
    gap = last - first
    for n in range(BAND * first, BAND * first + gap):
        for m in range(start, stop, 5):
            if stop - m == 1:
                multiply_tile(1, x, w, out, m, n, gap)
            elif stop - m == 2:
                multiply_tile(2, x, w, out, m, n, gap)
            elif stop - m == 3:
                multiply_tile(3, x, w, out, m, n, gap)
            elif stop - m == 4:
                multiply_tile(4, x, w, out, m, n, gap)
            else:
                multiply_tile(5, x, w, out, m, n, gap)
