"""The back of a sheet, on which the print of its front shows through."""

import cv2
import numpy as np

from vllm_deepseek_ocr.core.imaging.pixels import Page, shrunk

_SIDE, _RIM = 1684, 0.04
_DARKEST, _SHARPEST = 30, 0.5  # In steps of grey, and as the steepest edge's share of those.
_FEWEST_LINES = 4
_SHORTEST_LINES = 0.33  # Of the width of the page.
_MOST_LINES = 0.7


def is_show_through(page: Page) -> bool:
    """All of its marks are pale and blurred, and its lines look like prose in a mirror."""
    height, width, _ = page.shape
    down, across = int(_RIM * height), int(_RIM * width)
    inside = page[down : height - down, across : width - across]
    if min(inside.shape[:2]) < 200 or np.ptp(inside[::4, ::4, 1]) > 4 * _DARKEST:
        return False
    darkest = shrunk(inside, _SIDE / max(height, width)).min(2)
    grey = cv2.GaussianBlur(darkest.astype(np.float32), (0, 0), 0.7)
    paper = cv2.medianBlur(np.ascontiguousarray(darkest[::8, ::8]), 21).astype(np.float32)
    contrast = cv2.resize(paper, grey.shape[::-1]) - grey
    strong = np.percentile(contrast, 99.9)
    is_sharp = np.percentile(abs(np.diff(grey)), 99.9) > _SHARPEST * strong
    if abs(contrast).max() > _DARKEST or is_sharp:
        return False
    words = cv2.blur(contrast, (15, 5))
    ink = words > np.percentile(words, 99.9) / 2
    rows = np.flatnonzero(ink.mean(1) > 0.03)
    lines = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    if len(lines) < _FEWEST_LINES:
        return False
    return _are_long_and_flush_right(ink, lines) and _are_upright(contrast, lines)


def _are_long_and_flush_right(ink: np.ndarray, lines: list[np.ndarray]) -> bool:
    """Amounts and addresses are flush on the right too, but short."""
    ends = np.array([np.flatnonzero(ink[line].any(0))[[0, -1]] for line in lines])
    left, right = (abs(ends - np.median(ends, 0)) < 0.01 * ink.shape[1]).mean(0)
    is_long = np.median(np.diff(ends)) > _SHORTEST_LINES * ink.shape[1]
    return bool(is_long and right > _MOST_LINES and left < 0.8 * right)


def _are_upright(contrast: np.ndarray, lines: list[np.ndarray]) -> bool:
    """More letters rise above a line than hang below it. Upside-down print is flush right too."""
    shades, rising = contrast.mean(1), 0
    for line in lines:
        reach = len(line) // 2
        first = max(0, line[0] - reach)
        own = shades[first : line[-1] + reach + 1]
        own = own - own.min()
        body = np.flatnonzero(own >= 0.6 * own.max())
        rising += own[: body[0]].sum() > own[body[-1] + 1 :].sum()
    return bool(rising > _MOST_LINES * len(lines))
