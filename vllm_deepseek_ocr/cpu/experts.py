"""The routed experts of a mixture-of-experts layer, in plain torch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.oracle.unquantized import UnquantizedMoeBackend
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

from vllm_deepseek_ocr.cpu.linear import linear


@UnquantizedFusedMoEMethod.register_oot
class TorchExperts(UnquantizedFusedMoEMethod):
    def __init__(self, moe: FusedMoEConfig) -> None:
        # Not the parent's, which looks for a compiled kernel.
        FusedMoEMethodBase.__init__(self, moe)
        self.unquantized_backend = UnquantizedMoeBackend.OOT

    def process_weights_after_loading(self, layer: Any) -> None:
        plain = not (self.moe.has_bias or layer.apply_router_weight_on_input)
        if not plain or layer.activation != MoEActivation.SILU:
            raise ValueError("vllm-deepseek-ocr's CPU platform runs only plain SwiGLU experts.")

    def forward_native(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Tensor:
        """Each expert runs once, on the tokens routed to it. vLLM runs the shared ones."""
        if layer.expert_map is not None:  # Expert parallel: -1 for another rank's expert.
            topk_ids = layer.expert_map[topk_ids]
        routed, order = topk_ids.flatten().sort()
        experts, counts = (t.tolist() for t in routed.unique_consecutive(return_counts=True))
        tokens = (order // topk_ids.shape[1]).split(counts)
        weights = topk_weights.flatten()[order, None].float().split(counts)
        out = torch.zeros_like(x, dtype=torch.float32)
        for expert, rows, weight in zip(experts, tokens, weights, strict=True):
            if expert >= 0:
                gate, up = linear(x[rows], layer.w13_weight[expert]).chunk(2, dim=-1)
                result = linear(F.silu(gate) * up, layer.w2_weight[expert])
                out.index_add_(0, rows, result * weight)
        return out.to(x.dtype)
