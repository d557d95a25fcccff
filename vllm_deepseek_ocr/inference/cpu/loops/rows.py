"""What a decoder does to each token's row between its products, each as one loop."""

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, compiled
from vllm_deepseek_ocr.inference.cpu.loops.lanes import LANES, exp, larger, load, spread, store


@compiled
def normalised(x: Floats, weight: Floats, epsilon: float) -> Floats:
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
def rotate(x: Floats, turns: Floats, heads: int) -> None:
    """The first heads of (token, head, width). A token's turns are its cosines, then its sines."""
    half = turns.shape[1] // 2
    for row in range(len(x)):
        for head in range(heads):
            for pair in range(half):
                cos, sin = turns[row, pair], turns[row, half + pair]
                first, second = x[row, head, pair], x[row, head, half + pair]
                x[row, head, pair] = first * cos - second * sin
                x[row, head, half + pair] = second * cos + first * sin


@compiled
def swiglu(x: Floats) -> Floats:
    """Each row has its gates and then its values, and both are a multiple of LANES."""
    width = x.shape[1] // 2
    out = np.empty((len(x), width), np.float32)
    for row in range(len(x)):
        for channel in range(0, width, LANES):
            gate, value = (
                load(x, 2 * row * width + channel),
                load(x, (2 * row + 1) * width + channel),
            )
            falling = exp(spread(0) - larger(gate, spread(-80)))
            store(out, row * width + channel, gate * value / (spread(1) + falling))
    return out


@compiled
def routed(
    scores: Floats, count: int, is_renormalised: bool, scale: float
) -> tuple[NDArray, NDArray, Floats]:
    """Each token's best experts. Gives the experts in order, with their tokens and weights."""
    tokens, experts = scores.shape
    is_chosen, sums = np.zeros(scores.shape, np.bool_), np.zeros(tokens, np.float32)
    shares = np.empty_like(scores)
    for token in range(tokens):
        highest = scores[token].max()
        for expert, score in enumerate(scores[token]):
            better = 0
            for other, its in enumerate(scores[token]):
                better += (its > score) | ((its == score) & (other < expert))
            is_chosen[token, expert], shares[token, expert] = (
                better < count,
                np.exp(score - highest),
            )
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
    """torch's `index_add_` starts its threads several times over, even for a few rows."""
    for row, token in enumerate(tokens):
        for channel in range(out.shape[1]):
            out[token, channel] += weights[row] * rows[row, channel]
