"""Puts missing lines back into a table: into their cells, or as new rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from statistics import median

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.spans import LINE_BREAK
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.placement import Passage, Placer
from vllm_deepseek_ocr.reading.checking.repair import Edit, Splice

Restored = tuple[Passage, tuple[Edit, ...]]
_START = attrgetter("start")
_WHOLE_PAGE = 0.95  # A box with this share of the page's height says nothing of where a table ends.
# Distances, in heights of a line.
_NEAR_TABLE = 3  # A table is not examined unless a missing line is this near to it.
_NEXT_LINE, _NEXT_LINE_UNBOXED = 0.8, 1.8  # A line this far below goes on with the table.
_ONE_LINE = 1.6  # A lower row holds one line, so every missing line is a row of its own.


def restore_in_tables(placer: Placer, pieces: list[range]) -> tuple[list[Restored], list[range]]:
    """Return the passages that belong in tables, each with its edits, and the other pieces."""
    placed: list[Restored] = []
    for index, block in enumerate(placer.comparison.blocks):
        if block.type == "table" and (near := _near(placer, index, pieces)):
            table = _Table(placer, index)
            own = table.own(near)
            placed += table.restore(own)
            pieces = sorted(set(pieces) - set(own), key=_START)
    return placed, pieces


def _near(placer: Placer, block: int, pieces: list[range]) -> list[range]:
    """Return the pieces in a table's columns, from the top down, if any is close to the table."""
    comparison, boxes = placer.comparison, placer.comparison.words.boxes
    left, top, right, bottom = placer.extents[block]
    for box in comparison.blocks[block].boxes[:1]:
        left, right = min(left, box.left), max(right, box.right)
        top, bottom = min(top, box.top), max(bottom, box.bottom)
    reach = _NEAR_TABLE * comparison.layout.usual_height
    own = [piece for piece in pieces if boxes[piece[0], 0] < right and left < boxes[piece[-1], 2]]
    is_close = any(top - reach < boxes[piece[0], 1] < bottom + reach for piece in own)
    return sorted(own, key=lambda piece: boxes[piece[0], 1]) if is_close else []


class _Grid:
    """Where a table's rows, columns and cells are printed, judging by the words that the model has.

    A cell is known by its segment's index. Rows without a printed word are left out.
    """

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
        boxes = comparison.words.boxes.round()
        self._boxes = {cell: Box.around(boxes[own].tolist()) for cell, own in self.words.items()}
        self.rows = [row for row in rows.values() if any(cell in self.words for cell in row)]
        self.width = max(map(len, rows.values()), default=0)
        self.many_columns = max(2, self.width / 2)  # Lines in this many at once may be a row.
        spans = self._extents(enumerate(self.rows)).values()
        self.tops, self.bottoms = [box.top for box in spans], [box.bottom for box in spans]
        full = [row for row in self.rows if len(row) == self.width]
        self._columns = self._extents(enumerate(zip(*full, strict=True)))

    def _extents(self, groups: Iterable[tuple[int, Iterable[int]]]) -> dict[int, Box]:
        """Return the box around each numbered group of cells, if it has any printed word."""
        boxes = {key: [self._boxes[c] for c in cells if c in self._boxes] for key, cells in groups}
        return {key: Box.around(own) for key, own in boxes.items() if own}

    def row_at(self, y: float) -> int:
        """Return the last row that starts above `y`, or -1."""
        return bisect_right(self.tops, y) - 1

    def column_of(self, piece: range) -> int | None:
        comparison = self._comparison
        if comparison.layout.is_marker(line := comparison.words.lines[piece[0]]):
            piece = comparison.layout.words_in(line + 1)
        return self._only_overlap(piece, self._columns)

    def spans_columns(self, piece: range) -> bool:
        return sum(map(self._comparison.box_of(piece).shares_columns, self._columns.values())) > 1

    def cell_in_line(self, piece: range) -> int | None:
        """Return the cell that has other words of this piece's line."""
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
        return self._only_overlap(piece, self._extents((cell, [cell]) for cell in self.rows[row]))

    def cell_running_on(self, row: int, piece: range) -> int | None:
        """Return the cell of an earlier row whose print runs on into this row, if any.

        A model may give one column a row for each item, and put all the next column's in one cell.
        """
        if (column := self.column_of(piece)) is None:
            return None
        for above in range(row, -1, -1):
            cells = self.rows[above]
            if len(cells) == self.width and (cell := cells[column]) in self.words:
                runs_on = above < row and self._boxes[cell].bottom > self.tops[above + 1]
                return cell if runs_on else None
        return None

    def _only_overlap(self, piece: range, boxes: dict[int, Box]) -> int | None:
        own = self._comparison.box_of(piece)
        found = [key for key, box in boxes.items() if box.shares_columns(own)]
        return found[0] if len(found) == 1 else None


