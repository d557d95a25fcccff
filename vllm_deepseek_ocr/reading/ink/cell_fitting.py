"""Where each word of a table is printed, found by cutting the table's ink into its cells."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.text.letters import ems, is_right_to_left
from vllm_deepseek_ocr.core.words import Boxes, Floats, Indices, centres_of, sizes_of
from vllm_deepseek_ocr.reading.ink.grids import ACROSS, DOWN, Grid, find_borders
from vllm_deepseek_ocr.reading.ink.lines import Line, lines_of
from vllm_deepseek_ocr.reading.ink.word_fitting import fit_words

CellWords = Sequence[tuple[str, bool]]  # Each word's text, and whether a space follows it.

_OTHER_CELL = 0.5  # A cell whose ink and text differ by this share has some of its neighbour's.
_BETTER = 0.9  # Fitting by columns must shrink the misfit to this share, to be believed.
_PADDING = 0.4  # This is added to widths before they are compared, as a short word's is less exact.
_WRONG_WORD = 0.5  # A box that strays so far is on other print, however much further it strays.
_SPECK = 0.25  # A line no larger than this, in heights of a tall letter, is dust.


@dataclass(frozen=True)
class _Table:
    grid: Grid
    cells: Sequence[CellWords]
    areas: Boxes  # Each cell's, between its borders.

    def fitted(self, owners: Indices, parts: Indices, groups: Indices) -> Boxes:
        """Fit the words of each group of cells to the ink of its parts, one after the other.

        Each letter has the part that owns it, and each cell has a part and a group.
        """
        members = defaultdict(list)
        for index, group in enumerate(groups.tolist()):
            members[group].append(index)
        firsts = np.cumsum([0, *map(len, self.cells)])
        boxes = np.zeros((firsts[-1], 4))
        for own in members.values():
            if words := [word for index in own for word in self.cells[index]]:
                inks = (self.grid.letters[owners == part] for part in dict.fromkeys(parts[own]))
                lines = [line for ink in inks for line in lines_of(ink) if self._is_print(line)]
                indices = [*chain(*(range(firsts[index], firsts[index + 1]) for index in own))]
                boxes[indices] = fit_words(words, lines or [self._middle_line(own)])
        return boxes

    def _is_print(self, line: Line) -> bool:
        return max(Box.rounded(line.box).size) > _SPECK * self.grid.height

    def _middle_line(self, cells: list[int]) -> Line:
        """Return a line through the middle of cells in which no ink was found."""
        area, half = Box.around(self.areas[cells]), self.grid.height / 2
        middle = area.centre[1]
        return Line(np.array([[area.left, area.right + 1.0]]), middle - half, middle + half)

    def misfit(self, boxes: Boxes) -> float:
        """Return how far a box's width strays from its word's, as the mean of a logarithm."""
        written = np.array([ems(text) for cell in self.cells for text, _ in cell])
        ratios = np.log(
            (sizes_of(boxes)[:, 0] / self.grid.height + _PADDING) / (written + _PADDING)
        )
        return float(abs(ratios - np.median(ratios)).clip(max=_WRONG_WORD).mean())


def fit_cells(cells: Sequence[CellWords], spans: Indices, grid: Grid) -> Boxes:
    """Return a box for each word of these cells. The table must have some text and some ink.

    `spans` has each cell's first column and row, and the column and row after its last.
    """
    texts = ["".join(text for text, _ in cell) for cell in cells]
    written, choices = np.array([*map(ems, texts)]), [spans]
    if is_right_to_left("".join(texts)):  # A model may start its rows from either side.
        choices.append(mirrored := spans.copy())
        mirrored[:, ::2] = spans[:, 2].max() - spans[:, 2::-2]
    found = ((find_borders(grid, ACROSS, _amounts(one[:, ::2], written)), one) for one in choices)
    (_, sides), spans = min(found, key=lambda one: one[0][0])
    _, levels = find_borders(grid, DOWN, _amounts(spans[:, 1::2], written))
    areas = np.stack([sides[spans[:, ::2]], levels[spans[:, 1::2]]], 2).reshape(-1, 4)
    table = _Table(grid, cells, areas)

    x, y = centres_of(grid.letters).T
    columns, rows = np.searchsorted(sides, x) - 1, np.searchsorted(levels, y) - 1
    positions, each = np.full((len(levels), len(sides)), len(cells)), np.arange(len(cells))
    for index, span in enumerate(spans.tolist()):
        positions[Box(*span).slices] = index
    owners = positions[rows, columns]
    printed = np.bincount(owners, sizes_of(grid.letters)[:, 0], len(cells) + 1)
    printed = printed[:-1] * written.sum() / printed.sum()
    # If the model missed a span, or put a text under the wrong column, the row is fitted as one.
    is_off = abs(printed - written) > _OTHER_CELL * np.maximum(printed, written)
    is_in_row = np.isin(spans[:, 1], spans[is_off, 1])
    by_cell = table.fitted(owners, each, np.where(is_in_row, -1 - spans[:, 1], each))
    # The model may also have made rows of items that are not level in print.
    homes = (spans[:, 0] + spans[:, 2] - 1) // 2
    by_column = table.fitted(columns, homes, homes)
    return by_column if table.misfit(by_column) < _BETTER * table.misfit(by_cell) else by_cell


def _amounts(spans: Indices, written: Floats) -> Floats:
    """Return how much is written in each column or row. A cell's text is spread over its span."""
    amounts = np.zeros(spans.max())
    for (start, end), amount in zip(spans.tolist(), written.tolist(), strict=True):
        amounts[start:end] += amount / (end - start)
    return amounts
