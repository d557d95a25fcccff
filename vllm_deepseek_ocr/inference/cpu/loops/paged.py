"""A decoding step's attention, in one pass over the paged KV cache, without copying its blocks.

`slots` is the cache as (token, 2 * head, width), with each head's key and then its value, in
float32 or bfloat16. `mixed` is the running sum of weighted values, as in FlashAttention.
"""

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.loops import lanes
from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, as_array, compiled, in_parallel
from vllm_deepseek_ocr.inference.cpu.loops.lanes import LANES, load, store
from vllm_deepseek_ocr.inference.cpu.loops.tiles import PAIR, add_products, fill_products


def supports(head_width: int) -> bool:
    return head_width % PAIR == 0


def as_slots(cache: Tensor) -> NDArray:
    """View vLLM's (block, head, token, key and value) as `slots`. In memory, tokens come first."""
    _, heads, _, both = cache.shape
    return as_array(cache).swapaxes(1, 2).reshape(-1, 2 * heads, both // 2, copy=False)


@compiled
def write_to_cache(qkv: Floats, slots: NDArray, places: NDArray) -> None:
    """Store the keys and values that end (token, head, width) at `places`. -1 skips a token."""
    heads, width = slots.shape[1] // 2, qkv.shape[2]
    for token, slot in enumerate(places[: len(qkv)]):
        for head in range(heads if slot >= 0 else 0):
            key = ((token + 1) * qkv.shape[1] - 2 * heads + head) * width
            place = (slot * heads + head) * 2 * width
            for channel in range(0, width, LANES):
                store(slots, place + channel, load(qkv, key + channel))
                store(slots, place + width + channel, load(qkv, key + heads * width + channel))


@compiled
def attend(
    q: Floats, scale: float, slots: NDArray, blocks: NDArray, size: int, length: int, threads: int
) -> Floats:
    """Attend for the newest of a request's `length` tokens, which lie in `blocks` of this size.

    q and the result are (token, head, width).
    """
    new, heads, width = q.shape
    by_head = np.empty((heads, new, width), np.float32)
    for head, row, channel in np.ndindex(heads, new, width):
        by_head[head, row, channel] = q[row, head, channel] * np.float32(scale)
    return _join_spans(*_attend_in_spans(by_head, slots, blocks, size, length, threads))


@in_parallel
def _attend_in_spans(
    q: Floats, slots: NDArray, blocks: NDArray, block_size: int, length: int, threads: int
) -> tuple[Floats, Floats]:
    """Give each thread a span of the cached tokens, with a running softmax of its own."""
    heads, new, width = q.shape
    mixed = np.empty((threads, heads, new, width), np.float32)
    softmax = np.empty((threads, heads, new, 2), np.float32)
    for thread in numba.prange(threads):
        span = length * thread // threads, length * (thread + 1) // threads
        _attend_span(
            q, slots, blocks, block_size, length - new, span, mixed[thread], softmax[thread]
        )
    return mixed, softmax


@compiled
def _attend_span(
    q: Floats,
    slots: NDArray,
    blocks: NDArray,
    block_size: int,
    first_query: int,
    span: tuple[int, int],
    mixed: Floats,
    softmax: Floats,
) -> None:
    """Attend over one span. `softmax` gets each query's highest score and its sum of weights."""
    (heads, new, _), (position, stop) = q.shape, span
    scores = np.empty((new, LANES), np.float32)
    mixed[:], softmax[..., 0], softmax[..., 1] = 0, -np.inf, 0
    while position < stop:
        block, place = divmod(position, block_size)
        count = min(stop - position, block_size - place)
        run = slots[blocks[block] * block_size + place :][:count]
        # Take LANES tokens at a time, `gap` apart. Each then directly follows one of the previous
        # round's in memory, so the reads form long sequential streams.
        gap = -(-count // LANES)
        for first in range(gap):
            tokens = run[first::gap]
            for head in range(heads):
                keys = 2 * (head * slots.shape[1] // (2 * heads))
                fill_products(q[head], tokens[:, keys], scores, (0, len(tokens)), 0, 1)
                for row in range(new):
                    seen = (first_query + row - position - first) // gap + 1
                    _update_softmax(scores, row, min(seen, len(tokens)), head, mixed, softmax)
                add_products(scores, tokens[:, keys + 1], mixed[head])
        position += count


@compiled
def _update_softmax(
    scores: Floats, row: int, seen: int, head: int, mixed: Floats, softmax: Floats
) -> None:
    """Turn a row's first `seen` scores into weights, rescaling its sums for a new highest score."""
    if seen <= 0:
        store(scores, row * LANES, lanes.broadcast(0))
        return
    for unseen in range(seen, LANES):
        scores[row, unseen] = -np.inf
    own = load(scores, row * LANES)
    best = lanes.largest(own)
    if best > softmax[head, row, 0]:
        rescale, softmax[head, row, 0] = np.exp(softmax[head, row, 0] - best), best
        softmax[head, row, 1] *= rescale
        for channel in range(mixed.shape[2]):
            mixed[head, row, channel] *= rescale
    weights = lanes.exp(own - lanes.broadcast(softmax[head, row, 0]))
    softmax[head, row, 1] += lanes.total(weights)
    store(scores, row * LANES, weights)


@compiled
def _join_spans(mixed: Floats, softmax: Floats) -> Floats:
    """Combine the threads' partial softmaxes into the attention's output."""
    threads, heads, new, width = mixed.shape
    out = np.zeros((new, heads, width), np.float32)
    for head, row in np.ndindex(heads, new):
        best, weights = np.float32(-np.inf), np.float32(0)
        for thread in range(threads):
            best = max(best, softmax[thread, head, row, 0])
        for thread in range(threads):
            share = np.exp(softmax[thread, head, row, 0] - best)
            weights += share * softmax[thread, head, row, 1]
            for channel in range(width):
                out[row, head, channel] += share * mixed[thread, head, row, channel]
        for channel in range(width):
            out[row, head, channel] /= weights
    return out
