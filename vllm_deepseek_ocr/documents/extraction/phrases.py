"""Finding the same whole words in a text, whatever their case, spaces and punctuation."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from vllm_deepseek_ocr.core.text import numbers
from vllm_deepseek_ocr.core.text.letters import UNSPACED
from vllm_deepseek_ocr.documents.extraction.amounts import CURRENCY_SIGNS, Place, minus_before

# Accents and the vowels of Indian scripts, which Python does not count as letters.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x1E00)) if unicodedata.category(c)[0] == "M")
_GRADE = r"\b[A-DO]{1,3}-(?!\w| \d)"  # As in "A-". After other words, a hyphen says nothing.
_LETTERS = rf"(?:[^\W\d_{UNSPACED}]|[{_MARKS}])+(?:[+#]+(?![\w+#]))?"  # "C++" is not "C".
_WORD = re.compile(rf"(?P<number>{numbers.DIGITS.pattern})|\d+|[{UNSPACED}]|{_GRADE}|{_LETTERS}")
_SIGN = re.compile(rf"[{CURRENCY_SIGNS}%<>≤≥±]")  # If a value has one, so must its print.
_SIGN_REACH = len("$ (")  # How far from the words that sign may be.
_GROUPED_DIGITS = 7  # So many, as of a telephone or an account, may be printed in groups.


class _Word(NamedTuple):
    key: str  # What is compared.
    start: int
    end: int


class Phrases:
    """Searches one text. Its words' keys are joined, so that gaps between words do not count."""

    def __init__(self, text: str, marks: set[str]) -> None:
        self._text, self._marks = text, marks
        self._words = [*_words(text, marks)]
        self._joined = "".join(word.key for word in self._words)
        self._word_at, offset = {0: 0}, 0  # The index of the word at each offset in `_joined`.
        for index, word in enumerate(self._words, 1):
            offset += len(word.key)
            self._word_at[offset] = index

    def places_of(self, phrase: str) -> Iterator[Place]:
        if not (wanted := [*_words(phrase, self._marks)]):  # A sign alone, but not within a word.
            pattern = rf"(?<!\w){re.escape(phrase)}|{re.escape(phrase)}(?!\w)"
            yield from (found.span() for found in re.finditer(pattern, self._text))
            return
        signs = {*_SIGN.findall(phrase)}
        for words in self._runs("".join(word.key for word in wanted)):
            start, end = words[0].start, words[-1].end
            around = self._text[max(0, start - _SIGN_REACH) : end + _SIGN_REACH]
            if all(sign in around for sign in signs) and _have_same_numbers(wanted, words):
                yield start, end

    def _runs(self, key: str) -> Iterator[Sequence[_Word]]:
        """Yield each run of whole words whose keys join to this one."""
        offset = -1
        while (offset := self._joined.find(key, offset + 1)) >= 0:
            if offset in self._word_at and offset + len(key) in self._word_at:
                yield self._words[self._word_at[offset] : self._word_at[offset + len(key)]]


def _words(text: str, marks: set[str]) -> Iterator[_Word]:
    for found in _WORD.finditer(text):
        if digits := found["number"]:
            sign = "-" if minus_before(text, found.start()) else ""
            key = sign + _plain_number(digits, marks)
        else:
            key = found[0].replace("İ", "I").casefold()
        yield _Word(key, *found.span())


def _plain_number(digits: str, marks: set[str]) -> str:
    """Spell a number in one way, if its value is sure: "1.234,50" as "1234.50", "49.00" as "49"."""
    if digits.isdecimal():
        return digits  # Its leading zeros count.
    values = numbers.values_of(digits, marks)
    if len(values) == 1:
        return f"{values.pop():f}".removesuffix(".00")
    return digits.replace(" ", "")


def _have_same_numbers(one: Sequence[_Word], other: Sequence[_Word]) -> bool:
    """Whether the same digits make the same numbers. Those of "1/12" and "11/2" do not."""
    gaps, other_gaps = _gaps_in_digits(one), _gaps_in_digits(other)
    if gaps == other_gaps:
        return True
    is_long = sum(letter.isdigit() for word in one for letter in word.key) >= _GROUPED_DIGITS
    return is_long and (gaps < other_gaps or other_gaps < gaps)


def _gaps_in_digits(words: Sequence[_Word]) -> set[int]:
    """Return the offsets in the joined keys at which one number follows another."""
    gaps, offset = set(), 0
    for word, following in pairwise(words):
        offset += len(word.key)
        if word.key[-1].isdigit() and following.key[0].isdigit():
            gaps.add(offset)
    return gaps
