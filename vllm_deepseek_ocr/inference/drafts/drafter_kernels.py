"""`Drafter.propose` as two Triton kernels that read vLLM's token history in place.

`find_places` scores the places in each guess, and `choose_drafts` picks a guess or an echo.
drafter.py explains the method. No request's or batch's size is a compile-time constant, so vLLM's
warm-up compiles all that is needed.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from vllm_deepseek_ocr.core.drafts import Draft, DraftBlock
from vllm_deepseek_ocr.inference.drafts import drafter as plain
from vllm_deepseek_ocr.inference.drafts import guesses, index

# A kernel can read only those globals that are marked as constant.
GUESSES, GUESS_TOKENS = tl.constexpr(guesses.GUESSES), tl.constexpr(index.MAX_GUESS_TOKENS)
LETTERS, LETTER_BITS = tl.constexpr(index.LETTERS), tl.constexpr(index.LETTER_BITS)
NOTHING, MAX_HISTORY = tl.constexpr(index.NOTHING), tl.constexpr(plain.MAX_HISTORY)
SUFFIX, SURE_LETTERS = tl.constexpr(plain.SUFFIX), tl.constexpr(plain.SURE_LETTERS)
LETTER_WINDOW = tl.constexpr(plain.LETTER_WINDOW)
LETTER_LANES = tl.constexpr(triton.next_power_of_2(plain.LETTER_WINDOW))
PER_TOKEN, ANY_TOKEN = tl.constexpr(plain.PER_TOKEN), tl.constexpr(plain.ANY_TOKEN)
PER_DOUBLING, NO_PLACE = tl.constexpr(plain.PER_DOUBLING_OF_DISTANCE), tl.constexpr(plain.NO_PLACE)
MEMORY, WORST_LAG = tl.constexpr(plain.MEMORY), tl.constexpr(plain.WORST_LAG)
PER_LAG, NO_VALUE = tl.constexpr(plain.PER_LAG), tl.constexpr(index.NO_VALUE)
PER_NEAR_NUMBER, NEAR = tl.constexpr(plain.PER_NEAR_NUMBER), tl.constexpr(plain.NEAR)
BLOCK = tl.constexpr(512)
# The fields of `found`, each guess's result. Float32 holds all of them exactly.
SCORE, INDEX, LETTER_MATCH, TOKEN_MATCH, CURSOR, FIELDS = (tl.constexpr(n) for n in range(6))

_SLICED = ["slots", "new", "prompt_lengths", "total_lengths"]  # Slices, which may be unaligned.
_TEXT = "Three gauges were read every morning, and the river rose twice above its summer bank."
_LOOP = "Round and round it goes. " * 3
_BLOCKS = [DraftBlock("text", (5, top, 9, 9), [[_TEXT[top:]]]) for top in (1, 8)]
_BOX = "<|ref|>text<|/ref|><|det|>[[4, 7"
_OUTPUTS = _TEXT[:28], _LOOP, _BOX, f"{_BOX}, 8, 9]]<|/det|>\n{_TEXT[1:]}  \n\n<|ref|>text<|/ref|>"


def propose(
    drafter: plain.Drafter, outputs: plain.Outputs, slots: Tensor, new: Tensor, width: int
) -> Tensor:
    d, requests = drafter, len(slots)
    found = slots.new_empty((requests, GUESSES.value, FIELDS.value), dtype=torch.float32)
    drafts = slots.new_empty((requests, width), dtype=torch.int64)
    history = (slots, outputs.tokens, outputs.prompt_lengths, outputs.total_lengths)
    shared = (*history, d.keys, d.values, d.tokens, d.cursors, found)
    sizes = {"ROW": outputs.tokens.stride(0), "TABLE": len(d.keys)}
    find_places[requests, GUESSES.value](
        *shared, new, d.codes, d.lengths, d.gates, d.last_letters, d.places, d.used, **sizes
    )
    lanes = triton.next_power_of_2(width)
    sizes |= {"WIDTH": width, "LANES": lanes, "BOX_END": d.indexer.box_end}
    choose_drafts[(requests,)](*shared, d.lags, drafts, **sizes)
    return drafts


def agrees(drafter: plain.Drafter, tokenizer: Any, width: int) -> bool:
    """Whether the kernels draft the same as the torch version, from a text, a box and an echo.

    This borrows the drafter's first slot, so call it before any request has one.
    """

    def ints(values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=drafter.keys.device)

    slots, new, is_same = ints([0]), ints([1]), True
    draft, prompt = Draft.of(_TEXT, _BLOCKS), tokenizer.encode("<|grounding|>")
    for output in _OUTPUTS:
        tokens = tokenizer.encode(output, add_special_tokens=False)
        history = ints([tokens + [0] * (256 - len(tokens))])
        outputs = plain.Outputs(history, ints([0]), ints([len(tokens)]))
        drafter.begin(0, draft, prompt)
        recent = outputs.recent(slots.long(), len(tokens))
        expected = drafter.propose(slots.long(), np.array([0]), recent, new, width).tokens
        drafter.begin(0, draft, prompt)
        is_same &= torch.equal(propose(drafter, outputs, slots, new, width), expected)
    return is_same


@triton.jit
def _output(
    slot: tl.tensor,
    history: tl.tensor,
    prompt_lengths: tl.tensor,
    total_lengths: tl.tensor,
    ROW: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the address of a request's newest token, and how many output tokens to look back."""
    total = tl.load(total_lengths + slot)
    count = tl.minimum(total - tl.load(prompt_lengths + slot), MAX_HISTORY)
    return history + slot * ROW + total - 1, count


