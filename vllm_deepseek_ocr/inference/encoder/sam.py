"""SAM's ViT and the two convolutions after it. Attributes are named as in the checkpoints."""

from collections import OrderedDict
from math import ceil

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vllm_deepseek_ocr.inference.encoder.layers import Layers, TableCache, grid_table, offset_table
from vllm_deepseek_ocr.inference.encoder.sizes import SamSizes

_EPS = 1e-6
# The most tokens in an MLP call on a CPU. Larger buffers come fresh from the OS, with page faults.
_CPU_MLP_TOKENS = 1600


class Sam(nn.Module):
    def __init__(self, sizes: SamSizes, layers: Layers, name: str) -> None:
        super().__init__()
        side, neck = sizes.trained_side // sizes.patch, sizes.neck_width
        patches = _Conv(3, sizes.width, sizes.patch, stride=sizes.patch)
        self.patch_embed = nn.Sequential(OrderedDict(proj=patches))
        self.pos_embed = nn.Parameter(torch.empty(1, side, side, sizes.width))
        self.positions = TableCache(grid_table)
        self.blocks = nn.Sequential()
        for i in range(sizes.layers):
            is_global = i in sizes.global_layers
            self.blocks.append(_Block(sizes, is_global, layers, f"{name}.blocks.{i}"))
        self.neck = nn.Sequential(
            _Conv(sizes.width, neck, 1, bias=False),
            nn.LayerNorm(neck, _EPS),
            _Conv(neck, neck, 3, padding=1, bias=False),
            nn.LayerNorm(neck, _EPS),
        )
        self.net_2 = _Conv(neck, sizes.middle_width, 3, stride=2, padding=1, bias=False)
        self.net_3 = _Conv(sizes.middle_width, sizes.out_width, 3, stride=2, padding=1, bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (view, y, x, RGB) in -1..1 to (view, y / 64, x / 64, channel)."""
        return self.net_3(self.net_2(self.features(pixels)))

    def features(self, pixels: Tensor) -> Tensor:
        """Return the output of the neck, which is where the original SAM's encoder ends."""
        x = self.patch_embed(pixels)
        x += self.positions(self.pos_embed, size=x.shape[1])
        return self.neck(self.blocks(x))


class _Conv(nn.Conv2d):
    """A convolution over channels-last grids.

    It is computed as a matrix product, because cuDNN would round float32 to TF32 and give results
    that vary with the batch size.
    """

    def forward(self, x: Tensor) -> Tensor:
        side, stride, margin = self.kernel_size[0], self.stride[0], int(self.padding[0])
        x = F.pad(x, (0, 0, *[margin] * 4)) if margin else x
        x = x.unfold(1, side, stride).unfold(2, side, stride)
        return F.linear(
            rearrange(x, "b y x c i j -> b y x (c i j)"), self.weight.flatten(1), self.bias
        )


class _Block(nn.Module):
    def __init__(self, sizes: SamSizes, is_global: bool, layers: Layers, name: str) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(sizes.width, _EPS)
        self.attn = _Attention(sizes, is_global, layers, f"{name}.attn")
        self.norm2 = nn.LayerNorm(sizes.width, _EPS)
        self.mlp = _Mlp(sizes, layers, f"{name}.mlp")
        self.finish = layers.feed_forward(name)

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self, x, self.attn(self.norm1(x)))

    def feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = attended.add_(x)
        return self.mlp(self.norm2(x)).add_(x)


class _Attention(nn.Module):
    def __init__(self, sizes: SamSizes, is_global: bool, layers: Layers, name: str) -> None:
        super().__init__()
        self.window = None if is_global else sizes.window
        self.attend = layers.window_attention
        self.qkv = layers.qkv(f"{name}.qkv", sizes.width, sizes.heads)
        self.proj = layers.row(f"{name}.proj", sizes.width, sizes.width)
        offsets = 2 * (self.window or sizes.trained_side // sizes.patch) - 1
        self.rel_pos_h = nn.Parameter(torch.empty(offsets, sizes.width // sizes.heads))
        self.rel_pos_w = nn.Parameter(torch.empty(offsets, sizes.width // sizes.heads))
        self.offsets = TableCache(offset_table)

    def forward(self, x: Tensor) -> Tensor:
        offsets = self.offsets(self.rel_pos_h, self.rel_pos_w, size=self.window or x.shape[1])
        padding = self.qkv.get_parameter("bias")
        return self.proj(self.attend(self.qkv(x), padding, offsets))


class _Mlp(nn.Module):
    def __init__(self, sizes: SamSizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.lin1 = layers.column(f"{name}.lin1", sizes.width, sizes.mlp_width)
        self.lin2 = layers.row(f"{name}.lin2", sizes.mlp_width, sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or torch.compiler.is_compiling():
            return self._transform(x)
        parts = x.flatten(0, -2).tensor_split(ceil(x.shape[:-1].numel() / _CPU_MLP_TOKENS))
        return torch.cat([self._transform(part) for part in parts]).view_as(x)

    def _transform(self, x: Tensor) -> Tensor:
        return self.lin2(torch.ops.aten.gelu_(self.lin1(x)))
