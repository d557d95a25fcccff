"""Loading quantized checkpoints.

As in vLLM's built-in model, the layers of the decoder and of CLIP run on quantized kernels. Other
layers, and all layers on a CPU, are unpacked to plain weights as they load.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from vllm.config import ModelConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.transformers_utils.config import get_safetensors_params_metadata

from vllm_deepseek_ocr.core.names import EIGHT_BITS
from vllm_deepseek_ocr.inference.model.transformers_names import published_name

_UNPACKABLE = ("fp8", "compressed-tensors")
# The scales of a quantized KV cache, which an unpacked model does not use.
_CACHE_SCALES = (".k_scale", ".v_scale", ".q_scale", ".kv_scale", ".prob_scale", "_zero_point")
# Where a config's quantization is kept once hidden from vLLM.
_UNPACKED = "unpacked_quantization_config"
# The parameters that a checkpoint must fill. Others, such as a KV cache's scales, have defaults.
_NEEDED = re.compile(r"(?:[._]q?weight(?:_packed|_scale(?:_inv)?)?|[._]scales|[._]input_scale)$")


def unpacked(
    weights: Iterable[tuple[str, Tensor]],
    layers: Iterable[str],
    config: Mapping[str, Any],
    dtype: torch.dtype,
) -> Iterator[tuple[str, Tensor]]:
    """Yield the weights with `layers` unpacked. Those come last, as their parts may span files."""
    layers, held = set(layers), defaultdict[str, dict[str, Tensor]](dict)
    for name, tensor in weights:
        layer, _, part = name.rpartition(".")
        is_plain = part == "bias" or (part == "weight" and tensor.itemsize > 1)
        if layer in layers and not is_plain:
            held[layer][part] = tensor
        elif not (f"{layer}.q_proj" in layers and name.endswith(_CACHE_SCALES)):
            yield name, tensor
    while held:
        layer, parts = held.popitem()
        # Skip input scales alone.
        if any(part.startswith(("weight", "qweight")) for part in parts):
            yield f"{layer}.weight", _weight(layer, parts, config).to(dtype)


def _weight(layer: str, parts: dict[str, Tensor], config: Mapping[str, Any]) -> Tensor:
    method = config.get("quant_method")
    if method not in _UNPACKABLE:
        raise ValueError(
            f"{layer} is quantised by {method}. For it, only {_UNPACKABLE} can be read."
        )
    if not parts.keys() & {"weight", "weight_packed"}:
        raise ValueError(f"The checkpoint has {layer}.{next(iter(parts))}, but no weight for it.")
    if (scale := parts.get("weight_scale", parts.get("weight_scale_inv"))) is None:
        raise ValueError(f"The checkpoint lacks {layer}.weight_scale.")
    if method == "fp8":
        return _from_fp8(parts["weight"], scale.float(), config.get("weight_block_size"))
    return _from_compressed(layer, parts, config)


def _from_fp8(weight: Tensor, scale: Tensor, block: list[int] | None) -> Tensor:
    if block and scale.ndim == 2:
        scale = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
        return weight.float() * scale[: weight.shape[0], : weight.shape[1]]
    return weight.float() * scale.reshape(-1, 1)


def _from_compressed(layer: str, parts: dict[str, Tensor], config: Mapping[str, Any]) -> Tensor:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import QuantizationScheme
    from compressed_tensors.utils.match import match_name

    def rank(group: Mapping[str, Any]) -> int:
        """Rank a group that names the layer above one for all linear layers."""
        is_named = any(match_name(layer, published_name(one)) for one in group["targets"])
        return 2 * is_named + ("Linear" in group["targets"])

    group = max(config["config_groups"].values(), key=rank)
    scheme = QuantizationScheme.model_validate(group)
    stored_as = group.get("format") or config.get("format")
    if stored_as in (None, "mixed-precision"):
        stored_as = infer_module_format(nn.Linear, scheme).value
    if parts["weight_scale"].itemsize > 1:
        parts = parts | {"weight_scale": parts["weight_scale"].float()}
    return BaseCompressor.get_value_from_registry(stored_as).decompress(parts, scheme)["weight"]


def stored_quantization(model_config: ModelConfig) -> Mapping[str, Any]:
    """Return the checkpoint's own quantization config, which is empty if its weights are plain."""
    given = model_config.model_arch_config.quantization_config
    return given or getattr(model_config.hf_config, _UNPACKED, None) or {}


def unpack_on_a_cpu(model_config: ModelConfig) -> None:
    """Hide the checkpoint's quantization from vLLM, whose wheel has no kernels for a CPU."""
    stored = model_config.model_arch_config.quantization_config
    if not (stored and current_platform.is_cpu() and stored.get("quant_method") in _UNPACKABLE):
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
    """Return the layers that a quantized checkpoint stores in 16 bits or more, from its files."""
    model = vllm_config.model_config
    method = stored_quantization(model).get("quant_method")
    if vllm_config.quant_config is None or method in (None, "bitsandbytes"):
        return set()
    tensors = get_safetensors_params_metadata(model.model, revision=model.revision).items()
    plain = (name for name, tensor in tensors if tensor["dtype"] in ("BF16", "F16", "F32"))
    return {published_name(name)[:-7] for name in plain if name.endswith(".weight")}


def restore_plain_attention(decoder: Any, plain: set[str]) -> None:
    """Rebuild plain attention layers unquantized. They have no names that an ignore list sees."""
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
    """Raise ValueError if a parameter was not loaded. vLLM skips that check when quantized."""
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
