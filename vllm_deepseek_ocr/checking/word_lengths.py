"""Passages that a reading lacks or adds, found from the lengths of the printed words alone.

Words whose widths rise and fall as the print's do are anchors. They give the size of the type, and
between two of them the text and the print must be about as long. Lengths here are in ems.
"""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from vllm_deepseek_ocr.imaging.packing import Packed, unpacked
from vllm_deepseek_ocr.pages.letter_widths import ems
from vllm_deepseek_ocr.pages.marks import find_marks
from vllm_deepseek_ocr.pages.text_lines import columns_of, letter_height, lines_of, word_boxes
from vllm_deepseek_ocr.pages.word_fitting import Floats, find_anchors, is_right_to_left
from vllm_deepseek_ocr.pages.words import UNSPACED, Boxes, Indices
from vllm_deepseek_ocr.readers import tables
from vllm_deepseek_ocr.readers.spans import Part, parts_of, printed_text
from vllm_deepseek_ocr.schema.blocks import Block, Box, Size

_LETTER = 0.48  # The width of an average letter.
_PASSAGE = 9  # With the slack, this is five or six words. Eight short ones are no longer.
_SLACK, _SLACK_SHARE = 1.5, 0.15  # Fonts differ by this much from the usual widths.
_UNANCHORED_SHARE = 0.8  # Without anchors only a line's height tells the size, and badly.
_ANCHORED = 0.5  # With a smaller share of the words as anchors, they may be there by chance.
_DOT = 0.3  # Of a letter's height. Such marks are left out, and with them leaders and dust.
_CROWDED = 1.05  # Marks that are wider in all than their words lie in lines that were not parted.
_UNSPACED = re.compile(f"[{UNSPACED}]")
_WORD = re.compile(r"[^\s*#`._,-](?:(?!\.\.|__|--)\S)*(?<![*`._,-])")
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

    excess: float  # How much longer the print is, beyond the slack. It is 0 if they may agree.
    words: Sequence[_Word]
    printed: Boxes


class _Fit(NamedTuple):
    """One way to lay a box's words over its print."""

    score: float  # It is 0 without anchors.
    height: float  # Of a line, in pixels.
    gaps: list[_Gap]

    @property
    def excess(self) -> float:
        return abs(sum(gap.excess for gap in self.gaps))


