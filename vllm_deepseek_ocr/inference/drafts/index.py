"""Indexing a page's text for the drafter. This needs no device, so any thread can do it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.drafts import MOST_COORDINATE, Draft
from vllm_deepseek_ocr.inference.drafts.guesses import ANY_NUMBER, GUESSES, choose_style, guesses

# A place in a text is identified by its last letters, packed into one integer, newest lowest.
LETTERS, LETTER_BITS = 10, 6
LETTERS_MASK = (1 << LETTERS * LETTER_BITS) - 1
Column = NDArray[np.int64]  # A value for each token.
_BOX_END = "<|/det|>"
_TAG = re.compile(r"<[^\s<>]+>")
_COORDINATE = re.compile("[1-9][0-9]{0,2}")
# Kinds of token, which drafts get right at different rates. One more kind holds all the rest.
_KINDS = re.compile(
    r"""( [ ] [^\W\d]{2,} )  # A word.
    | ( [^\W\d]{2,} )  # The rest of a word.
    | ( [ ]? [^\W\d] )  # One letter.
    | ( \d+ ) | ( [ ] ) | ( \s*\n\s* ) | ( [,.] )
    | ( <\| .* ) | ( \[\[ | \]\] )  # The marks around a label or a box.
    | ( .* [<>] .* )  # Part of a tag.
    | ( .* [\\{}^_] .* )  # Part of a formula.
    | ( .* - .* )""",
    re.VERBOSE | re.DOTALL,
)
KINDS = _KINDS.groups + 1
MAX_GUESS_TOKENS = 6144
NOTHING = -1  # The token that lies beyond a guess's end.
# A coordinate that repeats the last box's is NOTHING - n, where its box ends n tokens later.
BOX_TOKENS = 12
NO_VALUE = -1000  # The value of a token that is not a number.


@dataclass(frozen=True)
class Vocabulary:
    """What the drafter needs to know about each token of a tokenizer."""

    keys: Column  # The same for tokens that differ in case or spacing, and for all numbers.
    codes: Column  # The token's letters and digits, packed.
    lengths: Column  # The number of those letters and digits.
    gates: Column  # 1 opens a label or box, whose letters are not page text; -1 closes one; else 0.
    values: Column  # The number that it spells, if that could be a coordinate.
    kinds: Column
    ids: dict[str, int]

    @classmethod
    def of(cls, tokenizer: Any, size: int) -> "Vocabulary":
        ids = tokenizer.get_vocab()
        known = set(ids.values())
        texts = [
            tokenizer.decode([token], skip_special_tokens=False) if token in known else ""
            for token in range(size)
        ]
        names: dict[str, int] = {}
        keys = [names.setdefault(_comparison_key(text), len(names)) for text in texts]
        letters = [[] if _TAG.fullmatch(t) else list(filter(str.isalnum, t.lower())) for t in texts]
        columns = keys, map(_pack_letters, letters), map(len, letters), map(_gate, texts)
        key, code, length, gate = (np.fromiter(column, np.int64) for column in columns)
        values = [int(text) if _COORDINATE.fullmatch(text) else NO_VALUE for text in texts]
        kinds = [found.lastindex if found else 0 for found in map(_KINDS.fullmatch, texts)]
        return cls(key, code, length, gate, np.array(values), np.array(kinds), ids)


def _comparison_key(text: str) -> str:
    text = text.strip().lower()
    return "0" if text.isdigit() else text


def _pack_letters(letters: list[str]) -> int:
    code = 0
    for letter in letters[-LETTERS:]:
        code = code << LETTER_BITS | ord(letter) % (2**LETTER_BITS - 1) + 1
    return code


def _gate(text: str) -> int:
    if text in ("<|ref|>", "loc"):  # "loc" is from DocTags' <loc_12>, which is several tokens.
        return 1
    is_other_tag = _TAG.fullmatch(text) and not text.startswith("<|")
    return -1 if text == _BOX_END or text.startswith(">") or is_other_tag else 0


@dataclass(frozen=True)
class Index:
    """The tokenized guesses for one page. Each array is [guess, token]."""

    tokens: NDArray[np.int32]
    last_letters: NDArray[np.int64]  # The last letters up to and including the token, packed.
    places: NDArray[np.int16]  # The number of letters up to and including the token.
    used: int  # The number of tokens in the longest guess.


class Indexer:
    def __init__(self, tokenizer: Any, vocab_size: int) -> None:
        self._tokenizer = tokenizer
        self.vocabulary = Vocabulary.of(tokenizer, vocab_size)
        self.number: int = tokenizer.encode(ANY_NUMBER, add_special_tokens=False)[-1]
        # The last box's coordinates can be found from its end only if each is one token.
        is_whole = self.vocabulary.values.max() == MOST_COORDINATE
        self.box_end = self.vocabulary.ids.get(_BOX_END, NOTHING) if is_whole else NOTHING

    def index(self, draft: Draft, prompt: Sequence[int]) -> Index:
        known = self.vocabulary
        style = choose_style(known.ids, is_grounded=known.ids.get("<|grounding|>") in prompt)
        shape, used = (GUESSES, MAX_GUESS_TOKENS), 0
        tokens = np.full(shape, NOTHING, np.int32)
        last_letters, places = np.zeros(shape, np.int64), np.zeros(shape, np.int16)
        for row, guess in enumerate(guesses(draft.text, draft.blocks(), style)):
            ids = self._encode(guess)
            is_hidden = _last_not_zero(known.gates[ids]) > 0
            lengths = known.lengths[ids] * ~is_hidden
            repeated = NOTHING - _distance_to(known.gates[ids] < 0).clip(1, BOX_TOKENS)
            tokens[row, : len(ids)] = np.where(is_hidden & (ids == self.number), repeated, ids)
            last_letters[row, : len(ids)] = _last_letters(known.codes[ids], lengths)
            places[row, : len(ids)] = lengths.cumsum().clip(max=np.iinfo(np.int16).max)
            used = max(used, len(ids))
        return Index(tokens, last_letters, places, used)

    def _encode(self, guess: str) -> NDArray[np.int64]:
        encoded = self._tokenizer.encode(guess, add_special_tokens=False)
        ids = np.array(encoded[:MAX_GUESS_TOKENS], np.int64)
        return ids[ids < len(self.vocabulary.keys)]  # The tokenizer may have extra tokens.


def _last_not_zero(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each position, the nearest nonzero value at or before it."""
    return np.append(0, values[values != 0])[np.cumsum(values != 0)]


def _distance_to(is_marked: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return, for each position, how far ahead the next marked one is, or else the end."""
    positions, marks = np.arange(len(is_marked)), np.flatnonzero(np.append(is_marked, True))
    return marks[marks.searchsorted(positions)] - positions


def _last_letters(codes: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    has_letters = lengths > 0
    codes, ends = codes[has_letters], lengths[has_letters].cumsum()
    packed = codes.copy()
    for back in range(1, LETTERS):  # Every token left has a letter, so this goes far enough.
        newer = (ends[back:] - ends[:-back]).clip(max=LETTERS) * LETTER_BITS
        packed[back:] |= (codes[:-back] & (LETTERS_MASK >> newer)) << newer
    return np.append(0, packed)[has_letters.cumsum()]
