"""Finding where a reading's lines and words are printed. This runs in a worker process."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.pixels import Page, turned, within
from vllm_deepseek_ocr.core.schema import Block, PageLayout, PageResult, WordBox
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.letters import UNSPACED, ems
from vllm_deepseek_ocr.core.words import Boxes
from vllm_deepseek_ocr.documents.assembly.elements import lines_to_fill
from vllm_deepseek_ocr.documents.formats.latex import to_tree
from vllm_deepseek_ocr.documents.formats.runs import runs_of, writable
from vllm_deepseek_ocr.documents.formats.table_columns import printed_columns
from vllm_deepseek_ocr.reading.ink.cell_fitting import fit_cells
from vllm_deepseek_ocr.reading.ink.grids import Grid, find_grid
from vllm_deepseek_ocr.reading.ink.lines import (
    Line,
    Marks,
    columns_of,
    find_marks,
    letter_height,
    lines_of,
)
from vllm_deepseek_ocr.reading.ink.word_fitting import fit_words
from vllm_deepseek_ocr.reading.pdf.pages import MOST_PIXELS
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

_WORD = re.compile(rf"([{UNSPACED}]|[^\s{UNSPACED}]+)(\s*)")
_LEAST_COLUMN = 0.3  # A column with a smaller share of the ink is only a margin or an indent.
_SPACE = 0.3  # The width of a space, in ems.
_INK_HEIGHT = 0.8  # The share of the distance between lines that their print takes up.
_NOWHERE = Box(0, 0, 0, 0)


def measure(source: Source, page: PageResult, with_words: bool) -> PageLayout:
    raw = OPEN_SOURCE.render(source, page.number, with_text=False)
    size = page.width, page.height
    pixels = turned(within(raw.pixels, MOST_PIXELS), page.rotation)
    marks = find_marks(pixels, size)
    regions = list({box: None for block in page.blocks for box in block.boxes})
    owners, indices = marks.owners(regions), {box: index for index, box in enumerate(regions)}
    # Blocks with one box share its ink, and those without have the ink that is left.
    groups: dict[tuple[Box, ...], list[Block]] = defaultdict(list)
    for block in page.blocks:
        groups[block.boxes] += [block] * bool(block.text.strip() and block.type != "figure")
    lines, words, columns = {}, list[WordBox](), {}
    for boxes, blocks in groups.items():
        inks = [marks.boxes[owners == indices.get(box, -1)] for box in boxes or [_NOWHERE]]
        if [block.type for block in blocks] == ["table"]:
            table, ink = blocks[0], np.concatenate(inks)
            columns[str(table.id)] = printed_columns(table, ink, marks)
            if with_words:
                words += _table_words(table, _grid_of(table, ink, pixels, marks, regions), marks)
        elif blocks:
            own = [line for ink in inks for line in (lines_of if boxes else _loose_lines)(ink)]
            if boxes and len(blocks) == 1:
                lines[str(blocks[0].id)] = tuple(Box.rounded(line.box) for line in own)
            if with_words:
                texts = [word for block in blocks for word in _block_words(block)]
                words += _fitted(texts, own, marks, (*boxes, Box.whole(size))[0])
    return PageLayout(lines, tuple(words), columns)


def _loose_lines(ink: Boxes) -> list[Line]:
    """Find the lines of a page that was read without boxes, in one column or two."""
    columns = columns_of(ink, np.zeros((0, 4)), 2)
    if len(ink) and _LEAST_COLUMN < columns.mean() < 1 - _LEAST_COLUMN:
        return [line for column in (0, 1) for line in lines_of(ink[columns == column])]
    return lines_of(ink)


def _block_words(block: Block) -> list[WordBox]:
    if block.type == "table":
        cells = (cell for row in tables.from_html(block.text) for cell in row)
        return [word for cell in cells for word in _words(shown_words(cell.text), block)]
    if block.type == "code":
        return _words(writable(block.text), block)
    return _words(
        _formula(block.text) if block.type == "formula" else shown_words(block.text), block
    )


def shown_words(text: str) -> str:
    """Return a text as it is printed, without its markup."""
    return "".join(_formula(run.text) if run.is_formula else run.text for run in runs_of(text))


def _formula(latex: str) -> str:
    tree = to_tree(latex)
    return writable(latex if tree is None else "".join(tree.itertext()))


def _words(text: str, block: Block) -> list[WordBox]:
    words: list[WordBox] = []
    for word, space in _WORD.findall(f"{text} "):
        if words and not words[-1].space_after and not ems(word):  # A mark over the last letter.
            word = words.pop().text + word
        words.append(WordBox(word, _NOWHERE, block.id, bool(space)))
    return words


def _grid_of(table: Block, ink: Boxes, pixels: Page, marks: Marks, regions: list[Box]) -> Grid:
    """Find a table's rules and letters, leaving out the letters of the blocks beside it."""
    if not len(ink):
        return Grid(ink, (ink, ink), 1)
    height = letter_height(ink)
    area = Box.around([marks.levelled(box).tolist() for box in table.boxes] or ink).grown(
        2 * height
    )
    grid = find_grid(pixels, marks, area, height)
    owners = replace(marks, boxes=grid.letters).owners(regions)
    is_own = np.isin(owners, [*map(regions.index, table.boxes)] or [-1])
    return replace(grid, letters=grid.letters[is_own])


def _table_words(table: Block, grid: Grid, marks: Marks) -> list[WordBox]:
    cells = tables.placed(tables.from_html(table.text))
    by_cell = [_words(shown_words(cell.text), table) for _, _, cell in cells]
    words = [word for own in by_cell for word in own]
    if not (len(grid.letters) and any(ems(word.text) for word in words)):
        return _fitted(words, [], marks, (*table.boxes, Box.whole(marks.size))[0])
    spans = np.array([(x, y, x + cell.columns, y + cell.rows) for y, x, cell in cells])
    texts = [[(word.text, word.space_after) for word in own] for own in by_cell]
    boxes = marks.on_page(fit_cells(texts, spans, grid))
    return [word._replace(box=box) for word, box in zip(words, boxes, strict=True)]


def _fitted(
    words: Sequence[WordBox], lines: Sequence[Line], marks: Marks, box: Box
) -> list[WordBox]:
    if not words:
        return []
    lines = lines or _even_lines(box, sum(ems(word.text) + _SPACE for word in words))
    boxes = fit_words([(word.text, word.space_after) for word in words], lines)
    return [word._replace(box=box) for word, box in zip(words, marks.on_page(boxes), strict=True)]


def _even_lines(box: Box, length: float) -> list[Line]:
    """Spread lines evenly over a box in which no ink was found."""
    count, extent = lines_to_fill(box, length), np.array([[box.left, box.right]], float)
    step = box.height / count
    tops = (box.top + index * step for index in range(count))
    return [Line(extent, top, top + _INK_HEIGHT * step) for top in tops]