@triton.jit
def _shared_length(
    last: tl.tensor,
    available: tl.tensor,
    newest: tl.tensor,
    count: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    TABLE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Count the tokens that match the output's end, going back from each address in `last`.

    Also count the numbers among them that are near the output's.
    """
    length, near = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    for back in range(SUFFIX):
        written = tl.load(newest - back, back < count, 0)
        is_alike = (length == back) & (back < available) & (back < count)
        token = tl.load(last - back, is_alike, NOTHING)
        row = tl.where(token < 0, token + TABLE, token)
        is_alike = tl.load(keys + row, is_alike, -1) == tl.load(keys + written)
        length += is_alike.to(tl.int32)
        value = tl.load(values + written)
        is_near = tl.abs(tl.load(values + row, is_alike, NO_VALUE) - value) <= NEAR
        near += (is_near & (value != NO_VALUE)).to(tl.int32)
    return length, near


@triton.jit
def _last_letters(
    newest: tl.tensor,
    count: tl.tensor,
    new: tl.tensor,
    codes: tl.tensor,
    lengths: tl.tensor,
    gates: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the output's last letters, packed, and how many letters its new tokens have."""
    ages = tl.arange(0, LETTER_LANES)
    is_real = ages < tl.minimum(count, LETTER_WINDOW)
    recent = tl.load(newest - ages, is_real, 0)
    gate = tl.load(gates + recent, is_real, 0)
    # Encode each gate so that the minimum is the nearest one, and is odd if it hides what follows.
    marks = tl.where(gate != 0, 2 * ages + (gate > 0).to(tl.int32), 2 * LETTER_LANES)
    nearest = tl.min(tl.where(ages[None, :] >= ages[:, None], marks[None, :], 2 * LETTER_LANES), 1)
    length = tl.load(lengths + recent, is_real & (nearest % 2 == 0), 0)
    newer = tl.minimum(tl.cumsum(length, 0) - length, LETTERS) * LETTER_BITS
    letters = tl.sum(tl.load(codes + recent, length > 0, 0) << newer, 0)
    return letters, tl.sum(tl.where(ages < new, length, 0), 0)


@triton.jit(do_not_specialize_on_alignment=_SLICED)
def find_places(
    slots: tl.tensor,
    history: tl.tensor,
    prompt_lengths: tl.tensor,
    total_lengths: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    tokens: tl.tensor,
    cursors: tl.tensor,
    found: tl.tensor,
    new: tl.tensor,
    codes: tl.tensor,
    lengths: tl.tensor,
    gates: tl.tensor,
    last_letters: tl.tensor,
    places: tl.tensor,
    used: tl.tensor,
    ROW: tl.constexpr,
    TABLE: tl.constexpr,
) -> None:
    """Find the best place in one guess of one request, and write it to `found`."""
    request, guess = tl.program_id(0), tl.program_id(1)
    slot = tl.load(slots + request).to(tl.int64)
    newest, count = _output(slot, history, prompt_lengths, total_lengths, ROW)
    letters, advance = _last_letters(newest, count, tl.load(new + request), codes, lengths, gates)
    cursor = tl.load(cursors + slot) + advance.to(tl.float32)
    first = (slot * GUESSES + guess) * GUESS_TOKENS

    # Each lane keeps the best of the places that pass through it.
    best = tl.full([BLOCK], NO_PLACE, tl.float32)
    best_at = tl.arange(0, BLOCK)
    best_letters, best_tokens = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    start, end = 0, tl.load(used + slot)
    while start < end:
        at = start + tl.arange(0, BLOCK)
        is_place = tl.load(tokens + first + at, at < end, NOTHING) != NOTHING
        differences = tl.load(last_letters + first + at, is_place, 0) ^ letters
        letter_match = tl.zeros([BLOCK], tl.int32)
        for matching in tl.static_range(1, LETTERS + 1):
            letter_match += ((differences << (64 - matching * LETTER_BITS)) == 0).to(tl.int32)
        available = tl.where(is_place, at + 1, 0)
        token_match, near = _shared_length(
            tokens + first + at, available, newest, count, keys, values, TABLE
        )
        distance = tl.abs(tl.load(places + first + at, is_place, 0).to(tl.float32) - cursor)
        score = letter_match + PER_TOKEN * token_match + tl.where(token_match > 0, ANY_TOKEN, 0.0)
        score += PER_NEAR_NUMBER * near
        score += PER_DOUBLING * tl.log2(distance + 1)
        is_better = is_place & (score > best)
        best, best_at = tl.where(is_better, score, best), tl.where(is_better, at, best_at)
        best_letters = tl.where(is_better, letter_match, best_letters)
        best_tokens = tl.where(is_better, token_match, best_tokens)
        start += BLOCK

    top = tl.max(best, 0)
    top_at = tl.min(tl.where(best == top, best_at, GUESS_TOKENS), 0)
    top_letters = tl.sum(tl.where(best_at == top_at, best_letters, 0), 0)
    top_tokens = tl.sum(tl.where(best_at == top_at, best_tokens, 0), 0)
    place = tl.load(places + first + top_at).to(tl.float32)
    row = found + (request * GUESSES + guess) * FIELDS
    tl.store(row + SCORE, top)
    tl.store(row + INDEX, top_at.to(tl.float32))
    tl.store(row + LETTER_MATCH, top_letters.to(tl.float32))
    tl.store(row + TOKEN_MATCH, top_tokens.to(tl.float32))
    tl.store(row + CURSOR, tl.where(top_letters >= SURE_LETTERS, place, cursor))


@triton.jit(do_not_specialize_on_alignment=[name for name in _SLICED if name != "new"])
def choose_drafts(
    slots: tl.tensor,
    history: tl.tensor,
    prompt_lengths: tl.tensor,
    total_lengths: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    tokens: tl.tensor,
    cursors: tl.tensor,
    found: tl.tensor,
    lags: tl.tensor,
    drafts: tl.tensor,
    ROW: tl.constexpr,
    TABLE: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    BOX_END: tl.constexpr,
) -> None:
    """Write one request's draft, from its best guess or as an echo of its own output."""
    request = tl.program_id(0)
    slot = tl.load(slots + request).to(tl.int64)
    newest, count = _output(slot, history, prompt_lengths, total_lengths, ROW)
    ahead = tl.arange(0, LANES)

    # Rank each match by one number, so that the maximum is the latest of the longest.
    ranks = tl.full([BLOCK], MAX_HISTORY - 1, tl.int32)
    box_ages = tl.full([BLOCK], MAX_HISTORY, tl.int32)
    start = 0
    while start < count:
        ages = start + tl.arange(0, BLOCK)
        match, _ = _shared_length(
            newest - 1 - ages, count - 1 - ages, newest, count, keys, values, TABLE
        )
        ranks = tl.maximum(ranks, (match + 1) * MAX_HISTORY - 1 - ages)
        ends_box = (ages < count) & (tl.load(newest - ages, ages < count, 0) == BOX_END)
        box_ages = tl.where(ends_box, tl.minimum(box_ages, ages), box_ages)
        start += BLOCK
    rank = tl.max(ranks, 0)
    echo_match, age = rank // MAX_HISTORY, MAX_HISTORY - 1 - rank % MAX_HISTORY
    echo_ages = age - ahead % (age + 1)
    echo = tl.load(newest - echo_ages, echo_ages < count, 0)

    each = tl.arange(0, GUESSES)
    best = tl.load(found + (request * GUESSES + each) * FIELDS + SCORE)
    lag = tl.minimum(tl.max(best, 0) - best, WORST_LAG)
    lag += MEMORY * tl.load(lags + slot * GUESSES + each)
    guess = tl.argmax(best - PER_LAG * lag, 0)
    tl.debug_barrier()  # Every thread has read the old lags before any writes the new.
    tl.store(lags + slot * GUESSES + each, lag)
    row = found + (request * GUESSES + guess) * FIELDS
    tl.store(cursors + slot, tl.load(row + CURSOR))

    following = tl.minimum(tl.load(row + INDEX).to(tl.int32) + 1 + ahead, GUESS_TOKENS - 1)
    draft = tl.load(tokens + (slot * GUESSES + guess) * GUESS_TOKENS + following)
    before = tl.min(box_ages, 0) + NOTHING - draft
    is_repeated = (draft < NOTHING) & (before < count)
    draft = tl.where(is_repeated, tl.load(newest - before, is_repeated, 0), draft)
    letter_match, token_match = tl.load(row + LETTER_MATCH), tl.load(row + TOKEN_MATCH)
    echo_fits = (echo_match > token_match) & ((letter_match < LETTERS) | (token_match == 0))
    draft = tl.where(echo_fits, echo, tl.where(draft < 0, echo, draft))
    tl.store(drafts + request * WIDTH + ahead, draft.to(tl.int64), ahead < WIDTH)