class _Table:
    def __init__(self, placer: Placer, block: int) -> None:
        self._placer, self._block, self._comparison = placer, block, placer.comparison
        self._grid, self._lines = _Grid(placer.comparison, block), placer.comparison.words.lines

    def _y_of(self, piece: range) -> float:
        return float(self._comparison.words.centres[1, piece[0]])

    def own(self, pieces: list[range]) -> list[range]:
        """Return the pieces that lie between the table's rows, or continue one of its columns."""
        comparison, grid, own = self._comparison, self._grid, []
        if not grid.rows:
            return []
        top, bottom = min(grid.tops), max(grid.bottoms)
        box, layout = comparison.box_of_block(self._block), comparison.layout
        is_boxed = box.height <= _WHOLE_PAGE * comparison.size[1]
        reach = _NEXT_LINE if is_boxed else _NEXT_LINE_UNBOXED
        for piece in pieces:
            y, line = self._y_of(piece), self._lines[piece[0]]
            is_next = bottom < y < bottom + reach * layout.heights[line]
            is_edge = is_boxed and box.top < y < box.bottom and not grid.spans_columns(piece)
            is_edge |= is_next and grid.column_of(piece) is not None
            is_free = piece == layout.words_in(line) or grid.cell_in_line(piece) is not None
            if (top < y < bottom or is_edge) and is_free:
                own.append(piece)
                bottom = max(bottom, comparison.box_of(piece).bottom)
        return own

    def restore(self, pieces: list[range]) -> list[Restored]:
        grid, placed = self._grid, list[Restored]()
        in_cells: dict[int | None, list[range]] = defaultdict(list)
        below_rows: dict[int, list[range]] = defaultdict(list)
        for piece in pieces:
            row = grid.row_at(y := self._y_of(piece))
            if (cell := grid.cell_in_line(piece)) is not None:
                in_cells[cell].append(piece)
            elif grid.tops != sorted(grid.tops):
                in_cells[None].append(piece)
            elif (cell := grid.cell_running_on(row, piece)) is not None:
                in_cells[cell].append(piece)
            elif row < 0 or y > grid.bottoms[row]:
                below_rows[row].append(piece)
            else:
                in_cells[grid.cell_in_row(row, piece)].append(piece)
        for row, below in below_rows.items():
            own, *new_rows = self._split(row, below)
            cells = [grid.cell_in_row(max(row, 0), piece) for piece in own]
            # Lines that go on in many columns at once may as well be a row of their own.
            may_be_row = len(set(cells)) >= grid.many_columns
            for cell, piece in zip(cells, own, strict=True):
                in_cells[None if may_be_row else cell].append(piece)
            if new_rows:
                placed.append(self._as_rows(row, new_rows))
        # Lines with no clear place may form a row with the others. One stray word forms none.
        is_clear = sum(map(len, in_cells.get(None, ()))) <= 1 and all(edits for _, edits in placed)
        for cell, own in in_cells.items():
            own.sort(key=_START)
            placed += [(Passage(own), ())] if cell is None else self._into_cell(cell, own)
        return placed if is_clear else [(passage, ()) for passage, _ in placed]

    def _split(self, row: int, pieces: list[range]) -> list[list[range]]:
        """Group the lines below a row: first those that continue it, then those of each new row."""
        grid, layout, lines = self._grid, self._comparison.layout, self._lines
        bands: list[list[range]] = []
        for piece in pieces:
            if not (bands and layout.are_level(lines[bands[-1][0][0]], lines[piece[0]])):
                bands.append([])
            bands[-1].append(piece)
        # A PDF that lists a table cell by cell has finished one row when it begins the next.
        above = grid.rows[row] if row >= 0 else []
        last = max((word for cell in above for word in grid.words.get(cell, ())), default=-1)
        are_fresh = []
        for band in bands:
            are_fresh.append(min(map(_START, band)) > last)
            last = max(last, *map(_START, band))
        heights = [bottom - top for top, bottom in zip(grid.tops, grid.bottoms, strict=True)]
        has_low_rows = median(heights) < _ONE_LINE * layout.heights[lines[pieces[0][0]]]
        filled = {index for index, cell in enumerate(above) if cell in grid.words}
        is_item = not any(map(LINE_BREAK.search, map(self._comparison.model.text_of, above)))

        rows: list[list[range]] = [[]]
        for band, is_fresh in zip(bands, are_fresh, strict=True):
            backwards = sorted(band, key=_START, reverse=True)
            firsts = {grid.column_of(piece): lines[piece[0]] for piece in backwards}
            is_apart = all(layout.next_line(line, -1) is None for line in firsts.values())
            if len(firsts) >= min(grid.width, grid.many_columns):
                is_new = is_fresh and (is_apart or has_low_rows or not all(are_fresh))
            else:  # Lines in few columns are a row only if the model gives each such item a row.
                is_new = is_apart and is_item and set(firsts) == filled
            if is_new:
                rows.append([])
            rows[-1] += band
        return rows

    def _as_rows(self, after: int, rows: list[list[range]]) -> Restored:
        grid, model, table = self._grid, self._comparison.model, []
        rows = [sorted(row, key=_START) for row in rows]
        passage = Passage([piece for row in rows for piece in row])
        for row in rows:
            cells: list[list[int]] = [[] for _ in range(grid.width)]
            # A PDF that lists the lines of a row's cells in turn may be listing several rows.
            columns = [column for column, _ in groupby(row, grid.column_of)]
            if len(columns) > len(set(columns)):
                return passage, ()
            for piece in row:
                if (column := grid.column_of(piece)) is None:
                    return passage, ()
                cells[column] += piece
            table.append([tables.Cell(self._placer.text_of(words)) for words in cells])
        cell = grid.rows[after][-1] if after >= 0 else grid.rows[0][0]
        text = model.blocks[self._block].text
        start, end = tables.find_rows(text)[model.segments[cell].row]
        place = end if after >= 0 else start
        # An unmatched row of the model's may be this very row, or a spanning cell may cross here.
        beside = model.of(cell).stop if after >= 0 else model.of(cell).start - 1
        is_rival = 0 <= beside < len(model) and model.block_of(beside) == self._block
        is_spanned = any(one.rows > 1 for row in tables.from_html(text[:place]) for one in row)
        is_spanned &= any(len(row) < grid.width for row in grid.rows[after + 1 : after + 2])
        if is_spanned or (is_rival and self._placer.is_stray(beside)):
            return passage, ()
        box = self._comparison.box_of(passage.words)
        return passage, (Splice(self._block, place, place, tables.rows_html(table), box),)

    def _into_cell(self, cell: int, pieces: list[range]) -> Iterator[Restored]:
        known, runs = self._grid.words.get(cell, []), defaultdict(list)
        for piece in pieces:
            runs[bisect_right(known, piece.start)].append(piece)
        for place, own in runs.items():
            passage = Passage(own)
            if self._is_in_another_row(passage.words):
                yield passage, ()
            elif place:
                yield passage, self._placer.after(known[place - 1], passage.words)
            else:
                yield passage, self._placer.at_start(cell, passage.words, next(iter(known), None))

    def _is_in_another_row(self, words: list[int]) -> bool:
        """Whether the model wrote these where the page has others, as when its rows are shifted."""
        comparison, model = self._comparison, self._comparison.model
        paired = [token for written, _ in comparison.alignment.pairs for token in written]
        strays = filter(self._placer.is_stray, comparison.strays.get(self._block, ()))
        own = [token for token in paired if model.block_of(token) == self._block]
        misplaced = {model.keys[token] for token in (*own, *strays)}
        keys = set(comparison.page.keys_of(words))
        return bool(keys) and keys <= misplaced
