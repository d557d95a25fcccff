"""Giving vLLM's linear layers and embeddings our products, as the model is built.

vLLM would choose among its compiled CPU kernels, which its wheel does not have.
"""

from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from vllm.config import VllmConfig
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from vllm_deepseek_ocr.inference.cpu.linear import linear
from vllm_deepseek_ocr.inference.cpu.narrow import may_narrow, narrow


def adapting_layers(config: VllmConfig) -> AbstractContextManager[Any]:
    """Within this, each layer is adapted as it is attached, before it takes up any memory."""
    is_narrow = may_narrow(config)

    def adapt(parent: nn.Module, name: str, layer: Any) -> None:
        if method := _METHODS.get(type(getattr(layer, "quant_method", None))):
            layer.quant_method = method()
        if is_narrow:
            narrow(layer)

    return register_module_module_registration_hook(adapt)


class Products:
    def process_weights_after_loading(self, layer: Any) -> None:
        """They stay as they are."""

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, layer.weight, bias, getattr(layer, "weight_scales", None))


class _Linear(Products, UnquantizedLinearMethod):
    pass


class _Embedding(Products, UnquantizedEmbeddingMethod):
    def embedding(self, layer: Any, input_: Tensor) -> Tensor:
        return super().embedding(layer, input_).to(layer.params_dtype)


_METHODS: dict[type, type] = {
    UnquantizedLinearMethod: _Linear,
    UnquantizedEmbeddingMethod: _Embedding,
}
