"""Merging a table that runs over pages or columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.roles import MARGIN, ends_sentence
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
    has_spans,
    is_marked,
    mark_header,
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
_TOTAL = re.compile(
    r"(?:(?:grand |invoice )?totale?(?: amount)?(?: due| payable| to pay)?|(?:amount|balance) due"
    r"|closing balance|(?:gesamt)?summe|gesamt(?:betrag)?|[合总總] ?[计計])\W*",
    re.IGNORECASE,
)


class _LongTable:
    def __init__(self, first: Element, grid: Grid, before: Sequence[Element]) -> None:
        self._first, self._parts = first, [grid]
        self._guide = grid  # The part that shows best where the columns are printed.
        self._units = {one.words for one in before if _UNITS.fullmatch(one.words)}

    def may_pass(self, element: Element) -> bool:
        """Whether something that is no table may stand between this one and its rest."""
        place, page = element.places[0], self._parts[-1].place.page
        is_in_margin = place.bottom < MARGIN if place.page > page else place.top > 1 - MARGIN
        return element.type in _ASIDES or is_in_margin or self.repeats_units(element)

    def repeats_units(self, element: Element) -> bool:
        return element.words in self._units and element.page > self._first.page

    def take(self, part: Grid, between: Sequence[Element], may_repeat: bool) -> bool:
        """Add a table if it continues this one, and return whether it does."""
        last = self._parts[-1]
        if not (last.rows and part.rows and _follows(last.place, part.place)):
            return False
        repeated = headers.repeated_rows(self._parts[0].rows, part.rows)
        # Units come with a header. Any other line may be a title, unless no header follows it.
        lines = [one for one in between if one.type not in _ASIDES]
        if repeated and not (may_repeat and all(map(self.repeats_units, lines))):
            return False
        if not repeated and not all(_stands_apart(one, last.place, part.place) for one in lines):
            return False
        if not _had_no_room(last.place, part, repeated, between):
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
        if _is_new_table(parts, rest.rows, repeated, is_narrower=part.width < guide.width):
            return False
        self._parts, self._guide = parts, guide
        parts.append(rest)
        return True

    def _has_same_columns(self, part: Grid) -> bool:
        """Whether a part with as many columns as the table has them where the table does."""
        guide, last = self._guide, self._parts[-1]
        narrow, wide = sorted((last.frame.width, part.frame.width))
        is_under = matching.by_position(part, guide) is not None
        if narrow <= _SAME_WIDTH * wide:
            return is_under
        shared = _numbered(part.rows[:MOST_HEADER_ROWS]) & _numbered(last.rows[-MOST_HEADER_ROWS:])
        if shared or (has_number(part.rows[0]) and headers.is_only_header(last.rows)):
            return True  # Columns may be as wide as each page's cells need.
        is_plain = not any(map(has_spans, (*guide.rows, *part.rows)))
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
            rest = _body(part.rows, repeated)
            headers.keep_marks(rows[:repeated], part.rows[:repeated])
            mark_header(rows[:repeated], True)
            mark_header([*filter(is_marked, rest)], False)
            is_cut = append_rows(rows, rest, vocabulary)
            places.append(replace(part.place, start=start - is_cut, starts_in_row=is_cut))
        return replace(self._first, text=tables.to_html(to_table(rows)), places=tuple(places))


def merge_tables(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    """Merge the parts of each table. What stood between them moves behind it."""
    grids = {index: Grid.of(one) for index, one in enumerate(elements) if one.type == "table"}
    stacked = _stacked(grids)
    merged: list[Element | _LongTable] = []
    table: _LongTable | None = None
    last = -1  # The index of the table's last part.
    for index, element in enumerate(elements):
        if index not in grids:
            merged.append(element)
            table = table if table and table.may_pass(element) else None
            continue
        between = elements[last + 1 : index]
        if table and table.take(grids[index], between, stacked.isdisjoint((last, index))):
            kept = [one for one in between if not table.repeats_units(one)]
            merged[len(merged) - len(between) :] = kept
        else:
            table = _LongTable(element, grids[index], between[-_LEAD_IN:])
            merged.append(table)
        last = index
    return [one.merged(vocabulary) if isinstance(one, _LongTable) else one for one in merged]


def _stacked(grids: Mapping[int, Grid]) -> set[int]:
    """Return the tables that stand right above or below another with their header.

    Among those, a header at the top of a page is a new table's as well.
    """
    pairs = [(index, index + 1) for index in grids if index + 1 in grids]
    return {
        index
        for upper, lower in pairs
        if not is_at_break(grids[upper].place, grids[lower].place)
        and headers.repeated_rows(grids[upper].rows, grids[lower].rows)
        for index in (upper, lower)
    }


def _follows(last: Place, place: Place) -> bool:
    """Whether a table is at the top of the page or column after another's."""
    if place.page == last.page:
        return is_at_break(last, place)
    return place.page == last.page + 1 and place.top < 1 - _LOW


