"""A manual's pages as a model would read them, and the truth about each block, from the HTML."""

import re
from bisect import bisect_right
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import pypdfium2
import pypdfium2.raw

from benchmarks.assembly.markup import Passage
from benchmarks.assembly.printed import around, letters_of
from benchmarks.assembly.scores import Truth, grid_of
from benchmarks.assembly.table_parts import cells_of, locate, without_empty_columns
from benchmarks.findings import poppler
from vllm_deepseek_ocr.core.text.tables import to_html

SCALE = 2  # Pixels to the point.
# In heights of a line: the gaps between two words, two paragraphs, and two running headers.
_SPACE, _BLANK, _APART = 0.1, 0.55, 3
_THIN, _PADDING = 3, 12  # In points: a rule's thickness, and its distance from a table's text.
_NEAR = 300  # A line is looked for within so many letters after the last one that was found,
_DISTINCT = 25  # and anywhere if it has so many letters.
_LARGE = 17  # A higher line, in points, is a chapter's heading, which HTML words differently.
_MARK = re.compile(r"\d{1,3}(?![\d.])")


@dataclass(eq=False)
class _Piece:
    """A line or a block."""

    page: int
    area: tuple  # In points.
    lines: list = field(default_factory=list)
    kind: str = "text"
    passage: Passage | None = None
    rows: list = field(default_factory=list)

    @property
    def name(self):
        return self.page, tuple(round(SCALE * edge) for edge in self.area)

    @property
    def height(self):
        return self.area[3] - self.area[1]


def read(path, pages, markup, numbers):
    """Return the truth, and each page's blocks: type, box, text, and text less empty columns."""
    truth, pieces, taken = Truth(), defaultdict(list), defaultdict(set)
    for table, parts in locate(markup.tables, pages):
        own = [_table(path, table, part) for part in parts if part.page.number in numbers]
        for part in parts:
            taken[part.page.number].update(part.words)
        for piece in own:
            pieces[piece.page].append(piece)
        truth.joins |= {b.name: "table" for a, b in pairwise(own) if b.page == a.page + 1}
        truth.body.update(piece.name for piece in own)
        if len(own) == len(parts):
            truth.tables[own[0].name] = grid_of(table)
    finder, prose = _Finder(markup.passages), []
    for page in (pages[number - 1] for number in numbers):
        own, words = pieces[page.number], (w for w in page.body if w not in taken[page.number])
        own += _figures(path, page, own)
        lines = _lines(page, [w for w in words if not any(_holds(one, w) for one in own)])
        blocks = _blocks([finder.placed(line) for line in lines])
        running = _lines(page, page.margins, _APART)
        own += blocks + running
        prose += (block for block in blocks if block.passage)
        truth.running.update(line.name for line in running)
    _add_prose(truth, prose)
    words = poppler.spellings(word.text for page in pages for word in page.body)
    return truth, {n: [_block(one, words) for one in _in_order(pieces[n])] for n in numbers}


def _in_order(pieces):
    return sorted(pieces, key=lambda one: (round(one.area[1] / _THIN), one.area[0]))


def _block(piece, words):
    if piece.kind == "table":
        texts = to_html(piece.rows), to_html(without_empty_columns(piece.rows))
    elif piece.kind in ("code", "figure"):
        texts = ["\n".join(piece.lines)] * 2
    else:
        texts = [poppler.joined(piece.lines, words)] * 2
    return piece.kind, piece.name[1], *texts


def _add_prose(truth, blocks):
    by_passage = defaultdict(list)
    for block in blocks:
        by_passage[block.passage].append(block)
        truth.body.add(block.name)
    for passage, own in by_passage.items():
        if passage.kind == "heading":
            truth.levels[own[-1].name] = passage.level
        elif passage.kind != "code":
            kind = "footnote" if passage.kind == "note" else "paragraph"
            truth.joins |= {b.name: kind for a, b in pairwise(own) if b.page == a.page + 1}
        if passage.kind == "note":
            truth.note_parts |= {block.name: passage.anchor for block in own}
        if (bearers := by_passage.get(passage.bearer)) and own[0].lines[0][0].isdigit():
            truth.notes[own[0].name] = {block.name for block in bearers}


