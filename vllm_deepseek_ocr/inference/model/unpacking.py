"""Turning quantised layers back into plain weights, where no kernel is to run them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from vllm_deepseek_ocr.inference.encoder.native import published_name

METHODS = ("fp8", "compressed-tensors")
# Those of a KV cache, which a model without kernels does not quantise.
_CACHE_SCALES = (".k_scale", ".v_scale", ".q_scale", ".kv_scale", ".prob_scale", "_zero_point")


def unpacked(
    weights: Iterable[tuple[str, Tensor]],
    layers: Iterable[str],
    config: Mapping[str, Any],
    dtype: torch.dtype,
) -> Iterator[tuple[str, Tensor]]:
    """The tensors of `layers` come last, since a weight and its scales may be in two files."""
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
        if any(part.startswith(("weight", "qweight")) for part in parts):  # Not only its inputs'.
            yield f"{layer}.weight", _weight(layer, parts, config).to(dtype)


def _weight(layer: str, parts: dict[str, Tensor], config: Mapping[str, Any]) -> Tensor:
    method = config.get("quant_method")
    if method not in METHODS:
        raise ValueError(f"{layer} is quantised by {method}. For it, only {METHODS} can be read.")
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
        """A group that names the layer comes before one for all linear layers."""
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
