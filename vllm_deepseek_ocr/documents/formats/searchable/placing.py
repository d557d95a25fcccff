"""Sizing and placing a page's invisible words, so that programs extract them in reading order.

Poppler, which is behind pdftotext and many viewers, ignores the order in which text is drawn. It
finds lines, paragraphs and columns by their geometry, so ours must be as regular as typeset text's.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from statistics import median_low
from typing import NamedTuple

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import WordBox
from vllm_deepseek_ocr.core.text.letters import (
    RIGHT_TO_LEFT,
    RIGHT_TO_LEFT_LETTER,
    is_right_to_left,
)

_FORWARDS = re.compile(rf"\d+(?:[.,:/]\d+)*|[^\W{RIGHT_TO_LEFT}]+|.")
# These are in ems. Poppler joins lines of one size that are under 1.5 apart, words whose baselines
# are within 0.5, and columns that come within 1. Ours leave room for errors in measuring.
_LEADING, _MOST_DROP, _GUTTER = 1.2, 0.45, 1.15
_MOST_RISE, _MOST_SHIFT = 0.35, 1  # How far a word may be moved from its print: up or down, across.
_NEAR, _NARROWEST_COLUMN = 3, 6  # A paragraph so near a gutter, and so wide, is in a column.
_LIKE_SIZE = 1.15  # Sizes within this factor of the page's usual one become that.
_WIDEST_LEADING = 3  # In heights of the print. Lines that are further apart are no paragraph's.


class Placed(NamedTuple):
    """A word as it is drawn, in pixels of the upright page."""

    text: str
    space_after: bool
    left: float
    width: float
    middle: float  # From the top.
    size: float


@dataclass
class _Line:
    words: list[WordBox]  # From the left.
    size: float
    box: Box  # Around its print.
    left: float  # Where it is drawn from, and to.
    right: float


def placed_words(words: Sequence[WordBox]) -> Iterator[Placed]:
    """Yield the words in the order in which to draw them."""
    blocks = [[*_lines([*own])] for _, own in groupby(words, lambda word: word.block)]
    paragraphs: list[list[_Line]] = []
    for block, size in zip(blocks, _font_sizes(blocks), strict=True):
        for index, own in enumerate(block):
            box = Box.around(word.box for word in own)
            if not index or box.bottom < paragraphs[-1][-1].box.top:  # It starts another column.
                paragraphs.append([])
            paragraphs[-1].append(_Line(own, size, box, box.left, box.right))
    _clear_gutters(paragraphs)
    last = None
    for line in chain(*paragraphs):
        first, *_ = placed = [*_placed(line)]
        is_level = last and abs(first.middle - last.middle) < _MOST_DROP * line.size
        if last and is_level and first.left < last.left:
            # A skewed line ends level with the start of this one, and PDFium would shuffle the two.
            yield first._replace(text=" ", space_after=False, middle=first.middle - line.size)
        yield from placed
        last = placed[-1]


def _lines(words: Sequence[WordBox]) -> Iterator[list[WordBox]]:
    """Split a block's words into lines, each of which is ordered as it is printed."""
    line, way = [words[0]], -1 if is_right_to_left("".join(word.text for word in words)) else 1
    for before, word in pairwise(words):
        (x, y), box = word.box.centre, before.box
        if not box.top < y < box.bottom or way * (box.centre[0] - x) > box.width + box.height:
            yield _as_printed(line)
            line = []
        line.append(word)
    yield _as_printed(line)


def _font_sizes(blocks: Sequence[Sequence[Sequence[WordBox]]]) -> list[float]:
    sizes = [*map(_font_size, blocks)]
    usual = median_low(size for size, lines in zip(sizes, blocks, strict=True) for _ in lines)
    return [usual if 1 / _LIKE_SIZE < size / usual < _LIKE_SIZE else size for size in sizes]


def _font_size(lines: Sequence[Sequence[WordBox]]) -> float:
    """Return a size that is as high as the print, and leaves the usual room between its lines."""
    height = max(1, median_low(word.box.height for line in lines for word in line))
    steps = [below[0].box.centre[1] - above[0].box.centre[1] for above, below in pairwise(lines)]
    step = median_low([step for step in steps if step > 0] or [0])
    return max(height, step / _LEADING) if step < _WIDEST_LEADING * height else height


def _clear_gutters(paragraphs: Sequence[Sequence[_Line]]) -> None:
    """Shorten lines to leave an upright gutter between columns, which skew may have closed."""
    em = median_low(line.size for line in chain(*paragraphs))
    boxed = [(Box.around(line.box for line in lines), lines) for lines in paragraphs]
    boxed = [(box, lines) for box, lines in boxed if box.width > _NARROWEST_COLUMN * em]
    for edge in sorted({round(box.right / em) * em for box, _ in boxed}):
        lefts = [x for box, lines in boxed if abs(box.right - edge) < _NEAR * em for x in lines]
        rights = [x for box, lines in boxed if abs(box.left - edge) < _NEAR * em for x in lines]
        if not (lefts and rights):
            continue
        start, end = max(line.right for line in lefts), min(line.left for line in rights)
        shift = (_GUTTER * em - (end - start)) / 2
        if 0 < shift <= _MOST_SHIFT * em:
            for line in lefts:
                line.right = min(line.right, start - shift)
            for line in rights:
                line.left = max(line.left, end + shift)


def _placed(line: _Line) -> Iterator[Placed]:
    """Place a line's words. A skewed line is flattened, if they then stay on their print."""
    middles = [word.box.centre[1] for word in line.words]
    drop, centre = (max(middles) - min(middles)) / line.size, (max(middles) + min(middles)) / 2
    slope = _MOST_DROP / drop if _MOST_DROP < drop < _MOST_DROP + 2 * _MOST_RISE else 1
    scale = max(1, line.right - line.left) / max(1, line.box.width)
    for word, middle in zip(line.words, middles, strict=True):
        left = line.left + (word.box.left - line.box.left) * scale
        width, y = max(1, word.box.width * scale), centre + (middle - centre) * slope
        yield Placed(word.text, word.space_after, left, width, y, line.size)


def _as_printed(line: Sequence[WordBox]) -> list[WordBox]:
    """Order a line from left to right, as PDF stores even Arabic, and close gaps within words."""
    words = [line[0]]
    for word in line[1:]:
        last = words[-1]
        if not last.space_after and last.box.left <= word.box.left:
            words[-1] = last._replace(box=last.box._replace(right=word.box.left))
        words.append(word)
    if is_right_to_left("".join(word.text for word in line)):
        words.sort(key=lambda word: word.box.left)
    return [word._replace(text=_backwards(word.text)) for word in words]


def _backwards(text: str) -> str:
    """Reverse a right-to-left word. Numbers and Latin letters in it keep their direction."""
    return "".join(_FORWARDS.findall(text)[::-1]) if RIGHT_TO_LEFT_LETTER.search(text) else text
