"""A page's ink as separate marks, which are mostly letters. Its skew and rules are taken out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Indices
from vllm_deepseek_ocr.reading.ink.masks import Mask, find_ink

_MOST_SKEW = 5  # Degrees.
# As shares of the page's longer side: the shortest rule, and how far a model's box may be off.
_RULE, _BOX_ERROR = 1 / 22, 0.006
_MOST_MARKS = 100_000


@dataclass(frozen=True)
class Marks:
    """Its boxes are in the page's pixels, as if the page were level."""

    boxes: Boxes
    rules: Boxes  # Those that run down the page.
    size: Size
    skew: float  # Radians clockwise.

    def owners(self, regions: Sequence[Box]) -> Indices:
        """For each mark, the region that it lies deepest in, or -1."""
        centres = (self.boxes[:, :2] + self.boxes[:, 2:]) / 2
        owners = np.full(len(centres), -1)
        least = np.full(len(centres), _BOX_ERROR * max(self.size))
        for index, box in enumerate(map(self.levelled, regions)):
            outside = np.maximum(box[:2] - centres, centres - box[2:]).max(1)
            # Well inside two, as with a caption in a figure's box, the smaller one has it.
            outside = np.maximum(outside, -_BOX_ERROR * max(self.size)) + 1e-9 * np.prod(
                box[2:] - box[:2]
            )
            owners[outside < least], least = index, np.minimum(least, outside)
        return owners

    def levelled(self, box: Box) -> Boxes:
        """The box around a skewed block is larger than the block."""
        sides = np.subtract(box[2:], box[:2])
        sides = np.maximum(sides - sides[::-1] * abs(math.sin(self.skew)), sides / 3)
        centre = self._turned(np.add(box[:2], box[2:]) / 2, -self.skew)
        return np.hstack([centre - sides / 2, centre + sides / 2])

    def on_page(self, box: Sequence[float]) -> Box:
        """Of the same size, at the place where the skewed page has it."""
        centre = np.add(box[:2], box[2:]) / 2
        moved = np.reshape(box, (2, 2)) + self._turned(centre, self.skew) - centre
        return Box.rounded(moved.clip(0, self.size).ravel().tolist())

    def _turned(self, point: Boxes, angle: float) -> Boxes:
        middle, cos, sin = np.divide(self.size, 2), math.cos(angle), math.sin(angle)
        return (point - middle) @ [[cos, sin], [-sin, cos]] + middle


def find_marks(page: Page, size: Size) -> Marks:
    """`page` may be smaller than `size`."""
    ink = find_ink(page)
    height, width = ink.shape
    if skew := _skew(ink):
        turn = cv2.getRotationMatrix2D((width / 2, height / 2), math.degrees(skew), 1)
        ink = np.asarray(cv2.warpAffine(ink, turn, (width, height)), np.uint8)
    length = max(40, int(_RULE * max(ink.shape)))
    across, down = _rules(ink, (1, length)), _rules(ink, (length, 1))
    broken = _broken_rules(ink, (1, length)) | _broken_rules(ink, (length, 1))
    letters, scale = ink & ~(across | down | broken), size[0] / width
    return Marks(_boxes(letters)[:_MOST_MARKS] * scale, _boxes(down) * scale, size, skew)


def _skew(ink: Mask) -> float:
    """The angle at which the ink gathers best into rows."""
    y, x = np.nonzero(ink[:, ::4])
    step = 1 + len(y) // 40_000
    y, x = y[::step], 4 * x[::step]

    def sharpness(degrees: float) -> float:
        rows = (y - x * math.tan(math.radians(degrees)) + ink.shape[1]).round().astype(int)
        return float(np.square(np.diff(np.bincount(rows).astype(float))).sum())

    rough = max(np.arange(-_MOST_SKEW, _MOST_SKEW + 0.1, 0.25).tolist(), key=sharpness)
    best = max((rough + step / 20 for step in range(-4, 5)), key=sharpness)
    return math.radians(best) if sharpness(best) > 1.1 * sharpness(0) else 0


def _rules(ink: Mask, shape: tuple[int, int]) -> Mask:
    found = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
    # Huge letters have long strokes too, but thick ones.
    thick = np.ones((max(shape) // 10,) * 2, np.uint8)
    thin = cv2.subtract(found, cv2.morphologyEx(found, cv2.MORPH_OPEN, thick))
    return np.asarray(cv2.dilate(thin, np.ones((3, 3), np.uint8)), np.uint8)


def _broken_rules(ink: Mask, shape: tuple[int, int]) -> Mask:
    """A scan leaves only pieces of a fine rule. Unlike letters, they have paper on both sides."""
    cover = cv2.blur(cv2.dilate(ink * 255, np.ones((3, 3), np.uint8)), shape[::-1])
    axis, reach = int(shape[0] > shape[1]), max(4, max(shape) // 18)
    beside = np.maximum(np.roll(cover, reach, axis), np.roll(cover, -reach, axis))
    found = ((cover > 120) & (beside < 30)).view(np.uint8)
    return np.asarray(cv2.dilate(found, np.ones((3, 3), np.uint8)), np.uint8)


def _boxes(ink: Mask) -> Boxes:
    stats = np.asarray(cv2.connectedComponentsWithStats(ink)[2][1:], np.float64)
    stats = stats[stats[:, 4] > 2]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
