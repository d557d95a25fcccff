"""CPU versions of vLLM's linear layers, embeddings, norms, rotary embeddings and experts.

vLLM would use compiled CPU kernels, which its wheel lacks, or torch code whose many calls cost a
decoding step more than the arithmetic. Importing this registers the `register_oot` classes.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from vllm.config import VllmConfig
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.oracle.unquantized import UnquantizedMoeBackend
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import (
    ColumnParallelLinear,
    RowParallelLinear,
    UnquantizedLinearMethod,
)
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)

from vllm_deepseek_ocr.core.names import EIGHT_BITS, MODELS
from vllm_deepseek_ocr.inference.cpu.linear import grouped_linear, linear
from vllm_deepseek_ocr.inference.cpu.loops.decoder import add_rows, normalised, rotate

# The models whose weights may be narrowed. Others may cast their activations to a weight's type.
_ARCHITECTURES = {*MODELS, "Idefics3ForConditionalGeneration"}
# Other load formats write into the weights directly, and would bypass `_lossless_loader`.
_FORMATS = ("auto", "hf", "safetensors", "pt", "dummy")
_LAYERS = (ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding, RoutedExperts)
_WEIGHTS = ("weight", "w13_weight", "w2_weight")
_BATCH_ROWS = 512  # The rows that the experts take at once, which bounds the working memory.


def may_narrow(config: VllmConfig) -> bool:
    """Whether this float32 model's large weights may be kept in bfloat16, where that is exact."""
    model = config.model_config
    is_known = model.architecture in _ARCHITECTURES and config.load_config.load_format in _FORMATS
    return is_known and model.dtype == torch.float32 and model.quantization in (None, EIGHT_BITS)


def narrow(layer: nn.Module) -> None:
    """Store a layer's weights in bfloat16. Call this before they are loaded."""
    if not isinstance(layer, _LAYERS):
        return
    for key in _WEIGHTS:
        weight: Any = getattr(layer, key, None)
        # A layer may be attached again once it is loaded, as LoRA does.
        if weight is not None and not weight.is_meta and not hasattr(weight, "was_narrowed"):
            weight.was_narrowed = True
            weight.data = torch.empty_like(weight.data, dtype=torch.bfloat16)
            weight.weight_loader = _lossless_loader(weight.weight_loader)


def _lossless_loader(load: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a weight loader to go back to float32 for a tensor that bfloat16 would round."""

    @wraps(load)
    def checked(param: Tensor, loaded_weight: Tensor, *args: Any, **kwargs: Any) -> Any:
        may_round = param.dtype == torch.bfloat16 != loaded_weight.dtype
        if may_round and not torch.equal(loaded_weight.bfloat16().float(), loaded_weight.float()):
            param.data = param.data.float()
        return load(param, loaded_weight, *args, **kwargs)

    return checked


def adapting_layers(config: VllmConfig) -> AbstractContextManager[Any]:
    """Return a context in which each layer is adapted when it is attached, before using memory."""
    is_narrow = may_narrow(config)

    def adapt(parent: nn.Module, name: str, layer: Any) -> None:
        if method := _METHODS.get(type(getattr(layer, "quant_method", None))):
            layer.quant_method = method()
        if is_narrow:
            narrow(layer)

    return register_module_module_registration_hook(adapt)


class CpuLinearMethod:
    def process_weights_after_loading(self, layer: Any) -> None:
        """Leave the weights as they are."""

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, layer.weight, bias, getattr(layer, "weight_scales", None))


class _Linear(CpuLinearMethod, UnquantizedLinearMethod):
    pass


class _Embedding(CpuLinearMethod, UnquantizedEmbeddingMethod):
    def embedding(self, layer: Any, input_: Tensor) -> Tensor:
        return super().embedding(layer, input_).to(layer.params_dtype)


_METHODS: dict[type, type] = {
    UnquantizedLinearMethod: _Linear,
    UnquantizedEmbeddingMethod: _Embedding,
}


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
        rotations = table.numpy()[positions.numpy().ravel()]
        q, k = query.numpy().copy(), key.numpy().copy()
        for x in (q, k):
            heads = x.shape[1] // self.head_size
            rotate(x.reshape(len(x), heads, self.head_size), rotations, heads)
        return torch.from_numpy(q), torch.from_numpy(k)


@UnquantizedFusedMoEMethod.register_oot
class TorchExperts(UnquantizedFusedMoEMethod):
    """The routed experts of a mixture-of-experts layer. vLLM runs the shared ones."""

    def __init__(self, moe: FusedMoEConfig) -> None:
        # Skip the parent's __init__, which looks for a compiled kernel.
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
        """Run each expert once, on all the tokens that are routed to it."""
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
    """Yield experts and their row counts in batches: one for a decoding step, more for a prompt."""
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
