"""Keeping a float32 model's large weights in bfloat16, as long as that loses nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from vllm.config import VllmConfig
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)

from vllm_deepseek_ocr.plugin import MODELS

# Other models may cast their activations to a weight's type, as vLLM's routers do.
_ARCHITECTURES = {*MODELS, "Idefics3ForConditionalGeneration"}
# Other formats write into the weights without asking their loaders.
_FORMATS = ("auto", "hf", "safetensors", "pt", "dummy")
_LAYERS = (ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding, RoutedExperts)
_WEIGHTS = ("weight", "w13_weight", "w2_weight")


def narrow_weights(config: VllmConfig) -> AbstractContextManager[Any]:
    """Within this, layers are changed as they are built, before they take up any memory."""
    model = config.model_config
    is_known = model.architecture in _ARCHITECTURES and config.load_config.load_format in _FORMATS
    if is_known and model.dtype == torch.float32 and model.quantization is None:
        return register_module_module_registration_hook(_narrow)
    return nullcontext()


def _narrow(parent: nn.Module, name: str, layer: nn.Module | None) -> None:
    if not isinstance(layer, _LAYERS):
        return
    if isinstance(layer, VocabParallelEmbedding):
        layer.quant_method = _Embedding()
    for key in _WEIGHTS:
        weight: Any = getattr(layer, key, None)
        # A layer may be attached again once it is loaded, as LoRA does.
        if weight is not None and not hasattr(weight, "was_narrowed"):
            weight.was_narrowed = True
            weight.data = torch.empty_like(weight.data, dtype=torch.bfloat16)
            weight.weight_loader = _widening(weight.weight_loader)


def _widening(load: Callable[..., Any]) -> Callable[..., Any]:
    """A loader that goes back to float32 for a tensor that bfloat16 would round."""

    @wraps(load)
    def checked(param: Tensor, loaded_weight: Tensor, *args: Any, **kwargs: Any) -> Any:
        may_round = param.dtype == torch.bfloat16 != loaded_weight.dtype
        if may_round and not torch.equal(loaded_weight.bfloat16().float(), loaded_weight.float()):
            param.data = param.data.float()
        return load(param, loaded_weight, *args, **kwargs)

    return checked


class _Embedding(UnquantizedEmbeddingMethod):
    def embedding(self, layer: nn.Module, input_: Tensor) -> Tensor:
        return super().embedding(layer, input_).float()
