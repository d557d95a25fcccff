"""Where to cut a page without cutting its lines: into columns of prose, halves or strips."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.reading.ink.masks import (
    Mask,
    dilated,
    find_bands,
    find_components,
    find_rules,
)

_LEAST_HEIGHT = 0.3  # Columns run down at least this share of the page's print.
_LEAST_GUTTER = 0.01  # Of the page's width. A narrower gap is a space between words.
_MOST_TRIES = 12  # Only so many of the longest gaps are tried as gutters, to bound the time.
# A table's columns are narrower and further apart than those of prose. These are the least width of
# a column, as a share of the print's, and the widest gutter, as a share of a column.
_LEAST_WIDTH, _WIDEST_GUTTER = 0.15, 0.5
# Prose fills this share of a column's width with at least this share of its darkest shade.
_LEAST_FILL, _FILLED = 0.7, 0.4
# The widest column over the narrowest: for a text and its sidebar, and for three or more.
_MOST_UNEVEN_PAIR, _MOST_UNEVEN = 2.4, 1.6
_SHORTEST_DIVIDER = 150  # In pixels. A shorter upright line is not taken for a rule in a gutter.
# A huge page's width is no measure, so its least gutter and column are in heights of a letter.
_HUGE_GUTTER, _HUGE_WIDTH = 2, 25
_HEADING, _DRAWING = 1.8, 8  # Marks between so many usual letters high are a heading's letters.
_PAIR = 2  # Columns, on either side of one gutter.
_LEAST_HALF = 0.3  # Each half of a page gets at least this share of its ink.
# The rows with this share of the fullest row's ink are one line if they span fewer than so many
# heights of the tallest mark, and are so many times as wide as high.
_INKED_ROW, _ONE_LINE, _LINE_ASPECT = 0.2, 1.5, 4
_OWN_INK = 4  # The ink that a cut goes through counts so many times as much as the ink near it.
_NEAR_HALF, _NEAR_STRIP = 0.01, 0.02  # How far "near" is, as a share of the page or of the strip.


def find_columns(ink: Mask, is_huge: bool = False) -> list[Box]:
    """Return the columns and what spans them, in reading order and covering the page once.

    The list is empty if there are no columns. A huge page may have any number of them, at any
    distance, if their lines are long.
    """
    height, width = ink.shape
    ink = _without_dividers(ink)
    left, first, wide, high = cv2.boundingRect(ink)
    if not wide:
        return []
    marks = find_components(ink)
    letter = float(np.median(heights := marks.sizes[:, 1]))
    gutter = min(_LEAST_GUTTER * width, _HUGE_GUTTER * letter if is_huge else width)
    long_line = _HUGE_WIDTH * letter if is_huge else width
    band, runs = max(1, int(gutter)), []
    # The space between two large words can be as wide as a gutter, so their letters are widened.
    is_heading = (heights > _HEADING * letter) & (heights < _DRAWING * letter)
    for box in map(Box._make, marks.boxes[is_heading]):
        spread = min(band, box.height // 3)
        ink[box.top : box.bottom, max(0, box.left - spread) : box.right + spread] = 1
    for x in range(left + wide // 5, left + 4 * wide // 5, max(1, band // 2)):
        crossed = np.r_[first - 1, np.flatnonzero(ink[:, x : x + band].any(1)), first + high]
        longest = np.diff(crossed).argmax()
        runs.append((int(crossed[longest]) + 1, int(crossed[longest + 1])))
    # A short heading crosses only the first gutter, so the longest gap may not be all the columns'.
    found = (
        _columns(ink, top, bottom, gutter, long_line)
        for top, bottom in sorted(set(runs), key=lambda run: run[0] - run[1])[:_MOST_TRIES]
        if bottom - top > _LEAST_HEIGHT * high
    )
    columns = max(found, key=len, default=[])
    if not columns:
        return []
    _, top, _, bottom = columns[0]
    top, bottom = top if ink[:top].any() else 0, bottom if ink[bottom:].any() else height
    boxes = [Box(0, 0, width, top), *(Box(a, top, b, bottom) for a, _, b, _ in columns)]
    return [box for box in (*boxes, Box(0, bottom, width, height)) if box.height > 0]


def _without_dividers(ink: Mask) -> Mask:
    """Remove the rules down the gutters. Those across stay whole, and hold a table together."""
    down, across = (find_rules(ink, _SHORTEST_DIVIDER, down=way) for way in (True, False))
    return np.asarray(cv2.subtract(ink, dilated(down, 5, 5)), np.uint8) | across


def _columns(ink: Mask, top: int, bottom: int, gutter: float, long_line: float) -> list[Box]:
    """Return the columns between two rows, leaving out any line that those rows cut through."""
    is_empty = np.r_[True, ~ink.any(1), True]
    empty = top - 1 + np.flatnonzero(is_empty[top : bottom + 2])
    if len(empty) <= 1:
        return []
    top, bottom = max(0, int(empty[0])), min(len(ink), int(empty[-1]) + 1)
    starts, ends = find_bands(ink[top:bottom].any(0), gutter)
    widths = ends - starts
    most_uneven = _MOST_UNEVEN_PAIR if len(widths) == _PAIR else _MOST_UNEVEN
    if len(widths) <= 1 or widths.max() > most_uneven * widths.min():
        return []
    is_narrow = widths.min() < _LEAST_WIDTH * (ends[-1] - starts[0])
    is_far = (starts[1:] - ends[:-1]).max() > _WIDEST_GUTTER * widths.min()
    if (is_narrow or is_far) and widths.min() < long_line:
        return []
    if not all(_is_prose(ink[top:bottom, a:b]) for a, b in zip(starts, ends, strict=True)):
        return []
    edges = [0, *((starts[1:] + ends[:-1]) // 2).tolist(), ink.shape[1]]
    return [Box(a, top, b, bottom) for a, b in pairwise(edges)]


def _is_prose(column: Mask) -> bool:
    """Whether most lines fill the column, as those of a form's labels or values do not."""
    shade = cv2.resize(column.sum(0, dtype=np.float32)[None], (32, 1), interpolation=cv2.INTER_AREA)
    return bool((shade > _FILLED * shade.max()).mean() > _LEAST_FILL)


