"""Choosing draft tokens for a whole batch at once, without waiting for the device.

Each request has a few guesses at its whole output. At every step, each token of each guess is
scored as the place that the output has reached, and what follows the best place is the draft. A
place is matched mainly by its last letters, which survive differences in markup, spacing and
tokenization. Its last tokens then tell the guesses apart, and a box's numbers tell which block
comes next. Where the output's own history matches better, as inside a formula, the draft is an echo
instead: what followed that earlier match.

This is the torch version, for a CPU. `drafter_kernels.py` does the same on a GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_deepseek_ocr.core.drafts import Draft
from vllm_deepseek_ocr.inference.drafts.guesses import GUESSES
from vllm_deepseek_ocr.inference.drafts.index import (
    BOX_TOKENS,
    LETTER_BITS,
    LETTERS,
    LETTERS_MASK,
    MAX_GUESS_TOKENS,
    NO_VALUE,
    NOTHING,
    Column,
    Index,
    Indexer,
)

MAX_HISTORY = 4096  # How many of the output's latest tokens are searched for an echo.
# How many tokens are compared: enough to tell a box's last coordinate from its first.
SUFFIX = 12
# How many tokens are searched for letters: enough to reach back past a block's label and box.
LETTER_WINDOW = 48
SURE_LETTERS = 4  # With this many matching letters, the cursor moves to the place that was found.
# A place scores 1 for each matching letter, and these for matching tokens and for cursor distance.
PER_TOKEN, ANY_TOKEN, PER_DOUBLING_OF_DISTANCE, NO_PLACE = 1.5, 2.0, -0.75, -1e4
# A guess's lag is a decaying sum of how far it has scored behind the best. The lowest wins a tie,
# since a model's habits, such as spacing hyphens, last for a page.
MEMORY, WORST_LAG, PER_LAG = 0.95, 2.0, 0.05
# It scores this for each matching number that is so near the output's. Thus a box finds its block.
PER_NEAR_NUMBER, NEAR = 6.0, 6
# The most places scored at once, which take about 100 MB. vLLM sets no memory aside for them.
_MAX_PLACES = 2**20


# Where a draft comes from. A guess is sure if all its last letters match.
ECHO, GUESS, SURE_GUESS, SOURCES = range(4)


class Proposal(NamedTuple):
    tokens: Tensor  # [request, token]
    sources: Tensor
    matches: Tensor  # How many of the output's last tokens the source has too.


@dataclass(frozen=True)
class Outputs:
    """The token history that vLLM keeps on the device for each slot."""

    tokens: Tensor  # [slot, position], the prompt's and then the output's.
    prompt_lengths: Tensor
    total_lengths: Tensor

    def recent(self, slots: Tensor, longest: int) -> Tensor:
        """Return the output tokens of these slots, newest first, padded with -1."""
        ages = torch.arange(min(max(longest, 1), MAX_HISTORY), device=slots.device)
        positions = self.total_lengths[slots, None] - 1 - ages
        recent = self.tokens[slots[:, None], positions.clamp(0, self.tokens.shape[1] - 1)]
        return recent.masked_fill_(positions < self.prompt_lengths[slots][:, None], NOTHING)


class Drafter:
    def __init__(self, tokenizer: Any, vocab_size: int, slots: int, device: torch.device) -> None:
        self.indexer = indexer = Indexer(tokenizer, vocab_size)
        self.pins_memory = False  # Whether to pin, so that copies need not wait. WSL may forbid it.

        def table(values: Column, of_nothing: int, dtype: torch.dtype) -> Tensor:
            """Return a table indexed by token, with entries for the negative ones at the end."""
            rows = np.append(values, [*[values[indexer.number]] * BOX_TOKENS, of_nothing])
            return torch.tensor(rows, dtype=dtype, device=device)

        self.keys = table(indexer.vocabulary.keys, -1, torch.int32)
        self.codes = table(indexer.vocabulary.codes, 0, torch.int64)
        self.lengths = table(indexer.vocabulary.lengths, 0, torch.int64)
        self.gates = table(indexer.vocabulary.gates, 0, torch.int64)
        self.values = table(indexer.vocabulary.values, NO_VALUE, torch.int16)

        # Each slot's `Index`, and its cursor: how many letters into the text the output has got.
        shape = (slots, GUESSES, MAX_GUESS_TOKENS)
        self.tokens = torch.full(shape, NOTHING, dtype=torch.int32, device=device)
        self.last_letters = torch.zeros(shape, dtype=torch.int64, device=device)
        self.places = torch.zeros(shape, dtype=torch.int16, device=device)
        self.used = torch.zeros(slots, dtype=torch.int32, device=device)
        self._used_on_host = np.zeros(slots, np.int64)
        self.cursors = torch.zeros(slots, device=device)
        self.lags = torch.zeros(slots, GUESSES, device=device)

    def begin(self, slot: int, draft: Draft, prompt: Sequence[int]) -> None:
        """Index a request's draft in this thread, and install it in a slot."""
        self.install(slot, self.indexer.index(draft, prompt))

    def clear(self, slot: int) -> None:
        """Remove a slot's text, so that it drafts from its own output alone."""
        if self._used_on_host[slot]:
            self.tokens[slot].fill_(NOTHING)
            self._set_used(slot, 0)

    def install(self, slot: int, index: Index) -> None:
        stores = self.tokens, self.last_letters, self.places
        arrays = index.tokens, index.last_letters, index.places
        for store, on_host in zip(stores, map(torch.from_numpy, arrays), strict=True):
            store[slot].copy_(
                on_host.pin_memory() if self.pins_memory else on_host, non_blocking=True
            )
        self._set_used(slot, index.used)
        self.cursors[slot].zero_()
        self.lags[slot].zero_()

    def _set_used(self, slot: int, tokens: int) -> None:
        self._used_on_host[slot] = tokens
        self.used[slot].fill_(tokens)

    def propose(
        self, slots: Tensor, slots_on_host: np.ndarray, recent: Tensor, new: Tensor, width: int
    ) -> Proposal:
        """Return `width` draft tokens for each request.

        Args:
            slots: [requests], on the device. `slots_on_host` is the same on the host.
            recent: [requests, any], their outputs newest first, and then -1.
            new: [requests], how many of those tokens the last step added.
        """
        used = int(self._used_on_host[slots_on_host].max())
        step = max(1, _MAX_PLACES // (GUESSES * used + recent.shape[1]))
        parts = zip(slots.split(step), recent.split(step), new.split(step), strict=True)
        proposals = [self._propose(*part, used, width) for part in parts]
        return Proposal(*map(torch.cat, zip(*proposals, strict=True)))

    def _propose(
        self, slots: Tensor, recent: Tensor, new: Tensor, used: int, width: int
    ) -> Proposal:
        recent = F.pad(recent.long(), (0, LETTER_WINDOW), value=NOTHING)
        keys = self.keys[recent]
        ending = keys[:, :SUFFIX].masked_fill(keys[:, :SUFFIX] < 0, -2)
        ahead = torch.arange(width, device=recent.device)

        # Find the latest of the longest matches in the output. If it is nearby, the echo cycles.
        echo_match, age = _shared_length(keys[:, 1:].unfold(1, SUFFIX, 1), ending[:, None]).max(1)
        echo = recent.gather(1, (age[:, None] - ahead) % (age[:, None] + 1)).clamp(min=0)
        if not used:
            return Proposal(echo, torch.full_like(age, ECHO), echo_match)

        guess, index, letter_match, token_match = self._locate(slots, used, recent, ending, new)
        following = index[:, None] + 1 + ahead
        draft = self.tokens[
            slots[:, None], guess[:, None], following.clamp(max=MAX_GUESS_TOKENS - 1)
        ]
        has_box, box_age = (recent == self.indexer.box_end).max(1, keepdim=True)
        as_before = recent.gather(1, box_age + (NOTHING - draft).clamp(min=0))
        draft = torch.where((draft < NOTHING) & has_box, as_before, draft)
        echo_fits = (echo_match > token_match) & ((letter_match < LETTERS) | (token_match == 0))
        return Proposal(
            torch.where(echo_fits[:, None] | (draft < 0), echo, draft),
            torch.where(echo_fits, ECHO, torch.where(letter_match < LETTERS, GUESS, SURE_GUESS)),
            torch.where(echo_fits, echo_match, token_match),
        )

    def _locate(
        self, slots: Tensor, used: int, recent: Tensor, ending: Tensor, new: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the best guess, the best place in it, and how many letters and tokens match."""
        letters, advance = self._letters_of(recent[:, :LETTER_WINDOW], new)
        cursors = self.cursors[slots] + advance
        tokens, places = self.tokens[slots, :, :used], self.places[slots, :, :used].float()

        # The newest letter has the lowest bits, so the lowest differing bit counts the matches.
        differences = (
            self.last_letters[slots, :, :used] ^ letters[:, None, None]
        ) | LETTERS_MASK + 1
        letter_match = (((differences & -differences).float().log2() + 0.5) / LETTER_BITS).floor()
        keys = F.pad(self.keys[tokens].flip(2), (0, SUFFIX - 1), value=-1)
        token_match = _shared_length(keys.unfold(2, SUFFIX, 1), ending[:, None, None]).flip(2)
        scores = letter_match + PER_TOKEN * token_match + ANY_TOKEN * (token_match > 0)
        scores += PER_NEAR_NUMBER * self._near_numbers(tokens, recent, token_match)
        scores += PER_DOUBLING_OF_DISTANCE * ((places - cursors[:, None, None]).abs() + 1).log2()

        best, indices = scores.masked_fill(tokens == NOTHING, NO_PLACE).max(2)
        lag = (best.amax(1, keepdim=True) - best).clamp(max=WORST_LAG)
        self.lags[slots] = lags = MEMORY * self.lags[slots] + lag
        guess = (best - PER_LAG * lags).argmax(1)
        rows = torch.arange(len(slots), device=slots.device)
        at = rows, guess, indices[rows, guess]
        self.cursors[slots] = torch.where(letter_match[at] >= SURE_LETTERS, places[at], cursors)
        return guess, at[2], letter_match[at], token_match[at]

    def _near_numbers(self, tokens: Tensor, recent: Tensor, token_match: Tensor) -> Tensor:
        """Count the numbers, among each place's matching tokens, that are near the output's."""
        values = F.pad(self.values[tokens], (SUFFIX - 1, 0), value=NO_VALUE)
        values = values.unfold(2, tokens.shape[2], 1).flip(2)  # [request, guess, age, place]
        written = self.values[recent[:, None, :SUFFIX, None]]
        is_matched = torch.arange(SUFFIX, device=tokens.device)[:, None] < token_match[:, :, None]
        is_near = is_matched & (written != NO_VALUE) & ((values - written).abs() <= NEAR)
        return is_near.sum(2, dtype=torch.int8)

    def _letters_of(self, recent: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output's last letters, packed, and how many letters its new tokens have."""
        ages = torch.arange(recent.shape[1], device=recent.device)
        gates = self.gates[recent]
        # Find each token's nearest gate at or before it, to skip the letters of labels and boxes.
        gate_ages = torch.where(gates != 0, ages, len(ages) - 1).flip(1).cummin(1).values.flip(1)
        lengths = self.lengths[recent] * (gates.gather(1, gate_ages) <= 0)
        newer = (lengths.cumsum(1) - lengths).clamp(max=LETTERS) * LETTER_BITS
        codes = (self.codes[recent] * (lengths > 0) & (LETTERS_MASK >> newer)) << newer
        return codes.sum(1), (lengths * (ages < new[:, None])).sum(1)


def _shared_length(windows: Tensor, ending: Tensor) -> Tensor:
    """Count the leading values along the last axis that are equal in both tensors."""
    # With that axis first, each operation runs along long rows, which is five times as fast.
    differs = windows.movedim(-1, 0).contiguous() != ending.movedim(-1, 0)
    left = torch.arange(SUFFIX, 0, -1, dtype=torch.int8, device=windows.device)
    return SUFFIX - (differs.view(torch.int8) * left.view(-1, *[1] * (windows.ndim - 1))).amax(0)
