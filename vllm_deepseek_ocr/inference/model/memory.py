"""Estimating an engine's GPU memory from its config, and sizing the encoder's batches by that.

vLLM gives the KV cache whatever is left once it has run its largest step. So these estimates need
not be exact: they only keep the steps in proportion to the pages that the cache can then hold.
"""

from dataclasses import dataclass
from math import prod
from typing import cast

import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_deepseek_ocr.core.imaging.modes import (
    DENSE_PAGE_TOKENS,
    PIXELS_PER_TOKEN,
    FamilyGeometry,
    view_tokens,
)
from vllm_deepseek_ocr.inference.drafts.guesses import GUESSES
from vllm_deepseek_ocr.inference.drafts.index import MAX_GUESS_TOKENS
from vllm_deepseek_ocr.inference.drafts.widths import ladder
from vllm_deepseek_ocr.inference.encoder.pages import PAGE_PIXELS, Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model.vllm_layers import wants_fused
from vllm_deepseek_ocr.inference.model.weights import decoder_shapes, encoder_shapes

_MB, _GB = 2**20, 2**30
_USUAL_SHARE = 0.92  # The default of --gpu-memory-utilization.
_UNKNOWN_CARD = 80 * _GB  # Assumed where there is no card, as on a Ray cluster's head.
_RUNTIME = 700 * _MB  # A guess for CUDA's context and libraries, and the piecewise graphs.
_FULL_GRAPH = 6 * _MB  # A guess for each full CUDA graph.
# Activation values in memory at once. The tests check the encoder's against the real encoder.
_ENCODER_VALUES_PER_TOKEN = 200_000
_ENCODER_BUFFERS = {True: 70_000_000, False: 420_000_000}  # With our attention kernel, and without.
_VALUES_PER_WAITING_TOKEN = 25_000  # A token's pixels and output, while others are encoded.
_DECODER_VALUES_PER_TOKEN = 50_000
_COPIES_OF_LOGITS = 3  # In float32: the model's, the guard's and the sampler's.
_DRAFTER_BYTES = 14 * GUESSES * MAX_GUESS_TOKENS  # For each request.
_LEAST_BATCH_TOKENS = PAGE_PIXELS // PIXELS_PER_TOKEN**2
# The largest encoder batch is the tiles of 13 A4 pages. A GPU is saturated long before that, and it
# stays well within the attention kernels' 32-bit offsets and CUDA's grid limits.
_MOST_BATCH_TOKENS = 8192
_ENCODERS_SHARE = 1 / 10  # The encoder's share of the memory that the weights leave.


@dataclass(frozen=True)
class Memory:
    """One device's memory and the model's demands on it, in bytes."""

    usable: float
    weights: float
    page: int  # The KV cache of one dense page.
    value_bytes: int
    vocabulary: int
    width: int  # The most draft tokens in a step.
    is_fused: bool  # Whether SAM's attention uses our Triton kernel.

    @classmethod
    def of(cls, config: VllmConfig) -> "Memory":
        model, parallel, cache = config.model_config, config.parallel_config, config.cache_config
        value_bytes = cast(torch.dtype, model.dtype).itemsize
        sizes = read_sizes(model.hf_config.to_dict())
        encoder = sum(map(prod, encoder_shapes(sizes).values()))
        decoder = sum(map(prod, decoder_shapes(model.hf_text_config).values()))
        decoder_bytes = decoder * (1 if model.quantization else value_bytes) / parallel.world_size
        heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
        cached_bytes = 1 if cache.cache_dtype.startswith("fp8") else value_bytes
        # vLLM ignores --gpu-memory-utilization if the KV cache's size is given.
        share = None if cache.kv_cache_memory_bytes else cache.gpu_memory_utilization
        offloaded = min(config.offload_config.uva.cpu_offload_gb * _GB, decoder_bytes)
        page_tokens = min(DENSE_PAGE_TOKENS, model.max_model_len)
        return cls(
            usable=_card_bytes() * (share or _USUAL_SHARE),
            weights=encoder * value_bytes + decoder_bytes - offloaded,
            page=page_tokens * 2 * heads * model.get_head_size() * cached_bytes,
            value_bytes=value_bytes,
            vocabulary=model.get_vocab_size(),
            width=config.num_speculative_tokens,
            is_fused=wants_fused(config, sizes),
        )

    def encoder_batch(self, step_tokens: int) -> int:
        """Return how many tokens' worth of views to encode at once: half a step, if that fits."""
        affordable = (self.usable - self.weights) * _ENCODERS_SHARE
        fitting = int(affordable / (_ENCODER_VALUES_PER_TOKEN * self.value_bytes))
        return max(_LEAST_BATCH_TOKENS, min(step_tokens // 2, fitting, _MOST_BATCH_TOKENS))

    def encoder(self, step_tokens: int) -> int:
        values = self.encoder_batch(step_tokens) * _ENCODER_VALUES_PER_TOKEN
        values += _ENCODER_BUFFERS[self.is_fused]
        return (values + step_tokens * _VALUES_PER_WAITING_TOKEN) * self.value_bytes

    def fits(self, requests: int, step_tokens: int) -> bool:
        """Whether this many dense pages can be read at once, in steps of `step_tokens` tokens."""
        decoder = step_tokens * _DECODER_VALUES_PER_TOKEN * self.value_bytes
        logits = (1 + self.width) * self.vocabulary * 4 * _COPIES_OF_LOGITS
        each = self.page + logits + _DRAFTER_BYTES * bool(self.width)
        sizes = len(current_platform.get_decode_cudagraph_capture_grid(requests))
        graphs = sizes * len(ladder(self.width)) * _FULL_GRAPH
        steps = self.encoder(step_tokens) + decoder + graphs
        return _RUNTIME + self.weights + steps + requests * each <= self.usable


def _card_bytes() -> int:
    try:
        return int(current_platform.get_device_total_memory())
    except Exception:  # Each vendor's library raises its own type.
        return _UNKNOWN_CARD


@dataclass(frozen=True)
class Batches:
    pixels: int = PAGE_PIXELS  # The most pixels of views that are encoded at once.
    step_tokens: int = 0  # The most image tokens in a step, or 0 to skip the warm-up.


def plan_batches(vllm_config: VllmConfig, family: FamilyGeometry) -> Batches:
    """Size the encoder's batches. They exceed one page only if vLLM will profile their memory."""
    model, scheduler = vllm_config.model_config, vllm_config.scheduler_config
    if current_platform.is_cpu() or model.get_multimodal_config().skip_mm_profiling:
        return Batches()
    budget = max(scheduler.max_num_encoder_input_tokens, family.max_tokens)
    step_tokens = min(budget, scheduler.max_num_seqs * model.max_model_len)
    batch_tokens = Memory.of(vllm_config).encoder_batch(step_tokens)
    return Batches(batch_tokens * PIXELS_PER_TOKEN**2, step_tokens)


def warm_up(encoder: Encoder, step_tokens: int, device: torch.device) -> None:
    """Encode a full step of views of each size, which compiles every kernel that can be needed.

    It also gives vLLM's memory profile the true peak. vLLM profiles with the pages that have the
    most tokens, but larger views need more memory for each pixel.
    """
    for side in encoder.sizes.family.view_sides:
        if count := step_tokens // view_tokens(side):
            overviews = torch.zeros(count, side, side, 3, dtype=torch.uint8, device=device)
            encoder(overviews.unbind(), [overviews.new_empty(0, 0, side, side, 3)] * count)
