"""Replacement kernels that adjust logits in place, sample tokens and compute log-probabilities.

`expanded_idx_mapping` gives each row of logits its request's slot.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints, RareCase

Words = NDArray[np.uint32]


def sample(
    grid: Grid,
    *,
    local_argmax: Ints,
    local_max: Tensor,
    logits: Tensor,
    expanded_idx_mapping: Ints,
    seeds: Ints,
    pos: Ints,
    temp: Tensor,
    apply_temperature: bool,
    logits_cache: Tensor | None,
    is_drafting: bool,
    use_fp64: bool,
    has_bias: bool,
    **_: object,
) -> None:
    """Sample by Gumbel-max. vLLM expects a winner per vocabulary block: ours is in the first."""
    if logits_cache is not None or is_drafting or use_fp64 or has_bias:
        raise RareCase
    temperatures = temp.numpy()
    local_max.fill_(-torch.inf)
    for row, slot in enumerate(expanded_idx_mapping):
        scores = logits[row].float().numpy()
        if slot >= 0 and temperatures[slot] != 0:
            if apply_temperature:
                scores = scores / temperatures[slot]
            scores = scores + gumbel_noise(int(seeds[slot]), int(pos[row]), len(scores))
        local_argmax[row, 0] = best = scores.argmax()
        local_max[row, 0] = float(scores[best])


def pick_best_block(
    grid: Grid, *, local_argmax: Ints, local_max: Tensor, sampled: Ints, **_: object
) -> None:
    sampled[:] = local_argmax[np.arange(len(sampled)), local_max.numpy().argmax(-1)]


def score_tokens(
    grid: Grid, *, output: Tensor, logits: Tensor, topk_ids: Ints, **_: object
) -> None:
    torch.gather(logits.float().log_softmax(-1), -1, torch.tensor(topk_ids), out=output)


def rank_tokens(grid: Grid, *, output: Ints, logits: Tensor, token_ids: Ints, **_: object) -> None:
    chosen = logits.gather(-1, torch.tensor(token_ids, dtype=torch.int64).view(-1, 1))
    output[:] = (logits >= chosen).sum(-1).numpy()


def gumbel_noise(seed: int, position: int, count: int) -> NDArray[np.float32]:
    """Return the noise that vLLM draws on a GPU, so that a seed means the same here."""
    words = [np.array([value & 0xFFFFFFFF], np.uint32) for value in (seed, seed >> 32, position)]
    uniform = (_murmur3([*words, np.arange(count, dtype=np.uint32)]) + 0.5) / 2**32
    return -np.log(-np.log1p(-uniform).astype(np.float32))


def _murmur3(words: list[Words]) -> Words:
    """Return Austin Appleby's 32-bit MurmurHash3 of each column of words, with seed 0."""
    state = np.zeros(1, np.uint32)
    for word in words:
        scrambled = _rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        state = _rotated(state ^ scrambled, 13) * 5 + 0xE6546B64
    state ^= 4 * len(words)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> shift)) * factor
    return state


def _rotated(word: Words, bits: int) -> Words:
    return (word << np.uint32(bits)) | (word >> np.uint32(32 - bits))


# Changing logits in place as the sampling parameters ask.
#
# `expanded_idx_mapping` gives each row of logits its request's slot.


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
    """Apply top-k and then top-p to each row, by masking the other tokens' logits."""
    for row, scores in enumerate(logits.numpy()):
        # Only the least score to keep is needed, and NumPy sorts bare values very fast.
        best = np.sort(scores)[::-1][: None if k is None else int(k[row])]
        if p is not None and p[row] < 1:
            mass = np.exp(best - best[0]).cumsum(dtype=np.float64)
            best = best[: mass.searchsorted(p[row].item() * mass[-1]) + 1]
        tied = np.flatnonzero(scores == best[-1])
        scores[tied[np.count_nonzero(best == best[-1]) :]] = -np.inf
        scores[scores < best[-1]] = -np.inf
