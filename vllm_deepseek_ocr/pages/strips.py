"""Cutting a page into strips between its lines, in reading order."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from vllm_deepseek_ocr.pages.ink import Mask, gutter
from vllm_deepseek_ocr.schema.blocks import Box

_LEAST_COLUMN_HEIGHT = 0.3  # Of the page's.
_LEAST_FILL = 0.55  # Of a column's width, margins included.


def strip_boxes(ink: Mask, most_height: Callable[[int], int]) -> list[Box]:
    """`most_height` is that of a strip of a given width. The strips cover the page once."""
    return [
        (left, start, right, end)
        for left, top, right, bottom in _regions(ink)
        if top < bottom
        for start, end in _cuts(ink[:, left:right], top, bottom, max(2, most_height(right - left)))
    ]


def _regions(ink: Mask) -> list[Box]:
    """Strips across two columns would mix them. What lies above and below those stays whole."""
    height, width = ink.shape
    band, top, bottom = max(1, width // 100), 0, 0
    for x in range(int(0.4 * width), int(0.6 * width), max(1, band // 2)):
        crossed = np.r_[-1, np.flatnonzero(ink[:, x : x + band].any(1)), height]
        longest = np.diff(crossed).argmax()
        if crossed[longest + 1] - crossed[longest] > bottom - top:
            top, bottom = crossed[longest] + 1, crossed[longest + 1]
    empty = top + np.flatnonzero(~ink[top:bottom].any(1))
    if len(empty) and empty[-1] - empty[0] > _LEAST_COLUMN_HEIGHT * height:
        top, bottom = int(empty[0]), int(empty[-1]) + 1
        x = gutter(ink[top:bottom]) or 0
        if x and _is_prose(ink[top:bottom, :x]) and _is_prose(ink[top:bottom, x:]):
            columns = [(0, top, x, bottom), (x, top, width, bottom)]
            return [(0, 0, width, top), *columns, (0, bottom, width, height)]
    return [(0, 0, width, height)]


def _is_prose(column: Mask) -> bool:
    """Whether most lines fill it. Those of a form's labels or values do not."""
    shade = cv2.resize(column.sum(0, dtype=np.float32)[None], (32, 1), interpolation=cv2.INTER_AREA)
    return bool((shade > 0.4 * shade.max()).mean() > _LEAST_FILL)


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
