"""Which layers of a quantised checkpoint run on vLLM's kernels, and that all of those are loaded.

As in the built-in model, those are the decoder's and CLIP's. Any others are unpacked as they load.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn
from vllm.config import ModelConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.transformers_utils.config import get_safetensors_params_metadata

from vllm_deepseek_ocr.core.names import EIGHT_BITS
from vllm_deepseek_ocr.inference.encoder.native import published_name
from vllm_deepseek_ocr.inference.model.unpacking import METHODS

_UNPACKED = "unpacked_quantization_config"
# Other parameters, such as a KV cache's scales, have defaults.
_NEEDED = re.compile(r"(?:[._]q?weight(?:_packed|_scale(?:_inv)?)?|[._]scales|[._]input_scale)$")


def stored_quantisation(model_config: ModelConfig) -> Mapping[str, Any]:
    """The checkpoint's own account of it. Empty if its weights are plain."""
    given = model_config.model_arch_config.quantization_config
    return given or getattr(model_config.hf_config, _UNPACKED, None) or {}


def unpack_on_a_cpu(model_config: ModelConfig) -> None:
    """Hides the checkpoint's quantisation from vLLM, whose wheel has no kernels for a CPU."""
    stored = model_config.model_arch_config.quantization_config
    if not (stored and current_platform.is_cpu() and stored.get("quant_method") in METHODS):
        return
    if model_config.quantization == EIGHT_BITS:
        raise ValueError(
            f"--quantization {EIGHT_BITS} takes a plain checkpoint, and this one is already "
            f"quantised ({stored['quant_method']}). Use the one that it was made from."
        )
    for config in (model_config.hf_config, model_config.hf_text_config):
        for name in ("quantization_config", "compression_config"):
            vars(config).pop(name, None)
    setattr(model_config.hf_config, _UNPACKED, stored)
    model_config.model_arch_config.quantization_config = model_config.quantization = None


def plain_layers(vllm_config: VllmConfig) -> set[str]:
    """Those that a quantised checkpoint has in 16 bits or more, however its config names them."""
    model = vllm_config.model_config
    method = stored_quantisation(model).get("quant_method")
    if vllm_config.quant_config is None or method in (None, "bitsandbytes"):
        return set()
    tensors = get_safetensors_params_metadata(model.model, revision=model.revision).items()
    plain = (name for name, tensor in tensors if tensor["dtype"] in ("BF16", "F16", "F32"))
    return {published_name(name)[:-7] for name in plain if name.endswith(".weight")}


def restore_plain_attention(decoder: Any, plain: set[str]) -> None:
    """vLLM builds these layers without their names, so no ignore list can spare them."""
    from vllm.model_executor.layers.linear import QKVParallelLinear, RowParallelLinear

    for index, layer in enumerate(decoder.model.layers):
        attention, name = getattr(layer, "self_attn", None), f"model.layers.{index}.self_attn"
        if attention is not None and f"{name}.q_proj" in plain:
            heads = attention.total_num_heads, attention.total_num_kv_heads
            attention.qkv_proj = QKVParallelLinear(
                attention.hidden_size, attention.head_dim, *heads, bias=False
            )
        if attention is not None and f"{name}.o_proj" in plain:
            old = attention.o_proj
            attention.o_proj = RowParallelLinear(
                old.input_size, old.output_size, bias=False, reduce_results=old.reduce_results
            )


def require_loaded(model: nn.Module, loaded: set[str]) -> None:
    """vLLM skips its own check for a quantised model."""
    missing = [
        f"{name}.{key}"
        for name, module in model.named_modules()
        if not getattr(getattr(module, "quant_method", None), "uses_meta_device", False)
        for key, parameter in module.named_parameters(recurse=False)
        if parameter.numel() and _NEEDED.search(f".{key}") and f"{name}.{key}" not in loaded
    ]
    if missing:
        raise ValueError(
            f"Nothing in the checkpoint fills {', '.join(missing[:3])} ({len(missing)} in all). "
            "If such a layer is in 16 bits, the ignore list of quantization_config must name it."
        )
