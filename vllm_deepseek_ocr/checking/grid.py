"""Where a table's rows, columns and cells are on the page, from the words that the model has."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from vllm_deepseek_ocr.checking.comparison import Comparison


class Grid:
    """A cell is its segment's index. Rows without a word on the page are left out."""

    def __init__(self, comparison: Comparison, block: int) -> None:
        self._comparison = comparison
        rows: dict[int, list[int]] = defaultdict(list)
        for cell, segment in enumerate(comparison.model.segments):
            if segment.block == block:
                rows[segment.row].append(cell)
        self.words: dict[int, list[int]] = {}
        cells = [cell for row in rows.values() for cell in row]
        for word in np.flatnonzero(np.isin(comparison.segments, cells)).tolist():
            self.words.setdefault(int(comparison.segments[word]), []).append(word)
        boxes = comparison.words.boxes.tolist()
        self._boxes = {cell: _around(boxes[w] for w in own) for cell, own in self.words.items()}
        self.rows = [row for row in rows.values() if any(cell in self.words for cell in row)]
        self.width = max(map(len, rows.values()), default=0)
        spans = [self._extent(row) for row in self.rows]
        self.tops, self.bottoms = [box[1] for box in spans], [box[3] for box in spans]
        full = [row for row in self.rows if len(row) == self.width]
        self._columns = [self._extent([row[i] for row in full]) for i in range(self.width)]

    def _extent(self, cells: list[int]) -> list[float]:
        return _around(self._boxes[cell] for cell in cells if cell in self._boxes)

    def row_at(self, y: float) -> int:
        """The last one that starts above that height, or -1."""
        return bisect_right(self.tops, y) - 1

    def column_of(self, piece: range) -> int | None:
        comparison = self._comparison
        if comparison.layout.is_marker(line := comparison.words.lines[piece[0]]):
            piece = comparison.layout.words_in(line + 1)
        return self._only_overlap(piece, dict(enumerate(self._columns)))

    def spans_columns(self, piece: range) -> bool:
        left, _, right, _ = self._comparison.box_of(piece)
        return sum(box[0] < right and left < box[2] for box in self._columns) > 1

    def cell_in_line(self, piece: range) -> int | None:
        """The cell that has other words of this piece's line."""
        comparison, layout = self._comparison, self._comparison.layout
        line = comparison.words.lines[piece[0]]
        own = layout.words_in(line + layout.is_marker(line))
        sides = [*range(piece.start - 1, own.start - 1, -1), *range(piece.stop, own.stop)]
        cells = (int(comparison.segments[word]) for word in sides)
        cell = next((cell for cell in cells if cell in self.words), None)
        # Close cells make one line, so a piece that lies in another column is not this cell's.
        row = next((row for row in self.rows if cell in row and len(row) == self.width), None)
        column = self.column_of(piece) if row else None
        return row[column] if row and column is not None else cell

    def cell_in_row(self, row: int, piece: range) -> int | None:
        if len(self.rows[row]) == self.width and (column := self.column_of(piece)) is not None:
            return self.rows[row][column]
        return self._only_overlap(piece, {cell: self._extent([cell]) for cell in self.rows[row]})

    def cell_running_on(self, row: int, piece: range) -> int | None:
        """A model may give one column a row for each item, and the next column all its in one."""
        if (column := self.column_of(piece)) is None:
            return None
        for above in range(row, -1, -1):
            if (
                len(self.rows[above]) == self.width
                and (cell := self.rows[above][column]) in self.words
            ):
                runs_on = above < row and self._boxes[cell][3] > self.tops[above + 1]
                return cell if runs_on else None
        return None

    def _only_overlap(self, piece: range, boxes: dict[int, list[float]]) -> int | None:
        left, _, right, _ = self._comparison.box_of(piece)
        found = [key for key, box in boxes.items() if box[0] < right and left < box[2]]
        return found[0] if len(found) == 1 else None


def _around(boxes: Iterable[list[float]]) -> list[float]:
    """One that overlaps nothing, if there are none."""
    left, top, right, bottom = zip([np.inf, np.inf, -np.inf, -np.inf], *boxes, strict=True)
    return [min(left), min(top), max(right), max(bottom)]
