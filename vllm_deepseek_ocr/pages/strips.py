"""Cutting a page into strips between its lines, in reading order."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from vllm_deepseek_ocr.pages.columns import find_columns
from vllm_deepseek_ocr.pages.ink import Mask
from vllm_deepseek_ocr.schema.blocks import Box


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
