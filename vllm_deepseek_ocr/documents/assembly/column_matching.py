"""Which columns of one part of a table lie under which columns of another.

A model reads each page alone, so it gives a part only the columns that this part shows. One that is
empty there, or that lies within cells that span columns, is often missing.
"""

from collections.abc import Sequence
from itertools import pairwise, product

from vllm_deepseek_ocr.documents.assembly.grids import (
    MOST_HEADER_ROWS,
    NUMBER,
    RECENT_ROWS,
    Extent,
    Grid,
    Row,
    Sources,
    column_texts,
    filled_columns,
    has_number,
    spans_of,
)

_SLACK = 0.008  # Edges this close together are one, as a share of the page's width.
_MARGIN = 0.016  # The most between a cell's rule and its text, likewise.
_SAME_FRAME = 0.94  # The least ratio of the widths of one frame, as two boxes give them.
_FORM_ROWS = 3  # A table with so many kinds of row is a form, whose sections have own columns.


def have_same_frame(one: Grid, other: Grid) -> bool:
    narrow, wide = sorted((one.frame.width, other.frame.width))
    return bool(one.place.boxes and other.place.boxes) and narrow > _SAME_FRAME * wide


def have_other_rules(one: Grid, other: Grid) -> bool:
    """Whether both are ruled, and half of the rules of the one with fewer are not the other's."""
    few, many = sorted((one, other), key=lambda grid: len(grid.rules))
    shared = (
        sum(any(abs(own + shift - rule) < _SLACK for rule in many.rules) for own in few.rules)
        for shift in _shifts(few, many)
    )
    return bool(few.rules) and 2 * max(shared) <= len(few.rules)


def _shifts(part: Grid, target: Grid) -> list[float]:
    """Return how far a part may have to move to lie under another, since margins may differ."""
    own, other = part.frame, target.frame
    edges = [other.left - own.left, other.right - own.right]
    return [other.middle - own.middle, 0, *edges] if have_same_frame(part, target) else [0, *edges]


def by_position(part: Grid, target: Grid) -> Sources | None:
    """Put each of a part's columns under those that it is printed under, if no two share one."""
    is_framed = have_same_frame(part, target)
    if not (part.extents and target.extents):
        return None
    if part.width == 1:  # One cell is as wide as its frame, and lies under anything.
        return [0] * target.width if is_framed and target.rules else None
    # Any short text lies under some column, so words without rules must be flush with theirs too.
    is_sure = (part.rules and target.rules) or has_number([*part.rows[0], *target.rows[0]])
    margin = _MARGIN if bool(part.rules) != bool(target.rules) else _SLACK
    numbered = [c for c in part.extents if has_number([row[c] for row in part.rows])]
    for shift in _shifts(part, target):
        own = {c: Extent(left + shift, right + shift) for c, (left, right) in part.extents.items()}
        spans = {column: _under(extent, target) for column, extent in own.items()}
        if not all(spans.values()) or any(a.stop > b.start for a, b in pairwise(spans.values())):
            continue
        if not part.rules and any(len(spans[column]) > 1 for column in numbered):
            continue  # A number seldom spans columns, so the print has been mismeasured.
        if not part.rules:
            _widen_centred(spans, {c: own[c] for c in own if c not in numbered}, target)
        are_flush = (_is_flush(own[c], _extent(target, span), margin) for c, span in spans.items())
        if (is_framed and is_sure) or all(are_flush):
            sources = {under: column for column, span in spans.items() for under in span}
            return [sources.get(column) for column in range(target.width)]
    return None


def _under(extent: Extent, target: Grid) -> range:
    """Return the columns that a stretch reaches into, or else the nearest, unless rules say no."""
    overlaps = {
        column: min(right, extent.right) - max(left, extent.left)
        for column, (left, right) in target.extents.items()
    }
    if found := [column for column, overlap in overlaps.items() if overlap > _SLACK]:
        return range(found[0], found[-1] + 1)
    nearest = max(overlaps, key=overlaps.__getitem__)
    return range(nearest, nearest + (overlaps[nearest] > 0 or not target.rules))


def _extent(grid: Grid, span: range) -> Extent:
    return Extent(grid.extents[span[0]].left, grid.extents[span[-1]].right)


def _is_flush(one: Extent, other: Extent, margin: float) -> bool:
    is_at_edge = min(abs(one.left - other.left), abs(one.right - other.right)) < margin
    return is_at_edge or abs(one.middle - other.middle) < _SLACK


def _widen_centred(spans: dict[int, range], extents: dict[int, Extent], target: Grid) -> None:
    """Give each column of words all the free columns that it is centred over, as a heading is."""
    free_from, limits = 0, [*(span.start for span in spans.values()), target.width][1:]
    for (column, span), limit in zip([*spans.items()], limits, strict=True):
        if column in extents:
            ends = product(range(free_from, span.start + 1), range(span[-1], limit))
            known = (range(a, b + 1) for a, b in ends if {a, b} <= target.extents.keys())
            middle = extents[column].middle
            centred = (s for s in known if abs(_extent(target, s).middle - middle) < _SLACK)
            spans[column] = max(centred, key=len, default=span)
        free_from = spans[column].stop


def by_row(part: Grid, row: Row) -> Sources | None:
    """Give a part the spans of a row, if that has a cell for each of its columns."""
    spans = spans_of(row)
    sources = [column for column, span in enumerate(spans) for _ in span]
    return sources if len(spans) == part.width else None


def by_contents(part: Grid, target: Grid) -> Sources | None:
    """Add the missing columns at the one place that puts most numbers under numbers."""
    own, other, missing = _contents(part), _contents(target), target.width - part.width
    filled, scores, options = filled_columns(part.rows), {}, {}
    for gap in range(1, part.width + 1) if missing > 0 else ():
        moved = tuple(column + missing * (column >= gap) for column in filled)
        scores[moved] = sum(own[a] == other[b] for a, b in zip(filled, moved, strict=True))
        options[moved] = [*range(gap), *[None] * missing, *range(gap, part.width)]
    best = [moved for moved, score in scores.items() if score == max(scores.values())]
    return options[best[0]] if len(best) == 1 else None


def _contents(grid: Grid) -> list[bool | None]:
    """Return for each column whether it holds mostly numbers, or None if it is empty."""
    body = grid.rows[min(MOST_HEADER_ROWS, len(grid.rows) // 2) :][-RECENT_ROWS:]
    columns = (column_texts(body, range(c, c + 1)) for c in range(grid.width))
    return [are_numbers(texts) if texts else None for texts in columns]


def are_numbers(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(NUMBER.fullmatch(text)) for text in texts) > len(texts)


def as_section(part: Grid, form: Grid) -> Sources | None:
    """Make a part a section of a ruled form, in which its last column takes up what is left."""
    kinds = {tuple(spans_of(row)) for row in form.rows[MOST_HEADER_ROWS:]}
    is_form = len(kinds) >= _FORM_ROWS and form.rules and have_same_frame(part, form)
    sources = [min(column, part.width - 1) for column in range(form.width)]
    return sources if is_form and part.width < form.width else None
