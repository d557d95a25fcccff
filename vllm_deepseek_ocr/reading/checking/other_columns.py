"""Finds words of a table that the model put into another column than they are printed in.

They are only reported, since the page shows their column but not which of its cells is theirs.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.repair import Proposal

_FEWEST_LETTERS = 3  # Fewer may be matched with any cell's.


class _Line(NamedTuple):
    """The words of one cell that are printed in one line."""

    cell: int  # Its segment.
    row: int
    column: int  # The model's.
    words: list[int]
    box: Box


def find_in_other_columns(comparison: Comparison) -> Iterator[Proposal]:
    for index, block in enumerate(comparison.blocks):
        if not (comparison.is_pdf and block.type == "table"):
            continue
        cells = tables.placed(tables.from_html(block.text))
        strays = _strays(_lines(comparison, index, cells))
        for (_, column), pairs in groupby(strays, lambda pair: (pair[0].cell, pair[1])):
            lines = [line for line, _ in pairs]
            if _may_span(cells, lines[0], column):
                continue
            if any(_is_unmistakable(comparison, index, line) for line in lines):
                words = [word for line in lines for word in line.words]
                text = comparison.page.written(words)
                read, printed = (f"{text} (column {one + 1})" for one in (lines[0].column, column))
                yield Proposal(Finding("misread", comparison.box_of(words), read, printed))


def _lines(comparison: Comparison, block: int, cells: Sequence[tables.Placed]) -> list[_Line]:
    """Return the printed lines of the cells that have one column, in the model's order."""
    segments = [i for i, one in enumerate(comparison.model.segments) if one.block == block]
    if len(cells) != len(segments):
        return []
    places, found = dict(zip(segments, cells, strict=True)), defaultdict(list)
    owners, lines = comparison.segments.tolist(), comparison.words.lines.tolist()
    for word in np.flatnonzero(comparison.is_placed & (comparison.word_blocks == block)).tolist():
        found[owners[word], lines[word]].append(word)
    boxes = comparison.words.boxes.tolist()
    return [
        _Line(cell, places[cell].row, places[cell].column, own, Box.around(boxes[w] for w in own))
        for (cell, _), own in sorted(found.items())
        if places[cell].cell.columns == 1
    ]


def _strays(lines: Sequence[_Line]) -> Iterator[tuple[_Line, int]]:
    """Yield each line that is printed in another column than its cell's, with that column."""
    cells = Counter(row for row, _ in {(line.row, line.cell) for line in lines})
    # A row's only cell may run across the table, although the model gave it no span.
    stacks = _stacks([line for line in lines if cells[line.row] > 1])
    if not stacks:
        return
    boxes, owners = [Box.around(line.box for line in one) for one in stacks], _owners(stacks)
    lefts, rights = [box.left for box in boxes], [box.right for box in boxes]
    middle = (lefts[0] + rights[-1]) / 2
    off_centre = {line.row for line in lines if abs(line.box.centre[0] - middle) > line.box.height}
    for line in lines:
        under = owners[bisect_right(rights, line.box.left) : bisect_left(lefts, line.box.right)]
        is_title = cells[line.row] == 1 and not line.column and line.row not in off_centre
        if len(under) == 1 and under[0] is not None and under[0] != line.column and not is_title:
            yield line, under[0]


def _may_span(cells: Sequence[tables.Placed], line: _Line, column: int) -> bool:
    """Whether a line may be a label that spans the empty cells beside it, as "Total" often does.

    That is likely if it is printed in a column of numbers, where it can be no item.
    """
    row = {one.column: one.cell.text for one in cells if one.row == line.row}
    beside = [row.get(one) for one in range(line.column + 1, column + 1)]
    texts = [one.cell.text for one in cells if one.column == column and one.cell.text]
    has_numbers = 2 * sum(map(_has_letters, texts)) < len(texts)
    return _has_letters(row[line.column]) and set(beside) == {""} and has_numbers


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _stacks(lines: Sequence[_Line]) -> list[list[_Line]]:
    """Group the lines that are printed above one another, from the left."""
    stacks: list[list[_Line]] = []
    right = 0
    for line in sorted(lines, key=lambda line: line.box.left):
        if not stacks or line.box.left >= right:
            stacks.append([])
        stacks[-1].append(line)
        right = max(right, line.box.right)
    return stacks


def _owners(stacks: Sequence[Sequence[_Line]]) -> list[int | None]:
    """Return the column that each stack is, if it is just one.

    That is the column with most lines in it, unless another is printed nowhere else: the model may
    have left only a column's header in it.
    """
    counts = [Counter(line.column for line in stack) for stack in stacks]
    owners: list[int | None] = []
    most = [count.most_common(1)[0][0] for count in counts]
    homes = Counter(most)
    for stack, count, column in zip(stacks, counts, most, strict=True):
        homeless = [one for one in count if homes[one] == (one == column)]
        is_unclear = len(homeless) > 1 or _has_neighbours(stack)
        owners.append(None if is_unclear else (*homeless, column)[0])
    return owners


def _has_neighbours(stack: Sequence[_Line]) -> bool:
    """Whether lines of two columns stand side by side, as they do under a cell that spans both."""
    pairs = pairwise(sorted(stack, key=lambda line: line.box.centre[1]))
    return any(a.column != b.column and b.box.centre[1] < a.box.bottom for a, b in pairs)


def _is_unmistakable(comparison: Comparison, block: int, line: _Line) -> bool:
    """Whether words are a whole cell or line of print, and in no other column of the table."""
    model, page = comparison.model, comparison.page
    keys, own = page.keys_of(line.words), model.keys_in(model.of(line.cell))
    printed = page.keys_of(comparison.layout.words_in(comparison.words.lines[line.words[0]]))
    if keys not in (printed, own) or len("".join(keys)) < _FEWEST_LETTERS or set(keys) - set(own):
        return False
    starts = (start for start, key in enumerate(page.keys) if key == keys[0])
    firsts = (page.owners[at] for at in starts if page.keys[at : at + len(keys)] == keys)
    return all(
        comparison.box_of([word]).shares_columns(line.box)
        for word in firsts
        if comparison.is_in_place(block, [word])
    )
