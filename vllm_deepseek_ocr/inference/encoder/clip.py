"""DeepSeek-OCR's second tower: CLIP, which reads SAM's output in place of image patches.

Attributes are named, and misspelled, as in the checkpoint.
"""

from math import isqrt

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from vllm_deepseek_ocr.inference.encoder.layers import Layers, TableCache, grid_table
from vllm_deepseek_ocr.inference.encoder.sizes import ClipSizes

_EPS = 1e-5


class Clip(nn.Module):
    def __init__(self, sizes: ClipSizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.embeddings = _Embeddings(sizes)
        self.pre_layrnorm = nn.LayerNorm(sizes.width, _EPS)
        blocks = (
            _Block(sizes, layers, f"{name}.transformer.layers.{i}") for i in range(sizes.layers)
        )
        self.transformer = nn.ModuleDict({"layers": nn.Sequential(*blocks)})

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (view, token, channel) to the same shape. The class token is added and dropped."""
        return self.transformer["layers"](self.pre_layrnorm(self.embeddings(tokens)))[:, 1:]


class _Embeddings(nn.Module):
    def __init__(self, sizes: ClipSizes) -> None:
        super().__init__()
        side = sizes.trained_side // sizes.patch
        self.class_embedding = nn.Parameter(torch.empty(sizes.width))
        self.position_embedding = nn.Embedding(1 + side**2, sizes.width)
        self.positions = TableCache(_positions)

    def forward(self, tokens: Tensor) -> Tensor:
        views, count, _ = tokens.shape
        x = torch.cat([repeat(self.class_embedding, "c -> b 1 c", b=views), tokens], dim=1)
        return x + self.positions(self.position_embedding.weight, size=isqrt(count))


def _positions(table: Tensor, side: int) -> Tensor:
    grid = rearrange(table[1:], "(y x) c -> 1 y x c", y=isqrt(len(table) - 1))
    return torch.cat([table[:1], rearrange(grid_table(grid, side), "1 y x c -> (y x) c")])


class _Block(nn.Module):
    def __init__(self, sizes: ClipSizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(sizes.width, _EPS)
        self.self_attn = _Attention(sizes, layers, f"{name}.self_attn")
        self.layer_norm2 = nn.LayerNorm(sizes.width, _EPS)
        self.mlp = _Mlp(sizes, layers, f"{name}.mlp")
        self.finish = layers.feed_forward(name)

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self, x, self.self_attn(self.layer_norm1(x)))

    def feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = attended.add_(x)
        return x + self.mlp(self.layer_norm2(x))


class _Attention(nn.Module):
    def __init__(self, sizes: ClipSizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.qkv_proj = layers.qkv(f"{name}.qkv_proj", sizes.width, sizes.heads)
        self.attend = layers.attention(f"{name}.attend", sizes.heads, sizes.width // sizes.heads)
        self.out_proj = layers.row(f"{name}.out_proj", sizes.width, sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out_proj(self.attend(*self.qkv_proj(x).chunk(3, dim=-1)))


class _Mlp(nn.Module):
    def __init__(self, sizes: ClipSizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.fc1 = layers.column(f"{name}.fc1", sizes.width, sizes.mlp_width)
        self.operators = layers.operators
        self.fc2 = layers.row(f"{name}.fc2", sizes.mlp_width, sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.operators.quick_gelu(self.fc1(x)))
