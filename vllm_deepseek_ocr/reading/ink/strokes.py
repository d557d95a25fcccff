"""Where a page has print, from its pixels alone, and roughly how many letters.

Print is where upright edges crowd along a line. That holds for light text on a dark ground too, and
leaves out shadows, bars and horizontal rules.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.imaging.packing import Packed
from vllm_deepseek_ocr.core.words import Boxes, Flags, Words, around_each
from vllm_deepseek_ocr.reading.ink.masks import Mask, erase

_SIDE = 1700  # Edges are found at about this size, which is 144 dpi for A4, and kept at half of it.
_PALEST = 24  # Steps of grey across the palest edge, on a page without noise.
_LONG_MARK = 8  # Letters.
# In pixels of the half-size mask, which are about points.
_LETTER_GAP, _SHORTEST_WORD, _SHORTEST_RULE = 5, 13, 40
_THINNEST, _DOT, _THICKEST, _TALL_STROKE = 2.5, 3, 30, 10


@dataclass(frozen=True, eq=False)
class Marks:
    """Words or lines of print, and other marks such as drawings, which have no letters."""

    boxes: Boxes = field(default_factory=lambda: np.zeros((0, 4)))
    letters: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    fewest_letters: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Edges:
    """A mask of them, at a bit for each pixel."""

    bits: Mask
    shape: tuple[int, ...]

    @classmethod
    def of(cls, mask: Mask) -> "Edges":
        return cls(np.packbits(mask), mask.shape)

    def without(self, words: Words, are_chosen: Flags, size: Size) -> Mask:
        """The mask, less the print of some words."""
        mask = np.unpackbits(self.bits, count=math.prod(self.shape)).reshape(self.shape)
        chosen = np.flatnonzero(are_chosen)
        is_first = (np.diff(chosen, prepend=-2) > 1) | words.starts_line[chosen]
        runs = around_each(words.boxes[chosen], np.flatnonzero(is_first))
        height = np.minimum(*(runs[:, 2:] - runs[:, :2]).T)[:, None]
        erase(mask, runs + height * [-0.25, -0.15, 0.25, 0.15], size)
        return mask


def find_edges(pixels: Packed, is_digital: bool) -> Mask:
    """On a scan, edges far paler than the print's show through from the other side."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    # By the area, so that a long receipt keeps its letters.
    grey = _reduced(grey, max(1, round((grey.size * 2**0.5) ** 0.5 / _SIDE)))
    if min(grey.shape) < 4:
        return np.zeros((1, 1), np.uint8)
    steps = cv2.absdiff(grey[:, 2:], grey[:, :-2])
    counts = np.bincount(steps[::13, ::7].ravel()).cumsum()
    noise, strong = np.searchsorted(counts, counts[-1] * np.array([0.5, 0.995])).tolist()
    least = max(_PALEST + 5 * noise, 0 if is_digital else strong / 4)
    edges = _reduced(cv2.threshold(steps, least, 255, cv2.THRESH_BINARY, steps)[1], 2)
    return np.greater(edges, 0).view(np.uint8)


def find_marks(edges: Mask, size: Size) -> Marks:
    # Only the rows that have edges, which are few once a PDF's own words are taken out.
    rows = np.flatnonzero(cv2.dilate(edges.max(1, keepdims=True), np.ones((5, 1), np.uint8)))
    if not len(rows):
        return Marks()
    strokes = _without_rules(edges[rows])
    joined = cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, np.ones((1, _LETTER_GAP), np.uint8))
    # This parts lines whose letters touch.
    joined = cv2.morphologyEx(joined, cv2.MORPH_OPEN, np.ones((2, _LETTER_GAP + 1), np.uint8))
    if not joined.any():
        return Marks()
    boxes, length, thickness, tall = _measured(joined)
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    is_print = (thickness >= _THINNEST) & (thickness <= _THICKEST) & (width >= _SHORTEST_WORD)
    # Lines that touch fill much of their box, and a curve does not.
    is_line = height <= 2.5 * thickness + 0.06 * width
    is_print &= (width >= height) & (is_line | (length * thickness > 0.35 * width * height))
    boxes[:, 1], boxes[:, 3] = rows[boxes[:, 1]], rows[boxes[:, 3] - 1] + 1
    scale = np.tile(np.divide(size, edges.shape[::-1]), 2)
    letters = np.where(is_print, length / thickness, 0)
    # Large print falls apart into short marks, and leaders are thin. Both count for too much.
    fewest = letters * tall**2 * (letters >= _LONG_MARK) / (2 if _is_large(strokes) else 1)
    return Marks(boxes * scale, letters, fewest)


def _without_rules(edges: Mask) -> cv2.typing.MatLike:
    rules = cv2.morphologyEx(edges, cv2.MORPH_OPEN, np.ones((_SHORTEST_RULE, 1), np.uint8))
    return cv2.subtract(edges, cv2.dilate(rules, np.ones((1, 3), np.uint8)))


def _is_large(strokes: cv2.typing.MatLike) -> bool:
    tall = cv2.erode(strokes, np.ones((_TALL_STROKE, 1), np.uint8))
    return cv2.countNonZero(tall) > 0.11 * cv2.countNonZero(strokes)


def _measured(mask: cv2.typing.MatLike) -> tuple[NDArray[Any], ...]:
    """Each mark's box, its lines' length and thickness, and the share that is thicker than dots."""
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


def _reduced(grey: cv2.typing.MatLike, factor: int) -> cv2.typing.MatLike:
    """A whole factor is several times as fast as any other."""
    height, width = (side // factor for side in grey.shape)
    if factor == 1 or not height * width:
        return grey
    whole = grey[: height * factor, : width * factor]
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
