"""Changing logits in place as the sampling parameters ask.

`expanded_idx_mapping` gives each row of logits its request's slot.
"""

import numpy as np
import torch
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints


def penalise(
    grid: Grid,
    *,
    logits: Tensor,
    expanded_idx_mapping: Ints,
    token_ids: Ints,
    expanded_local_pos: Ints,
    repetition_penalty: Tensor,
    frequency_penalty: Tensor,
    presence_penalty: Tensor,
    prompt_bin_mask: Ints,
    output_bin_counts: Ints,
    **_: object,
) -> None:
    for row, slot in enumerate(expanded_idx_mapping):
        repetition = repetition_penalty[slot]
        frequency, presence = frequency_penalty[slot], presence_penalty[slot]
        if repetition == 1 and frequency == 0 and presence == 0:
            continue
        counts = output_bin_counts[slot].copy()
        drafts_so_far = token_ids[row - expanded_local_pos[row] + 1 : row + 1]
        np.add.at(counts, drafts_so_far, 1)
        in_prompt = np.unpackbits(prompt_bin_mask[slot].view(np.uint8), bitorder="little")
        seen = np.flatnonzero(in_prompt[: len(counts)].view(bool) | (counts > 0))
        times, scores = torch.from_numpy(counts[seen]), logits[row, seen]
        scores *= torch.where(scores > 0, 1 / repetition, repetition)
        logits[row, seen] = scores - frequency * times - presence * (times > 0)


def apply_temperature(
    grid: Grid, *, logits: Tensor, expanded_idx_mapping: Ints, temperature: Tensor, **_: object
) -> None:
    divisors = temperature[expanded_idx_mapping, None]
    logits /= divisors.where(divisors != 0, 1)


def apply_min_p(
    grid: Grid, *, logits: Tensor, expanded_idx_mapping: Ints, min_p: Tensor, **_: object
) -> None:
    floors = logits.amax(-1, keepdim=True) + min_p[expanded_idx_mapping, None].log()
    logits.masked_fill_(logits < floors, -torch.inf)


def keep_likeliest(logits: Tensor, k: Tensor | Ints | None = None, p: Tensor | None = None) -> None:
    """Mask all but each row's `k` best tokens, and then all but those that make up `p` of them."""
    for row, scores in enumerate(logits.numpy()):
        # Only the least score to keep is needed, and NumPy sorts bare values very fast.
        best = np.sort(scores)[::-1][: None if k is None else int(k[row])]
        if p is not None and p[row] < 1:
            mass = np.exp(best - best[0]).cumsum(dtype=np.float64)
            best = best[: mass.searchsorted(p[row].item() * mass[-1]) + 1]
        tied = np.flatnonzero(scores == best[-1])
        scores[tied[np.count_nonzero(best == best[-1]) :]] = -np.inf
        scores[scores < best[-1]] = -np.inf
