"""The three parts of a layer of DeepSeek's decoder. Each adds its result to x, a row a token."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, compiled
from vllm_deepseek_ocr.inference.cpu.loops.paged import attend, remember
from vllm_deepseek_ocr.inference.cpu.loops.products import Matrices, multiply
from vllm_deepseek_ocr.inference.cpu.loops.rows import add_rows, rotate, routed, swiglu


class Step(NamedTuple):
    """What is the same for every layer."""

    turns: Floats  # Each token's cosines and sines.
    places: NDArray  # Each token's slot in the cache.
    starts: NDArray  # Each request's first row, and then the end.
    lengths: NDArray  # Each request's tokens, the new ones included.
    blocks: NDArray  # Each request's.
    block_size: int
    threads: int


@compiled
def add_attention(
    x: Floats, normed: Floats, step: Step, qkv: Matrices, out: Matrices, slots: NDArray
) -> None:
    tokens, width, alike = len(x), slots.shape[2], np.zeros(len(x), np.int64)
    projected = multiply(normed, qkv, alike, step.threads).reshape(tokens, -1, width)
    heads, mixed = x.shape[1] // width, np.zeros_like(x)
    rotate(projected, step.turns, heads + slots.shape[1] // 2)
    remember(projected, slots, step.places)
    for index, length in enumerate(step.lengths):
        start, blocks = step.starts[index], step.blocks[index]
        q = projected[start : step.starts[index + 1], :heads].copy()
        own = attend(q, width**-0.5, slots, blocks, step.block_size, length, step.threads).ravel()
        for place, value in enumerate(own):
            mixed.flat[start * x.shape[1] + place] = value
    _add(x, multiply(mixed, out, alike, step.threads))


@compiled
def add_shared(x: Floats, normed: Floats, threads: int, up: Matrices, down: Matrices) -> None:
    """A feed-forward network that every token goes through."""
    alike = np.zeros(len(x), np.int64)
    _add(x, multiply(swiglu(multiply(normed, up, alike, threads)), down, alike, threads))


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
    """`choice` is as `routed` takes it."""
    scores = multiply(normed, router, np.zeros(len(x), np.int64), threads)
    experts, tokens, weights = routed(scores, *choice)
    inner = swiglu(multiply(normed[tokens], up, experts, threads))
    add_rows(x, tokens, multiply(inner, down, experts, threads), weights)


@compiled
def _add(x: Floats, rows: Floats) -> None:
    for row, channel in np.ndindex(x.shape):
        x[row, channel] += rows[row, channel]
