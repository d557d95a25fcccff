"""Checkpoints that transformers has saved: their configs, and their stacked experts."""

import re
from collections.abc import Iterable, Iterator

from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig
from vllm.transformers_utils.configs.deepseek_vl2 import DeepseekVLV2Config

from vllm_deepseek_ocr.inference.encoder.native import published_name

_STACKED = re.compile(r"(.*\.experts)\.(gate_up|down)_proj(?:_(scale(?:_inv)?))?")


# Saving a model that the authors' own code has loaded, as merging an adapter does, gives these.
class _SavedOcr(DeepseekVLV2Config):
    model_type = "DeepseekOCR"
    __init__ = DeepseekVLV2Config.__init__


class _SavedOcr2(DeepseekVLV2Config):
    model_type = "DeepseekOCR2"
    __init__ = DeepseekVLV2Config.__init__


def register_saved_configs() -> None:
    for config in (_SavedOcr, _SavedOcr2):
        AutoConfig.register(config.model_type, config, exist_ok=True)


def adapt_decoder_config(text: PreTrainedConfig) -> None:
    """Gives the decoder of transformers' own DeepSeek-OCR-2 what vLLM's asks for."""
    kinds = list(text.mlp_layer_types)
    dense = kinds.count("dense")
    if "dense" in kinds[dense:] or text.attention_bias or text.mlp_bias:
        raise ValueError("vLLM's DeepSeek decoder has its dense layers first, and no biases.")
    text.architectures = ["DeepseekV2ForCausalLM"]
    text.first_k_dense_replace, text.norm_topk_prob = dense, False
    text.n_group, text.topk_group = text.n_group or 1, text.topk_group or 1


def as_published(weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in weights:
        if not (stacked := _STACKED.fullmatch(name := published_name(name))):
            yield name, tensor
            continue
        experts, kind, scale = stacked.groups()
        for index, expert in enumerate(tensor):
            parts = ("gate", "up") if kind == "gate_up" else ("down",)
            values = expert.chunk(2) if kind == "gate_up" and expert.numel() > 1 else [expert] * 2
            for part, value in zip(parts, values, strict=False):
                yield f"{experts}.{index}.{part}_proj.weight{f'_{scale}' * bool(scale)}", value
