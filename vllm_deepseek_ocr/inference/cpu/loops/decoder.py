"""The parts of a DeepSeek decoder layer, each as one compiled loop. Arrays have a row per token."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, compiled
from vllm_deepseek_ocr.inference.cpu.loops.lanes import LANES, broadcast, exp, larger, load, store
from vllm_deepseek_ocr.inference.cpu.loops.paged import attend, write_to_cache
from vllm_deepseek_ocr.inference.cpu.loops.products import Matrices, multiply


@compiled
def normalised(x: Floats, weight: Floats, epsilon: float) -> Floats:
    """Return the RMS norm of each row, times `weight`."""
    out, width = np.empty_like(x), x.shape[1]
    for row in range(len(x)):
        squares = np.float32(0)
        for channel in range(width):
            squares += x[row, channel] * x[row, channel]
        scale = np.float32(1 / np.sqrt(squares / width + epsilon))
        for channel in range(width):
            out[row, channel] = x[row, channel] * scale * weight[channel]
    return out


@compiled
def rotate(x: Floats, rotations: Floats, heads: int) -> None:
    """Apply RoPE in place to the first `heads` of (token, head, width), given cos and then sin."""
    half = rotations.shape[1] // 2
    for row in range(len(x)):
        for head in range(heads):
            for pair in range(half):
                cos, sin = rotations[row, pair], rotations[row, half + pair]
                first, second = x[row, head, pair], x[row, head, half + pair]
                x[row, head, pair] = first * cos - second * sin
                x[row, head, half + pair] = second * cos + first * sin


@compiled
def swiglu(x: Floats) -> Floats:
    """Return silu(gate) * value. A row has gates and then values, each a multiple of LANES."""
    width = x.shape[1] // 2
    out = np.empty((len(x), width), np.float32)
    for row in range(len(x)):
        for channel in range(0, width, LANES):
            gate = load(x, 2 * row * width + channel)
            value = load(x, (2 * row + 1) * width + channel)
            falling = exp(broadcast(0) - larger(gate, broadcast(-80)))
            store(out, row * width + channel, gate * value / (broadcast(1) + falling))
    return out


@compiled
def routed(
    scores: Floats, count: int, is_renormalised: bool, scale: float
) -> tuple[NDArray, NDArray, Floats]:
    """Route each token to its `count` best experts. Return experts, tokens, weights, by expert."""
    tokens, experts = scores.shape
    is_chosen, sums = np.zeros(scores.shape, np.bool_), np.zeros(tokens, np.float32)
    shares = np.empty_like(scores)
    for token in range(tokens):
        highest = scores[token].max()
        for expert, score in enumerate(scores[token]):
            better = 0
            for other, its in enumerate(scores[token]):
                better += (its > score) | ((its == score) & (other < expert))
            is_chosen[token, expert] = better < count
            shares[token, expert] = np.exp(score - highest)
            if is_chosen[token, expert] or not is_renormalised:
                sums[token] += shares[token, expert]
    most = tokens * experts  # If the scores are NaN, all are chosen.
    chosen, owners = np.empty(most, np.int64), np.empty(most, np.int64)
    weights, place = np.empty(most, np.float32), 0
    for expert in range(experts):
        for token in range(tokens):
            if is_chosen[token, expert]:
                chosen[place], owners[place] = expert, token
                weights[place], place = scale * shares[token, expert] / sums[token], place + 1
    return chosen[:place], owners[:place], weights[:place]


@compiled
def add_rows(out: Floats, tokens: NDArray, rows: Floats, weights: Floats) -> None:
    """Add weighted rows to `out[tokens]`. torch's `index_add_` is slow to start for a few rows."""
    for row, token in enumerate(tokens):
        for channel in range(out.shape[1]):
            out[token, channel] += weights[row] * rows[row, channel]


class Step(NamedTuple):
    """The inputs of a step that are the same for every layer."""

    rotations: Floats  # Each token's cosines and sines.
    places: NDArray  # Each token's slot in the cache.
    starts: NDArray  # Each request's first row, and then the end of the last.
    lengths: NDArray  # Each request's number of tokens, including the new ones.
    blocks: NDArray  # Each request's block table.
    block_size: int
    threads: int


@compiled
def add_attention(
    x: Floats, normed: Floats, step: Step, qkv: Matrices, out: Matrices, slots: NDArray
) -> None:
    """Store the new keys and values in the cache, and add the attention's output to x."""
    tokens, width, one_group = len(x), slots.shape[2], np.zeros(len(x), np.int64)
    projected = multiply(normed, qkv, one_group, step.threads).reshape(tokens, -1, width)
    heads, mixed = x.shape[1] // width, np.zeros_like(x)
    rotate(projected, step.rotations, heads + slots.shape[1] // 2)
    write_to_cache(projected, slots, step.places)
    for index, length in enumerate(step.lengths):
        start, blocks = step.starts[index], step.blocks[index]
        q = projected[start : step.starts[index + 1], :heads].copy()
        own = attend(q, width**-0.5, slots, blocks, step.block_size, length, step.threads).ravel()
        for place, value in enumerate(own):
            mixed.flat[start * x.shape[1] + place] = value
    _add(x, multiply(mixed, out, one_group, step.threads))


@compiled
def add_shared(x: Floats, normed: Floats, threads: int, up: Matrices, down: Matrices) -> None:
    """Add to x the output of a feed-forward network that every token goes through."""
    one_group = np.zeros(len(x), np.int64)
    _add(x, multiply(swiglu(multiply(normed, up, one_group, threads)), down, one_group, threads))


@compiled
def add_experts(
    x: Floats,
    normed: Floats,
    threads: int,
    router: Matrices,
    up: Matrices,
    down: Matrices,
    choice: tuple[int, bool, float],
) -> None:
    """Add the routed experts' output to x. `choice` holds the last three arguments of `routed`."""
    scores = multiply(normed, router, np.zeros(len(x), np.int64), threads)
    experts, tokens, weights = routed(scores, *choice)
    inner = swiglu(multiply(normed[tokens], up, experts, threads))
    add_rows(x, tokens, multiply(inner, down, experts, threads), weights)


@compiled
def _add(x: Floats, rows: Floats) -> None:
    for row, channel in np.ndindex(x.shape):
        x[row, channel] += rows[row, channel]
