"""DeepSeek-OCR-2's second tower: a Qwen2 stack in which learned queries read SAM's output.

Attributes are named, and nested, as in the checkpoint.
"""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from vllm_deepseek_ocr.core.imaging.modes import view_tokens
from vllm_deepseek_ocr.inference.encoder.layers import Layers, TableCache
from vllm_deepseek_ocr.inference.encoder.sizes import QuerySizes

_EPS = 1e-6
_ROPE_THETA = 1e6


class QueryTower(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"model": _Stack(sizes, layers, f"{name}.model.model")})
        self.query_768 = nn.Embedding(view_tokens(768), sizes.width)
        self.query_1024 = nn.Embedding(view_tokens(1024), sizes.width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (view, token, channel) to the same shape: one query's output for each token."""
        views, count, _ = tokens.shape
        tables = {table.num_embeddings: table for table in (self.query_768, self.query_1024)}
        queries = repeat(tables[count].weight, "n c -> b n c", b=views)
        return self.model["model"](torch.cat([tokens, queries], dim=1))[:, count:]


class _Stack(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.layers = nn.ModuleList(
            _Block(sizes, layers, f"{name}.layers.{i}") for i in range(sizes.layers)
        )
        self.norm = nn.RMSNorm(sizes.width, _EPS)
        self.rotations = TableCache(_rotations)
        self.masks = TableCache(_mask)

    def forward(self, x: Tensor) -> Tensor:
        one_head = x[0, 0, : self.head_width]
        rotation, mask = self.rotations(one_head, x.shape[1]), self.masks(x, x.shape[1])
        for block in self.layers:
            x = block(x, rotation, mask)
        return self.norm(x)


def _rotations(like: Tensor, length: int) -> Tensor:
    """Return rotary cosines and sines as (2, position, channel), for heads shaped like `like`."""
    steps = torch.arange(0, len(like), 2, dtype=torch.float32, device=like.device)
    positions = torch.arange(length, dtype=torch.float32, device=like.device)
    angles = torch.outer(positions, 1 / _ROPE_THETA ** (steps / len(like))).repeat(1, 2)
    return torch.stack([angles.cos(), angles.sin()]).to(like.dtype)


def _mask(like: Tensor, length: int) -> Tensor:
    """Return the mask: all see the image tokens (the first half), and the queries are causal."""
    place = torch.arange(length, device=like.device)
    return (place < length // 2) | (place <= place[:, None])


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * rotation[0] + torch.cat([-second, first], dim=-1) * rotation[1]


class _Block(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(sizes.width, _EPS)
        self.self_attn = _Attention(sizes, layers, f"{name}.self_attn")
        self.post_attention_layernorm = nn.RMSNorm(sizes.width, _EPS)
        self.mlp = _Mlp(sizes, layers, f"{name}.mlp")
        self.finish = layers.feed_forward(name)

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        return self.finish(self, x, self.self_attn(self.input_layernorm(x), rotation, mask))

    def feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = attended.add_(x)
        return x + self.mlp(self.post_attention_layernorm(x))


class _Attention(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.group = sizes.heads // sizes.kv_heads
        kv_width = sizes.kv_heads * self.head_width
        self.q_proj = layers.column(f"{name}.q_proj", sizes.width, sizes.width)
        self.k_proj = layers.column(f"{name}.k_proj", sizes.width, kv_width)
        self.v_proj = layers.column(f"{name}.v_proj", sizes.width, kv_width)
        self.o_proj = layers.row(f"{name}.o_proj", sizes.width, sizes.width, bias=False)

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (
            rearrange(project(x), "b n (h d) -> b h n d", d=self.head_width)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = _rotate(q, rotation), _rotate(k, rotation)
        # Not every fused kernel takes grouped heads together with a mask.
        k, v = (repeat(t, "b h n d -> b (h g) n d", g=self.group) for t in (k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        return self.o_proj(rearrange(mixed, "b h n d -> b n (h d)"))


class _Mlp(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        width, inner = sizes.width, sizes.mlp_width
        self.gate_proj = layers.column(f"{name}.gate_proj", width, inner, bias=False)
        self.up_proj = layers.column(f"{name}.up_proj", width, inner, bias=False)
        self.down_proj = layers.row(f"{name}.down_proj", inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x), inplace=True).mul_(self.up_proj(x)))
