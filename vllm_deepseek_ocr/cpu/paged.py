"""A decoding step's float32 attention, in one pass over the cache's blocks where they lie."""

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.cpu.jit import Floats, compiled, in_parallel
from vllm_deepseek_ocr.cpu.simd import prefetch


def attend_in_place(q: Tensor, cache: Tensor, blocks: Tensor, length: int, out: Tensor) -> None:
    """q, already scaled, and out are (token, head, width), for a request's newest tokens.

    The cache is (block, token, head, key and value).
    """
    arrays = (tensor.numpy() for tensor in (q.contiguous(), cache, blocks, out))
    _attend(*arrays, length, numba.get_num_threads())


@in_parallel
def _attend(
    q: Floats, cache: Floats, blocks: NDArray, out: Floats, length: int, threads: int
) -> None:
    """Each thread takes a span of the tokens, and their softmaxes are then joined."""
    new, heads, width = q.shape
    mixed = np.empty((threads, new, heads, width), np.float32)
    most = np.empty((threads, new, heads), np.float32)
    total = np.empty((threads, new, heads), np.float32)
    for thread in numba.prange(threads):
        start, stop = length * thread // threads, length * (thread + 1) // threads
        mixed[thread], most[thread], total[thread] = _span(q, cache, blocks, length, start, stop)
    _join(mixed, most, total, out)


@compiled
def _span(
    q: Floats, cache: Floats, blocks: NDArray, length: int, start: int, stop: int
) -> tuple[Floats, Floats, Floats]:
    new, heads, width = q.shape
    _, block_size, kv_heads, _ = cache.shape
    mixed, total = np.zeros_like(q), np.zeros((new, heads), np.float32)
    most = np.full((new, heads), -np.inf, np.float32)
    owners = np.arange(heads) // (heads // kv_heads)
    for position in range(start, stop):
        kv = cache[blocks[position // block_size], position % block_size]
        for row in range(max(0, position - (length - new)), new):  # Those that may see it.
            for head in range(heads):
                owner, score = owners[head], np.float32(0)
                if row == new - 1:  # Memory fetches the next token in the meantime.
                    for channel in range(0, 2 * width, 16):
                        prefetch(kv, (kv_heads + owner) * 2 * width + channel)
                for channel in range(width):
                    score += q[row, head, channel] * kv[owner, channel]
                if score > most[row, head]:
                    fade, most[row, head] = np.exp(most[row, head] - score), score
                    total[row, head] *= fade
                    for channel in range(width):
                        mixed[row, head, channel] *= fade
                weight = np.exp(score - most[row, head])
                total[row, head] += weight
                for channel in range(width):
                    mixed[row, head, channel] += weight * kv[owner, np.uint64(width + channel)]
    return mixed, most, total


@compiled
def _join(mixed: Floats, most: Floats, total: Floats, out: Floats) -> None:
    for row, head in np.ndindex(out.shape[:2]):
        shares = np.exp(most[:, row, head] - most[:, row, head].max())
        shares /= (shares * total[:, row, head]).sum()
        out[row, head] = 0
        for thread, share in enumerate(shares):
            for channel in range(out.shape[2]):
                out[row, head, channel] += share * mixed[thread, row, head, channel]
