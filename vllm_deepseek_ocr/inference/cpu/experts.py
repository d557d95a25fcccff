"""The routed experts of a mixture-of-experts layer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.oracle.unquantized import UnquantizedMoeBackend
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

from vllm_deepseek_ocr.inference.cpu.linear import grouped_linear
from vllm_deepseek_ocr.inference.cpu.loops.rows import add_rows

_BATCH_ROWS = 512  # Bounds the working memory.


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
        routed, weights = topk_ids.numpy().ravel(), topk_weights.float().numpy().ravel()
        if layer.expert_map is not None:  # Expert parallel: -1 for another rank's expert.
            routed = layer.expert_map.numpy()[routed]
        loads = np.bincount(routed + 1, minlength=1).tolist()
        order, start = routed.argsort(kind="stable"), loads[0]
        w13, w13_scales = layer.w13_weight, getattr(layer, "w13_weight_scales", None)
        w2, w2_scales = layer.w2_weight, getattr(layer, "w2_weight_scales", None)
        out = np.zeros(x.shape, np.float32)
        for experts, counts in _batches(loads[1:]):
            choices = order[start : start + sum(counts)]
            start += len(choices)
            tokens = choices // topk_ids.shape[1]
            rows = x.index_select(0, torch.from_numpy(tokens))
            gate, up = grouped_linear(rows, w13, experts, counts, w13_scales).chunk(2, dim=-1)
            results = grouped_linear(F.silu(gate).mul_(up), w2, experts, counts, w2_scales)
            add_rows(out, tokens, results.float().numpy(), weights[choices])
        return torch.from_numpy(out).to(x.dtype)


def _batches(loads: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Experts with their numbers of rows: a decoding step's all together, a prompt's in parts."""
    experts: list[int] = []
    counts: list[int] = []
    for expert, load in enumerate(loads):
        if load:
            experts.append(expert)
            counts.append(load)
            if sum(counts) >= _BATCH_ROWS:
                yield experts, counts
                experts, counts = [], []
    if experts:
        yield experts, counts