def _stands_apart(line: Element, last: Place, place: Place) -> bool:
    """Whether a text in a margin is set off from the tables, as a running header or footer is."""
    own = line.places[0]
    gap = place.top - own.bottom if own.page > last.page else own.top - last.bottom
    is_label = line.type == "text" and not (
        ends_sentence(line.words) or line.words.endswith((":", "\uff1a"))
    )
    return is_label and gap > own.bottom - own.top


def _had_no_room(last: Place, part: Grid, repeated: int, between: Sequence[Element]) -> bool:
    """Whether a table ends so low that its page or column could not hold the next row."""
    place = part.place
    if repeated and place.page == last.page and place.top >= last.top >= 1 - _LOW:
        return False
    if not repeated and _is_landscape(last) != _is_landscape(place):
        return False
    notes = (one.places[0] for one in between if one.type == "footnote" and one.boxes)
    bottom = last.bottom + sum(note.bottom - note.top for note in notes if note.page == last.page)
    # A row is about as high as its longest cell is long.
    lengths = [max(len(slot.words) for slot in row) + 1 for row in part.rows]
    next_row = (place.bottom - place.top) * sum(lengths[repeated:][:1]) / sum(lengths)
    return bottom >= (_LOW if repeated else _VERY_LOW) or bottom + next_row > 1 - MARGIN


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
    # A model may start a right-to-left row from either side, so there the print cannot tell.
    may_be_mirrored = part.width > 1 and (part.is_right_to_left or target.is_right_to_left)
    sources = None if may_be_mirrored else matching.by_position(part, target)
    for row in rows if is_alike and part.width > 1 else ():
        # Print shows where a short text starts, and a like row also how far its cell reaches.
        spans = matching.by_row(part, row)
        if spans and all(a in (None, b) for a, b in zip(sources or spans, spans, strict=True)):
            return spans
    if sources:
        return sources
    is_ruled = bool(part.rules or target.rules)
    has_numbers = all(any(map(has_number, one.rows)) for one in (part, target))
    if is_repeated or (is_alike and is_ruled and has_numbers):
        sources = matching.by_contents(part, target)
    return sources or matching.as_section(part, target)


def _is_new_table(parts: Sequence[Grid], rows: list[Row], repeated: int, is_narrower: bool) -> bool:
    """Whether rows start with a header of their own, or begin afresh under the table's.

    If they have fewer columns, words under the table's numbers may be a note that spans them.
    """
    top, rest = parts[0].rows, _body(rows, repeated)
    if not rest or (len(parts) == 1 and headers.continues_header(top, rest)):
        return False
    old, new = ([row[0].words for row in own] for own in (top[repeated:], rest))
    if old[:2] == new[:2] and len({*old[:2]} - {""}) > 1 and old.count(old[0]) == 1:
        return True  # Its rows have the names that the table's first rows have.
    if not repeated:
        is_first = len(parts) == 1 and headers.is_only_header(top)
        has_fewer = 1 < len(spans_of(rows[0])) < len(spans_of(top[-1]))
        if is_first and has_fewer and not has_number(rows[0]):
            return True  # A table's first row of data has a cell under each name.
        body = [row for part in parts[-2:] for row in part.rows[part is parts[0] :]][-RECENT_ROWS:]
        is_header = headers.starts_with_header(rows, () if is_narrower else body)
        return is_header or headers.starts_like(top[0], rows)
    has_other_tier = bool(old and set(rows[repeated - 1]) & set(rows[repeated]))
    are_summed = _ends_in_total(parts[-1].rows) and _ends_in_total(rest)
    return (has_other_tier and not has_number(rest[0])) or are_summed


def _ends_in_total(rows: Sequence[Row]) -> bool:
    """Whether the last row is a total, and the only one of its name."""
    names = [next((slot.words for slot in row if slot.words), "") for row in rows]
    return bool(_TOTAL.fullmatch(names[-1])) and names.count(names[-1]) == 1


def _body(rows: list[Row], repeated: int) -> list[Row]:
    """Return a part's rows below its repeated header. Cells that reach down from it are emptied."""
    blanks = {slot: Slot() for row in rows[:repeated] for slot in row}
    return [[blanks.get(slot, slot) for slot in row] for row in rows[repeated:]]
