"""The parts that the encoder's towers share: replaceable layers, and cached position tables."""

from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention
from vllm_deepseek_ocr.inference.encoder.operators import Operators


class Block(Protocol):
    def feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        """Return the block's output, given its input. Both tensors may be overwritten."""


FeedForward = Callable[[Block, Tensor, Tensor], Tensor]


class Layers:
    """Makes the encoder's linear layers and attention in plain torch. vLLM uses a subclass.

    `name` is a layer's path within the encoder. A subclass may split layers over several devices:
    `qkv` and `column` then give this device's share of the outputs, and `row` takes such a share
    and gives the whole.
    """

    def __init__(self, is_fused: bool = False) -> None:
        self.is_fused = is_fused
        self.operators = Operators()

    def qkv(self, name: str, width: int, heads: int) -> nn.Module:
        return nn.Linear(width, 3 * width)

    def column(self, name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
        return nn.Linear(inputs, outputs, bias)

    def row(self, name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
        return nn.Linear(inputs, outputs, bias)

    def attention(self, name: str, heads: int, head_width: int) -> nn.Module:
        return _Attention(head_width)

    def feed_forward(self, name: str) -> FeedForward:
        """Return the function that runs a block's `feed_forward`, which a subclass may compile."""
        return _feed_forward

    def window_attention(self, qkv: Tensor, padding: Tensor, offsets: Tensor) -> Tensor:
        """Compute SAM's attention, with the arguments of `attend_in_windows`."""
        if self.is_fused:
            from vllm_deepseek_ocr.inference.encoder.fused import fused_windows

            return fused_windows(qkv, padding, offsets)
        return self.biased_attention(qkv, padding, offsets)

    def biased_attention(self, qkv: Tensor, padding: Tensor, offsets: Tensor) -> Tensor:
        """Compute `window_attention` without our Triton kernel. The CPU platform replaces this."""
        is_global = offsets.shape[1] == 2 * qkv.shape[1]
        attention = self.global_attention if is_global else grid_attention
        return attend_in_windows(qkv, padding, offsets, attention)

    def global_attention(
        self, q: Tensor, k: Tensor, v: Tensor, row_bias: Tensor, column_bias: Tensor
    ) -> Tensor:
        """Compute SAM's attention over a whole view, with the arguments of `grid_attention`."""
        return grid_attention(q, k, v, row_bias, column_bias)

    def spread(self, encode: Callable[[Tensor], Tensor], views: Tensor) -> Tensor:
        """Return `encode(views)`. A data-parallel subclass shares the views among its devices."""
        return encode(views)


def _feed_forward(block: Block, x: Tensor, attended: Tensor) -> Tensor:
    return block.feed_forward(x, attended)


class _Attention(nn.Module):
    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (rearrange(t, "b n (h d) -> b h n d", d=self.head_width) for t in (q, k, v))
        return rearrange(F.scaled_dot_product_attention(q, k, v), "b h n d -> b n (h d)")


class TableCache(nn.Module):
    """Caches `build(*weights, size)` for each size. The modes have only a few sizes."""

    def __init__(self, build: Callable[..., Tensor]) -> None:
        super().__init__()
        self.build = build
        self.tables: dict[tuple[int, torch.dtype, torch.device], Tensor] = {}

    def forward(self, *weights: Tensor, size: int) -> Tensor:
        key = (size, weights[0].dtype, weights[0].device)
        if key not in self.tables:
            self.tables[key] = self.build(*weights, size)
        return self.tables[key]


def forget_tables(module: nn.Module) -> None:
    """Clear every cached table in a module. Call this whenever its weights change."""
    for part in module.modules():
        if isinstance(part, TableCache):
            part.tables.clear()


def grid_table(table: Tensor, side: int) -> Tensor:
    """Resize a (1, y, x, channel) table of absolute positions to `side` by `side`."""
    if table.shape[1] == side:
        return table
    planes = rearrange(table.float(), "1 y x c -> 1 c y x")
    planes = F.interpolate(planes, (side, side), mode="bicubic", antialias=True)
    return rearrange(planes, "1 c y x -> 1 y x c").to(table.dtype).contiguous()


def offset_table(rows: Tensor, columns: Tensor, side: int) -> Tensor:
    """Resize the two (offset, channel) tables of relative positions, as (axis, offset, channel).

    The result's offset is `key - query + side - 1`, the reverse of a checkpoint's. One unused
    offset at the end makes their number even, which keeps a GPU's matrix products aligned.
    """
    table, offsets = torch.stack([rows, columns]), 2 * side - 1
    if len(rows) != offsets:
        table = F.interpolate(table.float().mT, offsets, mode="linear").mT.to(table.dtype)
    return F.pad(table.flip(1), (0, 0, 0, 1)).contiguous()
