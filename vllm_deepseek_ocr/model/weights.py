"""Holding a checkpoint against the tensors that its config calls for.

vLLM's loaders are lenient: they skip unknown biases, cut oversized tensors down to size, and
do not notice a missing linear layer or expert. Each of those would run and read pages wrongly.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from vllm.config import VllmConfig

from vllm_deepseek_ocr.encoder.pages import Encoder
from vllm_deepseek_ocr.encoder.sizes import ClipSizes, EncoderSizes
from vllm_deepseek_ocr.model.layers import QUANTISED

Shapes = dict[str, tuple[int, ...]]

DECODER = ("model.embed_tokens.", "model.layers.", "model.norm.", "lm_head.")
# CLIP reads SAM's output, so its own patch embedding is stored but never used.
UNUSED = "model.vision_model.embeddings.patch_embedding.weight"
# Buffers that saving a fine-tuned model writes out. They hold nothing learned.
_DERIVED = (".embeddings.position_ids", ".rotary_emb.inv_freq")
_PACKED_WHILE_READ = ("bitsandbytes", "gguf")


class Manifest:
    def __init__(self, vllm_config: VllmConfig, sizes: EncoderSizes) -> None:
        model_config, parallel = vllm_config.model_config, vllm_config.parallel_config
        multimodal = model_config.get_multimodal_config()
        encoder, decoder = encoder_shapes(sizes), decoder_shapes(model_config.hf_text_config)
        self.shapes = encoder | decoder
        # A quantised checkpoint has its own names and shapes within each such layer.
        is_packed = model_config.quantization in _PACKED_WHILE_READ or getattr(
            model_config.hf_config, "quantization_config", None
        )
        self.packed = (*DECODER, f"model.{QUANTISED}") if is_packed else ()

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
        """Pass the weights through, raising at the first fault."""
        missing = set(self.required)
        for name, tensor in weights:
            if name.endswith(_DERIVED):
                continue
            if not name.startswith(self.packed):
                self._check_shape(name, tuple(tensor.shape))
            elif not name.endswith(".bias"):  # Any such tensor may stand for the layer's weight.
                missing.discard(f"{name.rpartition('.')[0]}.weight")
            missing.discard(name)
            yield name, tensor
        if complete and missing:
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


def encoder_shapes(sizes: EncoderSizes) -> Shapes:
    with torch.device("meta"):
        encoder = Encoder(sizes)
    shapes = {f"model.{name}": tuple(p.shape) for name, p in encoder.named_parameters()}
    if isinstance(clip := sizes.tower, ClipSizes):
        shapes[UNUSED] = (clip.width, 3, clip.patch, clip.patch)
    return shapes


def decoder_shapes(config: PreTrainedConfig) -> Shapes:
    width = config.hidden_size
    kv_width = width // config.num_attention_heads * config.num_key_value_heads
    shapes: Shapes = {
        "model.embed_tokens": (config.vocab_size, width),
        "model.norm": (width,),
        "lm_head": (config.vocab_size, width),
    }
    for index in range(config.num_hidden_layers):
        layer: Shapes = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (kv_width, width),
            "self_attn.v_proj": (kv_width, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
        }
        if index < config.first_k_dense_replace:
            layer |= _mlp_shapes("mlp", width, config.intermediate_size)
        else:
            inner = config.moe_intermediate_size
            layer["mlp.gate"] = (config.n_routed_experts, width)
            layer |= _mlp_shapes("mlp.shared_experts", width, inner * config.n_shared_experts)
            for expert in range(config.n_routed_experts):
                layer |= _mlp_shapes(f"mlp.experts.{expert}", width, inner)
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _mlp_shapes(name: str, width: int, inner: int) -> Shapes:
    return {
        f"{name}.gate_proj": (inner, width),
        f"{name}.up_proj": (inner, width),
        f"{name}.down_proj": (width, inner),
    }
