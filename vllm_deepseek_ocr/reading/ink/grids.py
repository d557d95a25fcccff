"""A table's letters apart from its rules and shading, and the borders of its rows and columns."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Floats, centres_of, sizes_of
from vllm_deepseek_ocr.reading.ink import masks
from vllm_deepseek_ocr.reading.ink.lines import DUST, Marks
from vllm_deepseek_ocr.reading.ink.masks import dilated, opened

ACROSS, DOWN = 0, 1  # The axes along which columns and rows follow each other.

# These are in heights of a tall letter.
_STROKE = 0.7  # Anything thicker is shading, and no letter or rule.
_FILL = (3, 1.5)  # Where most of such a patch is dark, the letters are light.
_RULE_ACROSS, _RULE_DOWN = 3.5, 1.6  # The shortest rules. The strokes of letters are shorter.
_SLIVER = 0.15  # A thinner mark that touches a rule is a bit of it.
_REACHES = (0, 0.3, 1)  # A border should keep each of these distances from the letters.

_PAPER, _DARK = 0.9, 0.6  # The paper's quantile of brightness, and the share of that which is dark.
_MOSTLY = 0.6  # The share of a patch that is dark in a fill. Bold print has less.
_PALEST_RULE = 14  # In steps of grey.
# The costs of a border without a rule, of one through letters at each reach, and of two in a place.
_UNRULED, _CROSSING, _DOUBLE = 15, 4, 5
# The cost of a wrong amount of ink between two borders. It strays by this share, and by a letter.
_WRONG_INK, _INK_ERROR = 2, 0.1
_MOST_PLACES = 400  # Only the best so many are tried as borders, which bounds the time.


@dataclass(frozen=True)
class Grid:
    """What is printed in a table, in the pixels of the levelled page."""

    letters: Boxes
    rules: tuple[Boxes, Boxes]  # Those between columns, and those between rows.
    height: float  # Of a tall letter.


def find_grid(page: Page, marks: Marks, area: Box, height: float) -> Grid:
    """Look closely at an area of the levelled page, whose letters have about this height.

    Unlike `find_marks`, this finds rules that are short, pale or thick, and letters on any fill.
    """
    size, scale = size_of(page), page.shape[1] / marks.size[0]
    area, letter = area.scaled(marks.size, size).inside(size), height * scale
    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), math.degrees(marks.skew), 1)
    turn = turn - [[0, 0, area.left], [0, 0, area.top]]
    levelled = cv2.warpAffine(page, turn, area.size, borderMode=cv2.BORDER_REPLICATE)
    contrast = _contrast(masks.grey_of(np.asarray(levelled, np.uint8)), letter)
    least = max(masks.PALEST, cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)[0])

    # A rule is first widened, since it may be a little askew.
    down = opened(dilated(contrast, 2, 1), 1, _odd(_RULE_DOWN * letter))
    across = opened(dilated(contrast, 1, 2), _odd(_RULE_ACROSS * letter), 1)
    rules = dilated(np.maximum(down, across), 3, 3)
    found = masks.find_components((cv2.subtract(contrast, rules) > least).view(np.uint8))
    is_beside = masks.sums_in(dilated((rules > least).view(np.uint8), 3, 3), found.boxes) > 0
    is_bit = is_beside & (found.sizes.min(1) < _SLIVER * letter)
    boxes = [found.boxes[~is_bit & (found.areas > DUST)]]
    boxes += [
        masks.find_components((x > _PALEST_RULE).view(np.uint8)).boxes for x in (down, across)
    ]
    letters, sides, levels = ((one + area[:2] * 2) / scale for one in boxes)
    return Grid(letters, (sides, levels), height)


def _contrast(grey: Page, letter: float) -> Page:
    """Return how far each pixel of a thin stroke stands out from the paper or fill around it."""
    is_dark = (grey < _DARK * np.quantile(grey[::3, ::3], _PAPER)).view(np.uint8)
    is_fill = cv2.blur(is_dark * 255, [_odd(side * letter) for side in _FILL]) > 255 * _MOSTLY
    stroke = np.ones((_odd(_STROKE * letter),) * 2, np.uint8)
    contrast = np.where(
        cv2.morphologyEx(is_fill.view(np.uint8), cv2.MORPH_CLOSE, stroke),
        cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, stroke),
        cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, stroke),
    )
    noise = np.uint8(np.median(contrast[::3, ::3]))
    return np.asarray(np.maximum(contrast, noise) - noise, np.uint8)


def _odd(length: float) -> int:
    """Return a size for a kernel. OpenCV shifts the result of an even one by a pixel."""
    return max(3, round(length)) | 1


def find_borders(grid: Grid, axis: int, amounts: Floats) -> tuple[float, Floats]:
    """Return a cost, and the borders around columns or rows that hold these amounts of text.

    A border should be a rule or a wide gap, and leave the right share of the ink on each side.
    """
    places, costs = _places(grid, axis)
    widths, centres = sizes_of(grid.letters)[:, 0], centres_of(grid.letters)[:, axis]
    before = np.cumsum(np.bincount(np.searchsorted(places, centres), widths, len(places)))
    between = before - before[:, None]  # From the place of each row to that of each column.
    # A rule counts only for the first of two borders in one place.
    again = _DOUBLE + (_UNRULED - costs).clip(0)
    order = np.where(np.tri(len(places), k=-1), np.inf, np.diag(again))
    totals, steps = np.where(np.arange(len(places)), np.inf, 0), []
    for amount in (amounts * widths.sum() / amounts.sum()).tolist():
        error = (between - amount) / (_INK_ERROR * amount + grid.height)
        table = totals[:, None] + order + _WRONG_INK * np.log1p(error**2)
        steps.append(table.argmin(0))
        totals = table.min(0) + costs
    chosen = [len(places) - 1]
    for step in steps[:0:-1]:
        chosen.append(step[chosen[-1]])
    return float(totals[-1]), places[[0, *chosen[::-1]]]


def _places(grid: Grid, axis: int) -> tuple[Floats, Floats]:
    """Return where a border may be, and what each costs. The outer two are the table's ends."""
    low, high = grid.letters.min(0)[:2] - grid.height, grid.letters.max(0)[2:] + grid.height
    length = math.ceil(high[axis] - low[axis]) + 1

    def cover(boxes: Boxes, reach: float) -> Floats:
        """Return at each place the breadth of the boxes that come within reach of it."""
        edges = (boxes[:, axis::2] - low[axis] + [-reach, reach]).clip(0, length).astype(int)
        breadths = np.diff(boxes[:, 1 - axis :: 2].clip(low[1 - axis], high[1 - axis]))[:, 0]
        starts, ends = (np.bincount(edge, breadths, length + 1) for edge in edges.T)
        return np.cumsum(starts - ends)[:-1].round(3).clip(0)

    breadth = high[1 - axis] - low[1 - axis] - 2 * grid.height
    ruled = (cover(grid.rules[axis], 0) / breadth).clip(max=1)
    covers = [cover(grid.letters, reach * grid.height) for reach in _REACHES]
    first, last = np.flatnonzero(covers[0])[[0, -1]]
    ruled[:first] = ruled[last:] = 0  # The table's frame parts nothing.
    crossing = sum(np.sqrt(one / one.max()) for one in covers)
    costs = (1 - ruled) * (_UNRULED + _CROSSING * crossing)
    window = np.ones((1, round(grid.height) | 1), np.uint8)
    starts, ends = masks.find_bands(costs <= cv2.erode(costs[None], window)[0], grid.height / 2)
    middles = (starts + ends - 1) // 2
    best = np.sort(middles[np.argsort(costs[middles], kind="stable")[:_MOST_PLACES]])
    best = np.array([0, *best, length - 1])
    return best + low[axis], costs[best]