def halves(ink: Mask) -> tuple[Box, ...]:
    """Return two parts in reading order: the sides of one wide gutter, or else top and bottom.

    A single line of text has none, since it would be cut through its letters.
    """
    height, width = ink.shape
    starts, ends = find_bands(ink.any(0), _LEAST_GUTTER * width)
    if len(starts) == _PAIR:  # A table has several such gaps, or uneven sides.
        middle = int(ends[0] - 1 + starts[1]) // 2
        if _LEAST_HALF < ink[:, :middle].sum() / ink.sum() < 1 - _LEAST_HALF:
            return Box(0, 0, middle, height), Box(middle, 0, width, height)
    rows, tallest = ink.sum(1, dtype=np.float32), find_components(ink).sizes[:, 1].max(initial=0)
    inked = np.flatnonzero(rows > _INKED_ROW * rows.max())
    if len(inked) and np.ptp(inked) < min(_ONE_LINE * tallest, ink.any(0).sum() / _LINE_ASPECT):
        return ()
    shares = np.array([_LEAST_HALF, 1 - _LEAST_HALF])
    first, last = np.searchsorted(rows.cumsum(), rows.sum() * shares)
    cut = first + np.argmin(_cut_costs(rows, max(1, _NEAR_HALF * height))[first : last + 1])
    cut = int(min(max(cut, 1), height - 1))
    return Box(0, 0, width, cut), Box(0, cut, width, height)


def strip_boxes(ink: Mask, most_height: Callable[[int], int]) -> list[Box]:
    """Return strips that cover the page once, none higher than `most_height` of its width."""
    return [
        Box(left, start, right, end)
        for left, top, right, bottom in find_columns(ink) or [Box.whole(size_of(ink))]
        for start, end in _cuts(ink[:, left:right], top, bottom, max(2, most_height(right - left)))
    ]


def _cuts(ink: Mask, top: int, bottom: int, most: int) -> Iterator[tuple[int, int]]:
    cost = _cut_costs(ink.sum(1, dtype=np.float32), _NEAR_STRIP * most)
    while bottom - top > most:
        last = top + most
        cut = last - int(np.argmin(cost[last - most // 3 : last + 1][::-1]))
        yield top, cut
        top = cut
    yield top, bottom


def _cut_costs(rows: np.ndarray, near: float) -> np.ndarray:
    """Return the cost of a cut at each row, given its ink. It is least in a wide gap."""
    return _OWN_INK * rows + cv2.GaussianBlur(rows[:, None], (1, 0), 0, sigmaY=near).ravel()
