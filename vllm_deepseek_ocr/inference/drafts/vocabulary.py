"""What the drafter knows about each token."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A place in a text is known by its last letters, packed into one integer, newest lowest.
LETTERS, LETTER_BITS = 10, 6
LETTERS_MASK = (1 << LETTERS * LETTER_BITS) - 1

Column = NDArray[np.int64]  # A value for each token.

_TAG = re.compile(r"<[^\s<>]+>")


@dataclass(frozen=True)
class Vocabulary:
    keys: Column  # The same for tokens that differ in case or spacing, and for all numbers.
    codes: Column  # Its letters and digits, packed.
    lengths: Column  # How many those are.
    gates: Column  # 1 if a label or a box follows, which is not the page's text; -1 at its end.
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
        keys = [names.setdefault(_name(text), len(names)) for text in texts]
        letters = [[] if _TAG.fullmatch(t) else list(filter(str.isalnum, t.lower())) for t in texts]
        columns = keys, map(_packed, letters), map(len, letters), map(_gate, texts)
        key, code, length, gate = (np.fromiter(column, np.int64) for column in columns)
        return cls(key, code, length, gate, ids)


def _name(text: str) -> str:
    text = text.strip().lower()
    return "0" if text.isdigit() else text


def _packed(letters: list[str]) -> int:
    code = 0
    for letter in letters[-LETTERS:]:
        code = code << LETTER_BITS | ord(letter) % (2**LETTER_BITS - 1) + 1
    return code


def _gate(text: str) -> int:
    if text in ("<|ref|>", "loc"):  # The second is from DocTags' <loc_12>, which is several tokens.
        return 1
    is_other_tag = _TAG.fullmatch(text) and not text.startswith("<|")
    return -1 if text == "<|/det|>" or text.startswith(">") or is_other_tag else 0
