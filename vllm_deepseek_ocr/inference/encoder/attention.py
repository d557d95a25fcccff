"""SAM's attention in plain torch. Its relative-position bias is a row term plus a column term."""

from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor

GridAttention = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

# The head widths that Triton kernels accept: powers of two, from the least that `tl.dot` takes.
HEAD_WIDTHS = (16, 32, 64, 128)
# How many bias values exist at a time: on a CPU few enough to stay in cache,
# elsewhere enough to keep the device busy.
_CPU_BIAS_VALUES = 2**22
_DEVICE_BIAS_VALUES = 2**26
_QUERY_CHUNK = 512


def grid_attention(
    q: Tensor, k: Tensor, v: Tensor, row_bias: Tensor, column_bias: Tensor
) -> Tensor:
    """Attend over a grid of keys, building the bias piece by piece in one buffer to save memory.

    q is (head, query, width); k and v are (head, row * column, width); the biases are (head, query,
    row) and (head, query, column).
    """
    heads, queries, _ = q.shape
    keys = k.shape[1]
    budget = _CPU_BIAS_VALUES if q.is_cpu else _DEVICE_BIAS_VALUES
    query_step = min(queries, _QUERY_CHUNK)
    head_step = min(heads, max(1, budget // (query_step * keys)))
    buffer = q.new_empty(head_step * query_step * keys)
    out = q.new_empty(q.shape)
    for head, query in product(range(0, heads, head_step), range(0, queries, query_step)):
        h, n = slice(head, head + head_step), slice(query, query + query_step)
        rows, columns = row_bias[h, n, :, None], column_bias[h, n, None, :]
        shape = torch.Size((*rows.shape[:3], columns.shape[3]))
        bias = torch.add(rows, columns, out=buffer[: shape.numel()].view(shape))
        out[h, n] = F.scaled_dot_product_attention(
            q[None, h, n], k[None, h], v[None, h], attn_mask=bias.flatten(2)[None]
        )[0]
    return out


def attend_in_windows(
    qkv: Tensor, padding: Tensor, offsets: Tensor, attention: GridAttention
) -> Tensor:
    """Attend within square windows. A global layer has one window as large as the view.

    qkv is (view, y, x, 3 * heads * width) and `offsets` is an `offset_table`. Windows that
    overhang the view are filled with `padding`, the qkv of a zero vector. The model was trained
    with the padding as real keys and values, but nothing reads the output of its queries. So the
    overhanging windows are computed separately, with only their real queries.
    """
    views, side, _, channels = qkv.shape
    window, d = offsets.shape[1] // 2, offsets.shape[2]
    places = torch.arange(window, device=qkv.device)
    row_table, column_table = offsets[:, places - places[:, None] + window - 1]  # Query, key, d.
    width = channels // 3
    whole = side - side % window
    spans = [span for span in (slice(0, whole), slice(whole, side)) if span.start < span.stop]
    out = qkv.new_empty(views, side, side, width)
    for ys, xs in product(spans, spans):
        q, kv = qkv[:, ys, xs].split([width, 2 * width], dim=-1)
        rows, columns = (min(n, window) for n in q.shape[1:3])
        grid = {"b": views, "i": q.shape[1] // rows, "j": q.shape[2] // columns}
        q = rearrange(q, "b (i y) (j x) (h d) -> (b i j h) y x d", d=d, **grid)
        k, v = rearrange(
            _fill_windows(kv, padding[width:], window),
            "b (i y) (j x) (two h d) -> two (b i j h) (y x) d",
            two=2,
            d=d,
            **grid,
        )
        row_bias = einsum(q, row_table[:rows], "n y x d, y k d -> n y x k").flatten(1, 2)
        column_bias = einsum(q, column_table[:columns], "n y x d, x k d -> n y x k").flatten(1, 2)
        mixed = attention(q.flatten(1, 2), k, v, row_bias, column_bias)
        out[:, ys, xs] = rearrange(
            mixed, "(b i j h) (y x) d -> b (i y) (j x) (h d)", y=rows, **grid
        )
    return out


def _fill_windows(region: Tensor, padding: Tensor, window: int) -> Tensor:
    views, height, width, _ = region.shape
    if min(height, width) >= window:
        return region
    filled = padding.repeat(views, max(height, window), max(width, window), 1)
    filled[:, :height, :width] = region
    return filled
