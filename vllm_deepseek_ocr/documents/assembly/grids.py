"""One page's part of a table, as a grid of cells that knows where its columns are printed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.letters import is_right_to_left
from vllm_deepseek_ocr.core.text.spans import without_links
from vllm_deepseek_ocr.documents.assembly.elements import Element, Place

RECENT_ROWS = 30  # Enough to show what a column holds, and keeps a very long table quick.
MOST_HEADER_ROWS = 4  # Real headers are seldom deeper.
NUMBER = re.compile(r"[^\w]*\d[\d\W]*(?:[a-zA-Z]{1,2})?")
_INK_HEIGHT = 0.9  # Of a line with tall and deep letters, in ems.
_FIRST_LINE = 1.5  # Print that starts more ems below a table's top is not in its first line.


@dataclass(eq=False, slots=True)
class Slot:
    """A cell in a grid. One that spans rows or columns is the same object at each position."""

    text: str = ""
    is_header: bool = False
    room: float | None = None  # The ems that its last line leaves free, if it ends its column.
    is_misplaced: bool = False  # Whether the page shows no print where the model put it.
    is_padding: bool = False  # Whether it only fills up a row to which the model gave too few.

    @property
    def words(self) -> str:
        return without_links(self.text).strip()


Row = list[Slot]
Sources = Sequence[int | None]  # For each column of a new grid, the old column that it shows.


class Extent(NamedTuple):
    """A stretch across a page, in shares of its width."""

    left: float
    right: float

    @classmethod
    def of(cls, box: Box, place: Place) -> "Extent":
        return cls(box.left / max(1, place.size[0]), box.right / max(1, place.size[0]))

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True)
class Grid:
    rows: list[Row]  # All of one length.
    place: Place
    extents: dict[int, Extent]  # Of those columns whose print has been found.
    rules: tuple[float, ...]  # Those between the printed columns, as shares of the page's width.

    @classmethod
    def of(cls, table: Element) -> "Grid":
        rows, place = _slots(tables.from_html(table.text)), table.places[0]
        printed, last_lines = place.columns[::2], place.columns[1::2]
        is_ruled = all(one.right == other.left for one, other in pairwise(printed))
        homes = _homes(rows, printed)
        _note_print(rows, homes, printed, last_lines)
        extents = {column: Extent.of(printed[home], place) for column, home in homes.items()}
        rules = tuple(Extent.of(box, place).left for box in printed[1:] if is_ruled)
        return cls(rows, place, extents, rules)

    @property
    def width(self) -> int:
        return len(self.rows[0]) if self.rows else 0

    @cached_property
    def frame(self) -> Extent:
        return Extent.of(self.place.box, self.place)

    @property
    def is_right_to_left(self) -> bool:
        return is_right_to_left("".join(slot.words for row in self.rows for slot in row))

    def rearranged(self, sources: Sources) -> "Grid":
        """Return the part with other columns, whose print is no longer known."""
        return replace(self, rows=[_rearranged(row, sources) for row in self.rows], extents={})


def _slots(table: tables.Table) -> list[Row]:
    cells = tables.placed(table)
    width = tables.column_count(cells)
    rows = [[Slot(is_padding=True) for _ in range(width)] for _ in table]
    for top, left, cell in cells:
        slot = Slot(cell.text, cell.is_header)
        for row in rows[top : top + cell.rows]:
            row[left : left + cell.columns] = [slot] * cell.columns
    return rows


def _homes(rows: Sequence[Row], printed: Sequence[Box]) -> dict[int, int]:
    """Return each column's index among the printed ones. A model may drop or add empty columns."""
    if rows and len(rows[0]) == len(printed):
        return {column: column for column in range(len(printed))}
    filled, inked = filled_columns(rows), [i for i, box in enumerate(printed) if box.height]
    return dict(zip(filled, inked, strict=True)) if len(filled) == len(inked) else {}


def _note_print(
    rows: Sequence[Row], homes: dict[int, int], printed: Sequence[Box], last_lines: Sequence[Box]
) -> None:
    """Tell the cells how much room their last line leaves, and whether they have any print."""
    if not (homes and (em := max(line.height for line in last_lines) / _INK_HEIGHT)):
        return
    top = min((box.top for box in printed if box.height), default=0)
    ends = [*(box.left for box in printed[1:]), printed[-1].right]
    for index, row in enumerate(rows):
        for span, slot in cells_of(row):
            if len(span) == 1 and (home := homes.get(span.start)) is not None:
                box = printed[home]
                is_low = index == 0 and box.top > top + _FIRST_LINE * em
                slot.is_misplaced |= is_low or not box.height
                if row is rows[-1] and box.height:
                    slot.room = (ends[home] - box.left - last_lines[home].width) / em


def _rearranged(row: Row, sources: Sources) -> Row:
    """A new column is empty, unless it lies within a cell that spans columns."""
    own = {column: row[source] for column, source in enumerate(sources) if source is not None}
    for left, right in pairwise(list(own)):
        if own[left] is own[right]:
            own |= dict.fromkeys(range(left, right), own[left])
    is_header = is_marked(row)
    return [own.get(column) or Slot(is_header=is_header) for column in range(len(sources))]


def cells_of(row: Row) -> list[tuple[range, Slot]]:
    """Return each of a row's cells once, with its columns."""
    cells, start = [], 0
    for slot, positions in groupby(row):
        cells.append((range(start, start := start + len([*positions])), slot))
    return cells


def spans_of(row: Row) -> list[range]:
    return [span for span, _ in cells_of(row)]


def has_spans(row: Row) -> bool:
    """Whether one of a row's cells spans columns."""
    return len(spans_of(row)) < len(row)


def filled_columns(rows: Sequence[Row]) -> list[int]:
    """Return the columns in which a cell with text starts."""
    return sorted({span.start for row in rows for span, slot in cells_of(row) if slot.text})


def column_texts(rows: Sequence[Row], span: range) -> list[str]:
    """Return the texts of the cells that have exactly these columns, leaving out empty ones."""

    def has_span(row: Row) -> bool:
        slot, beside = row[span.start], row[max(0, span.start - 1) : span.stop + 1]
        return row[span[-1]] is slot and beside.count(slot) == len(span)

    slots = dict.fromkeys(row[span.start] for row in rows if has_span(row))
    return [slot.words for slot in slots if slot.words]


def has_number(row: Row) -> bool:
    return any(NUMBER.fullmatch(slot.words) for slot in row)


def is_marked(row: Row) -> bool:
    """Whether all of a row's cells are marked as a header's."""
    return all(slot.is_header or slot.is_padding for slot in row)


def mark_header(rows: Sequence[Row], is_header: bool) -> None:
    for row in rows:
        for slot in row:
            slot.is_header = is_header


def to_table(rows: Sequence[Row]) -> tables.Table:
    """Return a grid's cells. A row without a cell of its own is left out, as HTML would lose it."""
    rows = [row for row, _ in groupby(rows)]
    bottoms = {slot: index + 1 for index, row in enumerate(rows) for slot in row}
    return [
        [
            tables.Cell(slot.text, bottoms.pop(slot) - index, len(span), slot.is_header)
            for span, slot in cells_of(row)
            if slot in bottoms
        ]
        for index, row in enumerate(rows)
    ]
