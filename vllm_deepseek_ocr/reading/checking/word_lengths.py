"""Finds passages that a reading lacks or adds, from the lengths of the printed words alone.

Words whose widths rise and fall as the print's do are anchors. They give the size of the type, and
between two of them the text and the print must be about as long. Lengths here are in ems.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from math import copysign
from typing import Literal, NamedTuple

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.packing import Packed, unpacked
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.letters import UNSPACED_LETTER, ems, is_right_to_left
from vllm_deepseek_ocr.core.text.spans import Part, parts_of, printed_text
from vllm_deepseek_ocr.core.words import Boxes, heights_of
from vllm_deepseek_ocr.reading.ink.lines import (
    Marks,
    columns_of,
    find_marks,
    letter_height,
    lines_of,
    word_boxes,
)
from vllm_deepseek_ocr.reading.ink.word_fitting import find_anchors

_LETTER = 0.48  # The width of an average letter.
_EM, _TYPED_EM = 1.05, 1.6  # An em in heights of a line, in print and on a typewriter.
_PASSAGE = 9  # With the slack, five or six words: hardly less than eight short ones.
_UNBOXED_PASSAGE = 130  # Without boxes, fewer than sixty words may be a header's or a figure's.
_SLACK, _SLACK_SHARE = 1.5, 0.15  # Fonts differ by this much from the usual widths.
_UNANCHORED_SHARE = 0.4  # The slack without anchors, when only a line's height gives the size.
_ANCHORED = 0.5  # With a smaller share of the words as anchors, they may be there by chance.
_DOT = 0.3  # Marks lower than this share of a letter are dots, leaders and dust, and are left out.
# If the marks are this many times as wide in all as their words, lines were not told apart. The
# parts of an ideograph lie over each other anyway.
_CROWDED, _CROWDED_UNSPACED = 1.05, 1.45
_UNSPACED_SHARE = 0.25  # Text with this share of ideographs is measured by clauses, not by words.
_COUNTED = 2 * _PASSAGE  # Ideographs have few anchors, but this many that fit show ink to be print.
# Vertical text is this many times as tall as wide, or is read across in pieces shorter than this.
_TALL, _ONE_CHARACTER = 3, 2
_GOOD_FIT = 0.9  # A fit with nothing amiss ends the search if it has this share of the best score.
_MOVED = 0.5  # A gap that makes up for this share of another may hold its words.
_WORD = re.compile(r"[^\s*#`._,-]+")  # A word of ink, which ends at any mark as low as a dot.
_CLAUSE = re.compile(r"\w(?:(?!\. ?\.)[^\n\u3001\u3002\uff0c\uff1a\uff1b])*")


class Mismatch(NamedTuple):
    """A passage that only the print has, or only the reading."""

    kind: Literal["omitted", "invented"]
    block: int
    box: Box  # Around the unread print, or else the block's.
    text: str = ""  # The model's words, if they are invented.
    letters: float = 0  # About how many letters of print are unread.


class _Word(NamedTuple):
    text: str
    block: int
    spare: float = 0  # A formula has no text, and may be up to this long.


class _Gap(NamedTuple):
    """The words and the print between two anchors."""

    words: Sequence[_Word]
    printed: Boxes
    difference: float  # How much longer the print is.
    excess: float  # The difference beyond the slack, if it is part of a passage. Otherwise 0.


class _Fit(NamedTuple):
    """One way to lay a box's words over its print."""

    gaps: Sequence[_Gap]
    score: float = 0  # How well the anchors match.
    height: float = 0  # Of a line, in pixels.
    is_print: bool = False  # Whether the text fits well enough to show that the ink is print.


