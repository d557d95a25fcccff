"""A page's columns of prose, and what spans them above and below."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.reading.ink.masks import Mask, find_rules

_LEAST_HEIGHT = 0.3  # Of the height of the page's print.
_LEAST_GUTTER, _LEAST_WIDTH = 0.01, 0.15  # Of the page's width, and of that of its print.
_LEAST_FILL = 0.7  # Of a column's width.
# The widest column over the narrowest: of a text and its sidebar, and of three or more.
_MOST_UNEVEN_PAIR, _MOST_UNEVEN = 2.4, 1.6
_SHORTEST_DIVIDER = 150  # In pixels.
_HUGE_GUTTER, _HUGE_WIDTH = 2, 25  # The least, in heights of a letter.


def find_columns(ink: Mask, is_huge: bool = False) -> list[Box]:
    """In reading order, covering the page once. None if it has no columns.

    A huge page may have any number of them, at any distance, if their lines are long.
    """
    height, width = ink.shape
    ink = _without_dividers(ink)
    left, first, wide, high = cv2.boundingRect(ink)
    if not wide:
        return []
    marks = np.asarray(cv2.connectedComponentsWithStats(ink)[2][1:, :4])
    letter = float(np.median(marks[:, 3]))
    gutter = min(_LEAST_GUTTER * width, _HUGE_GUTTER * letter if is_huge else width)
    long_line = _HUGE_WIDTH * letter if is_huge else width
    band, runs = max(1, int(gutter)), []
    ink = _with_headings_joined(ink, marks, letter, band)
    for x in range(left + wide // 5, left + 4 * wide // 5, max(1, band // 2)):
        crossed = np.r_[first - 1, np.flatnonzero(ink[:, x : x + band].any(1)), first + high]
        longest = np.diff(crossed).argmax()
        runs.append((int(crossed[longest]) + 1, int(crossed[longest + 1])))
    # A short heading crosses only the first gutter, so the longest gap may not be all the columns'.
    found = (
        _columns(ink, top, bottom, gutter, long_line)
        for top, bottom in sorted(set(runs), key=lambda run: run[0] - run[1])[:12]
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
    """Without the rules down its gutters. Those across stay whole, and hold a table together."""
    down, across = (find_rules(ink, _SHORTEST_DIVIDER, down=way) for way in (True, False))
    rest = cv2.subtract(ink, cv2.dilate(down, np.ones((5, 5), np.uint8)))
    return np.asarray(rest, np.uint8) | across


def _with_headings_joined(ink: Mask, marks: np.ndarray, usual: float, reach: int) -> Mask:
    """The space between two large words can be as wide as a gutter."""
    joined = ink.copy()
    for left, top, wide, high in marks[(marks[:, 3] > 1.8 * usual) & (marks[:, 3] < 8 * usual)]:
        spread = min(reach, high // 3)
        joined[top : top + high, max(0, left - spread) : left + wide + spread] = 1
    return joined


def _columns(ink: Mask, top: int, bottom: int, gutter: float, long_line: float) -> list[Box]:
    """Between these rows, less any line that they cut through."""
    is_empty = np.r_[True, ~ink.any(1), True]
    empty = top - 1 + np.flatnonzero(is_empty[top : bottom + 2])
    if len(empty) < 2:
        return []
    top, bottom = max(0, int(empty[0])), min(len(ink), int(empty[-1]) + 1)
    if not len(inked := np.flatnonzero(ink[top:bottom].any(0))):
        return []
    gaps = np.flatnonzero(np.diff(inked) > gutter)
    starts, ends = np.r_[inked[0], inked[gaps + 1]], np.r_[inked[gaps], inked[-1]] + 1
    widths = ends - starts
    most_uneven = _MOST_UNEVEN_PAIR if len(widths) == 2 else _MOST_UNEVEN
    if not len(gaps) or widths.max() > most_uneven * widths.min():
        return []
    # A table's columns are narrower, and stand further apart, than columns of prose.
    is_narrow = widths.min() < _LEAST_WIDTH * (ends[-1] - starts[0])
    is_far = (starts[1:] - ends[:-1]).max() > 0.5 * widths.min()
    if (is_narrow or is_far) and widths.min() < long_line:
        return []
    if not all(_is_prose(ink[top:bottom, a:b]) for a, b in zip(starts, ends, strict=True)):
        return []
    edges = [0, *((starts[1:] + ends[:-1]) // 2).tolist(), ink.shape[1]]
    return [Box(a, top, b, bottom) for a, b in pairwise(edges)]


def _is_prose(column: Mask) -> bool:
    """Whether most lines fill it. Those of a form's labels or values do not."""
    shade = cv2.resize(column.sum(0, dtype=np.float32)[None], (32, 1), interpolation=cv2.INTER_AREA)
    return bool((shade > 0.4 * shade.max()).mean() > _LEAST_FILL)


def strip_boxes(ink: Mask, most_height: Callable[[int], int]) -> list[Box]:
    """`most_height` is that of a strip of a given width. The strips cover the page once."""
    return [
        Box(left, start, right, end)
        for left, top, right, bottom in find_columns(ink) or [Box(0, 0, ink.shape[1], len(ink))]
        for start, end in _cuts(ink[:, left:right], top, bottom, max(2, most_height(right - left)))
    ]


def _cuts(ink: Mask, top: int, bottom: int, most: int) -> Iterator[tuple[int, int]]:
    rows = ink.sum(1, dtype=np.float32)
    # Wider gaps, between paragraphs, are preferred.
    cost = 4 * rows + cv2.GaussianBlur(rows[:, None], (1, 0), 0, sigmaY=most / 50).ravel()
    while bottom - top > most:
        last = top + most
        cut = last - int(np.argmin(cost[last - most // 3 : last + 1][::-1]))
        yield top, cut
        top = cut
    yield top, bottom
