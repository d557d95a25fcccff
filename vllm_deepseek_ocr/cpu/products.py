"""Products of a few float32 rows with bfloat16 weights, which are widened in registers.

A decoding step is bound by reading the weights, so half the bytes take half the time. A bfloat16
is the upper half of a float32, so a 32-bit word gives two weights for a shift and a mask.
LLVM vectorises the sums below, each of which is written out so that it stays in a register.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.cpu.jit import Floats, compiled, in_parallel

Words = NDArray[np.uint32]

_BAND = 4  # Rows of weights that are read side by side.


def takes(weight: Tensor) -> bool:
    outputs, inputs = weight.shape[-2:]
    return weight.is_contiguous() and outputs % _BAND == 0 and inputs % 2 == 0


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
    groups, counts = plan[0], plan[1]
    even, odd = x[:, 0::2].copy(), x[:, 1::2].copy()
    bands = out.shape[1] // _BAND
    for thread in numba.prange(threads):
        first, last = bands * thread // threads, bands * (thread + 1) // threads
        stop = 0
        for index in range(len(groups)):
            start, stop = stop, stop + counts[index]
            _fill(even, odd, weights[groups[index]], out, start, stop, first, last)


@compiled
def _fill(
    even: Floats, odd: Floats, w: Words, out: Floats, start: int, stop: int, first: int, last: int
) -> None:
    # A band's rows lie far apart, so that each is part of one long run through memory.
    gap = last - first
    for n in range(_BAND * first, _BAND * first + gap):
        m = start
        while m + 4 <= stop:
            _four_by_two(even, odd, w, out, m, n, n + gap)
            _four_by_two(even, odd, w, out, m, n + 2 * gap, n + 3 * gap)
            m += 4
        while m < stop:
            _one_by_four(even, odd, w, out, m, n, gap)
            m += 1


@compiled
def _widen(word: np.uint32) -> tuple[np.float32, np.float32]:
    return np.uint32(word << 16).view(np.float32), np.uint32(word & 0xFFFF0000).view(np.float32)


@compiled
def _one_by_four(
    even: Floats, odd: Floats, w: Words, out: Floats, m: int, n: int, gap: int
) -> None:
    a = b = c = d = np.float32(0)
    for k in range(w.shape[1]):
        x, y = even[m, k], odd[m, k]
        a0, a1 = _widen(w[n, k])
        b0, b1 = _widen(w[n + gap, k])
        c0, c1 = _widen(w[n + 2 * gap, k])
        d0, d1 = _widen(w[n + 3 * gap, k])
        a += x * a0 + y * a1
        b += x * b0 + y * b1
        c += x * c0 + y * c1
        d += x * d0 + y * d1
    out[m, n], out[m, n + gap], out[m, n + 2 * gap], out[m, n + 3 * gap] = a, b, c, d


@compiled
def _four_by_two(even: Floats, odd: Floats, w: Words, out: Floats, m: int, i: int, j: int) -> None:
    a = b = c = d = e = f = g = h = np.float32(0)
    for k in range(w.shape[1]):
        i0, i1 = _widen(w[i, k])
        j0, j1 = _widen(w[j, k])
        a += even[m, k] * i0 + odd[m, k] * i1
        e += even[m, k] * j0 + odd[m, k] * j1
        b += even[m + 1, k] * i0 + odd[m + 1, k] * i1
        f += even[m + 1, k] * j0 + odd[m + 1, k] * j1
        c += even[m + 2, k] * i0 + odd[m + 2, k] * i1
        g += even[m + 2, k] * j0 + odd[m + 2, k] * j1
        d += even[m + 3, k] * i0 + odd[m + 3, k] * i1
        h += even[m + 3, k] * j0 + odd[m + 3, k] * j1
    out[m, i], out[m + 1, i], out[m + 2, i], out[m + 3, i] = a, b, c, d
    out[m, j], out[m + 1, j], out[m + 2, j], out[m + 3, j] = e, f, g, h
