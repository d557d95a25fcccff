"""A page's words with their boxes, from a PDF or from Tesseract."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Box, Size

Boxes = NDArray[np.float64]  # [count, 4]: left, top, right and bottom, in the page's pixels.
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
# A word's traits, as bits.
DOUBTFUL = 1  # It may confirm the model's words, and never contradicts them.
GLUED = 2  # No space follows it.
BROKEN = 4  # It is hyphenated at the end of a line. The hyphen is not in its text.
FORMULA = 8
RAISED, LOWERED = 16, 32
BOLD = 64
SIDEWAYS = 128  # It does not run level with most of the text.
SLANTED = 256  # It runs neither level with most of the text nor at a right angle to it.
PALE, STRUCK = 512, 1024
# These are all in heights of the text.
_SAME_ROW = 0.4  # Two words are in one row if they share so much of the smaller one's height.
_WIDEST_SPACE, _WIDEST_JUSTIFIED = 1.2, 4  # A wider gap is one between columns or cells.
# Between neighbouring lines of a justified paragraph: their starts, their ends and their baselines.
_MOST_INDENT, _FLUSH, _MOST_LEADING = 3, 0.3, 1.6


class Word(NamedTuple):
    text: str
    box: tuple[float, float, float, float]
    font: int = 0
    traits: int = 0


@dataclass(frozen=True, eq=False)
class Words:
    """A page's words in their source's order, as arrays, which pass between processes quickly."""

    texts: Sequence[str] = ()
    boxes: Boxes = field(default_factory=lambda: np.zeros((0, 4)))
    fonts: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    traits: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    # For a PDF's words: each letter's index in the page's glyphs, written as a character's code.
    glyphs: Sequence[str] = ()

    @classmethod
    def of(cls, words: Sequence[Word]) -> "Words":
        if not words:
            return cls()
        texts, boxes, fonts, traits = zip(*words, strict=True)
        return cls(texts, np.array(boxes, np.float64), np.array(fonts), np.array(traits))

    def __len__(self) -> int:
        return len(self.texts)

    def are(self, traits: int) -> Flags:
        """Return which words have any of these traits."""
        return self.traits & traits != 0

    def are_in(self, boxes: Sequence[Box]) -> Flags:
        """Return which words have their centre in any of these boxes."""
        (x, y), inside = self.centres, np.zeros(len(self), bool)
        for left, top, right, bottom in boxes:
            inside |= (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
        return inside

    def marked(self, chosen: Flags, trait: int) -> "Words":
        return replace(self, traits=self.traits | chosen * trait)

    def taken(self, indices: NDArray[Any]) -> "Words":
        texts = [*map(self.texts.__getitem__, indices.tolist())]
        glyphs = [*map(self.glyphs.__getitem__, indices.tolist())] if self.glyphs else ()
        return Words(texts, self.boxes[indices], self.fonts[indices], self.traits[indices], glyphs)

    def turned(self, clockwise: int, size: Size) -> "Words":
        """Return the words of a page of `size` after that page is turned by so many degrees."""
        return replace(self, boxes=turned_boxes(self.boxes, clockwise, size))

    @cached_property
    def heights(self) -> Floats:
        return heights_of(self.boxes)

    @cached_property
    def centres(self) -> Boxes:
        """The x and the y of each word's centre, as [2, count]."""
        return np.ascontiguousarray(centres_of(self.boxes).T)

    @cached_property
    def lengths(self) -> Indices:
        return np.array([*map(len, self.texts)], np.int64)

    @cached_property
    def starts_line(self) -> Flags:
        """Which words start a line. A wide gap ends a line, so none spans columns or cells."""
        (left, top, right, bottom), after = self.boxes[:-1].T, self.boxes[1:].T
        shared = np.minimum(bottom, after[3]) - np.maximum(top, after[1])
        gap = np.maximum(after[0] - right, left - after[2])
        low, high = np.sort([self.heights[:-1], self.heights[1:]], 0)
        is_break = (shared < _SAME_ROW * low) | (gap > _WIDEST_SPACE * high)
        sideways = self.are(SIDEWAYS)
        is_break = np.where(sideways[:-1] | sideways[1:], sideways[:-1] != sideways[1:], is_break)
        starts = np.concatenate([[True], is_break])[: len(self)]
        is_wide_space = is_break & (shared >= _SAME_ROW * low) & (gap < _WIDEST_JUSTIFIED * high)
        if is_wide_space.any():
            self._join_justified(starts, np.concatenate([[False], is_wide_space]))
        return starts

    def _join_justified(self, starts: Flags, is_wide_space: Flags) -> None:
        """Make a row with wide spaces one line, if an unbroken line next to it has its ends."""
        rows = np.flatnonzero(starts & ~is_wide_space)
        boxes, heights = around_each(self.boxes, rows), self.heights[rows]
        is_broken = np.add.reduceat(is_wide_space, rows) > 0
        steps = abs(np.diff(boxes[:, [0, 2, 3]], axis=0))
        is_flush = (steps < heights[1:, None] * [_MOST_INDENT, _FLUSH, _MOST_LEADING]).all(1)
        is_line = np.zeros(len(rows), bool)
        is_line[1:] |= is_flush & ~is_broken[:-1]
        is_line[:-1] |= is_flush & ~is_broken[1:]
        starts &= ~(is_wide_space & is_line[np.cumsum(starts & ~is_wide_space) - 1])

    @cached_property
    def lines(self) -> Indices:
        """The index of each word's line."""
        return np.cumsum(self.starts_line) - 1

    @cached_property
    def line_boxes(self) -> Boxes:
        return around_each(self.boxes, np.flatnonzero(self.starts_line))


def heights_of(boxes: Boxes) -> Floats:
    return boxes[:, 3] - boxes[:, 1]


def sizes_of(boxes: NDArray[Any]) -> NDArray[Any]:
    """Return each box's width and height, as [count, 2]."""
    return boxes[:, 2:] - boxes[:, :2]


def centres_of(boxes: Boxes) -> Floats:
    """Return each box's x and y, as [count, 2]."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def turned_boxes(boxes: Boxes, clockwise: int, size: Size) -> Boxes:
    return np.stack(Box(*boxes.T).turned(clockwise, size), 1) if clockwise else boxes


def around_each(boxes: Boxes, starts: Indices) -> Boxes:
    """Return the box around each run of boxes, given the index at which each run starts."""
    if not len(starts):
        return np.zeros((0, 4))
    low, high = np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)
    return np.hstack([low, high])
