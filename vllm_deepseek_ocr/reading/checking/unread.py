"""Finds print that the reading has no text for, from the ink alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.imaging.packing import Packed
from vllm_deepseek_ocr.core.schema import Block, Finding, Kind
from vllm_deepseek_ocr.core.text.roles import OUTER_MARGIN
from vllm_deepseek_ocr.core.text.tables import plain
from vllm_deepseek_ocr.core.words import Boxes, Indices, centres_of, heights_of
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.placement import Placer
from vllm_deepseek_ocr.reading.checking.repair import (
    INK_ERROR,
    PASSAGE_WORDS,
    Gap,
    NewBlock,
    Proposal,
    is_passage,
)
from vllm_deepseek_ocr.reading.checking.tokens import printed_length
from vllm_deepseek_ocr.reading.checking.word_lengths import find_mismatches
from vllm_deepseek_ocr.reading.ink.masks import painted

_FEWEST_LETTERS = 28  # About six words. Less unread ink may be dirt or a label.
_SPARE_LETTERS = 40  # A block's ink may exceed its text by this many letters, beyond `INK_ERROR`.
_LOOSE_FIT = 1.5  # A box may hold this many times the letters that it seems to.
_ROOM = 0.5  # Word lengths are believed if this share of the missing letters is unexplained ink.
_OVERCOUNT = 3  # Print outside any block holds no fewer letters than its estimate divided by this.
_SPACE, _LEADING = 0.7, 0.6  # Marks grown by these many heights, across and down, join their text.
_WORD_LETTERS, _IN_WORDS = 3, 0.7  # Text has this share of its letters in marks as long as a word.
_GRAIN = 0.5  # With more than this share of drawings, "print" is the grain of a photograph.
# Print in a margin is text, and no header or letterhead, if it is taller than this many heights of
# its letters: as a picture in a PDF, at the page's very edge, at its top, and as two lines.
_LETTERHEAD_ROWS, _EDGE_ROWS, _TOP_ROWS, _TWO_ROWS = 8, 5, 3.5, 1.9
_FOOTERS = 0.92  # A single line further down the page than this is no footnote.
_FLUSH = 0.01  # Left edges that differ by less than this share of the page's width are aligned.


def find_unread(comparison: Comparison) -> Iterator[Proposal]:
    coverage, blocks, model = comparison.coverage, comparison.blocks, comparison.model
    is_unread = (coverage.letters > 0) & ~coverage.is_drawn
    if coverage.letters[is_unread].sum() < _FEWEST_LETTERS:
        return
    written: dict[tuple[Box, ...], int] = defaultdict(int)
    for run in comparison.alignment.unmatched_by_segment():
        written[blocks[model.block_of(run.start)].boxes] += printed_length(plain(model.source(run)))
    # "unreadable" means that Tesseract was shown this print, and could not read it either.
    kind: Kind = "omitted" if comparison.is_pdf else "unreadable"

    marks: dict[tuple[Box, ...], list[int]] = defaultdict(list)
    for mark in np.flatnonzero(is_unread).tolist():
        marks[blocks[owner].boxes if (owner := coverage.owners[mark]) >= 0 else ()].append(mark)
    outside = np.array(marks.pop((), []), np.int64)
    for boxes, own in marks.items():
        fewest, most = coverage.fewest_letters[own].sum(), coverage.letters[own].sum()
        if fewest > INK_ERROR * written[boxes] + _SPARE_LETTERS:
            box, index = _box_around(comparison, own), coverage.owners[own[0]]
            known = max(0, printed_length(plain(blocks[index].text)) - written[boxes])
            gap = comparison.gap_for_block(index, box, (fewest + known, most + known))
            yield Proposal(Finding(kind, box), gap=gap)
    groups = [group for group in _groups(comparison, outside) if _is_text(comparison, group)]
    letters = sum(coverage.letters[group].sum() for group in groups)
    # Text without a box, or too long for its box, may be that of any print.
    spare = (n - _LOOSE_FIT * coverage.room_in(b) if b else n for b, n in written.items())
    if groups and letters > INK_ERROR * sum(max(0, count) for count in spare):
        for group in groups:
            box = _box_around(comparison, group)
            place = NewBlock(Placer(comparison, ()).beside(box, len(blocks)), Block("text", (box,)))
            fewest, most = coverage.fewest_letters[group].sum(), coverage.letters[group].sum()
            gap = Gap(box, place, (max(fewest, most / _OVERCOUNT), most))
            yield Proposal(Finding(kind, box), gap=gap)


def find_by_word_lengths(
    comparison: Comparison, pixels: Packed, found: Sequence[Proposal]
) -> list[Proposal]:
    """Find passages missing or added inside blocks, where the reference text cannot tell."""
    blocks, (_, height) = comparison.blocks, comparison.size
    places = [one.finding.box for one in found if is_passage(one.finding)]

    def has_room(boxes: Sequence[Box], letters: float) -> bool:
        return comparison.room_in(boxes) > _ROOM * letters

    def has_strays(block: int) -> bool:
        return len(comparison.strays.get(block, ())) > PASSAGE_WORDS

    chosen = {
        index
        for index, block in enumerate(blocks)
        if not any(map(comparison.box_of_block(index).overlaps, places))
        and (has_strays(index) or has_room(block.boxes, _FEWEST_LETTERS))
    }
    proposals = []
    for kind, block, box, text, unread in find_mismatches(blocks, pixels, comparison.size, chosen):
        # The reference text may show that the two agree there.
        if not (has_room([box], unread) if kind == "omitted" else has_strays(block)):
            continue
        if box.bottom < OUTER_MARGIN * height or box.top > (1 - OUTER_MARGIN) * height:
            continue
        letters = printed_length(plain(blocks[block].text)) + unread
        gap = comparison.gap_for_block(block, box, (letters, letters))
        finding = Finding(kind, box.inside(comparison.size), text)
        proposals.append(Proposal(finding, gap=gap if kind == "omitted" else None))
    return proposals


def _box_around(comparison: Comparison, marks: Sequence[int] | Indices) -> Box:
    return Box.around(comparison.coverage.boxes[marks].tolist()).inside(comparison.size)


def _groups(comparison: Comparison, marks: Indices) -> list[Indices]:
    """Group the marks that stand as near each other as a paragraph's words do."""
    if not len(marks):
        return []
    boxes, size = comparison.coverage.boxes[marks], comparison.size
    height = np.median(heights_of(boxes))
    mask = painted(boxes + height * np.array([-_SPACE, -_LEADING, _SPACE, _LEADING]), size)
    x, y = (centres_of(boxes) * size_of(mask) / size).astype(int).T
    labels = np.asarray(cv2.connectedComponents(mask)[1])[y, x]
    order = np.argsort(labels, kind="stable")
    return np.split(marks[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _is_text(comparison: Comparison, group: Indices) -> bool:
    """Whether a group of marks is text of the body, and no picture, header or footer."""
    coverage, layout, size = comparison.coverage, comparison.layout, comparison.size
    boxes, letters = coverage.boxes[group], coverage.letters[group]
    box = _box_around(comparison, group)
    is_in_words = letters[letters >= _WORD_LETTERS].sum() >= _IN_WORDS * letters.sum()
    if letters.sum() < _FEWEST_LETTERS or not is_in_words or coverage.drawings_in(box) > _GRAIN:
        return False
    body: Boxes = np.array([b for block in comparison.blocks for b in block.boxes]).reshape(-1, 4)
    rows = box.height / np.median(heights_of(boxes))
    if not comparison.is_scan and rows < _LETTERHEAD_ROWS and layout.is_letterhead(box):
        return False
    if not layout.is_in_margin(box, body):
        return True
    if layout.is_at_edge(box):
        return bool(rows > _EDGE_ROWS)
    if box.top > size[1] / 2:
        return bool(rows > _TWO_ROWS or box.top < _FOOTERS * size[1])
    # The end of a paragraph is flush with the text below it, and a header seldom has two rows.
    is_flush = (abs(body[:, 0] - box.left) < _FLUSH * size[0]).any()
    return bool(rows > _TOP_ROWS or (rows > _TWO_ROWS and is_flush))
