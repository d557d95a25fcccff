"""Merging a table that runs over pages or columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.roles import ends_sentence
from vllm_deepseek_ocr.core.text.spans import letters_and_digits, without_links
from vllm_deepseek_ocr.core.text.tables import Cell, Table
from vllm_deepseek_ocr.documents.assembly.continuations import (
    ITEM,
    Vocabulary,
    is_cut_off,
    starts_small,
)
from vllm_deepseek_ocr.documents.assembly.elements import (
    SAME_TEXT,
    Element,
    Place,
    is_at_break,
    similarity,
)

# A table that ends above this share of its page had room for more rows, and so is complete. The
# second applies if no header is repeated, since there is then less evidence that it continues.
_LOW, _VERY_LOW = 0.6, 0.75
_SAME_WIDTH = 0.75  # The least ratio of two parts' widths, which vary with what their cells hold.
_MOST_HEADER_ROWS = 4  # Real headers are seldom deeper.
_RECENT_ROWS = 30  # Enough to show what a column holds, and keeps a very long table quick.
_SHORT_HEADER = 30  # Up to so many letters, one that differs is another word, and no misreading.
# A cell of more characters holds running text, which a break can cut. An item needs the second.
_LONG_CELL, _LONG_ITEM = 20, 30
_FEWEST_COLUMNS = 3  # With fewer, it is nothing unusual for a row to have only one cell filled.
_NUMBER = re.compile(r"[^\w]*\d[\d\W]*(?:[a-zA-Z]{1,2})?")


@dataclass
class _LongTable:
    first: Element
    rows: Table
    columns: int
    places: list[Place]

    def takes(self, element: Element, rows: Table) -> bool:
        """Whether a table continues this one."""
        last, place = self.places[-1], element.places[0]
        if _column_count(rows) != self.columns or place.page > last.page + 1:
            return False
        if not is_at_break(last, place) or last.bottom < _LOW:
            return False
        if self._repeated_rows(rows):
            return place.page > last.page or place.top < last.top or last.top < 1 - _LOW
        if last.bottom < _VERY_LOW:
            return False
        widths = [one.box.width / max(1, one.size[0]) for one in (last, place)]
        has_own_header = _starts_with_header(rows, self.rows[1:][-_RECENT_ROWS:])
        return min(widths) > _SAME_WIDTH * max(widths) and not has_own_header

    def add(self, element: Element, rows: Table, vocabulary: Vocabulary) -> None:
        repeated, start = self._repeated_rows(rows), len(self.rows)
        self.rows[:repeated] = [_as_header(row, True) for row in self.rows[:repeated]]
        rows, body = rows[repeated:], self.rows[max(1, repeated, start - _RECENT_ROWS) :]
        if is_split := bool(rows and body and _is_split(body, rows)):
            pairs = zip(self.rows[-1], rows.pop(0), strict=True)
            self.rows[-1], start = [_mended(*pair, vocabulary) for pair in pairs], start - 1
        self.rows += (_as_header(row, False) if tables.is_header(row) else row for row in rows)
        self.places.append(replace(element.places[0], start=start, starts_in_row=is_split))

    def _repeated_rows(self, rows: Table) -> int:
        pairs = zip(self.rows[:_MOST_HEADER_ROWS], rows, strict=False)
        same = [one for one, _ in takewhile(lambda pair: _is_same_row(*pair), pairs)]
        # After the first, a row with numbers is data, which two pages may have in common by chance.
        return len(same[:1]) + len([*takewhile(lambda row: not _has_number(row), same[1:])])

    def merged(self) -> Element:
        if len(self.places) == 1:
            return self.first
        return replace(self.first, text=tables.to_html(self.rows), places=tuple(self.places))


def merge_tables(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    merged: list[Element | _LongTable] = []
    table: _LongTable | None = None
    for element in elements:
        if element.type != "table":
            merged.append(element)
            table = table if element.type == "footnote" else None
        elif (rows := _rows(element)) and table and table.takes(element, rows):
            table.add(element, rows, vocabulary)
        else:
            table = _LongTable(element, rows, _column_count(rows), [*element.places])
            merged.append(table)
    return [one.merged() if isinstance(one, _LongTable) else one for one in merged]


def _rows(element: Element) -> Table:
    """Read a table with no span that reaches below it, where the next page's rows will be."""
    rows = tables.from_html(element.text)
    return [
        [replace(cell, rows=min(cell.rows, len(rows) - index)) for cell in row]
        for index, row in enumerate(rows)
    ]


