"""Position tables at sizes other than the trained one, computed once for each size."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn


class TableCache(nn.Module):
    """Remembers `build(weight, size)`. Sizes come from the modes, so there are few."""

    def __init__(self, build: Callable[[Tensor, int], Tensor]) -> None:
        super().__init__()
        self.build = build
        self.tables: dict[tuple[int, torch.dtype, torch.device], Tensor] = {}

    def forward(self, weight: Tensor, size: int) -> Tensor:
        key = (size, weight.dtype, weight.device)
        if key not in self.tables:
            self.tables[key] = self.build(weight, size)
        return self.tables[key]


def forget_tables(module: nn.Module) -> None:
    """To be called when weights change."""
    for part in module.modules():
        if isinstance(part, TableCache):
            part.tables.clear()


def grid_table(table: Tensor, side: int) -> Tensor:
    """A (1, y, x, channel) table of absolute positions, resized to side x side."""
    if table.shape[1] == side:
        return table
    planes = rearrange(table.float(), "1 y x c -> 1 c y x")
    planes = F.interpolate(planes, (side, side), mode="bicubic", antialias=True)
    return rearrange(planes, "1 c y x -> 1 y x c").to(table.dtype).contiguous()


def offset_table(table: Tensor, side: int) -> Tensor:
    """An (offset, channel) table of relative positions, as (query, key, channel)."""
    offsets = 2 * side - 1
    if len(table) != offsets:
        lines = F.interpolate(rearrange(table.float(), "n c -> 1 c n"), offsets, mode="linear")
        table = rearrange(lines, "1 c n -> n c").to(table.dtype)
    places = torch.arange(side, device=table.device)
    return table[places[:, None] - places + side - 1]
