"""The page's words that the model left out, gathered into paragraphs and tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.pages.words import FORMULA, GLUED, Flags

_REGION_GAP = 1.6  # In heights of the text.
_LONGEST_CELL = 6  # Words. Longer lines side by side are columns of text.


@dataclass
class Passage:
    """Pieces of lines, each a run of words."""

    pieces: list[range]
    rows: list[list[range]] = field(default_factory=list)  # The same pieces, if it is a table.
    # The words of the same paragraph on either side, if the model has them.
    before: int | None = None
    after: int | None = None

    @property
    def words(self) -> list[int]:
        return [word for piece in self.pieces for word in piece]


def missing_pieces(comparison: Comparison) -> list[range]:
    words, is_missing = comparison.words, _missing(comparison)
    chosen = np.flatnonzero(is_missing)
    ends = np.flatnonzero((np.diff(chosen) > 1) | (np.diff(words.lines[chosen]) > 0)) + 1
    return [range(piece[0], piece[-1] + 1) for piece in np.split(chosen, ends) if len(piece)]


def _missing(comparison: Comparison) -> Flags:
    words, has_tokens = comparison.words, comparison.has_tokens
    is_missing = has_tokens & ~comparison.is_matched & ~comparison.coverage.are_drawn(words.boxes)
    is_missing &= ~_in_inline_formulas(comparison)
    # Bullets and dashes go with the words around them in their line.
    marks = np.flatnonzero(~has_tokens & np.isin(words.lines, words.lines[is_missing]))
    worded = np.flatnonzero(has_tokens)
    for mark, place in zip(marks.tolist(), np.searchsorted(worded, marks).tolist(), strict=True):
        sides = [
            w for w in worded[max(0, place - 1) : place + 1] if words.lines[w] == words.lines[mark]
        ]
        is_attached = mark and words.traits[mark - 1] & GLUED and is_missing[mark - 1]
        is_missing[mark] = is_missing[sides].all() or is_attached
    for line in np.unique(words.lines[is_missing & words.starts_line]).tolist():
        if line and comparison.layout.is_marker(line - 1):
            marker = comparison.layout.words_in(line - 1)[0]
            is_missing[marker] |= not has_tokens[marker]
    return is_missing


def _in_inline_formulas(comparison: Comparison) -> Flags:
    """Symbols and names beside the place where the model wrote a formula."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    excused = np.zeros(len(comparison.words), bool)
    is_formula = comparison.words.are(FORMULA)
    middles, reach = comparison.words.boxes[:, 1::2].mean(1), 2 * comparison.layout.usual_height
    for tokens, segment, latex in model.formula_places:
        if model.blocks[model.segments[segment].block].type == "formula":
            continue
        own = model.of(segment)
        for token in range(max(own.start, tokens.start - 1), min(own.stop, tokens.stop + 1)):
            partner = alignment.to_page[token]
            directions = [1] * (token < tokens.stop) + [-1] * (token >= tokens.start)
            for direction in directions if partner >= 0 else ():
                there, budget = partner + direction, len(latex)
                while 0 <= there < len(page) and not alignment.page_taken[there] and budget > 0:
                    key, word = page.keys[there], page.owners[there]
                    is_name = len(key) > 2 and key.isalpha() and key not in latex
                    is_far = abs(middles[word] - middles[page.owners[partner]]) > reach
                    if is_far or (is_name and not is_formula[word]):
                        break
                    excused[word], there, budget = True, there + direction, budget - len(key)
    return excused


def gather(comparison: Comparison, pieces: list[range]) -> Iterator[Passage]:
    layout, lines = comparison.layout, comparison.words.lines
    passages: list[Passage] = []
    ending_in: dict[int | None, Passage] = {}
    for is_table, rows in _rows(comparison, pieces):
        if is_table:
            passages.append(Passage([piece for row in rows for piece in row], rows))
            continue
        for piece in (piece for row in rows for piece in row):
            line, passage = lines[piece[0]], None
            if piece[0] == layout.words_in(line)[0]:
                passage = ending_in.pop(layout.in_paragraph(line, -1), None)
            if passage is None:
                passages.append(passage := Passage([]))
            passage.pieces.append(piece)
            if piece[-1] == layout.words_in(line)[-1]:
                ending_in[line] = passage
    for passage in passages:
        if not passage.rows:
            passage.before = _neighbour(comparison, passage.pieces[0][0], -1)
            passage.after = _neighbour(comparison, passage.pieces[-1][-1], 1)
        yield passage


def in_regions(comparison: Comparison, passages: list[Passage]) -> Iterator[Passage]:
    """Whole paragraphs and headings that follow each other, as one. The model will part them."""
    reach, last = _REGION_GAP * comparison.layout.usual_height, None
    for passage in passages:
        is_whole = passage.before is None and passage.after is None and not passage.rows
        if last and is_whole:
            above, box = comparison.box_of(last.words), comparison.box_of(passage.words)
            if above[0] < box[2] and box[0] < above[2] and -reach < box[1] - above[3] < reach:
                last.pieces += passage.pieces
                continue
        yield passage
        last = passage if is_whole else None


def _rows(comparison: Comparison, pieces: list[range]) -> Iterator[tuple[bool, list[list[range]]]]:
    """Runs of rows, and whether each run is a table."""
    layout, lines = comparison.layout, comparison.words.lines
    rows: list[list[range]] = []
    for piece in pieces:
        line = lines[piece[0]]
        is_beside = rows and rows[-1][-1].stop == piece.start and layout.are_level(line - 1, line)
        if not is_beside:
            rows.append([])
        rows[-1].append(piece)

    def is_tabular(row: list[range]) -> bool:
        cells = row[layout.is_marker(lines[row[0][0]]) :]
        return len(cells) > 1 and min(map(len, cells)) <= _LONGEST_CELL

    for is_table, group in groupby(rows, is_tabular):
        run: list[list[range]] = []
        for row in group:
            if is_table and run and row[0].start != run[-1][-1].stop:
                yield len(run) > 1, run
                run = []
            run.append(row)
        yield is_table and len(run) > 1, run


def _neighbour(comparison: Comparison, word: int, direction: int) -> int | None:
    """The nearest word that the model has, in the same line or the next one of the paragraph."""
    layout, line = comparison.layout, comparison.words.lines[word]
    own = layout.words_in(line)
    candidates = [*range(word + direction, own.stop if direction > 0 else own.start - 1, direction)]
    if (other := layout.in_paragraph(line, direction)) is not None:
        candidates += layout.words_in(other)[::direction]
    return next((word for word in candidates if comparison.is_matched[word]), None)
