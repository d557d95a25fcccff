"""Telling a table's header from its data, which models mark seldom, or on any first row."""

import re
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.text.spans import letters_and_digits
from vllm_deepseek_ocr.documents.assembly.column_matching import are_numbers
from vllm_deepseek_ocr.documents.assembly.continuations import starts_small
from vllm_deepseek_ocr.documents.assembly.elements import SAME_TEXT, similarity
from vllm_deepseek_ocr.documents.assembly.grids import (
    MOST_HEADER_ROWS,
    NUMBER,
    RECENT_ROWS,
    Row,
    cells_of,
    column_texts,
    has_number,
    has_spans,
    spans_of,
)

# Up to so many letters, one that differs makes another header or word, and is no misreading.
_SHORT_HEADER, _SHORT_WORD = 30, 4
# A footnote's mark at the end of a name. After a unit such as "m", a superscript is a power.
_MARK = re.compile(
    r" ?(?:(?<!\b[a-z])(?<!\b[a-z]{2})<sup>[^<]{1,3}</sup>|(?<![*\s])\*|[\u2020\u2021])$"
)
_UNIT = re.compile(r"[$%\xa2-\xa5\u2030\u20a0-\u20c0]")
_SIGN = re.compile(r"(?<!\S)[-+](?=\d)|(?<=\d)[.,](?=\d)")
_YEAR = re.compile(r"(?:19|20)\d\d")
# What may name a column: it has a word, and is not what tables write for a missing number.
_NAME = re.compile(r"(?!(?i:N/?A|None|Nil)$|不[适適]用$|[a-z])(?=.*[^\W\d_]).{2,}", re.DOTALL)


def repeated_rows(table: Sequence[Row], rest: Sequence[Row]) -> int:
    """Count the rows at the top of a table that its rest starts with too."""
    count = 0
    for row, other in zip(table[:MOST_HEADER_ROWS], rest, strict=False):
        # After the first, a row may be data, in which two pages may be alike by chance.
        is_tier = not count or has_spans(table[count - 1])
        if (count and _has_amount(row)) or not _is_same_row(row, other, may_be_misread=is_tier):
            break
        count += 1
    return count


def _is_same_row(one: Row, other: Row, may_be_misread: bool) -> bool:
    first, second = ([slot.words for _, slot in cells_of(row)] for row in (one, other))
    if not all(any(map(_MARK.search, texts)) for texts in (first, second)):
        first, second = ([_MARK.sub("", text) for text in texts] for texts in (first, second))
    if _have_other_signs(first, second):
        return False
    text, again = " ".join(first), " ".join(second)
    is_same = letters_and_digits(text) == letters_and_digits(again) != ""
    return is_same or (may_be_misread and _is_misread(text, again))


def _have_other_signs(*rows: Sequence[str]) -> bool:
    """Whether two rows differ in their currencies, or in their numbers' signs and points."""
    units, other_units = ({*_UNIT.findall("".join(row))} for row in rows)
    signs, other_signs = (
        _SIGN.findall(" ".join(filter(NUMBER.fullmatch, row)).replace("\u2212", "-"))
        for row in rows
    )
    return signs != other_signs or bool(units - other_units and other_units - units)


def _is_misread(text: str, again: str) -> bool:
    """Whether two long texts differ only by a letter in a few long words."""
    if len(letters_and_digits(text)) <= _SHORT_HEADER or similarity(text, again) < SAME_TEXT:
        return False
    words, others = ({*re.findall(r"\w+", one.casefold())} for one in (text, again))
    return all(
        len(word) > _SHORT_WORD and any(Levenshtein.distance(word, x) == 1 for x in theirs - own)
        for own, theirs in ((words, others), (others, words))
        for word in own - theirs
    )


def keep_marks(header: Sequence[Row], again: Sequence[Row]) -> None:
    """Give a header the marks of footnotes that only its repetition has."""
    for row, other in zip(header, again, strict=True):
        for slot, twin in zip(row, other, strict=True):
            if slot.words != twin.words and slot.words == _MARK.sub("", twin.words):
                slot.text = twin.text


def _has_amount(row: Row) -> bool:
    return has_number([slot for slot in row if not _YEAR.fullmatch(slot.words)])


def starts_with_header(rows: Sequence[Row], before: Sequence[Row] = ()) -> bool:
    """Whether the first row has only names where the rows before it, or after it, have numbers.

    It takes two numbers under one name, or one under each of two.
    """
    numbers = 0
    for span, slot in cells_of(rows[0]):
        columns = (column_texts(own, span) for own in (before, rows[1:RECENT_ROWS]))
        texts = [text for own in columns if are_numbers(own) for text in own]
        is_year = _YEAR.fullmatch(slot.words) and not any(map(_YEAR.fullmatch, texts))
        if texts and NUMBER.fullmatch(slot.words) and not is_year:
            return False
        if is_year or (_NAME.fullmatch(slot.words) and slot.words not in texts):
            numbers += len(texts)
    return numbers > 1 and not _has_amount(rows[0][1:])


def starts_like(header: Row, rows: Sequence[Row]) -> bool:
    """Whether rows start with another header, which has at least half of its names from this."""
    names = {slot.words for slot in rows[0]} - {""}
    below = {slot.words for row in rows[1:RECENT_ROWS] for slot in row}
    shared = {a.words for a, b in zip(header, rows[0], strict=True) if a.words == b.words} - below
    return bool(below) and not has_number(rows[0]) and 2 * len(shared & names) >= len(names) > 1


def is_only_header(rows: Sequence[Row]) -> bool:
    """Whether a table has no more than a header. Only cells that span columns make that deeper."""
    if len(rows) > MOST_HEADER_ROWS or any(map(_has_amount, rows)):
        return False
    is_deep = all(map(has_spans, rows[:-1]))
    return is_deep and len({slot for slot in rows[-1] if slot.text}) > 1


def continues_header(header: Sequence[Row], rest: Sequence[Row]) -> bool:
    """Whether a table that has only a header so far goes on with more of it."""
    if not (is_only_header(header) and rest) or _has_amount(rest[0]):
        return False
    last, first = header[-1], rest[0]
    has_gap = any(above.text and not slot.text for above, slot in zip(last, first, strict=True))
    is_tier = len(spans_of(first)) > len(spans_of(last))
    is_unfinished = has_gap or is_tier or any(starts_small(slot.words) for slot in first)
    return (is_tier and has_gap) or (is_unfinished and starts_with_header(rest))
