"""SAM's attention as one Triton kernel, for window and global layers alike.

It reads qkv in place and writes straight to the output, so no window is copied or padded, and the
full bias exists only in registers. As in FlashAttention, keys are taken a tile at a time, and the
softmax's running sums are rescaled whenever a higher score turns up.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from einops import rearrange
from torch import Tensor

from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention

_TILE = 64  # How many queries, and how many keys, are taken at a time.
# The largest relative error allowed in a token's output, against float32. Rounding to bfloat16
# gives a fifth of this, and a misplaced key far more.
_MOST_ERROR = 0.05


def fused_windows(qkv: Tensor, padding: Tensor, offsets: Tensor) -> Tensor:
    """Compute `attend_in_windows` with the kernel."""
    views, side, _, channels = qkv.shape
    window, d = offsets.shape[1] // 2, offsets.shape[2]
    heads, qkv = channels // (3 * d), qkv.contiguous()
    # One product gives each query's bias for every offset, and reads the queries in place.
    q = rearrange(qkv[..., : heads * d], "b y x (h d) -> h (b y x) d", d=d)
    bias = torch.bmm(q, offsets.flatten(0, 1).T.expand(heads, -1, -1))
    out = qkv.new_empty(views, side, side, heads * d)
    grid = (triton.cdiv(window**2, _TILE), triton.cdiv(side, window) ** 2, views * heads)
    sizes = constants(side, window, heads, d)
    kernel[grid](qkv, padding, bias, out, **sizes, **options(qkv.element_size()))
    return out


def agrees(
    side: int, window: int, heads: int, head_width: int, dtype: torch.dtype, device: torch.device
) -> bool:
    """Whether the kernel gives the torch version's result for one random view of this size."""
    generator, channels = torch.Generator(device).manual_seed(0), 3 * heads * head_width

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device=device).to(dtype)

    offsets = random(2, 2 * window, head_width) * head_width**-0.5
    qkv, padding = random(1, side, side, channels), random(channels)
    exact = attend_in_windows(qkv.float(), padding.float(), offsets.float(), grid_attention)
    error = (fused_windows(qkv, padding, offsets) - exact).norm(dim=-1) / exact.norm(dim=-1)
    return bool(error.max() < _MOST_ERROR)


def options(value_bytes: int) -> dict[str, int]:
    """Return launch options that fit the 99 KB of shared memory that smaller cards have."""
    return {"num_warps": 4, "num_stages": 2 if value_bytes == 2 else 1}


def constants(side: int, window: int, heads: int, head_width: int) -> dict[str, Any]:
    """Return the kernel's compile-time sizes. ACROSS is the key tile's least wasteful width."""

    def tiles(across: int) -> int:
        return triton.cdiv(window, across) * triton.cdiv(window, _TILE // across)

    across = min((64, 32, 16, 8), key=tiles)
    sizes = {"SIDE": side, "WINDOW": window, "HEADS": heads, "D": head_width}
    return sizes | {"TILE": _TILE, "ACROSS": across, "SCALE": head_width**-0.5}


@triton.jit
def kernel(
    qkv: tl.tensor,
    padding: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    SIDE: tl.constexpr,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    TILE: tl.constexpr,
    ACROSS: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """Attend for one tile of one window's queries, in one head of one view."""
    windows = (SIDE + WINDOW - 1) // WINDOW
    top, left = tl.program_id(1) // windows * WINDOW, tl.program_id(1) % windows * WINDOW
    view, head = (tl.program_id(2) // HEADS).to(tl.int64), tl.program_id(2) % HEADS
    # Queries are numbered over the part of the window that lies within the view.
    height, breadth = tl.minimum(WINDOW, SIDE - top), tl.minimum(WINDOW, SIDE - left)
    if tl.program_id(0) * TILE >= height * breadth:
        return
    lanes, channels = tl.arange(0, TILE), head * D + tl.arange(0, D)[None, :]
    numbers = tl.program_id(0) * TILE + lanes[:, None]
    real = tl.minimum(numbers, height * breadth - 1)  # Spare lanes repeat the last query.
    corner = (view * SIDE + top) * SIDE + left
    query_y, query_x = real // breadth, real % breadth
    queries = corner + query_y * SIDE + query_x
    # `bias` is (head, query, axis, offset). These point at the window's first row and column.
    tokens = (tl.num_programs(2) // HEADS).to(tl.int64) * SIDE * SIDE
    no_offset = bias + (head * tokens + queries) * 4 * WINDOW + WINDOW - 1
    row_bias, column_bias = no_offset - query_y, no_offset + 2 * WINDOW - query_x
    width = HEADS * D
    q = tl.load(qkv + queries * 3 * width + channels)

    # Each query's highest score so far, the sum of its weights, and its weighted sum of values.
    highest = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, D], tl.float32)
    for first_x in range(0, WINDOW, ACROSS):
        x = first_x + lanes % ACROSS
        column_term = tl.load(column_bias + x[None, :], x[None, :] < WINDOW, 0.0)
        for first_y in range(0, WINDOW, TILE // ACROSS):
            y = first_y + lanes // ACROSS
            row_term = tl.load(row_bias + y[None, :], y[None, :] < WINDOW, 0.0)
            in_view = ((y < height) & (x < breadth))[:, None]
            keys = qkv + (corner + y * SIDE + x)[:, None] * 3 * width + channels
            k = tl.load(keys + width, in_view, 0.0)
            v = tl.load(keys + 2 * width, in_view, 0.0)
            if SIDE % WINDOW != 0:
                k = tl.where(in_view, k, tl.load(padding + width + channels))
                v = tl.where(in_view, v, tl.load(padding + 2 * width + channels))

            # "ieee" keeps float32 from being rounded, and leaves 16-bit types as they are.
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * SCALE
            scores += row_term.to(tl.float32) + column_term.to(tl.float32)
            scores = tl.where(((y < WINDOW) & (x < WINDOW))[None, :], scores, float("-inf"))
            new_highest = tl.maximum(highest, tl.max(scores, 1))
            weights, rescale = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
            total = total * rescale + tl.sum(weights, 1)
            mixed = tl.dot(weights.to(v.dtype), v, mixed * rescale[:, None], input_precision="ieee")
            highest = new_highest
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + queries * width + channels, result, numbers == real)
