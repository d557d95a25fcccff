"""The repeat guard as one Triton kernel. guard.py has the rule, and the torch version.

Nothing that varies between requests or batches is a compile-time constant, so the kernel is
compiled only once, during vLLM's warm-up.
"""

from typing import TYPE_CHECKING

import torch
import triton
import triton.language as tl
from torch import Tensor

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcRequestState

BLOCK = 128  # The default window fits in one.


def ban_repeats(
    logits: Tensor,
    ctx: "LogitsContext",
    requests: "LogitsProcRequestState",
    settings: Tensor,
    widest: int,
) -> None:
    """Ban repeats in place. A row of `settings` is n-gram, window, whitelist length, whitelist."""
    rows, vocabulary = logits.shape
    history = requests.all_token_ids.gpu
    kernel[(rows,)](
        logits,
        ctx.expanded_idx_mapping.contiguous(),
        ctx.expanded_local_pos.contiguous(),
        ctx.input_ids.contiguous(),
        ctx.pos.contiguous(),
        history,
        requests.prompt_len.gpu,
        settings,
        logits.new_empty(rows, widest, dtype=torch.int32),
        logits.new_empty(rows, widest),
        logits.stride(0),
        history.stride(0),
        settings.stride(0),
        vocabulary,
        widest,
        BLOCK=BLOCK,
    )


@triton.jit(
    do_not_specialize=["logits_stride", "history_stride", "slot_stride", "vocabulary", "widest"],
    # The rejection sampler passes slices of a large batch.
    do_not_specialize_on_alignment=["logits", "slots", "draft_counts", "input_ids", "positions"],
)
def kernel(
    logits: tl.tensor,
    slots: tl.tensor,
    draft_counts: tl.tensor,
    input_ids: tl.tensor,
    positions: tl.tensor,
    history: tl.tensor,
    prompt_lengths: tl.tensor,
    settings: tl.tensor,
    recent: tl.tensor,
    saved: tl.tensor,
    logits_stride: tl.tensor,
    history_stride: tl.tensor,
    slot_stride: tl.tensor,
    vocabulary: tl.tensor,
    widest: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Ban the repeats in one row of logits.

    It copies the row's recent tokens to `recent`, saves the logit of each token to ban in `saved`,
    and then writes the bans. Both scratch arrays are indexed by age: 0 is the newest token. Threads
    read what others have written, so there is a barrier after each pass.
    """
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    slot, position = tl.load(slots + row).to(tl.int64), tl.load(positions + row)
    rule = settings + slot * slot_stride
    ngram, window = tl.load(rule), tl.minimum(tl.load(rule + 1), widest)
    count = tl.minimum(window, position + 1 - tl.load(prompt_lengths + slot)).to(tl.int32)
    if (ngram <= 0) | (count < ngram):
        return
    scores = logits + row * logits_stride
    tokens, before = recent + row * widest, saved + row * widest

    # The history may be in the host's memory, so each token is fetched only once. This step's draft
    # tokens are not in the history yet: they are the inputs of earlier rows.
    drafts = tl.load(draft_counts + row)
    for first in range(0, count, BLOCK):
        ages = first + lanes
        is_input, is_counted = ages <= drafts, ages < count
        fed = tl.load(input_ids + row - ages, is_counted & is_input, -1)
        newest = history + slot * history_stride + position
        committed = tl.load(newest - ages, is_counted & (ages > drafts), -1)
        tl.store(tokens + ages, tl.where(is_input, fed, committed).to(tl.int32), is_counted)
    tl.debug_barrier()

    ngrams = count - ngram + 1
    bans = tl.zeros([BLOCK], tl.int32)
    for first in range(0, ngrams, BLOCK):
        ages = first + lanes
        last = tl.load(tokens + ages, ages < ngrams, -1)
        repeats = _repeats(tokens, ages, last, rule, ngram) & (last < vocabulary)
        tl.store(before + ages, tl.load(scores + last, repeats, float("-inf")), ages < ngrams)
        bans += repeats.to(tl.int32)
    if tl.max(bans, 0) > 0:
        tl.debug_barrier()
        _write(scores, tokens, before, ngrams, False, BLOCK)
        tl.debug_barrier()
        # Undo the bans if a grammar or allowed_token_ids has left no other token to sample.
        if _count_some_allowed(scores, vocabulary, 8 * BLOCK) == 0:
            tl.debug_barrier()
            _write(scores, tokens, before, ngrams, True, BLOCK)


@triton.jit
def _repeats(
    tokens: tl.tensor, ages: tl.tensor, last: tl.tensor, rule: tl.tensor, ngram: tl.tensor
) -> tl.tensor:
    """Return which tokens of `last` would repeat their n-gram, and are not whitelisted."""
    repeats = last >= 0
    left = tl.max(repeats.to(tl.int32), 0)
    back = tl.full([], 1, tl.int32)
    while (back < ngram) & (left > 0):  # In most text, no candidate outlasts a token or two.
        end = tl.load(tokens + back - 1)
        repeats = repeats & (tl.load(tokens + ages + back, repeats, -1) == end) & (end >= 0)
        left = tl.max(repeats.to(tl.int32), 0)
        back += 1
    if left > 0:
        for listed in range(0, tl.load(rule + 2)):
            repeats = repeats & (last != tl.load(rule + 3 + listed))
    return repeats


@triton.jit
def _write(
    scores: tl.tensor,
    tokens: tl.tensor,
    before: tl.tensor,
    ngrams: tl.tensor,
    RESTORE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Ban each token whose logit was saved or, with RESTORE, give it that logit back."""
    for first in range(0, ngrams, BLOCK):
        ages = first + tl.arange(0, BLOCK)
        values = tl.load(before + ages, ages < ngrams, float("-inf"))
        is_banned = values > float("-inf")
        if not RESTORE:
            values = tl.full([BLOCK], float("-inf"), values.dtype)
        tl.store(scores + tl.load(tokens + ages, is_banned, 0), values, is_banned)


@triton.jit
def _count_some_allowed(scores: tl.tensor, vocabulary: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Count the tokens that can be sampled in the first block that has any. 0 means none at all."""
    first, found = tl.full([], 0, tl.int32), tl.full([], 0, tl.int32)
    while (first < vocabulary) & (found == 0):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(scores + ids, ids < vocabulary, float("-inf"))
        found = tl.sum(tl.where(values == float("-inf"), 0, 1), 0)
        first += BLOCK
    return found
