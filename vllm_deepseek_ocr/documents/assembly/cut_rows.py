"""Mending what a break cuts in a table: a header, a row, a number, or a cell that spans rows."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from itertools import takewhile
from operator import eq

from vllm_deepseek_ocr.core.text.letters import UNSPACED_LETTER, ems
from vllm_deepseek_ocr.core.text.roles import ends_sentence
from vllm_deepseek_ocr.documents.assembly.continuations import (
    ITEM,
    Vocabulary,
    is_cut_off,
    starts_small,
)
from vllm_deepseek_ocr.documents.assembly.grids import (
    NUMBER,
    RECENT_ROWS,
    Row,
    Slot,
    cells_of,
    column_texts,
    has_number,
    is_marked,
    mark_header,
    spans_of,
)
from vllm_deepseek_ocr.documents.assembly.table_headers import continues_header

# A cell of more characters holds running text, which a break can cut. An item needs the second.
_LONG_CELL, _LONG_ITEM = 20, 30
_PADDING, _SPACE = 1.5, 1  # Generous ems for both of a cell's margins, and for a space.
_WIDE = 1.3  # A font, such as a typewriter's, may be so much wider than `ems` takes it to be.
_AFFIX = 2  # Names without capitals are told by so many characters that others start or end with.
_SIGNS = ("-", "\u2212")
# Amounts, with each of the usual marks between thousands and before decimals.
_AMOUNTS = [
    re.compile(
        rf"[^\w.,]*(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|[1-9]\d*|0)(?:{point}(\d+))?[ %)]*"
    )
    for thousands, point in ((",", r"\."), (r"[.\s]", ","), (r"[\s'\u2019]", r"\."))
]
_PLAIN_WORD = re.compile(r"\b[a-z]{4}")  # The short words of a name are in lower case too.
_INSTITUTION = re.compile(r"(?:公司|[银銀]行|集[团團]|基金|中心|大[学學]|[部局院所厅廳会會社])\W?$")


class _Cut(IntEnum):
    """Whether a cell at the foot of a page goes on in the cell at the top of the next."""

    NO = 0  # They are two cells, so their rows are two rows.
    MAYBE = 1  # If their rows are one, they are two lines of one cell.
    BY_PRINT = 2  # The first ends in a full line, and nothing shows that it is whole.
    BY_WORDS = 3  # One of them cannot stand alone.


def append_rows(table: list[Row], rest: list[Row], vocabulary: Vocabulary) -> bool:
    """Add a page's rows to a table. Return whether the first became a part of the table's last."""
    if not rest:
        return False
    _indent_short_rows(table, rest)
    last, first, is_header = table[-1], rest[0], continues_header(table, rest)
    pairs = [(last[span.start], slot) for span, slot in cells_of(first)]
    cuts = []
    if spans_of(last) == spans_of(first):
        cuts = [_Cut.BY_WORDS] * len(pairs) if is_header else _cuts(table, rest)
    if cuts:
        for (end, start), cut in zip(pairs, cuts, strict=True):
            end.text = _mended(end, start, cut, vocabulary)
        ends = {start: end for end, start in pairs}
        rest = [[ends.get(slot, slot) for slot in row] for row in rest[1:]]
    else:
        _extend_spans(table, rest, is_header, vocabulary)
    if is_header:
        mark_header(table if cuts else [*table, rest[0]], True)
    table += rest
    return bool(cuts)


def _group_columns(table: Sequence[Row]) -> int:
    """Count the first columns whose last cells span rows. They name groups of rows."""
    pairs = zip(*table[-2:], strict=True) if len(table) > 1 else ()
    return len([*takewhile(lambda pair: pair[0] is pair[1], pairs)])


def _indent_short_rows(table: Sequence[Row], rest: Sequence[Row]) -> None:
    """Move the first rows to the right if they lack just the cells that name their group."""
    count = _group_columns(table)
    rows = [*takewhile(lambda row: sum(slot.is_padding for slot in row) == count > 0, rest)]
    are_plain = all(row[-count].is_padding and _fits_moved(row, table[-1], count) for row in rows)
    is_whole = not rows or len(rows) == len(rest) or set(rows[-1]).isdisjoint(rest[len(rows)])
    for row in rows if are_plain and is_whole else ():
        row[:] = row[-count:] + row[:-count]


def _fits_moved(row: Row, above: Row, count: int) -> bool:
    """Whether moving a row to the right leaves at least as many of its cells under their like."""
    own, other = ([bool(NUMBER.fullmatch(slot.words)) for slot in one] for one in (row, above))
    return sum(map(eq, own[:-count], other[count:])) >= sum(map(eq, own[:-count], other))


def _extend_spans(
    table: Sequence[Row], rest: Sequence[Row], is_header: bool, vocabulary: Vocabulary
) -> None:
    """Let the cells that span rows, or a header's cells, take in the rest of them."""
    last, first = table[-1], rest[0]
    for span, slot in cells_of(last):
        below, names_group = first[span.start], span.stop <= _group_columns(table)
        is_tall = len(rest) > 1 and rest[1][span.start] is below
        heads_data = slot is table[0][span.start] and has_number(first) and not has_number(last)
        if not (slot.text and (is_header or names_group or is_tall)) or (
            heads_data and not is_header
        ):
            continue
        if names_group and is_cut_off(slot.words) and span in spans_of(first):
            slot.text, below.text = _mended(slot, below, _Cut.BY_WORDS, vocabulary), ""
        rows = [*takewhile(partial(_is_gap, span), rest)]
        if is_header or is_tall:
            rows = [row for row in rows if row[span.start] is below]
        # A cell is taken whole or not at all.
        following = rest[len(rows)][span.start] if len(rows) < len(rest) else None
        for row in (row for row in rows if row[span.start] is not following):
            row[span.start : span.stop] = [slot] * len(span)


