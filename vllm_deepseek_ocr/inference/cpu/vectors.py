"""A decoder's norms and rotations in float32, each as one loop.

vLLM's take a dozen or more torch calls each, which cost a decoding step more than the arithmetic.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from vllm_deepseek_ocr.inference.cpu.loops.rows import normalised, rotate


@RMSNorm.register_oot
class LoopedNorm(RMSNorm):
    def forward_native(self, x: Tensor, residual: Tensor | None = None) -> Any:
        is_plain = self.has_weight and self.variance_size_override is None and x.ndim == 2
        if not (is_plain and x.dtype == self.weight.dtype == torch.float32):
            return super().forward_native(x, residual)
        if residual is not None:
            x = x + residual
        rows = np.ascontiguousarray(x.numpy())
        out = torch.from_numpy(normalised(rows, self.weight.data.numpy(), self.variance_epsilon))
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
        q, k = query.numpy().copy(), key.numpy().copy()
        for x in (q, k):
            heads = x.shape[1] // self.head_size
            rotate(x.reshape(len(x), heads, self.head_size), turns, heads)
        return torch.from_numpy(q), torch.from_numpy(k)