def find_mismatches(
    blocks: Sequence[Block], pixels: Packed, size: Size, chosen: Container[int]
) -> list[Mismatch]:
    """The passages in which the chosen blocks differ from the print in their boxes."""
    groups: dict[tuple[Box, ...], dict[int, Block]] = defaultdict(dict, {(): {}})
    for index, block in enumerate(blocks):
        groups[block.boxes][index] = block
    judged = [boxes for boxes, own in groups.items() if _is_judged(own, chosen)]
    if not judged or not len((marks := find_marks(unpacked(pixels), size)).boxes):
        return []
    regions = {box: i for i, box in enumerate({box: 0 for boxes in groups for box in boxes})}
    is_letter = marks.boxes[:, 3] - marks.boxes[:, 1] > _DOT * letter_height(marks.boxes)
    letters, owners = marks.boxes[is_letter], marks.owners(list(regions))[is_letter]
    fits = {}
    for boxes, own in groups.items():
        inks = [letters[owners == i] for i in [regions[box] for box in boxes] or [-1]]
        fits[boxes] = _best_fit(own, inks, marks.rules)
    gaps = [gap for fit in fits.values() for gap in fit.gaps]
    proven = np.array([fit.height for fit in fits.values() if fit.score])
    found = []
    for boxes in judged:
        # Ink that has no anchors counts as print only in a size that has them elsewhere.
        if (regions and not boxes) or not np.isclose(proven, fits[boxes].height, 0.15).any():
            continue
        for gap in (gap for gap in fits[boxes].gaps if gap.excess and not _is_moved(gap, gaps)):
            index = gap.words[len(gap.words) // 2].block if gap.words else min(groups[boxes])
            if gap.excess > 0:
                box = marks.on_page(Box.around(gap.printed[:, :4].tolist()))
                found.append(Mismatch("omitted", index, box, letters=gap.excess / _LETTER))
            else:
                text = " ".join(word.text for word in gap.words if word.text)
                found.append(Mismatch("invented", index, (*boxes, Box.whole(size))[0], text))
    return found


def _is_judged(blocks: dict[int, Block], chosen: Container[int]) -> bool:
    """Whether these blocks, which share their boxes, are all chosen and hold words."""
    kinds = {block.type for block in blocks.values()}
    return all(i in chosen for i in blocks) and "figure" not in kinds and bool(kinds - {"formula"})


def _is_moved(gap: _Gap, gaps: Sequence[_Gap]) -> bool:
    """Whether another gap has what this one lacks, as happens when a model's box is off."""
    others = [one for one in gaps if one is not gap]
    written, printed = (others, [gap]) if gap.excess > 0 else ([gap], others)
    widths = np.array([ems(word.text) for one in written for word in one.words])
    lengths = np.array([length for one in printed for length in one.printed[:, 4]])
    score, anchors = find_anchors(widths, lengths)
    return score > 0 and len(anchors) > _ANCHORED * len(lengths if gap.excess > 0 else widths)


def _best_fit(blocks: dict[int, Block], inks: list[Boxes], rules: Boxes) -> _Fit:
    """The fit with the best anchors, or else with the least difference."""
    parts = [(i, part, printed_text(b, part)) for i, b in blocks.items() for part in parts_of(b)]
    text, ink = "".join(text for *_, text in parts), np.concatenate(inks)
    is_unspaced = 4 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text))
    cells = [_words(*part, _CLAUSE if is_unspaced else _WORD) for part in parts]
    fits = []
    for words, columns in _orders(list(blocks.values()), cells, inks, rules):
        lines = [line for column in columns for line in lines_of(column)]
        if not len(printed := word_boxes(lines, is_unspaced, is_right_to_left(text))):
            break
        height = float(np.median(printed[:, 3] - printed[:, 1]))
        is_crowded = np.sum(ink[:, 2] - ink[:, 0]) > (_CROWDED + 0.4 * is_unspaced) * height * printed[:, 4].sum()
        # A typewriter's letters are all alike, and wider for their height.
        for measure, em in ((ems, 1.05), (lambda text: _LETTER * len(text), 1.6))[: 2 - is_unspaced]:
            widths, lengths = np.array([measure(word.text) for word in words]), printed[:, 4] / em
            score, anchors = find_anchors(widths, lengths)
            if score > 0 and len(anchors) >= _ANCHORED * (min(len(words), len(printed)) - 1):
                lengths *= widths[anchors[:, 0]].sum() / lengths[anchors[:, 1]].sum()
            else:
                score, anchors = 0, anchors[:0]
            share = _SLACK_SHARE if score or is_unspaced else _UNANCHORED_SHARE
            gaps = _gaps(words, widths, printed, lengths, anchors, np.inf if is_crowded else share)
            fits.append(fit := _Fit(score, height, gaps))
            if score and not fit.excess:
                return fit
    return max(fits, key=lambda fit: (fit.score, -fit.excess), default=_Fit(0, 0, []))


def _words(index: int, part: Part, text: str, pattern: re.Pattern[str]) -> list[_Word]:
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
    """The words and the columns of ink, in each order in which they may run together."""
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


def _gaps(
    words: Sequence[_Word],
    widths: Floats,
    printed: Boxes,
    lengths: Floats,
    anchors: Indices,
    share: float,
) -> list[_Gap]:
    """What lies between the anchors. A gap has an excess only if the others do not make up for it."""
    edges = np.vstack([[-1, -1], anchors, [len(words), len(printed)]])
    gaps, net = [], 0.0
    for at in np.flatnonzero(np.diff(edges, axis=0).max(1) > 1):
        written, shown = map(slice, edges[at] + 1, edges[at + 1])
        least, length = float(widths[written].sum()), float(lengths[shown].sum())
        most = least + sum(word.spare for word in words[written])
        excess = length - min(max(length, least), most)
        beyond = max(0, abs(excess) - _SLACK - share * (min(most, length) + 1e-9))
        gaps.append(_Gap(math.copysign(beyond, excess), words[written], printed[shown]))
        net += excess
    sign = math.copysign(1, net)
    is_passage = min(abs(net), sign * sum(gap.excess for gap in gaps)) >= _PASSAGE
    # A table's row is a short gap in each column, and the longest stands for them all.
    least = min(_PASSAGE, max(sign * gap.excess for gap in gaps)) if is_passage else np.inf
    return [gap if sign * gap.excess >= least else gap._replace(excess=0) for gap in gaps]
