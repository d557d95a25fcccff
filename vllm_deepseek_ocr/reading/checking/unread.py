"""Print that the reading has no text for, found from the ink alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.packing import Packed
from vllm_deepseek_ocr.core.schema import Block, Finding, Kind
from vllm_deepseek_ocr.core.words import Boxes, Indices
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.layout import is_in_margin, is_letterhead, is_outermost
from vllm_deepseek_ocr.reading.checking.placement import Placer
from vllm_deepseek_ocr.reading.checking.repair import (
    PASSAGE_WORDS,
    Gap,
    NewBlock,
    Proposal,
    is_passage,
)
from vllm_deepseek_ocr.reading.checking.tokens import plain, printed_length
from vllm_deepseek_ocr.reading.checking.word_lengths import find_mismatches
from vllm_deepseek_ocr.reading.ink.masks import painted

_FEWEST_LETTERS = 28  # About six words.
# Text is far too short for its ink if that seems to hold this many times as much, and some more.
_TOO_SHORT, _SPARE_LETTERS = 2.2, 40
_LOOSE_FIT = 1.5  # A box may hold this many times the letters that it seems to.
_LETTERHEAD_ROWS = 8  # In heights of its letters. A picture with more is a pasted text.
_RIM = 0.07  # Print this near the page's top or foot is a header's or a footer's.
_FOOTERS = 0.92  # A single line further down the page than this is no footnote.


def find_unread(comparison: Comparison) -> Iterator[Proposal]:
    coverage, blocks, model = comparison.coverage, comparison.blocks, comparison.model
    is_open = (coverage.letters > 0) & ~coverage.is_drawn
    if coverage.letters[is_open].sum() < _FEWEST_LETTERS:
        return
    written: dict[tuple[Box, ...], int] = defaultdict(int)
    for whole in comparison.alignment.unmatched():
        for run in model.by_segment(whole):
            block = blocks[model.segment_of(run.start).block]
            written[block.boxes] += printed_length(plain(model.source(run)))
    # Print that a second reader was shown, and could not read either.
    kind: Kind = "omitted" if comparison.is_pdf else "unreadable"

    marks: dict[tuple[Box, ...], list[int]] = defaultdict(list)
    for mark in np.flatnonzero(is_open).tolist():
        marks[blocks[owner].boxes if (owner := coverage.owners[mark]) >= 0 else ()].append(mark)
    outside = np.array(marks.pop((), []), np.int64)
    for boxes, own in marks.items():
        fewest, most = coverage.fewest_letters[own].sum(), coverage.letters[own].sum()
        if fewest > _TOO_SHORT * written[boxes] + _SPARE_LETTERS:
            box, index = _box_around(comparison, own), coverage.owners[own[0]]
            known = max(0, printed_length(plain(blocks[index].text)) - written[boxes])
            gap = comparison.gap_for_block(index, box, (fewest + known, most + known))
            yield Proposal(Finding(kind, box), gap=gap)
    groups = [group for group in _groups(comparison, outside) if _is_text(comparison, group)]
    letters = sum(coverage.letters[group].sum() for group in groups)
    # Text without a box, or too long for its box, may be that of any print.
    spare = (n - _LOOSE_FIT * coverage.room_in(b) if b else n for b, n in written.items())
    if groups and letters > _TOO_SHORT * sum(max(0, count) for count in spare):
        for group in groups:
            box = _box_around(comparison, group)
            place = NewBlock(Placer(comparison, ()).beside(box, len(blocks)), Block("text", (box,)))
            fewest, most = coverage.fewest_letters[group].sum(), coverage.letters[group].sum()
            yield Proposal(Finding(kind, box), gap=Gap(box, place, (max(fewest, most / 3), most)))


def find_by_word_lengths(
    comparison: Comparison, pixels: Packed, found: Sequence[Proposal]
) -> list[Proposal]:
    """Passages missing or added inside blocks, where the reference text leaves that open."""
    blocks = comparison.blocks
    places = [one.finding.box for one in found if is_passage(one.finding)]

    def has_room(boxes: Sequence[Box], letters: float) -> bool:
        return comparison.room_in(boxes) > letters / 2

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
        if box.bottom < _RIM * comparison.size[1] or box.top > (1 - _RIM) * comparison.size[1]:
            continue
        letters = printed_length(plain(blocks[block].text)) + unread
        gap = (
            comparison.gap_for_block(block, box, (letters, letters)) if kind == "omitted" else None
        )
        proposals.append(Proposal(Finding(kind, box.inside(comparison.size), text), gap=gap))
    return proposals


def _box_around(comparison: Comparison, marks: Sequence[int] | Indices) -> Box:
    return Box.around(comparison.coverage.boxes[marks].tolist()).inside(comparison.size)


def _groups(comparison: Comparison, marks: Indices) -> list[Indices]:
    """Marks that stand as near each other as a paragraph's words do."""
    if not len(marks):
        return []
    boxes, size = comparison.coverage.boxes[marks], comparison.size
    height = np.median(boxes[:, 3] - boxes[:, 1])
    mask = painted(boxes + height * np.array([-0.7, -0.6, 0.7, 0.6]), size)
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2 * mask.shape[::-1] / size).astype(int).T
    labels = np.asarray(cv2.connectedComponents(mask)[1])[y, x]
    order = np.argsort(labels, kind="stable")
    return np.split(marks[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _is_text(comparison: Comparison, group: Indices) -> bool:
    coverage, size = comparison.coverage, comparison.size
    boxes, letters = coverage.boxes[group], coverage.letters[group]
    box = _box_around(comparison, group)
    if letters.sum() < _FEWEST_LETTERS or (letters[letters >= 3].sum() < 0.7 * letters.sum()):
        return False
    if coverage.drawings_in(box) > 0.5:  # A photograph's grain.
        return False
    body: Boxes = np.array([b for block in comparison.blocks for b in block.boxes]).reshape(-1, 4)
    rows = box.height / np.median(boxes[:, 3] - boxes[:, 1])
    if not comparison.is_scan and rows < _LETTERHEAD_ROWS and is_letterhead(box, size):
        return False
    if not is_in_margin(box, size, body):
        return True
    if is_outermost(box, size):
        return bool(rows > 5)
    if box.top > size[1] / 2:
        return bool(rows > 1.9 or box.top < _FOOTERS * size[1])
    # The end of a paragraph is flush with the text below it, and a header seldom has two rows.
    is_flush = (abs(body[:, 0] - box.left) < 0.01 * size[0]).any()
    return bool(rows > 3.5 or (rows > 1.9 and is_flush))
