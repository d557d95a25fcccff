"""Putting lines back into a table: into their cells, or as rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from statistics import median

import numpy as np

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.placement import Passage, Placer
from vllm_deepseek_ocr.reading.checking.repair import Edit

Placed = tuple[Passage, tuple[Edit, ...]]
_START = attrgetter("start")


def restore_in_tables(placer: Placer, pieces: list[range]) -> tuple[list[Placed], list[range]]:
    """What belongs in a table, with its edits unless they are in doubt, and the other pieces."""
    placed: list[Placed] = []
    for index, block in enumerate(placer.comparison.blocks):
        if block.type == "table" and (near := _near(placer, index, pieces)):
            table = _Table(placer, index)
            own = table.own(near)
            placed += table.restore(own)
            pieces = sorted(set(pieces) - set(own), key=_START)
    return placed, pieces


def _near(placer: Placer, block: int, pieces: list[range]) -> list[range]:
    """Those in the table's columns, from the top down, if any is close to the table."""
    comparison, boxes = placer.comparison, placer.comparison.words.boxes
    left, top, right, bottom = placer.extents[block]
    if said := comparison.blocks[block].boxes[:1]:
        left, right = min(left, said[0].left), max(right, said[0].right)
    reach = 3 * comparison.layout.usual_height
    own = [piece for piece in pieces if boxes[piece[0], 0] < right and left < boxes[piece[-1], 2]]
    if said:
        top, bottom = min(top, said[0].top), max(bottom, said[0].bottom)
    is_close = any(top - reach < boxes[piece[0], 1] < bottom + reach for piece in own)
    return sorted(own, key=lambda piece: boxes[piece[0], 1]) if is_close else []


class Grid:
    """Where a table's rows, columns and cells are, from those of its words that the model has.

    A cell is its segment's index. Rows without a word on the page are left out.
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
        boxes = comparison.words.boxes.tolist()
        self._boxes = {cell: _around(boxes[w] for w in own) for cell, own in self.words.items()}
        self.rows = [row for row in rows.values() if any(cell in self.words for cell in row)]
        self.width = max(map(len, rows.values()), default=0)
        self.many_columns = max(2, self.width / 2)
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


class _Table:
    def __init__(self, placer: Placer, block: int) -> None:
        self._placer, self._block, self._comparison = placer, block, placer.comparison
        self._grid, self._lines = Grid(placer.comparison, block), placer.comparison.words.lines

    def _height_of(self, piece: range) -> float:
        return float(self._comparison.words.boxes[piece[0], 1::2].mean())

    def own(self, pieces: list[range]) -> list[range]:
        """Those between the table's rows, and those in a column that go on from them."""
        comparison, grid, own = self._comparison, self._grid, []
        if not grid.rows:
            return []
        top, bottom = min(grid.tops), max(grid.bottoms)
        _, said_top, _, said_bottom = comparison.box_of_block(self._block)
        if said_bottom - said_top > 0.95 * comparison.size[1]:
            said_top, said_bottom = 0, 0
        layout, reach = comparison.layout, 0.8 if said_bottom else 1.8
        for piece in pieces:
            y, line = self._height_of(piece), self._lines[piece[0]]
            is_next = bottom < y < bottom + reach * layout.height(line)
            is_edge = said_top < y < said_bottom and not grid.spans_columns(piece)
            is_edge |= is_next and grid.column_of(piece) is not None
            is_free = piece == layout.words_in(line) or grid.cell_in_line(piece) is not None
            if (top < y < bottom or is_edge) and is_free:
                own.append(piece)
                bottom = max(bottom, comparison.box_of(piece).bottom)
        return own

    def restore(self, pieces: list[range]) -> list[Placed]:
        grid, placed = self._grid, list[Placed]()
        in_cells: dict[int | None, list[range]] = defaultdict(list)
        below_rows: dict[int, list[range]] = defaultdict(list)
        for piece in pieces:
            row = grid.row_at(y := self._height_of(piece))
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
        # Where some lines have no clear place, the others may be of their row. One word is no row.
        is_clear = sum(map(len, in_cells.get(None, ()))) <= 1 and all(edits for _, edits in placed)
        for cell, own in in_cells.items():
            own.sort(key=_START)
            placed += [(Passage(own), ())] if cell is None else self._into_cell(cell, own)
        return placed if is_clear else [(passage, ()) for passage, _ in placed]

    def _split(self, row: int, pieces: list[range]) -> list[list[range]]:
        """The lines below a row: first those that go on with it, and then each new row's."""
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
        has_low_rows = median(heights) < 1.6 * layout.height(lines[pieces[0][0]])
        filled = {index for index, cell in enumerate(above) if cell in grid.words}
        is_item = not any("<br>" in self._comparison.model.text_of(cell) for cell in above)

        rows: list[list[range]] = [[]]
        for band, is_fresh in zip(bands, are_fresh, strict=True):
            backwards = sorted(band, key=_START, reverse=True)
            firsts = {grid.column_of(piece): lines[piece[0]] for piece in backwards}
            is_apart = all(layout.above(line) is None for line in firsts.values())
            if len(firsts) >= min(grid.width, grid.many_columns):
                is_new = is_fresh and (is_apart or has_low_rows or not all(are_fresh))
            else:  # Only if the model gives each item of these columns a row.
                is_new = is_apart and is_item and set(firsts) == filled
            if is_new:
                rows.append([])
            rows[-1] += band
        return rows

    def _as_rows(self, after: int, rows: list[list[range]]) -> Placed:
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
        if after >= 0:
            at = model.text.index("</tr>", model.segments[cell].end) + len("</tr>")
        else:
            at = model.text.rindex("<tr>", 0, model.segments[cell].start)
        # A row of the model's that matches nothing may be this one, and a span may run through it.
        beside = model.of(cell).stop if after >= 0 else model.of(cell).start - 1
        is_rival = 0 <= beside < len(model) and model.segment_of(beside).block == self._block
        is_spanned = "rowspan" in model.text[model.offsets[self._block] : at]
        is_spanned &= any(len(row) < grid.width for row in grid.rows[after + 1 : after + 2])
        if is_spanned or (is_rival and self._placer.is_stray(beside)):
            return passage, ()
        markup = tables.to_html(table).removeprefix("<table>").removesuffix("</table>")
        return passage, (self._placer.splice(self._block, at, at, markup, passage.words),)

    def _into_cell(self, cell: int, pieces: list[range]) -> Iterator[Placed]:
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
        own = [token for token in paired if model.segment_of(token).block == self._block]
        misplaced = {model.keys[token] for token in (*own, *strays)}
        keys = {comparison.page.keys[token] for word in words for token in comparison.page.of(word)}
        return bool(keys) and keys <= misplaced
