"""A page's ink as separate marks, mostly letters, and their lines, words and table columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Floats, Indices, around_each, centres_of, heights_of
from vllm_deepseek_ocr.reading.ink import masks
from vllm_deepseek_ocr.reading.ink.masks import Mask, dilated

_MOST_SKEW, _ROUGH_SKEW, _FINE_SKEW = 5, 0.25, 0.05  # In degrees: the search, and its two steps.
_SHARPER = 1.1  # A page is levelled only if that makes its rows so many times as sharp.
_SKEW_SAMPLES, _MOST_MARKS = 40_000, 100_000  # These bound the time that a photograph takes.
DUST = 2  # A mark of no more pixels is left out.
_RULE, _RULE_PIXELS = 1 / 22, 40  # The shortest rule, of the longer side. Letters are shorter.
# Of 255: the least mean ink along a broken rule, and the most beside it. "Beside" is this share of
# the shortest rule away, and at least so many pixels.
_ON_RULE, _BESIDE_RULE, _BESIDE, _BESIDE_PIXELS = 120, 30, 1 / 18, 4
_BOX_ERROR = 0.006  # How far a model's box may be off, as a share of the page's longer side.
_TALL, _MOST_WEIGHT = 0.75, 3  # The quantile of tall letters, and the most medians a mark weighs.

# These are in heights of a tall letter.
_DOT, _TWO_LINES = 0.45, 1.7  # Lower marks are dots, and higher ones are letters of two lines.
_SAME_LINE = 0.25  # Letters whose middles are this close vote for one line.
_DOT_ABOVE, _DOT_BESIDE = 0.9, 1.5  # A dot further from a line's middle or its ends is dust.
_COLUMN_RULE = 3  # A rule between a table's columns runs down at least so much of the table.
_CELL_REACH = 0.3  # Marks are widened by this much, which closes the spaces inside a cell.
_MOST_COVERS = 12  # So many depths of letters in a gap are tried, from the emptiest.
_LINE_TOP, _LINE_BOTTOM = 0.05, 0.97  # Quantiles of a line's letters, which leave out stray marks.

# These are in heights of a line.
_CLAUSE_GAP = 0.5  # A full-width comma leaves a wider gap, and two characters a narrower one.
_USUAL_SPACE, _WIDEST_SPACE = 0.28, 0.8  # A first guess, and a cap so that tabs do not pull it up.


@dataclass(frozen=True)
class Marks:
    """A page's marks other than rules, in the pixels that the page has once it is levelled."""

    boxes: Boxes
    rules: Boxes  # Only the rules that run down the page.
    size: Size
    skew: float  # Radians clockwise.

    def owners(self, regions: Sequence[Box]) -> Indices:
        """Return for each mark the index of the region that it lies deepest in, or -1."""
        centres, slack = centres_of(self.boxes), _BOX_ERROR * max(self.size)
        owners, least = np.full(len(centres), -1), np.full(len(centres), slack)
        for index, box in enumerate(map(self.levelled, regions)):
            outside = np.maximum(box[:2] - centres, centres - box[2:]).max(1)
            # A mark well inside two, as a caption's is in a figure's box, goes to the smaller.
            outside = np.maximum(outside, -slack) + 1e-9 * np.prod(box[2:] - box[:2])
            owners[outside < least], least = index, np.minimum(least, outside)
        return owners

    def levelled(self, box: Box) -> Boxes:
        """Return a block's box on the levelled page, where it is smaller than on the skewed one."""
        sides = np.array(box.size)
        sides = np.maximum(sides - sides[::-1] * abs(math.sin(self.skew)), sides / 3)
        centre = self._turned(np.array(box.centre), -self.skew)
        return np.hstack([centre - sides / 2, centre + sides / 2])

    def on_page(self, boxes: ArrayLike) -> list[Box]:
        """Move boxes from the levelled page to their places on the skewed one, at the same size."""
        corners = np.reshape(boxes, (-1, 2, 2))
        centres = corners.mean(1, keepdims=True)
        moved = corners + self._turned(centres, self.skew) - centres
        return list(map(Box.rounded, moved.clip(0, self.size).reshape(-1, 4).tolist()))

    def _turned(self, point: Boxes, angle: float) -> Boxes:
        middle, cos, sin = np.divide(self.size, 2), math.cos(angle), math.sin(angle)
        return (point - middle) @ [[cos, sin], [-sin, cos]] + middle


