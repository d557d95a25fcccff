"""Keeping a float32 model's large weights in bfloat16, as long as that loses nothing."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    VocabParallelEmbedding,
)

from vllm_deepseek_ocr.core.names import EIGHT_BITS, MODELS

# Other models may cast their activations to a weight's type, as vLLM's routers do.
_ARCHITECTURES = {*MODELS, "Idefics3ForConditionalGeneration"}
# Other formats write into the weights without asking their loaders.
_FORMATS = ("auto", "hf", "safetensors", "pt", "dummy")
_LAYERS = (ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding, RoutedExperts)
_WEIGHTS = ("weight", "w13_weight", "w2_weight")


def may_narrow(config: VllmConfig) -> bool:
    model = config.model_config
    is_known = model.architecture in _ARCHITECTURES and config.load_config.load_format in _FORMATS
    return is_known and model.dtype == torch.float32 and model.quantization in (None, EIGHT_BITS)


def narrow(layer: nn.Module) -> None:
    """For a layer whose weights are still to be loaded."""
    if not isinstance(layer, _LAYERS):
        return
    for key in _WEIGHTS:
        weight: Any = getattr(layer, key, None)
        # A layer may be attached again once it is loaded, as LoRA does.
        if weight is not None and not weight.is_meta and not hasattr(weight, "was_narrowed"):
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
