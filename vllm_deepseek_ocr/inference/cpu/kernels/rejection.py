"""Replacement kernels for rejection sampling, which checks draft tokens against the logits.

They handle only drafts that come without probabilities. vLLM expects a result for each block of the
vocabulary, and these put the whole row's result in its first block.
"""

import numpy as np
import torch
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints, RareCase
from vllm_deepseek_ocr.inference.cpu.kernels.sampling import gumbel_noise


def number_rows(
    grid: Grid,
    *,
    idx_mapping: Ints,
    expanded_idx_mapping: Ints,
    expanded_local_pos: Ints,
    cu_num_logits: Ints,
    **_: object,
) -> None:
    for request in range(grid[0]):
        start, stop = cu_num_logits[request : request + 2]
        expanded_idx_mapping[start:stop] = idx_mapping[request]
        expanded_local_pos[start:stop] = np.arange(stop - start)


def gather_drafts(
    grid: Grid,
    *,
    draft_sampled: Ints,
    pos: Ints,
    input_ids: Ints,
    positions: Ints,
    logits_indices: Ints,
    expanded_idx_mapping: Ints,
    expanded_local_pos: Ints,
    prefill_len: Ints,
    **_: object,
) -> None:
    pos[:] = positions[logits_indices]
    is_in_prefill = pos - expanded_local_pos < prefill_len[expanded_idx_mapping]
    is_padding = is_in_prefill & (expanded_local_pos > 0)
    draft_sampled[:] = np.where(is_padding, -1, input_ids[logits_indices])


def summarise(
    grid: Grid,
    *,
    target_local_argmax: Ints,
    target_local_max: Tensor,
    target_local_sumexp: Tensor,
    target_logits: Tensor,
    expanded_idx_mapping: Ints,
    temp: Tensor,
    has_draft_logits: bool,
    **_: object,
) -> None:
    """Find each row's best token and logit and, if it is sampled at random, its softmax's sum."""
    if has_draft_logits:
        raise RareCase
    logits = target_logits.float()
    target_local_argmax[:, 0] = best = logits.numpy().argmax(1)
    target_local_max.fill_(-torch.inf)[:, 0] = logits[np.arange(len(best)), best]
    target_local_sumexp.zero_()
    for row in np.flatnonzero(temp.numpy()[expanded_idx_mapping]).tolist():
        target_local_sumexp[row, 0] = (logits[row] - target_local_max[row, 0]).exp().sum()


def accept(
    grid: Grid,
    *,
    sampled: Ints,
    rejected_steps: Ints,
    target_local_argmax: Ints,
    target_local_max: Tensor,
    draft_sampled: Ints,
    cu_num_logits: Ints,
    idx_mapping: Ints,
    temp: Tensor,
    synthetic_mode: bool,
    fly_window_size: int,
    **_: object,
) -> None:
    """Accept each request's draft tokens for as long as they equal the greedy choice."""
    if synthetic_mode or fly_window_size or temp.numpy()[idx_mapping].any():
        raise RareCase
    blocks = target_local_max.numpy().argmax(1)
    best = target_local_argmax[np.arange(len(blocks)), blocks]
    for request in range(grid[0]):
        start, stop = cu_num_logits[request : request + 2]
        chosen = best[start : stop - 1]
        sampled[request, : len(chosen)] = chosen
        rejected_steps[request] = np.cumprod(chosen == draft_sampled[start + 1 : stop]).sum()


def resample(
    grid: Grid,
    *,
    resampled_local_argmax: Ints,
    resampled_local_max: Tensor,
    target_logits: Tensor,
    rejected_step: Ints,
    cu_num_logits: Ints,
    expanded_idx_mapping: Ints,
    draft_sampled: Ints,
    temp: Tensor,
    seed: Ints,
    pos: Ints,
    has_draft_logits: bool,
    use_fp64: bool,
    use_block_verification: bool,
    watermark: bool,
    **_: object,
) -> None:
    """Sample the token after the accepted ones. It cannot be the draft token rejected there."""
    if has_draft_logits or use_fp64 or use_block_verification or watermark:
        raise RareCase
    resampled_local_max.fill_(-torch.inf)[:, 0] = 0
    for request in range(grid[0]):
        row = int(cu_num_logits[request] + rejected_step[request])
        slot, scores = expanded_idx_mapping[row], target_logits[row].float().numpy()
        if temp[slot] != 0:
            scores = scores + gumbel_noise(int(seed[slot]), int(pos[row]), len(scores))
            if row + 1 < cu_num_logits[request + 1] and draft_sampled[row + 1] >= 0:
                scores[draft_sampled[row + 1]] = -np.inf
        resampled_local_argmax[request, 0] = scores.argmax()


def append_resampled(
    grid: Grid,
    *,
    sampled: Ints,
    num_sampled: Ints,
    resampled_local_argmax: Ints,
    resampled_local_max: Tensor,
    cu_num_logits: Ints,
    expanded_idx_mapping: Ints,
    temp: Tensor,
    **_: object,
) -> None:
    for request, block in enumerate(resampled_local_max.numpy().argmax(1)):
        row = cu_num_logits[request] + num_sampled[request]
        if row + 1 == cu_num_logits[request + 1] or temp[expanded_idx_mapping[row]] != 0:
            sampled[request, num_sampled[request]] = resampled_local_argmax[request, block]
    num_sampled += 1


def flatten_sampled(
    grid: Grid,
    *,
    flat_sampled: Ints,
    sampled: Ints,
    num_sampled: Ints,
    cu_num_logits: Ints,
    **_: object,
) -> None:
    for request in range(grid[0]):
        start, count = cu_num_logits[request], num_sampled[request]
        flat_sampled[start : start + count] = sampled[request, :count]
