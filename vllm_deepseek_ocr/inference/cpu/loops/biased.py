"""SAM's attention on a CPU, adding the position bias to each tile of scores while it is cached.

As in FlashAttention, keys are taken a tile at a time with a running softmax. Arrays are transposed
so that each SIMD lane is one query, and the softmax never has to sum across lanes.

What is multiplied is kept in words. A word is a float32, or two bfloat16 values where the CPU
multiplies those twice as fast. Scores and sums are always float32.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, as_array, compiled, in_parallel
from vllm_deepseek_ocr.inference.cpu.loops.lanes import (
    LANES,
    LINE_BYTES,
    MULTIPLIES_PAIRS,
    broadcast,
    exp,
    larger,
    load,
    paired,
    store,
)
from vllm_deepseek_ocr.inference.cpu.loops.tiles import BAND, WIDE, add_tile
from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention

Words = NDArray

_QUERIES, _KEYS = WIDE * LANES, 64  # The size of a tile of scores.


def attend(qkv: Tensor, padding: Tensor, offsets: Tensor) -> Tensor:
    """Compute `attend_in_windows` with the compiled loops, if the sizes allow."""
    views, side, _, channels = qkv.shape
    window, width = offsets.shape[1] // 2, offsets.shape[2]
    if window**2 % BAND or width % BAND:
        return attend_in_windows(qkv, padding, offsets, grid_attention)
    in_pairs = MULTIPLIES_PAIRS and qkv.dtype == torch.bfloat16
    dtype, word = (torch.bfloat16, np.uint32) if in_pairs else (torch.float32, np.float32)
    tokens, spare, table = (as_array(x.to(dtype).contiguous()) for x in (qkv, padding, offsets))
    tokens, spare = tokens.reshape(views, side, side, 3, -1, width), spare.reshape(3, -1, width)
    out = torch.empty(views, side, side, channels // 3 // width, width, dtype=dtype)
    for view, result in zip(tokens, as_array(out), strict=True):
        keys, values = _windows(view, spare, window, 2 if in_pairs else 1)
        _attend(*(array.view(word) for array in (view, keys, values, table, result)))
    return out.flatten(3).to(qkv.dtype)


@in_parallel
def _windows(qkv: NDArray, padding: NDArray, window: int, in_word: int) -> tuple[NDArray, NDArray]:
    """Return a view's keys and values as (head, window, key, channel), with the padding.

    A word of the values holds one channel of `in_word` keys, since their product sums over keys.
    """
    side, _, _, heads, width = qkv.shape
    across = -(-side // window)
    keys = np.empty((heads, across**2, window**2, width), qkv.dtype)
    values = np.empty((heads, across**2, window**2 // in_word, width * in_word), qkv.dtype)
    for row in numba.prange(across * window):
        y = np.int64(row)
        for x in range(across * window):
            token = qkv[y, x] if y < side and x < side else padding
            number, key = y // window * across + x // window, y % window * window + x % window
            for head in range(heads):
                k, v = keys[head, number, key], values[head, number, key // in_word]
                first = key % in_word
                for channel in range(width):
                    k[channel] = token[1, head, channel]
                for channel in range(width):
                    v[channel * in_word + first] = token[2, head, channel]
    return keys, values


@in_parallel
def _attend(qkv: Words, keys: Words, values: Words, offsets: Words, out: Words) -> None:
    """Attend in one view. A task is up to _QUERIES queries of one head in one window."""
    side, window, (heads, windows) = len(qkv), offsets.shape[1] // 2, keys.shape[:2]
    across, parts = -(-side // window), -(-(window**2) // _QUERIES)
    for task in numba.prange(heads * windows * parts):
        head, rest = divmod(np.int64(task), windows * parts)
        number, part = divmod(rest, parts)
        top, left = number // across * window, number % across * window
        ys, xs = slice(top, top + window), slice(left, left + window)
        q, k, v = qkv[ys, xs, 0, head], keys[head, number], values[head, number]
        _attend_part(q, k, v, offsets, part * _QUERIES, out[ys, xs, head])


@compiled
def _attend_part(q: Words, k: Words, v: Words, offsets: Words, first: int, out: Words) -> None:
    """Attend from query `first` on. q and out are (y, x, word), for a window's part in the view."""
    height, breadth, words = q.shape
    places = [divmod(n, breadth) for n in range(first, min(first + _QUERIES, height * breadth))]
    if not places:
        return
    queries = _zeros(words, q.dtype)
    for lane, (y, x) in enumerate(places):
        for word in range(words):
            queries[word, lane] = q[y, x, word]
    rows, columns = _bias(queries, offsets, places, 0), _bias(queries, offsets, places, 1)
    mixed = _mixed(queries, k, v, rows, columns)
    for lane, (y, x) in enumerate(places):
        for word in range(words):
            out[y, x, word] = mixed[word, lane]


