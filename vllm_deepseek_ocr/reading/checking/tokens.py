"""The units in which two texts are compared: words, numbers and CJK characters."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from vllm_deepseek_ocr.core.words import UNSPACED

_LETTER = rf"[^\W\d_{UNSPACED}]"
_TOKEN = re.compile(
    rf"([A-Za-z]++(?![\x80-\U0010ffff])|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*)*"
    r"|\d+(?:[.,]\d+)*"
    r"|[^\W_])"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ACCENT, _STROKED = re.compile("[\u0300-\u036f]"), str.maketrans("łøđ", "lod")
_PLAIN_MARKS = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u02bc\u201c\u201d\u2044",
    "------'''\"\"/",
    "\u0640",
)


class Tokens:
    """`keys` are equal for tokens that differ only in case or typography."""

    def __init__(self, text: str, part_starts: Sequence[int]) -> None:
        """The text is in parts, such as cells or printed words, which own their tokens."""
        pieces = _TOKEN.split(text)
        ends = [*accumulate(map(len, pieces))]
        self.starts, self.ends = ends[:-1:2], ends[1::2]
        self.keys = [token.lower() if token.isascii() else folded(token) for token in pieces[1::2]]
        starts = np.array(self.starts, np.int64)
        self._firsts = [*np.searchsorted(starts, part_starts).tolist(), len(starts)]
        self.owners = np.repeat(np.arange(len(part_starts)), np.diff(self._firsts)).tolist()

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, part: int) -> range:
        return range(self._firsts[part], self._firsts[part + 1])


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS)


def letter_by_letter(text: str) -> str:
    """Folded, but of the same length."""
    return text.lower() if text.isascii() else "".join(folded(c)[:1] or c for c in text)


def without_accents(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_STROKED)


def word_count(text: str) -> float:
    """Two CJK characters count as one."""
    words = _UNSPACED.sub(" ", text).split()
    unspaced = sum(map(str.isalnum, _UNSPACED.findall(text)))
    return sum(any(map(str.isalnum, word)) for word in words) + unspaced / 2


def printed_length(text: str) -> int:
    """In widths of a Latin letter."""
    letters = [letter for letter in text if letter.isalnum()]
    if text.isascii():
        return len(letters)
    return sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in letters)
