"""Checking a checkpoint's tensors against its config, and mapping their names to our modules.

vLLM's loaders are lenient: they skip unknown biases, cut oversized tensors down to size, and do not
notice a missing linear layer or expert. Such a model would run, and read pages wrongly.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import cast

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.models.utils import WeightsMapper

from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import ClipSizes, EncoderSizes
from vllm_deepseek_ocr.inference.model import transformers_names
from vllm_deepseek_ocr.inference.model.quantization import stored_quantization, unpacked
from vllm_deepseek_ocr.inference.model.vllm_layers import QUANTIZED

logger = init_logger(f"vllm.{__name__}")

Shapes = dict[str, tuple[int, ...]]
_DECODER = ("model.embed_tokens.", "model.layers.", "model.norm.", "lm_head.")
# CLIP reads SAM's output, so its own patch embedding is stored but never used.
_UNUSED = "model.vision_model.embeddings.patch_embedding.weight"
# Buffers that saving a fine-tuned model writes out. They hold nothing learned.
_DERIVED = (".embeddings.position_ids", ".rotary_emb.inv_freq")
_PACKED_WHILE_READ = ("bitsandbytes", "gguf")  # Formats whose loaders hand over packed tensors.
# Matches what differs between the names of layers that vLLM fuses into one parameter.
_FUSED_WITH_OTHERS = re.compile(r"(?<=\.experts\.)\d+|(?<=\.)(?:[qkv]|gate|up)(?=_proj$)")
_NEEDED_PART = re.compile("weight|qweight|qzeros|scales|input_")


class Manifest:
    """The names and shapes of the tensors that a model's config calls for."""

    def __init__(self, vllm_config: VllmConfig, sizes: EncoderSizes) -> None:
        model_config, parallel = vllm_config.model_config, vllm_config.parallel_config
        multimodal = model_config.get_multimodal_config()
        encoder, decoder = encoder_shapes(sizes), decoder_shapes(model_config.hf_text_config)
        self.shapes = encoder | decoder
        # `packed` lists the layers that run on quantized kernels, whose names and shapes differ.
        self.quantization = stored_quantization(model_config)
        is_packed = model_config.quantization in _PACKED_WHILE_READ or (
            self.quantization and model_config.quantization
        )
        self.packed = (*_DECODER, f"model.{QUANTIZED}") if is_packed else ()
        self.dtype = cast(torch.dtype, model_config.dtype)

        # vLLM may not even read the parts that it was told not to run.
        self.required = set(self.shapes)
        if multimodal.get_limit_per_prompt("image") == 0:
            self.required -= encoder.keys()
        if multimodal.mm_encoder_only:
            self.required -= decoder.keys()
        if parallel.enable_expert_parallel and parallel.enable_ep_weight_filter:
            self.required -= {name for name in decoder if ".experts." in name}

    def check(
        self, weights: Iterable[tuple[str, Tensor]], *, complete: bool
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the weights. Raise ValueError if one is unknown, misshapen or missing."""
        if self.quantization:
            matrices = (name for name, shape in self.shapes.items() if len(shape) == 2)
            to_unpack = (name for name in matrices if not name.startswith(self.packed))
            layers = (name.removesuffix(".weight") for name in to_unpack)
            weights = unpacked(weights, layers, self.quantization, self.dtype)
        missing, parts = set(self.required), defaultdict(set)
        for name, tensor in weights:
            if name.endswith(_DERIVED):
                continue
            layer, _, part = name.rpartition(".")
            if not name.startswith(self.packed) or (name in self.shapes and _is_unpacked(tensor)):
                self._check_shape(name, tuple(tensor.shape))
            if name.startswith(self.packed) and f"{layer}.weight" in self.shapes and part != "bias":
                parts[layer].add(part)
                if "scale" not in part:  # Quantizers have many names for a layer's weight.
                    missing.discard(f"{layer}.weight")
            missing.discard(name)
            yield name, tensor
        if complete and (missing := missing or _lacking_parts(parts)):
            more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
            raise ValueError(f"The checkpoint lacks {', '.join(sorted(missing)[:5])}{more}.")

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self.shapes:
            raise ValueError(f"The checkpoint has a tensor that the model does not: {name}.")
        if shape != self.shapes[name]:
            raise ValueError(
                f"The checkpoint's {name} has shape {list(shape)}, "
                f"but its config calls for {list(self.shapes[name])}."
            )


def _is_unpacked(weight: Tensor) -> bool:
    """Whether a weight is plain. bitsandbytes may pack its values into one column of floats."""
    return weight.is_floating_point() and weight.shape[1:] != (1,)


def _lacking_parts(parts: Mapping[str, set[str]]) -> set[str]:
    """Return the missing scales: layers that vLLM fuses must all have the same parts."""
    shared: dict[str, set[str]] = defaultdict(set)
    for layer, own in parts.items():
        shared[_FUSED_WITH_OTHERS.sub("", layer)] |= own
    lacking = (
        (layer, shared[_FUSED_WITH_OTHERS.sub("", layer)] - own) for layer, own in parts.items()
    )
    return {f"{layer}.{part}" for layer, own in lacking for part in own if _NEEDED_PART.match(part)}


def encoder_shapes(sizes: EncoderSizes) -> Shapes:
    with torch.device("meta"):
        encoder = Encoder(sizes)
    shapes = {f"model.{name}": tuple(p.shape) for name, p in encoder.named_parameters()}
    if isinstance(clip := sizes.tower, ClipSizes):
        shapes[_UNUSED] = (clip.width, 3, clip.patch, clip.patch)
    return shapes


def decoder_shapes(config: PreTrainedConfig) -> Shapes:
    width = config.hidden_size
    kv_width = width // config.num_attention_heads * config.num_key_value_heads
    shapes: Shapes = {
        "model.embed_tokens": (config.vocab_size, width),
        "model.norm": (width,),
        "lm_head": (config.vocab_size, width),
    }
    others: Shapes = {}
    for index in range(config.num_hidden_layers):
        layer: Shapes = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (kv_width, width),
            "self_attn.v_proj": (kv_width, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
        }
        if sparse := getattr(config, "sparse_attention_config", None):  # Only in Unlimited-OCR-2.
            router, size = "self_attn.dash_router", sparse["sparse_index_dim"]
            layer |= {f"{router}.{part}_proj": (size, width) for part in "qk"}
            layer |= {f"{router}.{part}_norm": (size,) for part in "qk"}
            others[f"model.layers.{index}.{router}.head_cls"] = (size,)
        if index < config.first_k_dense_replace:
            layer |= _mlp_shapes("mlp", width, config.intermediate_size)
        else:
            inner = config.moe_intermediate_size
            layer["mlp.gate"] = (config.n_routed_experts, width)
            layer |= _mlp_shapes("mlp.shared_experts", width, inner * config.n_shared_experts)
            for expert in range(config.n_routed_experts):
                layer |= _mlp_shapes(f"mlp.experts.{expert}", width, inner)
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()} | others


def _mlp_shapes(name: str, width: int, inner: int) -> Shapes:
    return {
        f"{name}.gate_proj": (inner, width),
        f"{name}.up_proj": (inner, width),
        f"{name}.down_proj": (width, inner),
    }


class _Mapper(WeightsMapper):
    def map_name(self, key: str) -> str | None:
        """Map a name, and warn of LoRA on the encoder: only here does a model see an adapter."""
        name = super().map_name(key)
        if name and name.startswith("encoder.") and ".lora_" in name:
            logger.warning_once(
                "A LoRA adapter has layers for the vision encoder, and only its layers for the "
                "decoder are used. To use all of it, merge it with PEFT's merge_and_unload()."
            )
        return name


# The rules for weights, ignore lists and LoRA adapters. Each applies to the last one's result.
MAPPER = _Mapper(
    orig_to_new_prefix={
        **transformers_names.PREFIXES,
        _UNUSED: None,
        **{prefix: f"language_model.{prefix}" for prefix in _DECODER},
        "model.": "encoder.",
        # Ignore lists that were written for the built-in model have its names.
        "vision_model.encoder": "vision_model.transformer",
        "vision_model": "encoder.vision_model",
        "encoder.vision_model.encoder": "encoder.vision_model.transformer",
    }
)
