"""Where a page has print, from its pixels alone, and roughly how many letters.

Print is where upright edges crowd along a line. That holds for light text on a dark ground too, and
leaves out shadows, bars and horizontal rules. This runs on every page that is checked, so it smears
letters together in a small mask. `lines.py` is slower, and finds the place of each letter.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Size, size_of
from vllm_deepseek_ocr.core.imaging.packing import Packed
from vllm_deepseek_ocr.core.words import Boxes, Flags, Floats, Words, around_each, sizes_of
from vllm_deepseek_ocr.reading.ink.masks import Mask, cells_of, dilated, grey_of, opened

_SIDE = 1700  # Edges are found at about this size, which is 144 dpi for A4, and kept at half of it.
_SMALLEST_SIDE = 4  # In pixels. A smaller picture leaves nothing to halve.
_PALEST = 24  # Steps of grey across the palest edge, on a page without noise.
_NOISE = 5  # An edge must exceed that by so many times the page's median step, which is its noise.
# On a scan, steps under this share of the print's, which is at this quantile, are show-through.
_SHOW_THROUGH, _PRINT_QUANTILE = 0.25, 0.995
_WORD_REACH = (-0.25, -0.15, 0.25, 0.15)  # A word's ink may stick out of its box by such heights.
# In pixels of the half-size mask, which are about points: gaps that are closed between letters, the
# shortest run that is a word, and the shortest upright edge that is a rule and no letter's stroke.
_LETTER_GAP, _SHORTEST_WORD, _SHORTEST_RULE = 5, 13, 40
# Likewise the range of a line of print's thickness, a leader's dots, and large print's strokes.
_THINNEST, _THICKEST, _DOT, _TALL_STROKE = 2.5, 30, 3, 10
_LINE_HEIGHT, _LINE_SLOPE = 2.5, 0.06  # A line's box is so many times its thickness, plus its skew.
_TOUCHING_FILL = 0.35  # Lines that touch fill more than this share of their box. A curve does not.
_LONG_RUN = 8  # In letters. Large print falls apart into shorter runs, which count for too much.
_LARGE_PRINT = 0.11  # With a greater share of its edges in tall strokes, a page's print is large.


@dataclass(frozen=True, eq=False)
class Print:
    """Runs of print, which are words or lines, and other marks such as drawings."""

    boxes: Boxes = field(default_factory=lambda: np.zeros((0, 4)))
    letters: Floats = field(default_factory=lambda: np.zeros(0))  # Roughly. 0 if it is not print.
    fewest_letters: Floats = field(default_factory=lambda: np.zeros(0))  # A cautious count.


@dataclass(frozen=True, eq=False)
class Edges:
    """A mask of a page's upright edges, packed into a bit for each pixel."""

    bits: Mask
    shape: tuple[int, ...]

    @classmethod
    def of(cls, mask: Mask) -> "Edges":
        return cls(np.packbits(mask), mask.shape)

    def without(self, words: Words, are_chosen: Flags, size: Size) -> Mask:
        """Return the mask without the print of the chosen words."""
        mask = np.unpackbits(self.bits, count=math.prod(self.shape)).reshape(self.shape)
        chosen = np.flatnonzero(are_chosen)
        is_first = (np.diff(chosen, prepend=-2) > 1) | words.starts_line[chosen]
        runs = around_each(words.boxes[chosen], np.flatnonzero(is_first))
        runs = runs + sizes_of(runs).min(1, keepdims=True) * _WORD_REACH
        for left, top, right, bottom in cells_of(runs, mask, size).tolist():
            mask[top:bottom, left:right] = 0
        return mask