def _is_gap(span: range, row: Row) -> bool:
    """Whether a row has text, and an empty cell in exactly these columns."""
    return not row[span.start].text and span in spans_of(row) and any(slot.text for slot in row)


def _cuts(table: Sequence[Row], rest: Sequence[Row]) -> list[_Cut]:
    """Judge each of the cells at a break, or return none if their rows are not one."""
    last, first = table[-1], rest[0]
    recent = table[max(1, len(table) - RECENT_ROWS) : -1]
    others = [row for row in (*recent, *rest[1:RECENT_ROWS]) if not is_marked(row)]
    cells = [(last[span.start], slot, column_texts(others, span)) for span, slot in cells_of(first)]
    cuts = [_cut(end, start, column, first) for end, start, column in cells]
    if last[0].words and first[0].words and ITEM.match(first[0].words):
        return []
    if _is_rest_of_item(*cells[0]):
        cuts[0] = _Cut.BY_WORDS
    # Two numbers are one only if a number is seen to be cut, whatever the words beside them say.
    numbers = [cut for cut, (end, start, _) in zip(cuts, cells, strict=True) if _digits(end, start)]
    are_records = bool(numbers) or _have_own_numbers(last, first)
    if _Cut.NO in cuts or (are_records and _Cut.BY_WORDS not in numbers):
        return []
    is_shown = _Cut.BY_WORDS in cuts or (
        _Cut.BY_PRINT in cuts and _is_scrap(first, [*others, last])
    )
    return cuts if is_shown else []


def _have_own_numbers(last: Row, first: Row) -> bool:
    """Whether each row has a number where the other has a gap, as a debit and a credit do.

    The first column does not count, since a date or a key may stand level with another line.
    """
    pairs = [*zip(last[1:], first[1:], strict=True)]
    above, below = [a for a, b in pairs if not b.text], [b for a, b in pairs if not a.text]
    return has_number(above) and has_number(below)


def _digits(end: Slot, start: Slot) -> bool:
    """Whether both are numbers, or pieces of one."""
    return bool(
        (NUMBER.fullmatch(end.words) or end.words in _SIGNS) and NUMBER.fullmatch(start.words)
    )


