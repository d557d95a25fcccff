"""`--quantization cpu_int8`: a decoder's weights as 8-bit integers, with a scale for each output.

The weights are rounded as they load. The arithmetic, embeddings and encoder stay as they are.
"""

from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.model_executor.model_loader.reload.layerwise import initialize_online_processing
from vllm.model_executor.model_loader.reload.types import WeightReloadValidator

from vllm_deepseek_ocr.core.names import EIGHT_BITS
from vllm_deepseek_ocr.inference.cpu.adapted_layers import CpuLinearMethod, TorchExperts

_ROWS_AT_ONCE = 1024  # Bounds the working memory.


def rounded(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return int8 values from -127 to 127, and a float32 scale for each row of the last axis."""
    values = torch.empty(weights.shape, dtype=torch.int8)
    scales = torch.empty(weights.shape[:-1], dtype=torch.float32)
    tensors = weights.flatten(0, -2), values.flatten(0, -2), scales.flatten()
    for rows, own_values, own_scales in zip(
        *(t.split(_ROWS_AT_ONCE) for t in tensors), strict=True
    ):
        own_scales.copy_(rows.abs().amax(-1)).div_(127).clamp_(min=torch.finfo(scales.dtype).tiny)
        own_values.copy_((rows / own_scales[:, None]).round_())
    return values, scales


def method_for(layer: nn.Module, prefix: str) -> Any:
    if isinstance(layer, RoutedExperts):
        return _Experts(layer.moe_config)
    if isinstance(layer, ParallelLMHead):
        return _Head()
    if isinstance(layer, LinearBase):
        # An encoder is bound by arithmetic and not by memory, so it would gain nothing.
        is_encoder = "vis" in prefix or "connector" in prefix
        return UnquantizedLinearMethod() if is_encoder else _Linear()
    return None


def _round(layer: nn.Module, name: str) -> None:
    if (weights := getattr(layer, name)).dtype == torch.int8:
        return
    values, scales = rounded(weights.data)
    # Make a new parameter, since an output head may share its old one with the embeddings.
    parameter: Any = nn.Parameter(values, requires_grad=False)
    parameter.weight_loader = _refuse_update
    setattr(layer, name, parameter)
    layer.register_buffer(f"{name}_scales", scales, persistent=False)
    layer.no_reloading = _NoReloading()


def _refuse_update(*args: Any, **kwargs: Any) -> None:
    raise ValueError(f"With --quantization {EIGHT_BITS}, a running model's weights cannot change.")


class _NoReloading(nn.Module, WeightReloadValidator):
    """Refuses vLLM's `reload_weights`, which would keep the old scales."""

    def validate_weight_reload(self) -> None:
        _refuse_update()


class _Rounding(CpuLinearMethod):
    def process_weights_after_loading(self, layer: Any) -> None:
        _round(layer, "weight")


class _Linear(_Rounding, UnquantizedLinearMethod):
    pass


class _Head(_Rounding, UnquantizedEmbeddingMethod):
    pass


class _Experts(TorchExperts):
    """Rounds each layer's experts as soon as they are loaded, since they are most of the model."""

    uses_meta_device = True

    def create_weights(self, layer: Any, **sizes: Any) -> None:  # type: ignore[override]
        sizes["params_dtype"] = torch.bfloat16
        with torch.device("meta"):
            super().create_weights(layer, **sizes)
        initialize_online_processing(layer)

    def process_weights_after_loading(self, layer: Any) -> None:
        super().process_weights_after_loading(layer)
        _round(layer, "w13_weight")
        _round(layer, "w2_weight")
