"""SAM's attention on a CPU, adding the position bias to each tile of scores while it is cached.

As in FlashAttention, keys are taken a tile at a time with a running softmax. Arrays are transposed
so that each SIMD lane is one query, and the softmax never has to sum across lanes.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, compiled, in_parallel
from vllm_deepseek_ocr.inference.cpu.loops.lanes import LANES, LINE_BYTES, exp, larger, load, store
from vllm_deepseek_ocr.inference.cpu.loops.tiles import BAND, WIDE, add_tile
from vllm_deepseek_ocr.inference.encoder.attention import biased_attention

_QUERIES, _KEYS = WIDE * LANES, 64  # The size of a tile of scores.


def attend(q: Tensor, k: Tensor, v: Tensor, row_bias: Tensor, column_bias: Tensor) -> Tensor:
    """Compute `biased_attention` with the compiled loops, if the sizes allow."""
    if k.shape[1] % BAND or k.shape[2] % BAND:
        return biased_attention(q, k, v, row_bias, column_bias)
    arrays = (tensor.float().contiguous().numpy() for tensor in (q, k, v, row_bias, column_bias))
    out = torch.empty(q.shape, dtype=torch.float32)
    _attend(*arrays, out.numpy())
    return out.to(q.dtype)


@in_parallel
def _attend(q: Floats, k: Floats, v: Floats, rows: Floats, columns: Floats, out: Floats) -> None:
    parts = -(-q.shape[1] // _QUERIES)
    for task in numba.prange(len(q) * parts):
        head, start = task // parts, task % parts * _QUERIES
        own = slice(start, start + _QUERIES)
        _attend_part(
            q[head, own], k[head], v[head], rows[head, own], columns[head, own], out[head, own]
        )


@compiled
def _attend_part(
    q: Floats, k: Floats, v: Floats, row_bias: Floats, column_bias: Floats, out: Floats
) -> None:
    """Attend for up to _QUERIES queries of one head. `mixed` sums the weighted values."""
    width, side = q.shape[1], column_bias.shape[1]
    queries = _transposed(q, width**-0.5)
    rows, columns = _transposed(row_bias, 1.0), _transposed(column_bias, 1.0)
    mixed, room, highest, sums = _zeros(width), _zeros(_KEYS), _zeros(1), _zeros(1)
    highest[:] = -np.inf
    for start in range(0, len(k), _KEYS):
        keys, values = k[start : start + _KEYS], v[start : start + _KEYS].T
        scores = room[: len(keys)]
        for key in range(len(keys)):
            row, column = divmod(start + key, side)
            for lane in range(0, _QUERIES, LANES):
                bias = load(rows, row * _QUERIES + lane) + load(columns, column * _QUERIES + lane)
                store(scores, key * _QUERIES + lane, bias)
        for key in range(0, len(keys), BAND):
            add_tile(BAND, WIDE, keys, queries, scores, key, 0)
        _update_softmax(scores, highest, sums, mixed)
        for channel in range(0, width, BAND):
            add_tile(BAND, WIDE, values, scores, mixed, channel, 0)
    for query in range(len(q)):
        share = np.float32(1) / sums[0, query]
        for channel in range(width):
            out[query, channel] = mixed[channel, query] * share


@compiled
def _update_softmax(scores: Floats, highest: Floats, sums: Floats, mixed: Floats) -> None:
    """Turn scores into weights in place, and rescale the running sums to each new highest score."""
    for lane in range(0, _QUERIES, LANES):
        best = load(highest, lane)
        for place in range(lane, scores.size, _QUERIES):
            best = larger(best, load(scores, place))
        rescale = exp(load(highest, lane) - best)
        weights = load(sums, lane) * rescale
        for place in range(lane, scores.size, _QUERIES):
            weight = exp(load(scores, place) - best)
            store(scores, place, weight)
            weights = weights + weight
        for place in range(lane, mixed.size, _QUERIES):
            store(mixed, place, load(mixed, place) * rescale)
        store(highest, lane, best)
        store(sums, lane, weights)


@compiled
def _transposed(x: Floats, scale: float) -> Floats:
    """Return (query, channel) as (channel, query), scaled and padded to _QUERIES queries."""
    out = _zeros(x.shape[1])
    for query in range(len(x)):
        for channel in range(x.shape[1]):
            out[channel, query] = x[query, channel] * np.float32(scale)
    return out


@compiled
def _zeros(rows: int) -> Floats:
    """Return (rows, _QUERIES) zeros that start at a cache line, so that no load spans two."""
    room = np.zeros(rows * _QUERIES + LINE_BYTES, np.float32)
    skip = np.int64(LINE_BYTES - room.ctypes.data % LINE_BYTES) // room.itemsize
    return room[skip : skip + rows * _QUERIES].reshape(rows, _QUERIES)