def _cut(end: Slot, start: Slot, column: Sequence[str], row: Row) -> _Cut:
    """Judge the two cells of a column. `row` is the one after the break."""
    before, after = end.words, start.words
    if after and start.is_misplaced:
        return _Cut.NO
    if not (before and after):
        return _Cut.MAYBE
    if _digits(end, start):
        return _number_cut(before, after, column)
    is_long, is_full = len(before) > _LONG_CELL, _is_full(end, after)
    if not (ends_sentence(before) or ITEM.match(after)):
        is_odd = starts_small(after) and not any(map(starts_small, [before, *column]))
        has_gaps = not all(slot.text for slot in row)
        is_rest = is_odd and (has_gaps or not _may_be_whole(row))
        if (is_long or has_gaps) and (is_rest or is_cut_off(before)):
            return _Cut.BY_WORDS
        if is_full and not _may_be_two_names(before, after, column):
            return _Cut.BY_PRINT
    return _Cut.MAYBE if is_long or is_full or ITEM.match(after) else _Cut.NO


def _may_be_whole(row: Row) -> bool:
    """Whether only one of a row's cells starts as no name does. "van Dijk" is a name too."""
    texts = [slot.words for _, slot in cells_of(row)]
    return sum(bool(starts_small(text) or ITEM.match(text)) for text in texts) == 1 < len(texts)


def _is_full(end: Slot, after: str) -> bool:
    """Whether a cell's last line is known to have had no room for the word that comes next."""
    word = 1 if UNSPACED_LETTER.match(after) else _SPACE + _WIDE * ems(after.split()[0])
    return end.room is not None and end.room < _PADDING + word


def _may_be_two_names(before: str, after: str, column: Sequence[str]) -> bool:
    if after[0].isupper() or after.endswith((":", "\uff1a")) or NUMBER.fullmatch(after):
        return True
    if not UNSPACED_LETTER.match(after):
        return before in column or after in column
    ends_alike = any(text.endswith(before[-_AFFIX:]) for text in (after, *column))
    starts_alike = any(text[:_AFFIX] == after[:_AFFIX] for text in (before, *column))
    return ends_alike or starts_alike or bool(_INSTITUTION.search(before[-_LONG_CELL:]))


def _is_scrap(row: Row, others: Sequence[Row]) -> bool:
    """Whether a row has no number, and either gaps that no other has or only single characters."""
    gaps, *usual = ([not slot.text for slot in one] for one in (row, *others))
    is_odd = gaps not in usual or all(len(slot.words) <= 1 for slot in row)
    return any(gaps) and is_odd and not has_number(row)


def _is_rest_of_item(end: Slot, start: Slot, column: Sequence[str]) -> bool:
    """Whether running text without a number follows an unfinished item, in a column of items."""
    before, after = end.words, start.words
    is_open = len(before) > _LONG_ITEM and not ends_sentence(before)
    is_prose = starts_small(after) or (len(after) > _LONG_ITEM and _PLAIN_WORD.search(after))
    is_rest = is_open and is_prose and not start.is_misplaced
    return bool(is_rest) and all(map(ITEM.match, [before, *column]))


def _number_cut(before: str, after: str, column: Sequence[str]) -> _Cut:
    """Two numbers are one if together they are written as their column's are, and apart are not."""
    numbers, whole = [*filter(NUMBER.fullmatch, column)], before + after
    if re.search(r"\d[-/]$", before) and any(len(one) == len(whole) for one in numbers):
        return _Cut.BY_WORDS  # A date.
    cuts = []
    for amount in (one for one in _AMOUNTS if all(map(one.fullmatch, numbers))):
        usual = {_decimals(amount, number) for number in numbers}
        first, second, both = (_decimals(amount, text) for text in (before, after, whole))
        is_broken = None in (first, second)
        if both is not None and both in (usual or {both}):
            is_short = len(numbers) > 1 and usual == {both} and both not in (first, second)
            is_sure = (is_broken or is_short) and not (whole.isdigit() or before in _SIGNS)
            cuts.append(_Cut.BY_WORDS if is_sure else _Cut.MAYBE)
        elif not is_broken:
            cuts.append(_Cut.NO)
    return min(cuts, default=_Cut.NO)


def _decimals(amount: re.Pattern[str], text: str) -> int | None:
    return len(found[1] or "") if (found := amount.fullmatch(text)) else None


def _mended(end: Slot, start: Slot, cut: _Cut, vocabulary: Vocabulary) -> str:
    if not (end.text and start.text) or _digits(end, start):
        return end.text + start.text
    if cut == _Cut.MAYBE:
        return f"{end.text}\n{start.text}"
    return vocabulary.prepare_join(end.text, start.words) + start.text
