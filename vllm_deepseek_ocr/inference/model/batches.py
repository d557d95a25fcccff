"""How much the encoder takes on at once, and the run at start that makes that safe on a GPU."""

from dataclasses import dataclass

import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_deepseek_ocr.core.imaging.modes import PIXELS_PER_TOKEN, Family
from vllm_deepseek_ocr.inference.encoder.pages import PAGE_PIXELS, Encoder
from vllm_deepseek_ocr.inference.model.memory import Memory


@dataclass(frozen=True)
class Batches:
    pixels: int = PAGE_PIXELS  # Of the views that are encoded at once.
    step_tokens: int = 0  # The most that a step can bring, or 0 if there is to be no warm-up.


def plan_batches(vllm_config: VllmConfig, family: Family) -> Batches:
    """Batches outgrow a page only where vLLM's memory profile will see them."""
    model, scheduler = vllm_config.model_config, vllm_config.scheduler_config
    if current_platform.is_cpu() or model.get_multimodal_config().skip_mm_profiling:
        return Batches()
    budget = max(scheduler.max_num_encoder_input_tokens, family.max_tokens)
    step_tokens = min(budget, scheduler.max_num_seqs * model.max_model_len)
    batch_tokens = Memory.of(vllm_config).encoder_batch(step_tokens)
    return Batches(batch_tokens * PIXELS_PER_TOKEN**2, step_tokens)


def warm_up(encoder: Encoder, step_tokens: int, device: torch.device) -> None:
    """Encodes the fullest step of each side, which compiles every kernel that a request can need.

    vLLM profiles memory with the pages of most tokens, but larger views take more for each pixel.
    """
    for side in encoder.sizes.family.view_sides:
        if count := step_tokens // (side // PIXELS_PER_TOKEN) ** 2:
            overviews = torch.zeros(count, side, side, 3, dtype=torch.uint8, device=device)
            encoder(overviews.unbind(), [overviews.new_empty(0, 0, side, side, 3)] * count)
