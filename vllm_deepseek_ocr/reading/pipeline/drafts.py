"""Laying out a page's words as a model is likely to write them: paragraphs, headings and tables.

This only makes a draft, so a mistake here costs a decoding step and never a word.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vllm_deepseek_ocr.core.drafts import MOST_COORDINATE, BlockKind, Draft, DraftBlock
from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.text.roles import is_caption
from vllm_deepseek_ocr.core.words import BROKEN, GLUED, Words
from vllm_deepseek_ocr.reading.checking.layout import Layout, ends_clause

_MOST_WORDS = 10_000  # The drafter has no room for more.
_ROW_GAP = 3  # A wider gap, in heights of a line, ends a table.
_HEADING_WORDS = 12  # A lone line of more words is a paragraph.
_HYPHENATED = re.compile(r"[^\W\d]-$")  # Tesseract keeps the hyphen of a word that is broken.


@dataclass(frozen=True)
class _Piece:
    """A paragraph, or a table's cell, or one paragraph of a cell."""

    order: int  # Its place in the source's order.
    text: str
    box: Box
    height: float  # Of a line.
    kind: BlockKind

    def is_beside(self, before: "_Piece") -> bool:
        """Whether this piece lies to the right of another, at about its height."""
        shared = min(self.box.bottom, before.box.bottom) - max(self.box.top, before.box.top)
        return self.box.left > before.box.right and shared > self.height / 2

    def is_in_column_of(self, box: Box) -> bool:
        return self.box.left < box.right and box.left < self.box.right


def draft_of(text: str, words: Words, size: Size) -> Draft:
    """Return a page's text with its layout, given the same words in the pixels of `size`."""
    if not 0 < len(words) <= _MOST_WORDS:
        return Draft.of(text)
    blocks = []
    for group in _with_tables(_pieces(words, size)):
        box = Box.around([piece.box for piece in group]).scaled(size, (MOST_COORDINATE,) * 2)
        left, top, right, bottom = (min(max(int(value), 0), MOST_COORDINATE) for value in box)
        kind: BlockKind = "table" if group[1:] else group[0].kind
        blocks.append(DraftBlock(kind, (left, top, right, bottom), _cells(group)))
    return Draft.of(text, blocks)


def _pieces(words: Words, size: Size) -> list[_Piece]:
    """Join the lines that follow each other both in the source and within a paragraph."""
    layout, is_joined = Layout(words, size), words.are(GLUED | BROKEN).tolist()
    spaced = [t if joins else f"{t} " for t, joins in zip(words.texts, is_joined, strict=True)]
    runs = [[0]]
    for before, line in pairwise(range(len(layout.boxes))):
        last_word = words.texts[last := layout.words_in(before)[-1]]
        is_item = layout.starts_item(line) and ends_clause(last_word)
        if layout.next_line(before, 1) == line and layout.continues(before, line) and not is_item:
            runs[-1].append(line)
            if _HYPHENATED.search(last_word) and words.texts[last + 1][:1].islower():
                spaced[last] = last_word[:-1]
        else:
            runs.append([line])
    pieces = []
    for order, run in enumerate(runs):
        own = [word for line in run for word in layout.words_in(line)]
        text = "".join(spaced[word] for word in own).strip()
        is_heading = len(run) == 1 and len(own) <= _HEADING_WORDS and not ends_clause(text)
        kind: BlockKind = "caption" if is_caption(text) else "heading" if is_heading else "text"
        box = Box.around([Box(*layout.boxes[line]) for line in run])
        pieces.append(_Piece(order, text, box, layout.heights[run[0]], kind))
    return pieces


def _runs(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Group the pieces that follow each other both in the source and across the page."""
    runs = [[pieces[0]]]
    for before, piece in pairwise(pieces):
        if piece.is_beside(before):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return runs


def _with_tables(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Group the pieces of each table, and leave every other piece alone.

    A table starts with pieces side by side. It takes in what lies below them, wherever the source
    has it, until a gap or a text across its columns.
    """
    runs = sorted(_runs(pieces), key=lambda run: min(piece.box.top for piece in run))
    groups = []
    while runs:
        table, rest = [runs.pop(0)], []
        widest, box = table[0], Box.around([piece.box for piece in table[0]])
        while len(widest) > 1 and runs:
            first = runs[0][0]
            if not any(piece.is_in_column_of(box) for piece in runs[0]):
                rest.append(runs.pop(0))
                continue
            is_across = len(runs[0]) == 1 and sum(first.is_in_column_of(p.box) for p in widest) > 1
            if is_across or first.box.top > box.bottom + _ROW_GAP * first.height:
                break
            table.append(runs.pop(0))
            widest = max(widest, table[-1], key=len)
            box = Box.around([box, *(piece.box for piece in table[-1])])
        runs[:0] = rest
        groups += [[p for run in table for p in run]] if table[1:] else [[p] for p in table[0]]
    return sorted(groups, key=lambda group: max(piece.order for piece in group))


def _cells(pieces: list[_Piece]) -> list[list[str]]:
    """Sort a table's pieces into rows and columns. A cell's paragraphs get a line each.

    Each piece of the first column starts a row. Pieces that the source lists one after another in a
    later column are one cell. Any other piece goes to the row that it lies in.
    """
    pieces = sorted(pieces, key=lambda piece: piece.order)
    widest = max(_runs(pieces), key=len)
    lefts, rights = np.array([(piece.box.left, piece.box.right) for piece in widest]).T
    columns = [
        int((np.minimum(rights, piece.box.right) - np.maximum(lefts, piece.box.left)).argmax())
        for piece in pieces
    ]
    tops = sorted({p.box.top for p, column in zip(pieces, columns, strict=True) if not column})
    rows = [[""] * len(widest) for _ in tops]
    row, last = 0, None
    for piece, column in zip(pieces, columns, strict=True):
        is_next = bool(column) and column == last
        if not is_next:
            row = max(0, int(np.searchsorted(tops, piece.box.top + piece.height / 2)) - 1)
        parting = "\n" if is_next else " "
        rows[row][column] += parting * bool(rows[row][column]) + piece.text
        last = column
    return rows