def find_mismatches(
    blocks: Sequence[Block], pixels: Packed, size: Size, chosen: Container[int]
) -> list[Mismatch]:
    """Return the passages in which the chosen blocks differ from the print in their boxes."""
    groups: dict[tuple[Box, ...], dict[int, Block]] = defaultdict(dict, {(): {}})
    for index, block in enumerate(blocks):
        groups[block.boxes][index] = block
    judged = [boxes for boxes, own in groups.items() if _is_judged(own, chosen)]
    if not judged or not len((marks := find_marks(unpacked(pixels), size)).boxes):
        return []
    regions = {box: i for i, box in enumerate({box: 0 for boxes in groups for box in boxes})}
    is_letter = heights_of(marks.boxes) > _DOT * letter_height(marks.boxes)
    letters, owners = marks.boxes[is_letter], marks.owners(list(regions))[is_letter]
    fits = {}
    for boxes, own in groups.items():
        inks = [letters[owners == i] for i in [regions[box] for box in boxes] or [-1]]
        fits[boxes] = _best_fit(own, inks, marks.rules)
    heights = [fit.height for fit in fits.values() if fit.is_print]
    return [
        _mismatch(gap, min(groups[boxes]), (*boxes, Box.whole(size))[0], marks)
        for boxes in judged
        # Ink may be anything, unless print of its size was read somewhere on the page.
        if (boxes or not regions) and np.isclose(heights, fits[boxes].height, _SLACK_SHARE).any()
        for gap in fits[boxes].gaps
        if abs(gap.excess) > (0 if boxes else _UNBOXED_PASSAGE) and not _is_moved(gap, boxes, fits)
    ]


