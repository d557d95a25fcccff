"""Choosing draft tokens for a whole batch at once, with no wait for the device.

Each request has a few guesses at its whole output. At every step, each token of each guess is
scored as the place that the output has reached, and what follows the best place is the draft.
A place is found by its last letters, which survive any difference in markup, spacing or tokens.
Its last tokens then tell the guesses apart. Where the output's own history fits better, as inside
a formula, that is continued instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_deepseek_ocr.drafts.guesses import ANY_NUMBER, GUESSES, choose_style, guesses
from vllm_deepseek_ocr.drafts.vocabulary import LETTER_BITS, LETTERS, LETTERS_MASK, Vocabulary

MAX_HISTORY = 4096
_MAX_GUESS_TOKENS = 6144
# Long enough to tell a box's last number from its first.
_SUFFIX = 12
# Enough tokens to reach back over a block's head to the letters before it.
_LETTER_WINDOW = 48
_SURE_LETTERS = 4
# A place's score has 1 for each matching letter, and these.
_PER_TOKEN, _ANY_TOKEN, _PER_DOUBLING_OF_DISTANCE = 1.5, 2, -0.75
# A guess that has fitted lately wins a tie: habits such as hyphen spacing last for a page.
_MEMORY, _WORST_LAG, _PER_LAG = 0.95, 2, 0.05
# Places scored at once, in about 100 MB: vLLM sets no memory aside for this.
_MAX_PLACES = 2**20
_NOTHING, _A_NUMBER = -1, -2


class Drafter:
    def __init__(self, tokenizer: Any, vocab_size: int, slots: int, device: torch.device) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary = Vocabulary.of(tokenizer, vocab_size)
        self._number = tokenizer.encode(ANY_NUMBER, add_special_tokens=False)[-1]

        def table(values: list[int], of_nothing: int, dtype: torch.dtype) -> Tensor:
            """Indexed by token, with _A_NUMBER and _NOTHING at the end."""
            rows = [*values, values[self._number], of_nothing]
            return torch.tensor(rows, dtype=dtype, device=device)

        self._keys = table(vocabulary.keys, -1, torch.int32)
        self._codes = table(vocabulary.codes, 0, torch.int64)
        self._lengths = table(vocabulary.lengths, 0, torch.int64)
        self._gates = table(vocabulary.gates, 0, torch.int64)

        shape = (slots, GUESSES, _MAX_GUESS_TOKENS)
        self._tokens = torch.full(shape, _NOTHING, dtype=torch.int32, device=device)
        self._last_letters = torch.zeros(shape, dtype=torch.int64, device=device)
        self._places = torch.zeros(shape, dtype=torch.int16, device=device)  # In letters.
        self._cursors = torch.zeros(slots, device=device)
        self._lags = torch.zeros(slots, GUESSES, device=device)
        self._used = np.zeros(slots, np.int64)

    def begin(self, slot: int, text: str, prompt: Sequence[int]) -> None:
        """Give a slot to a new request. Its text may be empty."""
        ids = self._vocabulary.ids
        style = choose_style(ids, is_grounded=ids.get("<|grounding|>") in prompt)
        rows = [self._indexed(guess) for guess in guesses(text, style)]
        self._used[slot] = used = max(map(len, rows))
        block = np.full((GUESSES, used, 3), (_NOTHING, 0, 0), np.int64)
        for index, row in enumerate(rows):
            block[index, : len(row)] = np.reshape(row, (-1, 3)) if row else 0
        on_host = torch.from_numpy(block)
        on_host = on_host.pin_memory() if self._tokens.is_cuda else on_host
        columns = on_host.to(self._tokens.device, non_blocking=True).unbind(2)
        self._tokens[slot].fill_(_NOTHING)
        for store, column in zip(
            (self._tokens, self._last_letters, self._places), columns, strict=True
        ):
            store[slot, :, :used] = column
        self._cursors[slot].zero_()
        self._lags[slot].zero_()

    def _indexed(self, guess: str) -> list[tuple[int, int, int]]:
        """For each token: its id, the last letters up to it, and how many letters those are."""
        known = self._vocabulary
        rows, letters, place, is_hidden = [], 0, 0, False
        for token in self._tokenizer.encode(guess, add_special_tokens=False)[:_MAX_GUESS_TOKENS]:
            if token >= len(known.keys):  # The tokenizer has it, but the model does not.
                continue
            is_hidden = known.gates[token] > 0 if known.gates[token] else is_hidden
            if not is_hidden:
                letters = (
                    letters << LETTER_BITS * known.lengths[token] | known.codes[token]
                ) & LETTERS_MASK
                place = min(place + known.lengths[token], 2**15 - 1)
            rows.append(
                (_A_NUMBER if is_hidden and token == self._number else token, letters, place)
            )
        return rows

    def propose(
        self, slots: Tensor, slots_here: np.ndarray, recent: Tensor, new: Tensor, width: int
    ) -> Tensor:
        """`width` tokens for each request.

        Args:
            slots: [requests], on the device. `slots_here` is the same on the host.
            recent: [requests, any], their outputs newest first, and then -1.
            new: [requests], how many of those tokens the last step added.
        """
        used = int(self._used[slots_here].max())
        step = max(1, _MAX_PLACES // (GUESSES * used + recent.shape[1]))
        parts = zip(slots.split(step), recent.split(step), new.split(step), strict=True)
        return torch.cat([self._propose(*part, used, width) for part in parts])

    def _propose(self, slots: Tensor, recent: Tensor, new: Tensor, used: int, width: int) -> Tensor:
        recent = F.pad(recent.long(), (0, _LETTER_WINDOW), value=_NOTHING)
        keys = self._keys[recent]
        ending = keys[:, :_SUFFIX].masked_fill(keys[:, :_SUFFIX] < 0, -2)
        ahead = torch.arange(width, device=recent.device)

        # The latest of the longest matches, continued round and round if it is that near.
        echo_match, age = _shared_length(keys[:, 1:].unfold(1, _SUFFIX, 1), ending[:, None]).max(1)
        echo = recent.gather(1, (age[:, None] - ahead) % (age[:, None] + 1)).clamp(min=0)
        if not used:
            return echo

        guess, index, letter_match, token_match = self._locate(slots, used, recent, ending, new)
        following = index[:, None] + 1 + ahead
        draft = self._tokens[
            slots[:, None], guess[:, None], following.clamp(max=_MAX_GUESS_TOKENS - 1)
        ]
        echo_fits = (echo_match > token_match) & ((letter_match < LETTERS) | (token_match == 0))
        # A box's numbers are often those of the box before.
        return torch.where(echo_fits[:, None] | (draft < 0), echo, draft)

    def _locate(
        self, slots: Tensor, used: int, recent: Tensor, ending: Tensor, new: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The best guess and index in it, and how many letters and tokens match there."""
        letters, advance = self._letters_of(recent[:, :_LETTER_WINDOW], new)
        cursors = self._cursors[slots] + advance
        tokens, places = self._tokens[slots, :, :used], self._places[slots, :, :used].float()

        differences = (
            self._last_letters[slots, :, :used] ^ letters[:, None, None]
        ) | LETTERS_MASK + 1
        letter_match = (((differences & -differences).float().log2() + 0.5) / LETTER_BITS).floor()
        keys = F.pad(self._keys[tokens].flip(2), (0, _SUFFIX - 1), value=-1)
        token_match = _shared_length(keys.unfold(2, _SUFFIX, 1), ending[:, None, None]).flip(2)
        scores = letter_match + _PER_TOKEN * token_match + _ANY_TOKEN * (token_match > 0)
        scores += _PER_DOUBLING_OF_DISTANCE * ((places - cursors[:, None, None]).abs() + 1).log2()

        best, indices = scores.masked_fill(tokens == _NOTHING, -1e4).max(2)
        lag = (best.amax(1, keepdim=True) - best).clamp(max=_WORST_LAG)
        self._lags[slots] = lags = _MEMORY * self._lags[slots] + lag
        guess = (best - _PER_LAG * lags).argmax(1)
        rows = torch.arange(len(slots), device=slots.device)
        at = rows, guess, indices[rows, guess]
        self._cursors[slots] = torch.where(letter_match[at] >= _SURE_LETTERS, places[at], cursors)
        return guess, at[2], letter_match[at], token_match[at]

    def _letters_of(self, recent: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """The output's last letters, packed, and how many letters its new tokens have."""
        ages = torch.arange(recent.shape[1], device=recent.device)
        gates = self._gates[recent]
        # For each token, the nearest gate at or before it.
        gate_ages = torch.where(gates != 0, ages, len(ages) - 1).flip(1).cummin(1).values.flip(1)
        lengths = self._lengths[recent] * (gates.gather(1, gate_ages) <= 0)
        newer = (lengths.cumsum(1) - lengths).clamp(max=LETTERS) * LETTER_BITS
        codes = (self._codes[recent] * (lengths > 0) & (LETTERS_MASK >> newer)) << newer
        return codes.sum(1), (lengths * (ages < new[:, None])).sum(1)


def _shared_length(windows: Tensor, ending: Tensor) -> Tensor:
    """How many leading values along the last axis are equal."""
    # With that axis first, each operation runs along long rows, which is five times as fast.
    differs = windows.movedim(-1, 0).contiguous() != ending.movedim(-1, 0)
    left = torch.arange(_SUFFIX, 0, -1, dtype=torch.int8, device=windows.device)
    return _SUFFIX - (differs.view(torch.int8) * left.view(-1, *[1] * (windows.ndim - 1))).amax(0)