def find_edges(pixels: Packed, is_digital: bool) -> Mask:
    """Return a half-size mask of the places where the shade changes sharply from left to right."""
    grey = grey_of(pixels)
    # The size goes by the area, so that a long receipt keeps its letters.
    grey = _reduced(grey, max(1, round((grey.size * 2**0.5) ** 0.5 / _SIDE)))
    if min(grey.shape) < _SMALLEST_SIDE:
        return np.zeros((1, 1), np.uint8)
    steps = cv2.absdiff(grey[:, 2:], grey[:, :-2])
    counts = np.bincount(steps[::13, ::7].ravel()).cumsum()
    noise, strong = np.searchsorted(counts, counts[-1] * np.array([0.5, _PRINT_QUANTILE])).tolist()
    least = max(_PALEST + _NOISE * noise, 0 if is_digital else _SHOW_THROUGH * strong)
    edges = _reduced(cv2.threshold(steps, least, 255, cv2.THRESH_BINARY, steps)[1], 2)
    return np.greater(edges, 0).view(np.uint8)


def find_print(edges: Mask, size: Size) -> Print:
    # Only rows with edges are searched. They are few once a PDF's own words are taken out.
    rows = np.flatnonzero(dilated(edges.max(1, keepdims=True), 1, 5))
    if not len(rows):
        return Print()
    strokes = edges[rows]
    strokes = np.asarray(cv2.subtract(strokes, dilated(opened(strokes, 1, _SHORTEST_RULE), 3, 1)))
    joined = cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, np.ones((1, _LETTER_GAP), np.uint8))
    joined = opened(joined, _LETTER_GAP + 1, 2)  # This parts lines whose letters touch.
    if not joined.any():
        return Print()
    boxes, length, thickness, tall = _measured(joined)
    width, height = sizes_of(boxes).T
    is_print = (thickness >= _THINNEST) & (thickness <= _THICKEST) & (width >= _SHORTEST_WORD)
    is_line = height <= _LINE_HEIGHT * thickness + _LINE_SLOPE * width
    is_full = length * thickness > _TOUCHING_FILL * width * height
    is_print &= (width >= height) & (is_line | is_full)
    boxes[:, 1], boxes[:, 3] = rows[boxes[:, 1]], rows[boxes[:, 3] - 1] + 1
    scale = np.tile(np.divide(size, size_of(edges)), 2)
    letters = np.where(is_print, length / thickness, 0)
    # Dotted leaders are thin, so they too count for more letters than they are.
    fewest = letters * tall**2 * (letters >= _LONG_RUN) / (2 if _is_large(strokes) else 1)
    return Print(boxes * scale, letters, fewest)


def _is_large(strokes: cv2.typing.MatLike) -> bool:
    tall = cv2.erode(strokes, np.ones((_TALL_STROKE, 1), np.uint8))
    return cv2.countNonZero(tall) > _LARGE_PRINT * cv2.countNonZero(strokes)


def _measured(mask: cv2.typing.MatLike) -> tuple[NDArray[Any], ...]:
    """Return each mark's box, its lines' length and thickness, and its share thicker than dots."""
    turned = np.asarray(cv2.copyMakeBorder(cv2.transpose(mask), 0, 0, 1, 1, cv2.BORDER_CONSTANT))
    # Each upright run of pixels, from the top of a line to its bottom, is a pixel of length.
    changes = np.flatnonzero(turned.ravel()[1:] != turned.ravel()[:-1])
    columns, tops = np.divmod(changes[::2], turned.shape[1])
    heights = changes[1::2] - changes[::2]
    owners = np.asarray(cv2.connectedComponents(mask, connectivity=4)[1])[tops, columns] - 1
    length = np.bincount(owners)
    runs = np.stack([columns, tops, columns + 1, tops + heights], 1)
    boxes = around_each(runs[np.argsort(owners, kind="stable")], np.cumsum(length) - length)
    tall = np.bincount(owners, heights > _DOT)
    return boxes, length, np.bincount(owners, heights) / length, tall / length


def _reduced(grey: cv2.typing.MatLike, factor: int) -> Mask:
    """Shrink a picture by a whole factor, which is several times as fast as by any other."""
    height, width = (side // factor for side in grey.shape)
    if factor == 1 or not height * width:
        return np.asarray(grey)
    whole = grey[: height * factor, : width * factor]
    return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA))
