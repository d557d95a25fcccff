"""A fast path through DeepSeek's decoder for steps of a few tokens, using only compiled loops.

Through vLLM's layers the same step makes thousands of Python calls, which take a third of its time.
The weights and the KV cache are shared with those layers, which still handle prompts.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context
from vllm.model_executor.models.deepseek_v2 import DeepseekAttention, DeepseekV2Model

from vllm_deepseek_ocr.inference.cpu.adapted_layers import LoopedRotation
from vllm_deepseek_ocr.inference.cpu.linear import FEW_ROWS
from vllm_deepseek_ocr.inference.cpu.loops import decoder, paged, products
from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats
from vllm_deepseek_ocr.inference.drafts.lengths import MOST_ROWS


def supports_model(config: VllmConfig, ocr_model: Any) -> bool:
    """Whether the decoder has the published design, runs in one process, and has no add-ons."""
    text, parallel = config.model_config.hf_text_config, config.parallel_config
    hooks = config.lora_config, config.kv_transfer_config, config.aux_output_config.enabled
    if any(hooks) or parallel.world_size > 1 or parallel.enable_eplb or config.is_mm_encoder_only:
        return False
    if config.model_config.dtype not in FEW_ROWS or config.model_config.rswa_window:
        return False
    model = getattr(ocr_model.language_model, "model", None)
    if not isinstance(model, DeepseekV2Model) or model.aux_hidden_state_layers:
        return False
    attention = model.layers[0].self_attn
    return (
        type(attention) is DeepseekAttention
        and type(attention.rotary_emb) is LoopedRotation
        and attention.rotary_emb.rotary_dim == attention.head_dim
        and paged.supports(attention.head_dim)
        and getattr(text, "scoring_func", "softmax") == "softmax"
        and getattr(text, "topk_method", None) != "noaux_tc"
        and getattr(text, "n_group", 1) == 1
        and all(products.supports(one) for one in model.layers.parameters() if one.ndim > 1)
    )


class ShortStep:
    """Runs the decoder on views of its weights, so it must be made again if they are reloaded."""

    def __init__(self, model: Any) -> None:
        self.layers = [_Layer(layer, model.config) for layer in model.layers]
        self.norm = _Norm(model.norm)
        attention = model.layers[0].self_attn
        self.rotations = _floats(attention.rotary_emb.cos_sin_cache)
        self.name = attention.attn.layer_name

    def __call__(self, positions: Tensor, embeddings: Tensor) -> Tensor | None:
        """Return the hidden states, or None to leave the step to vLLM's layers."""
        context: Any = get_forward_context()
        if len(embeddings) > MOST_ROWS or not context.attn_metadata:
            return None
        x, step = _floats(embeddings).copy(), self._step(positions, context)
        for layer in self.layers:
            layer.add_to(x, step)
        return torch.from_numpy(self.norm(x)).to(embeddings.dtype)

    def _step(self, positions: Tensor, context: Any) -> decoder.Step:
        requests = context.attn_metadata[self.name]
        blocks = np.zeros((len(requests), max(len(one.blocks) for one in requests)), np.int32)
        for row, one in zip(blocks, requests, strict=True):
            row[: len(one.blocks)] = one.blocks.numpy()
        return decoder.Step(
            rotations=self.rotations[positions.numpy()],
            places=context.slot_mapping[self.name].numpy(),
            starts=np.array([*(one.rows.start for one in requests), requests[-1].rows.stop]),
            lengths=np.array([one.length for one in requests]),
            blocks=blocks,
            block_size=self.layers[0].attention_layer.kv_cache.shape[2],
            threads=numba.get_num_threads(),
        )


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.norms = _Norm(layer.input_layernorm), _Norm(layer.post_attention_layernorm)
        self.attention = _matrices(attention.qkv_proj), _matrices(attention.o_proj)
        self.attention_layer, self.cache, self.experts = attention.attn, None, None
        if hasattr(mlp, "experts"):
            weights = (_matrices(mlp.experts.routed_experts, f"w{n}_weight") for n in (13, 2))
            scale = float(mlp.routed_scaling_factor)
            choice = config.num_experts_per_tok, bool(config.norm_topk_prob), scale
            self.experts, mlp = (_matrices(mlp.gate), *weights, choice), mlp.shared_experts
        self.shared = mlp and (_matrices(mlp.gate_up_proj), _matrices(mlp.down_proj))

    def add_to(self, x: Floats, step: decoder.Step) -> None:
        if self.cache is not self.attention_layer.kv_cache:
            self.cache, self.slots = (
                self.attention_layer.kv_cache,
                paged.as_slots(self.attention_layer.kv_cache),
            )
        decoder.add_attention(x, self.norms[0](x), step, *self.attention, self.slots)
        normed = self.norms[1](x)
        if self.experts:
            decoder.add_experts(x, normed, step.threads, *self.experts)
        if self.shared:
            decoder.add_shared(x, normed, step.threads, *self.shared)


class _Norm:
    def __init__(self, layer: Any) -> None:
        self.weight, self.epsilon = _floats(layer.weight), layer.variance_epsilon

    def __call__(self, x: Floats) -> Floats:
        return decoder.normalised(x, self.weight, self.epsilon)


def _matrices(layer: nn.Module, name: str = "weight") -> products.Matrices:
    return products.Matrices.of(getattr(layer, name), getattr(layer, f"{name}_scales", None))


def _floats(tensor: Tensor) -> Floats:
    return tensor.detach().float().numpy()
