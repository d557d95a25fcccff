"""A page's text, made ready for the drafter. This needs no device, so any thread can do it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.drafts.guesses import ANY_NUMBER, GUESSES, choose_style, guesses
from vllm_deepseek_ocr.inference.drafts.vocabulary import (
    LETTER_BITS,
    LETTERS,
    LETTERS_MASK,
    Vocabulary,
)

MAX_GUESS_TOKENS = 6144
# In place of a token: what lies beyond a guess's end, and a coordinate of a box.
NOTHING, A_NUMBER = -1, -2


@dataclass(frozen=True)
class Index:
    """Each array is [guess, token]."""

    tokens: NDArray[np.int32]
    last_letters: NDArray[np.int64]  # Up to and with that token, packed.
    places: NDArray[np.int16]  # How many letters there have been.
    used: int  # The longest guess's tokens.


class Indexer:
    def __init__(self, tokenizer: Any, vocab_size: int) -> None:
        self._tokenizer = tokenizer
        self.vocabulary = Vocabulary.of(tokenizer, vocab_size)
        self.number: int = tokenizer.encode(ANY_NUMBER, add_special_tokens=False)[-1]

    def index(self, text: str, prompt: Sequence[int]) -> Index:
        known = self.vocabulary
        style = choose_style(known.ids, is_grounded=known.ids.get("<|grounding|>") in prompt)
        shape, used = (GUESSES, MAX_GUESS_TOKENS), 0
        tokens = np.full(shape, NOTHING, np.int32)
        last_letters, places = np.zeros(shape, np.int64), np.zeros(shape, np.int16)
        for row, guess in enumerate(guesses(text, style)):
            ids = self._encode(guess)
            is_hidden = _last_not_zero(known.gates[ids]) > 0
            lengths = known.lengths[ids] * ~is_hidden
            tokens[row, : len(ids)] = np.where(is_hidden & (ids == self.number), A_NUMBER, ids)
            last_letters[row, : len(ids)] = _last_letters(known.codes[ids], lengths)
            places[row, : len(ids)] = lengths.cumsum().clip(max=np.iinfo(np.int16).max)
            used = max(used, len(ids))
        return Index(tokens, last_letters, places, used)

    def _encode(self, guess: str) -> NDArray[np.int64]:
        encoded = self._tokenizer.encode(guess, add_special_tokens=False)
        ids = np.array(encoded[:MAX_GUESS_TOKENS], np.int64)
        return ids[ids < len(self.vocabulary.keys)]  # The model may lack some of the tokenizer's.


def _last_not_zero(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """At each position, the nearest value at or before it that is not zero."""
    return np.append(0, values[values != 0])[np.cumsum(values != 0)]


def _last_letters(codes: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    has_letters = lengths > 0
    codes, ends = codes[has_letters], lengths[has_letters].cumsum()
    packed = codes.copy()
    for back in range(1, LETTERS):  # Each of these tokens has a letter, so that many are enough.
        newer = (ends[back:] - ends[:-back]).clip(max=LETTERS) * LETTER_BITS
        packed[back:] |= (codes[:-back] & (LETTERS_MASK >> newer)) << newer
    return np.append(0, packed)[has_letters.cumsum()]