def _table(path, table, part):
    """Its box takes in its rules."""
    text = _, top, _, bottom = around(word.box for word in part.words)
    with closing(pypdfium2.PdfDocument(path)) as document:
        page = document[part.page.number - 1]
        paths = page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_PATH], max_depth=1)
        bounds, height = [one.get_bounds() for one in paths], page.get_cropbox()[3]
    boxes = [(a, height - d, c, height - b) for a, b, c, d in bounds if min(c - a, d - b) < _THIN]
    rules = [box for box in boxes if top - _PADDING < box[1] and box[3] < bottom + _PADDING]
    return _Piece(
        part.page.number, around([text, *rules]), [], "table", None, cells_of(table, part)
    )


def _figures(path, page, tables):
    figures = []
    for box in poppler.figures(path, page.number):
        area = tuple(edge * max(page.size) for edge in box)
        others = (one.area for one in tables + figures)
        has_text = any(poppler.holds(area, word.box) for word in page.body)
        if not has_text and not any(poppler.holds(other, area) for other in others):
            figures.append(_Piece(page.number, area, kind="figure"))
    return figures


def _holds(piece, word):
    return poppler.holds(piece.area, word.box)


def _lines(page, words, widest_gap=float("inf")):
    lines, last = [], None
    for text, box in words:
        gap = last and (box[0] - last[2]) / max(box[3] - box[1], last[3] - last[1], 1)
        is_level = last and min(box[3], last[3]) - max(box[1], last[1]) > _THIN
        if is_level and -1 < gap < widest_gap:
            lines[-1].lines[0] += " " * (gap > _SPACE) + text
            lines[-1].area = around([lines[-1].area, box])
        else:
            lines.append(_Piece(page.number, box, [text]))
        last = box
    return lines


def _blocks(lines):
    """Group the lines by their passages. One that was not found goes with those that it touches."""
    blocks, last = [], None
    for line in lines:
        is_close = last and -line.height < line.area[1] - last.area[3] < _BLANK * line.height
        if last and line.passage and blocks[-1].passage:
            goes_on = line.passage is blocks[-1].passage
        else:
            is_in_note = any(one.passage and one.passage.anchor for one in (line, *blocks[-1:]))
            goes_on = is_close and not (is_in_note and _MARK.match(line.lines[0]))
        if goes_on:
            block = blocks[-1]
            block.area, block.passage = (
                around([block.area, line.area]),
                block.passage or line.passage,
            )
            block.lines += line.lines
        else:
            blocks.append(_Piece(line.page, line.area, [*line.lines], passage=line.passage))
        last = line
    for block in blocks:
        if block.passage and block.passage.kind in ("heading", "code"):
            block.kind = block.passage.kind
        elif not block.passage and block.height > _LARGE * len(block.lines):
            block.kind = "heading"
    return blocks


def _prose_letters(text):
    """Without digits, since sections and footnotes may be numbered differently in print."""
    return re.sub(r"\d", "", letters_of(text))


class _Finder:
    """Finds the passage that each line is from. Footnotes have their own order."""

    def __init__(self, passages):
        self._passages, texts = passages, [_prose_letters(one.text) + "\n" for one in passages]
        self._letters, self._starts = "".join(texts), [0, *accumulate(map(len, texts))]
        self._after = {False: 0, True: 0}  # The last line of the text, and of a footnote.
        self._is_in_note = False

    def placed(self, line):
        if (letters := _prose_letters(line.lines[0])) and (at := self._find(letters)) is not None:
            line.passage = self._passages[bisect_right(self._starts, at) - 1]
            self._is_in_note = line.passage.kind == "note"
            self._after[self._is_in_note] = at + len(letters)
        return line

    def _find(self, letters):
        text, places = self._letters, [self._after[one] for one in (self._is_in_note, False, True)]
        for after in places:
            if text.startswith(letters, at := after + text.startswith("\n", after)):
                return at
        # A short line is a whole passage, or else the end of one.
        wanted = letters if len(letters) >= _DISTINCT else f"{letters}\n"
        for after in places:
            if (at := text.find(wanted, after, after + _NEAR + len(wanted))) >= 0:
                return at
        wanted = letters if len(letters) >= _DISTINCT else f"\n{letters}\n"
        return text.find(wanted) + wanted.startswith("\n") if text.count(wanted) == 1 else None