def _column_count(rows: Table) -> int:
    return tables.column_count(tables.placed(rows))


def _text(cell: Cell) -> str:
    return without_links(cell.text).strip()


def _as_header(row: Sequence[Cell], is_header: bool) -> list[Cell]:
    return [replace(cell, is_header=is_header) for cell in row]


def _has_number(row: Sequence[Cell]) -> bool:
    return any(_NUMBER.fullmatch(_text(cell)) for cell in row)


def _is_same_row(one: Sequence[Cell], other: Sequence[Cell]) -> bool:
    first, second = ("".join(map(_text, row)) for row in (one, other))
    least = SAME_TEXT if len(letters_and_digits(first)) > _SHORT_HEADER else 100
    return similarity(first, second) >= least


def _column(rows: Table, index: int) -> list[str]:
    return [_text(row[index]) for row in rows if index < len(row)]


def _starts_with_header(rows: Table, body: Table) -> bool:
    """Whether the first row has only names where the rows before it, or after it, have numbers."""
    tops = [
        text
        for index, text in enumerate(map(_text, rows[0]))
        for others in (_column(body, index), _column(rows[1:], index))
        if len(others) > 1 and all(map(_NUMBER.fullmatch, others))
    ]
    is_name = re.compile(r"(?!N/?A$|None$)[^\W\d_a-z]\D+").fullmatch
    return any(map(is_name, tops)) and not any(map(_NUMBER.fullmatch, tops))


def _is_split(body: Table, rows: Table) -> bool:
    """Whether the first of `rows` is the rest of the last of `body`."""
    last, first = body[-1], rows[0]
    if [(1, one.columns) for one in last] != [(one.rows, one.columns) for one in first]:
        return False
    ends, starts = list(map(_text, last)), list(map(_text, first))
    if any(all(map(_NUMBER.fullmatch, pair)) for pair in zip(ends, starts, strict=True)):
        return False
    others = [*body, *rows[1:_RECENT_ROWS]]
    leads = _column(others, 0)
    if all(ITEM.match(lead) for lead in leads if lead) and ends[0] and starts[0]:
        return (
            not ITEM.match(starts[0]) and not ends_sentence(ends[0]) and len(ends[0]) > _LONG_ITEM
        )
    # A blank first cell is not enough: the row may share the cell above, or be a total.
    is_leadless = not starts[0] and all(leads)
    is_lone = is_leadless and len(starts) >= _FEWEST_COLUMNS and sum(map(bool, starts)) == 1
    for index, (end, start) in enumerate(zip(ends, starts, strict=True)):
        is_odd = starts_small(start) and not any(map(starts_small, _column(others, index)))
        is_open = end and not ends_sentence(end) and not ITEM.match(start)
        is_long = len(end) > _LONG_CELL or not all(starts)
        if start and is_open and is_long and (is_odd or is_lone or is_cut_off(end)):
            return True
    return False


def _mended(one: Cell, rest: Cell, vocabulary: Vocabulary) -> Cell:
    if not (one.text and rest.text):
        return replace(one, text=one.text or rest.text)
    if ITEM.match(_text(rest)):
        return replace(one, text=f"{one.text}\n{rest.text}")
    return replace(one, text=vocabulary.prepare_join(one.text, _text(rest)) + rest.text)
