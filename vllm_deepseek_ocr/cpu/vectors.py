"""A decoder's norms and rotations in float32, each as one loop.

vLLM's take a dozen or more torch calls each, which cost a decoding step more than the arithmetic.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from vllm_deepseek_ocr.cpu.jit import Floats, compiled


@RMSNorm.register_oot
class LoopedNorm(RMSNorm):
    def forward_native(self, x: Tensor, residual: Tensor | None = None) -> Any:
        is_plain = self.has_weight and self.variance_size_override is None and x.ndim == 2
        if not (is_plain and x.dtype == self.weight.dtype == torch.float32):
            return super().forward_native(x, residual)
        if residual is not None:
            x = x + residual
        rows = np.ascontiguousarray(x.numpy())
        out = torch.from_numpy(_normalised(rows, self.weight.data.numpy(), self.variance_epsilon))
        return out if residual is None else (out, x)


@RotaryEmbedding.register_oot
class LoopedRotation(RotaryEmbedding):
    def forward_native(
        self, positions: Tensor, query: Tensor, key: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        table = self.cos_sin_cache
        is_plain = self.is_neox_style and self.rotary_dim == self.head_size and query.ndim == 2
        if key is None or not (is_plain and query.dtype == table.dtype == torch.float32):
            return super().forward_native(positions, query, key)
        turns = table.numpy()[positions.numpy().ravel()]
        q, k = (_rotated(np.ascontiguousarray(x.numpy()), turns) for x in (query, key))
        return torch.from_numpy(q), torch.from_numpy(k)


@compiled
def _normalised(x: Floats, weight: Floats, epsilon: float) -> NDArray:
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
def _rotated(x: Floats, turns: Floats) -> NDArray:
    """x is (token, heads * width). A token's turns are half a head's cosines, then its sines."""
    out, half = np.empty_like(x), turns.shape[1] // 2
    for row in range(len(x)):
        for head in range(0, x.shape[1], 2 * half):
            for pair in range(half):
                cos, sin = turns[row, pair], turns[row, half + pair]
                first, second = x[row, head + pair], x[row, head + half + pair]
                out[row, head + pair] = first * cos - second * sin
                out[row, head + half + pair] = second * cos + first * sin
    return out
