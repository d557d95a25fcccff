"""Seeded checkpoints as the quantisers' own libraries write them."""

import re

import torch
from einops import rearrange
from torch import nn

_NOT_LINEAR = re.compile(r"embed|\.query_|mlp\.gate\.|rel_pos")
ENCODER = [
    "re:model.sam_model.*",
    "re:model.vision_model.*",
    "re:model.qwen2_model.*",
    "re:.*projector.*",
]


def linear_layers(weights):
    """Modules under the authors' names, as a tool sees them that works on the authors' code."""
    root = nn.Module()
    for name, weight in weights.items():
        if weight.ndim == 2 and not _NOT_LINEAR.search(name):
            parent, (*path, last, _) = root, name.split(".")
            for step in path:
                if not hasattr(parent, step):
                    parent.add_module(step, nn.Module())
                parent = getattr(parent, step)
            parent.add_module(last, layer := nn.Linear(*weight.shape[::-1], bias=False))
            layer.weight.data = weight.float().clone()
    return root


def compressed(config, weights, preset, ignore=(), group_size=16):
    """By compressed-tensors. Gives the config, the tensors, and the weights that they mean."""
    from compressed_tensors import quantization as q
    from compressed_tensors.compressors import compress_module
    from compressed_tensors.quantization.utils import calculate_qparams

    model, scheme = linear_layers(weights), q.preset_name_to_scheme(preset, ["Linear"])
    if is_grouped := scheme.weights.strategy == "group":
        scheme.weights.group_size = group_size
    recipe = q.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head", *ignore])
    q.apply_quantization_config(model, recipe)
    stored, meant = dict(weights), dict(weights)
    for name, layer in model.named_modules():
        if own := getattr(layer, "quantization_scheme", None):
            rows = layer.weight.data.unflatten(
                1, (-1, group_size if is_grouped else layer.in_features)
            )
            scale, zero = calculate_qparams(rows.amin(-1), rows.amax(-1), own.weights)
            layer.weight_scale.data = scale
            if hasattr(layer, "weight_zero_point"):
                layer.weight_zero_point.data = zero
            meant[f"{name}.weight"] = q.fake_quantize(layer.weight.data, scale, zero, own.weights)
            compress_module(layer)
            del stored[f"{name}.weight"]
            stored |= {f"{name}.{key}": t.contiguous() for key, t in layer.state_dict().items()}
    written = q.QuantizationConfig.from_pretrained(model).model_dump(mode="json")
    written["quantization_status"] = "compressed"
    return config | {"quantization_config": written}, stored, meant


def fp8(config, weights, ignore=(), block=None):
    """As `compressed`, with one scale for each layer, or for each square block of it."""
    stored, meant = dict(weights), dict(weights)
    ignore = ["lm_head", *ignore]
    for name, layer in linear_layers(weights).named_modules():
        if isinstance(layer, nn.Linear) and not name.startswith(tuple(ignore)):
            high, wide = (block, block) if block else layer.weight.shape
            tiles = rearrange(layer.weight.data, "(i y) (j x) -> i y j x", y=high, x=wide)
            scale = tiles.abs().amax((1, 3), keepdim=True) / 448
            values = (tiles / scale).to(torch.float8_e4m3fn)
            stored[f"{name}.weight"] = values.reshape(layer.weight.shape)
            scales = (
                {"weight_scale_inv": scale[:, 0, :, 0]}
                if block
                else {"weight_scale": scale.squeeze()}
            )
            stored |= {f"{name}.{key}": value.contiguous() for key, value in scales.items()}
            meant[f"{name}.weight"] = (values.float() * scale).reshape(layer.weight.shape)
    written = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ignore}
    written |= {"weight_block_size": [block, block]} if block else {}
    return config | {"quantization_config": written}, stored, meant