@compiled
def _bias(queries: Words, offsets: Words, places: list[tuple[int, int]], axis: int) -> Floats:
    """Return each query's bias for each row of keys (axis 0), or for each column (axis 1)."""
    window = offsets.shape[1] // 2
    by_offset, bias = _zeros(2 * window, np.float32), _zeros(window, np.float32)
    _add_product(offsets[axis], queries, by_offset)
    for lane, place in enumerate(places):
        for key in range(window):
            bias[key, lane] = by_offset[key - place[axis] + window - 1, lane]
    return bias


@compiled
def _mixed(queries: Words, k: Words, v: Words, rows: Floats, columns: Floats) -> Words:
    """Return the attention's result, shaped like `queries`: (word, query)."""
    width, in_word = v.shape[1], len(k) // len(v)
    # A score is the product times `scale`, plus the bias. The softmax scales their sum.
    scale, unscale = broadcast(width**-0.5), broadcast(width**0.5)
    mixed, room = _zeros(width, np.float32), _zeros(_KEYS, np.float32)
    weights = room.view(k.dtype)
    highest, sums = _zeros(1, np.float32), _zeros(1, np.float32)
    highest[:] = -np.inf
    row = column = 0
    for start in range(0, len(k), _KEYS):
        keys, values = k[start : start + _KEYS], v[start // in_word : (start + _KEYS) // in_word]
        scores = room[: len(keys)]
        for key in range(len(keys)):
            for lane in range(0, _QUERIES, LANES):
                bias = load(rows, row * _QUERIES + lane) + load(columns, column * _QUERIES + lane)
                store(scores, key * _QUERIES + lane, bias * unscale)
            row, column = (row, column + 1) if column + 1 < len(columns) else (row + 1, 0)
        _add_product(keys, queries, scores)
        _update_softmax(scores, scale, weights, highest, sums, mixed)
        _add_product(values.T, weights[: len(values)], mixed)
    result = mixed.view(k.dtype)
    for lane in range(0, _QUERIES, LANES):
        share = broadcast(1.0) / load(sums, lane)
        for channel in range(0, width, 2):
            first, second = _load_rows(mixed, channel, lane)
            _store_rows(result, channel, lane, first * share, second * share)
    return result[: len(queries)]


@compiled
def _update_softmax(
    scores: Floats, scale: Any, weights: Words, highest: Floats, sums: Floats, mixed: Floats
) -> None:
    """Turn scores into weights, and rescale the running sums to each new highest score."""
    for lane in range(0, _QUERIES, LANES):
        best = load(highest, lane)
        for key in range(0, len(scores), 2):
            best = larger(best, larger(*_load_rows(scores, key, lane)))
        rescale = exp((load(highest, lane) - best) * scale)
        total = load(sums, lane) * rescale
        for key in range(0, len(scores), 2):
            first, second = _load_rows(scores, key, lane)
            first, second = exp((first - best) * scale), exp((second - best) * scale)
            _store_rows(weights, key, lane, first, second)
            total = total + (first + second)
        for place in range(lane, mixed.size, _QUERIES):
            store(mixed, place, load(mixed, place) * rescale)
        store(highest, lane, best)
        store(sums, lane, total)


@compiled
def _add_product(a: Words, b: Words, out: Floats) -> None:
    """Compute `out += a @ b`, where b and out have a column for each query."""
    for row in range(0, len(out), BAND):
        add_tile(BAND, WIDE, a, b, out, row, 0)


@compiled
def _load_rows(x: Floats, row: int, lane: int) -> tuple[Any, Any]:
    return load(x, row * _QUERIES + lane), load(x, (row + 1) * _QUERIES + lane)


@compiled
def _store_rows(out: Words, row: int, lane: int, first: Any, second: Any) -> None:
    """Store a register for an even row and one for the next, which pairs make into one row."""
    if isinstance(out[0, 0], np.uint32):
        store(out, row // 2 * _QUERIES + lane, paired(first, second))
    else:
        store(out, row * _QUERIES + lane, first)
        store(out, (row + 1) * _QUERIES + lane, second)


@compiled
def _zeros(rows: int, word: Any) -> Words:
    """Return (rows, _QUERIES) zeros that start at a cache line, so that no load spans two."""
    room = np.zeros(rows * _QUERIES + LINE_BYTES, word)
    skip = np.int64(LINE_BYTES - room.ctypes.data % LINE_BYTES) // room.itemsize
    return room[skip : skip + rows * _QUERIES].reshape(rows, _QUERIES)
