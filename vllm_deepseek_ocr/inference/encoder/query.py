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
        return self.model["model"](torch.cat([tokens, queries], dim=1))


class _Stack(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.layers = nn.ModuleList(
            _Block(sizes, layers, f"{name}.layers.{i}") for i in range(sizes.layers)
        )
        self.norm = nn.RMSNorm(sizes.width, _EPS)
        self.operators = layers.operators
        self.rotations = TableCache(_rotations)
        self.masks = TableCache(_mask)

    def forward(self, x: Tensor) -> Tensor:
        """Map the image tokens followed by as many queries to the queries' outputs."""
        views, length, _ = x.shape
        positions = torch.arange(length, device=x.device).repeat(views, 1)
        rotations = self.rotations(x[0, 0, : self.head_width], size=length)
        mask = self.masks(x, size=length)
        for block in self.layers:
            first = length // 2 if block is self.layers[-1] else 0
            x = block(x, positions, rotations, mask, first)
        return self.operators.norm(x, self.norm)


def _rotations(like: Tensor, length: int) -> Tensor:
    """Return the table of `Operators.rotate`, for heads shaped like `like`."""
    steps = torch.arange(0, len(like), 2, dtype=torch.float32, device=like.device)
    positions = torch.arange(length, dtype=torch.float32, device=like.device)
    angles = torch.outer(positions, 1 / _ROPE_THETA ** (steps / len(like)))
    return torch.cat([angles.cos(), angles.sin()], dim=1).to(like.dtype)


def _mask(like: Tensor, length: int) -> Tensor:
    """Return the mask: all see the image tokens (the first half), and the queries are causal.

    It is a term for the scores, since torch would convert a Boolean mask to that in every layer.
    """
    place = torch.arange(length, device=like.device)
    is_hidden = (place >= length // 2) & (place > place[:, None])
    return like.new_zeros(length, length).masked_fill_(is_hidden, -torch.inf)


class _Block(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(sizes.width, _EPS)
        self.self_attn = _Attention(sizes, layers, f"{name}.self_attn")
        self.post_attention_layernorm = nn.RMSNorm(sizes.width, _EPS)
        self.mlp = _Mlp(sizes, layers, f"{name}.mlp")
        self.operators = layers.operators
        self.finish = layers.feed_forward(name)

    def forward(
        self, x: Tensor, positions: Tensor, rotations: Tensor, mask: Tensor, first: int
    ) -> Tensor:
        """Return the outputs of the tokens from `first` on."""
        normed = self.operators.norm(x, self.input_layernorm)
        attended = self.self_attn(normed, positions, rotations, mask)
        return self.finish(self, x[:, first:], attended[:, first:])

    def feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x, normed = self.operators.add_and_norm(x, attended, self.post_attention_layernorm)
        return x + self.mlp(normed)


class _Attention(nn.Module):
    def __init__(self, sizes: QuerySizes, layers: Layers, name: str) -> None:
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.group = sizes.heads // sizes.kv_heads
        kv_width = sizes.kv_heads * self.head_width
        self.q_proj = layers.column(f"{name}.q_proj", sizes.width, sizes.width)
        self.k_proj = layers.column(f"{name}.k_proj", sizes.width, kv_width)
        self.v_proj = layers.column(f"{name}.v_proj", sizes.width, kv_width)
        self.operators = layers.operators
        self.o_proj = layers.row(f"{name}.o_proj", sizes.width, sizes.width, bias=False)

    def forward(self, x: Tensor, positions: Tensor, rotations: Tensor, mask: Tensor) -> Tensor:
        q, k = self.operators.rotate(self.q_proj(x), self.k_proj(x), positions, rotations)
        q, k, v = (
            rearrange(t, "b n (h d) -> b h n d", d=self.head_width) for t in (q, k, self.v_proj(x))
        )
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
