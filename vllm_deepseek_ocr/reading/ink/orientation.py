"""Which way up a picture of text is, from the shapes of its marks.

Two signs are counted. Neighbouring letters share a baseline more often than a top, and full stops
and commas sit on that line. The first sign is reversed in Cyrillic, Greek and Korean, so a page is
turned over only if both agree. Where they do not, Tesseract decides, if it is installed.
"""

import re
import shutil
import subprocess
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.reading.ink.masks import Mask

MARGIN = 0.12  # Of a page, for its running header and footer.
_FEWEST_LETTERS = 12
# Vertical Japanese has about three times as many neighbours down as across, and must stay.
_SIDEWAYS_RATIO = 5
# Tesseract needs a few lines, and is often wrong below this confidence.
_TESSERACT_LETTERS, _TESSERACT_CONFIDENCE, _TESSERACT_SECONDS = 100, 10, 20


@dataclass(frozen=True)
class Lines:
    """What was seen along one axis. The signs are 1 for upright, -1 for not, and 0 for unclear."""

    letters: int
    baseline: int
    stops: int


def find_lines(ink: Mask) -> tuple[Lines, Lines]:
    """Of the page as it is, and turned a quarter clockwise."""
    turned = np.ascontiguousarray(np.rot90(ink, -1))
    return _lines(ink), _lines(turned)


def turn_needed(page: Page, ink: Mask, across: Lines, down: Lines) -> int | None:
    """Degrees clockwise that make the page upright. None when in doubt."""
    if across.letters < down.letters and not _is_sideways(across, down):
        # A sideways table may stand under an upright running header.
        body = slice(int(MARGIN * len(ink)), int((1 - MARGIN) * len(ink)))
        if _is_sideways(*(inside := find_lines(ink[body]))):
            page, (across, down) = page[body], inside
    is_sideways = _is_sideways(across, down)
    lines, turn = (down, 90) if is_sideways else (across, 0)
    is_clear = is_sideways or across.letters > 2 * down.letters
    if is_clear and lines.stops > 0:
        return turn
    if is_clear and lines.stops < 0 and lines.baseline < 0:
        return turn + 180
    has_lines = max(across.letters, down.letters) >= _TESSERACT_LETTERS
    if has_lines and (verdict := _ask_tesseract(page)) is not None:
        return verdict
    # Either way is no worse than leaving it, unless it is a chart with a title and sideways labels.
    if is_sideways and across.letters < max(_FEWEST_LETTERS, down.letters / 15):
        return 270 if (lines.stops or lines.baseline) < 0 else 90
    return None


def _is_sideways(across: Lines, down: Lines) -> bool:
    return down.letters > max(_FEWEST_LETTERS, _SIDEWAYS_RATIO * across.letters)


def _lines(ink: Mask) -> Lines:
    _, labels, marks, _ = cv2.connectedComponentsWithStats(ink)
    left, top, width, height = np.asarray(marks[:, :4], np.int64).T
    bottom = top + height
    pairs = _neighbours(np.asarray(labels, np.int32), width, height)
    small, large = np.where(height[pairs[0]] < height[pairs[1]], pairs, pairs[::-1])
    size = height[large]

    top_step, bottom_step = (abs(edge[small] - edge[large]) / size for edge in (top, bottom))
    are_letters = (height[small] > size / 2) & (np.minimum(top_step, bottom_step) < 0.1)
    baseline = _sign(are_letters & (top_step > 0.18), are_letters & (bottom_step > 0.18))

    # Unlike an accent or the dot of an i, a stop has no ink just above or below it.
    is_dot = (np.maximum(height[small], width[small]) < 0.45 * size) & (marks[small, 4] > 1)
    x0, x1 = left[small], left[small] + width[small]
    sums, reach = np.asarray(cv2.integral(ink)), size // 3
    for y0, y1 in ((top[small] - reach, top[small]), (bottom[small], bottom[small] + reach)):
        y0, y1 = y0.clip(0, len(ink)), y1.clip(0, len(ink))
        is_dot &= sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0] == 0
    depth = (top[small] + height[small] / 2 - top[large]) / size
    # It ends its word, which an apostrophe does not.
    follows = small == pairs[1]
    is_dot &= np.where(follows, ~np.isin(small, pairs[0]), ~np.isin(small, pairs[1]))
    stops = _sign(is_dot & follows & (depth > 0.7), is_dot & ~follows & (depth < 0.3))
    return Lines(int(are_letters.sum()), baseline, stops)


def _neighbours(
    labels: NDArray[np.int32], width: NDArray[np.int64], height: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Pairs of marks that stand side by side as closely as the letters of a word: [2, pairs]."""
    rows, columns = np.divmod(np.flatnonzero(labels), labels.shape[1])
    marks = labels[rows, columns]
    at = np.flatnonzero((rows[1:] == rows[:-1]) & (marks[1:] != marks[:-1]))
    first, second = marks[at].astype(np.int64), marks[at + 1]
    size = np.maximum(height[first], height[second])
    is_close = (columns[at + 1] - columns[at] <= size / 2) & (size >= 6)
    is_close &= np.maximum(width[first], width[second]) < 4 * size
    codes = np.unique(first[is_close] * len(width) + second[is_close])
    return np.stack(np.divmod(codes, len(width)))


def _sign(upright: NDArray[np.bool_], inverted: NDArray[np.bool_]) -> int:
    """Which count is the larger, if by twice, and by more than chance would give."""
    fewer, more = sorted((int(upright.sum()), int(inverted.sum())))
    is_decisive = more >= 2 * fewer and (more - fewer) ** 2 > 3 * (more + fewer)
    return (1 if upright.sum() == more else -1) if is_decisive else 0


def _ask_tesseract(page: Page) -> int | None:
    if not (program := shutil.which("tesseract")):
        return None
    picture = cv2.imencode(".pgm", cv2.cvtColor(page, cv2.COLOR_RGB2GRAY))[1].tobytes()
    command = [program, "stdin", "stdout", "--psm", "0", "--dpi", "144"]
    try:
        done = subprocess.run(
            command, input=picture, capture_output=True, timeout=_TESSERACT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"Rotate: (\d+)\s+Orientation confidence: (\d+)", done.stdout)
    return int(found[1]) if found and int(found[2]) >= _TESSERACT_CONFIDENCE else None
