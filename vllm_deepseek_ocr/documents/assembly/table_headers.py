"""Telling a table's header from its data, which models mark seldom, or on any first row."""

import re
from collections.abc import Sequence
from itertools import takewhile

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
    spans_of,
)

_SHORT_HEADER = 30  # Up to so many letters, one that differs is another word, and no misreading.
_YEAR = re.compile(r"(?:19|20)\d\d")
# What may name a column: it has a word, and is not what tables write for a missing number.
_NAME = re.compile(r"(?!(?i:N/?A|None|Nil)$|不[适適]用$|[a-z])(?=.*[^\W\d_]).{2,}", re.DOTALL)


def repeated_rows(table: Sequence[Row], rest: Sequence[Row]) -> int:
    """Count the rows at the top of a table that its rest starts with too."""
    pairs = zip(table[:MOST_HEADER_ROWS], rest, strict=False)
    same = [one for one, _ in takewhile(lambda pair: _is_same_row(*pair), pairs)]
    # After the first, a row with amounts is data, which two pages may have in common by chance.
    return len(same[:1]) + len([*takewhile(lambda row: not _has_amount(row), same[1:])])


def _is_same_row(one: Row, other: Row) -> bool:
    first, second = ("".join(slot.words for _, slot in cells_of(row)) for row in (one, other))
    least = SAME_TEXT if len(letters_and_digits(first)) > _SHORT_HEADER else 100
    return similarity(first, second) >= least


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
    is_deep = all(len(spans_of(row)) < len(row) for row in rows[:-1])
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
