"""Merging a table that runs over pages or columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.roles import MARGIN
from vllm_deepseek_ocr.documents.assembly import column_matching as matching
from vllm_deepseek_ocr.documents.assembly import table_headers as headers
from vllm_deepseek_ocr.documents.assembly.continuations import Vocabulary
from vllm_deepseek_ocr.documents.assembly.cut_rows import append_rows
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, Place, is_at_break
from vllm_deepseek_ocr.documents.assembly.grids import (
    MOST_HEADER_ROWS,
    NUMBER,
    RECENT_ROWS,
    Grid,
    Row,
    Slot,
    Sources,
    filled_columns,
    has_number,
    spans_of,
    to_table,
)

# A table that ends above this share of its page had room for more rows, and so is complete. The
# second applies if no header is repeated, since there is then less evidence that it continues.
_LOW, _VERY_LOW = 0.6, 0.75
_SAME_WIDTH = 0.75  # The least ratio of two parts' widths, which vary with what their cells hold.
_LEAD_IN = 3  # So many blocks before a table may say what its units are.
_ASIDES = ("footnote", *RUNNING)
_UNITS = re.compile(
    r".{0,60}[单單]位 ?[:\uff1a].{1,30}"
    r"|\W*(?:units? ?:|(?:\w+ ){0,2}in (?:thousand|million)s).{0,60}",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:(?:grand )?total|[合总總] ?[计計])\W*", re.IGNORECASE)


class _LongTable:
    def __init__(self, first: Element, before: Sequence[Element]) -> None:
        self._first, self._parts = first, [Grid.of(first)]
        self._guide = self._parts[0]  # The part that shows best where the columns are printed.
        self._units = {one.words for one in before if _UNITS.fullmatch(one.words)}
        self._notes = 0.0  # The share of the page that footnotes take below the last part.

    def passes_note(self, note: Element) -> None:
        place = note.places[0]
        if note.type == "footnote" and place.boxes and place.page == self._parts[-1].place.page:
            self._notes += place.bottom - place.top

    def has_units(self, element: Element) -> bool:
        """Whether a line says again, on a later page, what the table's units are."""
        return element.words in self._units and element.page > self._parts[-1].place.page

    def take(self, element: Element, must_repeat: bool) -> bool:
        """Add a table if it continues this one, and return whether it does."""
        last, place = self._parts[-1], element.places[0]
        if place.page > last.place.page + 1 or not is_at_break(last.place, place):
            return False
        if not (last.rows and (part := Grid.of(element)).rows):
            return False
        repeated = headers.repeated_rows(self._parts[0].rows, part.rows)
        if (must_repeat and not repeated) or not self._had_no_room(part, repeated):
            return False
        parts, guide, rest = self._parts, self._guide, part
        if part.width == guide.width:
            if not (repeated or self._has_same_columns(part)):
                return False
            _doubt_misplaced(part, guide)
            guide = max(guide, part, key=lambda g: (len(g.extents), len(g.rules), len(g.rows)))
        elif sources := _match(part, guide, self._rows_to_match(repeated), bool(repeated)):
            rest = part.rearranged(sources)
        elif sources := self._widening(part, bool(repeated)):
            parts, guide = [one.rearranged(sources) for one in parts], part
        else:
            return False
        if _is_new_table(parts, rest.rows, repeated):
            return False
        self._parts, self._guide, self._notes = parts, guide, 0
        parts.append(rest)
        return True

    def _had_no_room(self, part: Grid, repeated: int) -> bool:
        """Whether the table ends so low that its page or column could not hold the next row."""
        last, place = self._parts[-1].place, part.place
        if repeated and place.page == last.page and last.top <= place.top and last.top >= 1 - _LOW:
            return False
        if not repeated and _is_landscape(last) != _is_landscape(place):
            return False
        # A row is about as high as its longest cell is long.
        lengths = [max(len(slot.words) for slot in row) + 1 for row in part.rows]
        next_row = (place.bottom - place.top) * sum(lengths[repeated:][:1]) / sum(lengths)
        bottom = last.bottom + self._notes
        return bottom >= (_LOW if repeated else _VERY_LOW) or bottom + next_row > 1 - MARGIN

    def _has_same_columns(self, part: Grid) -> bool:
        """Whether a part with as many columns as the table has them where the table does."""
        guide, last = self._guide, self._parts[-1]
        narrow, wide = sorted((last.frame.width, part.frame.width))
        is_under = matching.by_position(part, guide) is not None
        if narrow <= _SAME_WIDTH * wide:
            return is_under
        if _numbered(part.rows[:MOST_HEADER_ROWS]) & _numbered(last.rows[-MOST_HEADER_ROWS:]):
            return True  # Columns may be as wide as each page's cells need.
        rows = (*guide.rows, *part.rows)
        is_plain = all(len(spans_of(row)) == part.width for row in rows)
        is_measured = bool(is_plain and part.extents and guide.extents)
        return is_under or not (is_measured or matching.have_other_rules(part, guide))

    def _rows_to_match(self, repeated: int) -> list[Row]:
        header = self._parts[0].rows[:repeated]
        return [*header[-1:], self._parts[-1].rows[-1]]

    def _widening(self, part: Grid, is_repeated: bool) -> Sources | None:
        """Return the table's columns under those of a part that has more, if none is lost."""
        if part.width < self._guide.width:
            return None
        sources = _match(self._guide, part, part.rows[:1], is_repeated) or ()
        is_whole = all(set(filled_columns(one.rows)) <= set(sources) for one in self._parts)
        return sources if is_whole else None

    def merged(self, vocabulary: Vocabulary) -> Element:
        first, *others = self._parts
        if not others:
            return self._first
        rows, places = [*first.rows], [first.place]
        for part in others:
            repeated, start = headers.repeated_rows(rows, part.rows), len(rows)
            for slot in (slot for row in rows[:repeated] for slot in row):
                slot.is_header = True
            is_cut = append_rows(rows, _body(part.rows, repeated), vocabulary)
            places.append(replace(part.place, start=start - is_cut, starts_in_row=is_cut))
        return replace(self._first, text=tables.to_html(to_table(rows)), places=tuple(places))