def _mismatch(gap: _Gap, first: int, box: Box, marks: Marks) -> Mismatch:
    block = gap.words[len(gap.words) // 2].block if gap.words else first
    if gap.excess < 0:
        return Mismatch("invented", block, box, " ".join(x.text for x in gap.words if x.text))
    [unread] = marks.on_page(Box.around(gap.printed[:, :4].tolist()))
    return Mismatch("omitted", block, unread, letters=gap.difference / _LETTER)


def _is_judged(blocks: dict[int, Block], chosen: Container[int]) -> bool:
    """Whether these blocks, which share their boxes, are all chosen and hold words."""
    kinds = {block.type for block in blocks.values()}
    return all(i in chosen for i in blocks) and "figure" not in kinds and bool(kinds - {"formula"})


def _is_moved(gap: _Gap, boxes: tuple[Box, ...], fits: dict[tuple[Box, ...], _Fit]) -> bool:
    """Whether a gap only shows a box that is off: another block's gap makes up for it."""
    others, reach = [], [box.grown(fits[boxes].height) for box in boxes]
    for theirs, fit in fits.items():
        is_next = theirs != boxes and any(near.overlaps(box) for near in reach for box in theirs)
        for other in fit.gaps:
            share = -other.difference / gap.difference
            if is_next and abs(share - 1) < _UNANCHORED_SHARE:
                return True
            others += [other] * (share > _MOVED)
    written, printed = (others, [gap]) if gap.excess > 0 else ([gap], others)
    widths = np.array([ems(word.text) for one in written for word in one.words])
    lengths = np.array([length for one in printed for length in one.printed[:, 4]])
    score, anchors = find_anchors(widths, lengths)
    return score > 0 and len(anchors) > _ANCHORED * len(lengths if gap.excess > 0 else widths)


def _best_fit(blocks: dict[int, Block], inks: list[Boxes], rules: Boxes) -> _Fit:
    """Return the fit with the best anchors, or else with the least difference."""
    parts = [(i, part, printed_text(b, part)) for i, b in blocks.items() for part in parts_of(b)]
    text, ink = "".join(text for *_, text in parts), np.concatenate(inks)
    is_unspaced = len(UNSPACED_LETTER.findall(text)) > _UNSPACED_SHARE * sum(map(str.isalpha, text))
    cells = [_words(*part, _CLAUSE if is_unspaced else _WORD) for part in parts]
    fits: list[_Fit] = []
    for words, columns in _orders(list(blocks.values()), cells, inks, rules):
        lines = [line for column in columns for line in lines_of(column)]
        printed = word_boxes(lines, is_unspaced, is_right_to_left(text))
        if not lines:
            return _Fit([_Gap(words, printed, -sum(ems(word.text) for word in words), 0)])
        for is_typed in (False,) if is_unspaced else (False, True):
            fits.append(fit := _fit(words, printed, ink, is_unspaced, is_typed))
            if fit.score > _GOOD_FIT * max(one.score for one in fits) and not _excess(fit):
                return fit
    return max(fits, key=lambda fit: (fit.score, -_excess(fit)))


def _excess(fit: _Fit) -> float:
    return sum(abs(gap.excess) for gap in fit.gaps)


def _words(index: int, part: Part, text: str, pattern: re.Pattern[str]) -> list[_Word]:
    """Return the words of one block or cell, in which each formula counts as one."""
    words, position = [], 0
    for kind, start, end in part.spans:
        if kind == "formula":
            words += [_Word(x, index) for x in pattern.findall(text, position, start - part.start)]
            words.append(_Word("", index, _LETTER * (end - start)))
            position = end - part.start
    return words + [_Word(word, index) for word in pattern.findall(text, position)]


def _orders(
    blocks: Sequence[Block], cells: list[list[_Word]], inks: list[Boxes], rules: Boxes
) -> Iterator[tuple[list[_Word], list[Boxes]]]:
    """Yield the words and the columns of ink, in each order in which they may correspond."""
    words, ink = [word for cell in cells for word in cell], np.concatenate(inks)
    if [block.type for block in blocks] == ["table"]:
        placed = tables.placed(tables.from_html(blocks[0].text))
        homes = [column + (cell.columns - 1) // 2 for _, column, cell in placed]
        down = sorted(zip(homes, cells, strict=False), key=lambda pair: pair[0])
        columns = columns_of(ink, rules, tables.column_count(placed))
        yield [w for _, cell in down for w in cell], [ink[columns == i] for i in np.unique(columns)]
    yield words, inks
    if blocks and not blocks[0].boxes:
        columns = columns_of(ink, rules[:0], 2)
        yield words, [ink[columns == 0], ink[columns == 1]]


def _fit(words: list[_Word], printed: Boxes, ink: Boxes, is_unspaced: bool, is_typed: bool) -> _Fit:
    """Anchor the words in the print, and measure what lies between the anchors."""
    widths = np.array([_LETTER * len(x.text) if is_typed else ems(x.text) for x in words])
    lengths = printed[:, 4] / (_TYPED_EM if is_typed else _EM)
    score, anchors = find_anchors(widths, lengths)
    if score > 0 and len(anchors) >= max(2, _ANCHORED * (min(len(words), len(printed)) - 1)):
        lengths *= widths[anchors[:, 0]].sum() / lengths[anchors[:, 1]].sum()
    else:
        score, anchors = 0, anchors[:0]
    share = _SLACK_SHARE if score or is_unspaced else _UNANCHORED_SHARE
    edges, gaps = np.vstack([[-1, -1], anchors, [len(words), len(printed)]]), []
    for at in np.flatnonzero(np.diff(edges, axis=0).max(1) > 1):
        written, shown = map(slice, edges[at] + 1, edges[at + 1])
        least, length = float(widths[written].sum()), float(lengths[shown].sum())
        most = least + sum(word.spare for word in words[written])
        difference = length - min(max(length, least), most)
        excess = max(0, abs(difference) - _SLACK - share * min(most, length))
        gaps.append(_Gap(words[written], printed[shown], difference, copysign(excess, difference)))
    height = float(np.median(heights_of(printed)))
    room = (_CROWDED_UNSPACED if is_unspaced else _CROWDED) * height * printed[:, 4].sum()
    is_counted = is_unspaced and widths.sum() > _COUNTED and not any(x.excess for x in gaps)
    is_tall = np.ptp(ink[:, 1]) > _TALL * np.ptp(ink[:, 0])
    is_vertical = is_unspaced and (is_tall or lengths.mean() < _ONE_CHARACTER)
    gaps = _passages(gaps, np.sum(ink[:, 2] - ink[:, 0]) < room and not is_vertical)
    return _Fit(gaps, score, height, score > 0 or is_counted)


def _passages(gaps: list[_Gap], are_lines_clear: bool) -> list[_Gap]:
    """Return the gaps, with an excess left only in long ones that the others do not make up for."""
    net = sum(gap.difference for gap in gaps)
    excesses, least = [copysign(1, net) * gap.excess for gap in gaps], np.inf
    if are_lines_clear and min(abs(net), sum(excesses)) >= _PASSAGE:
        # A table's row is a short gap in each column, and the longest stands for them all.
        least = min(_PASSAGE, max(excesses))
    return [x if y >= least else x._replace(excess=0) for x, y in zip(gaps, excesses, strict=True)]