def find_marks(page: Page, size: Size) -> Marks:
    """Find the marks of a page of `size`, from pixels that may be smaller than that."""
    ink = masks.find_ink(page)
    height, width = ink.shape
    if skew := _skew(ink):
        turn = cv2.getRotationMatrix2D((width / 2, height / 2), math.degrees(skew), 1)
        ink = np.asarray(cv2.warpAffine(ink, turn, (width, height)), np.uint8)
    length = max(_RULE_PIXELS, int(_RULE * max(ink.shape)))
    across, down = (dilated(masks.find_rules(ink, length, way), 3, 3) for way in (False, True))
    broken = dilated(_broken_rules(ink, length, False) | _broken_rules(ink, length, True), 3, 3)
    letters, scale = ink & ~(across | down | broken), size[0] / width
    return Marks(_boxes(letters)[:_MOST_MARKS] * scale, _boxes(down) * scale, size, skew)


def _skew(ink: Mask) -> float:
    """Return the angle, in radians, at which the ink gathers best into rows."""
    inked = np.flatnonzero(sample := ink[:, ::4] != 0)
    y, x = np.divmod(inked[:: 1 + len(inked) // _SKEW_SAMPLES], sample.shape[1])
    y, x = y.astype(float), 4.0 * x

    def sharpness(degrees: float) -> float:
        rows = (y - x * math.tan(math.radians(degrees)) + ink.shape[1]).round().astype(int)
        return float(np.square(np.diff(np.bincount(rows).astype(float))).sum())

    rough = max(np.arange(-_MOST_SKEW, _MOST_SKEW + 0.1, _ROUGH_SKEW).tolist(), key=sharpness)
    best = max((rough + step * _FINE_SKEW for step in range(-4, 5)), key=sharpness)
    return math.radians(best) if sharpness(best) > _SHARPER * sharpness(0) else 0


def _broken_rules(ink: Mask, length: int, down: bool) -> Mask:
    """Find fine rules that a scan left in pieces. Unlike letters, they have paper on both sides."""
    cover = cv2.blur(dilated(ink * 255, 3, 3), (1, length) if down else (length, 1))
    axis, reach = int(down), max(_BESIDE_PIXELS, int(_BESIDE * length))
    beside = np.maximum(np.roll(cover, reach, axis), np.roll(cover, -reach, axis))
    return ((cover > _ON_RULE) & (beside < _BESIDE_RULE)).view(np.uint8)


def _boxes(ink: Mask) -> Boxes:
    marks = masks.find_components(ink)
    return marks.boxes[marks.areas > DUST].astype(float)


@dataclass(frozen=True)
class Line:
    spans: Boxes  # [count, 2]: where its ink starts and stops, from the left.
    top: float
    bottom: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.spans[0, 0], self.top, self.spans[-1, 1], self.bottom


def letter_height(marks: Boxes) -> float:
    """Return the height of the tall letters. Dots and dust count for little."""
    heights = heights_of(marks)
    weights = np.minimum(heights, _MOST_WEIGHT * np.median(heights))
    return float(np.quantile(heights, _TALL, weights=weights, method="inverted_cdf"))


def lines_of(marks: Boxes) -> list[Line]:
    """Sort the marks of one block or column into lines of print, from the top down."""
    if not len(marks):
        return []
    usual, heights, middles = letter_height(marks), heights_of(marks), centres_of(marks)[:, 1]
    is_letter = (heights > _DOT * usual) & (heights < _TWO_LINES * usual)
    centres = _centres(np.sort(middles[is_letter]), usual)
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, middles)
    is_kept = is_letter | (abs(middles - centres[nearest]) < _DOT_ABOVE * usual)
    lines = []
    for index in np.unique(nearest[is_letter]):
        left, top, right, bottom = marks[(nearest == index) & is_letter].T
        own, reach = marks[(nearest == index) & is_kept][:, [0, 2]], _DOT_BESIDE * usual
        spans = _merged(own[(own[:, 1] > left.min() - reach) & (own[:, 0] < right.max() + reach)])
        lines.append(Line(spans, _quantile(top, _LINE_TOP), _quantile(bottom, _LINE_BOTTOM)))
    return lines


def _quantile(values: Floats, share: float) -> float:
    """Return what `np.quantile` does, which for one line's letters takes twenty times as long."""
    ordered: list[float] = np.sort(values).tolist()
    index, part = divmod((len(ordered) - 1) * share, 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return low + (high - low) * part if 2 * part < 1 else high - (high - low) * (1 - part)


def _centres(middles: Boxes, height: float) -> Boxes:
    """Return the heights at which most letters are, with no two closer than lines can be."""
    near = np.searchsorted(middles, middles + _SAME_LINE * height)
    near -= np.searchsorted(middles, middles - _SAME_LINE * height)
    centres, is_taken = [], np.zeros(len(middles), bool)
    for index in np.argsort(-near, kind="stable").tolist():
        if not is_taken[index]:
            centres.append(middle := middles[index])
            is_taken[slice(*np.searchsorted(middles, [middle - height, middle + height]))] = True
    return np.sort(centres)


def _merged(spans: Boxes) -> Boxes:
    spans = spans[np.argsort(spans[:, 0])]
    reach = np.maximum.accumulate(spans[:, 1])
    starts = np.flatnonzero(np.append(True, spans[1:, 0] > reach[:-1]))
    return np.stack([spans[starts, 0], np.maximum.reduceat(spans[:, 1], starts)], 1)


def columns_of(marks: Boxes, rules: Boxes, count: int) -> Indices:
    """Return each mark's column in a table of `count`, by its rules or else its widest gaps."""
    if count <= 1 or not len(marks):
        return np.zeros(len(marks), np.int64)
    height, (left, top), (right, bottom) = letter_height(marks), marks.min(0)[:2], marks.max(0)[2:]
    shared = np.minimum(rules[:, 3], bottom) - np.maximum(rules[:, 1], top)
    is_inside = (shared > _COLUMN_RULE * height) & (rules[:, 0] > left) & (rules[:, 2] < right)
    ruled, centres = np.sort(rules[is_inside, 0]), centres_of(marks)[:, 0]
    ruled = ruled[np.diff(ruled, prepend=-np.inf) > height]
    return np.searchsorted(ruled if len(ruled) == count - 1 else _gaps(marks, count - 1), centres)


def _gaps(marks: Boxes, count: int) -> Boxes:
    """Return the middles of the widest gaps. A cell that spans columns may put letters in one."""
    reach, start = _CELL_REACH * letter_height(marks), marks[:, 0].min()
    edges = (marks[:, [0, 2]] - start + [-reach, reach]).clip(0).astype(int)
    steps = [np.bincount(edge, minlength=edges.max() + 1) for edge in edges.T]
    cover = np.cumsum(steps[0] - steps[1])[:-1]
    best = np.zeros((0, 2), np.int64)
    for allowed in np.unique(cover)[:_MOST_COVERS]:
        starts, ends = masks.find_bands(cover <= allowed)
        is_gap = (starts > 0) & (ends < len(cover)) & (ends - starts > reach / 2)
        best = max(best, np.stack([starts, ends], 1)[is_gap], key=len)
        if len(best) >= count:
            break
    widest = np.sort(np.argsort(best[:, 0] - best[:, 1])[:count])
    return best[widest].mean(1) + start


def word_boxes(lines: Sequence[Line], is_unspaced: bool, is_right_to_left: bool) -> Boxes:
    """Return each printed word's box, and in a fifth column its length in heights of a line.

    In a script without spaces a word is a clause, which may go on in the next line.
    """
    if not lines:
        return np.zeros((0, 5))
    spans, counts = np.concatenate([line.spans for line in lines]), [len(x.spans) for x in lines]
    tops, bottoms = np.repeat([(line.top, line.bottom) for line in lines], counts, 0).T
    height = max(1, float(np.median(bottoms - tops)))
    is_break = np.diff(owners := np.repeat(np.arange(len(lines)), counts)) > 0
    rest = spans[:, 1].max() - spans[:-1, 1] if is_unspaced else np.inf
    gaps = np.where(is_break, rest, spans[1:, 0] - spans[:-1, 1]) / height
    is_space = gaps > (_CLAUSE_GAP if is_unspaced else _narrowest_space(gaps[~is_break]))
    lengths = np.diff(spans)[:, 0] / height + np.append(np.where(is_space, 0, gaps), 0)
    firsts = np.flatnonzero(np.append(True, is_space))
    boxes = around_each(np.stack([spans[:, 0], tops, spans[:, 1], bottoms], 1), firsts)
    words = np.column_stack([boxes, np.add.reduceat(lengths, firsts)])
    return words[np.lexsort((-firsts, owners[firsts]))] if is_right_to_left else words


def _narrowest_space(gaps: Boxes) -> float:
    """Return the gap half way between the usual one inside a word and the usual space."""
    gaps, space = gaps.clip(0, _WIDEST_SPACE), _USUAL_SPACE
    for _ in range(4):
        if 0 < (gaps > space).sum() < len(gaps):
            space = float(np.median(gaps[gaps > space]) + np.median(gaps[gaps <= space])) / 2
    return space