def merge_tables(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    """Merge the parts of each table. Notes that stood between them move behind it."""
    merged: list[Element | _LongTable] = []
    table: _LongTable | None = None
    units: list[Element] = []  # Lines since the table's last part, which go if it continues.
    for index, element in enumerate(elements):
        if table and element.type in _ASIDES:
            table.passes_note(element)
            merged.append(element)
        elif table and element.type != "table" and table.has_units(element):
            units.append(element)
        elif table and element.type == "table" and table.take(element, must_repeat=bool(units)):
            units = []
        else:
            before = elements[max(0, index - _LEAD_IN) : index]
            table = _LongTable(element, before) if element.type == "table" else None
            merged += [*units, table or element]
            units = []
    return [
        one.merged(vocabulary) if isinstance(one, _LongTable) else one for one in merged + units
    ]


def _is_landscape(place: Place) -> bool:
    return place.size[0] > place.size[1]


def _numbered(rows: Sequence[Row]) -> set[int]:
    """Return the columns that have a number."""
    return {i for row in rows for i, slot in enumerate(row) if NUMBER.fullmatch(slot.words)}


def _doubt_misplaced(part: Grid, guide: Grid) -> None:
    """Mark the first row's cells that the model has in another column than they are printed in."""
    if sources := matching.by_position(part, guide):
        for column in part.extents:
            part.rows[0][column].is_misplaced |= sources[column] != column


def _match(part: Grid, target: Grid, rows: Sequence[Row], is_repeated: bool) -> Sources | None:
    """Match a part's columns with another's, by the surest evidence that there is.

    `rows` are those of the other that are likeliest to have the same cells as the part's.
    """
    is_framed = matching.have_same_frame(part, target)
    is_alike = is_repeated or (is_framed and not matching.have_other_rules(part, target))
    for row in rows if is_alike and part.width > 1 else ():
        if sources := matching.by_row(part, row):
            return sources
    if sources := matching.by_position(part, target):
        return sources
    is_ruled = bool(part.rules or target.rules)
    has_numbers = all(any(map(has_number, one.rows)) for one in (part, target))
    if is_repeated or (is_alike and is_ruled and has_numbers):
        sources = matching.by_contents(part, target)
    return sources or matching.as_section(part, target)


def _is_new_table(parts: Sequence[Grid], rows: list[Row], repeated: int) -> bool:
    """Whether rows start with a header of their own, or repeat the table's and begin afresh."""
    top, rest = parts[0].rows, _body(rows, repeated)
    if len(parts) == 1 and headers.continues_header(top, rest):
        return False
    if not repeated:
        body = [row for part in parts[-2:] for row in part.rows[part is parts[0] :]][-RECENT_ROWS:]
        return headers.starts_with_header(rows, body) or headers.starts_like(top[0], rows)
    if not rest or len(top) == repeated:
        return False
    has_other_tier = bool(set(rows[repeated - 1]) & set(rows[repeated]))
    old, new = ([row[0].words for row in own] for own in (top[repeated:], rest))
    starts_again = old[:2] == new[:2] and all(old[:2]) and len({*old[:2]}) > 1
    starts_again &= old.count(old[0]) == 1
    ends = [row[0].words for row in parts[-1].rows], new
    are_summed = all(_TOTAL.fullmatch(own[-1]) and own.count(own[-1]) == 1 for own in ends)
    return (has_other_tier and not has_number(rest[0])) or starts_again or are_summed


def _body(rows: list[Row], repeated: int) -> list[Row]:
    """Return a part's rows below its repeated header, none of them marked as a header."""
    blanks = {slot: Slot() for row in rows[:repeated] for slot in row}
    body = [[blanks.get(slot, slot) for slot in row] for row in rows[repeated:]]
    for slot in [slot for row in body if all(one.is_header for one in row) for slot in row]:
        slot.is_header = False
    return body
