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

from vllm_deepseek_ocr.core.imaging.pixels import Page, turned
from vllm_deepseek_ocr.core.text.roles import MARGIN
from vllm_deepseek_ocr.core.words import Flags, Indices
from vllm_deepseek_ocr.reading.ink.masks import Components, Mask, find_components, grey_of, sums_in

_FEWEST_LETTERS = 12  # Fewer pairs of letters may be chance.
# Vertical Japanese has about three times as many neighbours down as across, and must not be turned.
_SIDEWAYS_RATIO = 5
_LEVEL_RATIO = 2  # With so many times as many across as down, the lines surely run across.
_CHART_RATIO = 15  # Short of this ratio, a sideways page may be a chart with an upright title.
_MAJORITY, _CHANCE = 2, 3  # A sign needs so many times the votes, and a chi-square above this.
_SMALLEST_LETTER = 6  # In pixels. Smaller marks show no shape.
# These are in heights of the larger of two neighbouring marks.
_LETTER_GAP, _WIDEST_LETTER = 0.5, 4  # Marks that are further apart or wider are not of one word.
_LOWEST_LETTER, _LARGEST_STOP = 0.5, 0.45  # A small letter is higher, and a full stop smaller.
_LEVEL, _STEP = 0.1, 0.18  # Two edges are level below the first, and clearly not above the second.
_BY_EDGE = 0.3  # A stop's middle is this near the foot of its letter, or the top if upside down.
# Tesseract needs a few lines, and is often wrong below this confidence.
_TESSERACT_LETTERS, _TESSERACT_CONFIDENCE, _TESSERACT_SECONDS = 100, 10, 20


@dataclass(frozen=True)
class Signs:
    """What the marks say of lines that run one way: 1 for upright, -1 for not, 0 for unclear."""

    letters: int  # How many pairs of marks stand side by side as letters do.
    baseline: int
    stops: int


def signs_both_ways(ink: Mask) -> tuple[Signs, Signs]:
    """Return the signs of the page as it is, and turned a quarter clockwise."""
    return find_signs(ink), find_signs(turned(ink, 90))


def turn_needed(page: Page, ink: Mask, across: Signs, down: Signs) -> int | None:
    """Return the degrees clockwise that make the page upright, or None when in doubt."""
    if across.letters < down.letters and not _is_sideways(across, down):
        # A sideways table may stand under an upright running header.
        body = slice(int(MARGIN * len(ink)), int((1 - MARGIN) * len(ink)))
        if _is_sideways(*(inside := signs_both_ways(ink[body]))):
            page, (across, down) = page[body], inside
    is_sideways = _is_sideways(across, down)
    signs, turn = (down, 90) if is_sideways else (across, 0)
    is_clear = is_sideways or across.letters > _LEVEL_RATIO * down.letters
    if is_clear and signs.stops > 0:
        return turn
    if is_clear and signs.stops < 0 and signs.baseline < 0:
        return turn + 180
    has_lines = max(across.letters, down.letters) >= _TESSERACT_LETTERS
    if has_lines and (verdict := _ask_tesseract(page)) is not None:
        return verdict
    # For a page that is surely sideways, a turn the wrong way is no worse than none.
    if is_sideways and across.letters < max(_FEWEST_LETTERS, down.letters / _CHART_RATIO):
        return 270 if (signs.stops or signs.baseline) < 0 else 90
    return None


def _is_sideways(across: Signs, down: Signs) -> bool:
    return down.letters > max(_FEWEST_LETTERS, _SIDEWAYS_RATIO * across.letters)


def find_signs(ink: Mask) -> Signs:
    """Count the signs along the mask's rows. This needs only pairs of marks, and no whole lines."""
    marks = find_components(ink)
    (left, top, right, bottom), height = marks.boxes.T, marks.sizes[:, 1]
    pairs = _neighbours(marks)
    small, large = np.where(height[pairs[0]] < height[pairs[1]], pairs, pairs[::-1])
    size = height[large]

    top_step, bottom_step = (abs(edge[small] - edge[large]) / size for edge in (top, bottom))
    are_level = np.minimum(top_step, bottom_step) < _LEVEL
    are_letters = are_level & (height[small] > _LOWEST_LETTER * size)
    baseline = _sign(are_letters & (top_step > _STEP), are_letters & (bottom_step > _STEP))

    is_dot = (marks.sizes[small].max(1) < _LARGEST_STOP * size) & (marks.areas[small] > 1)
    # Unlike an accent or the dot of an i, a stop has no ink just above or below it.
    above = left[small], top[small] - size // 3, right[small], top[small]
    below = left[small], bottom[small], right[small], bottom[small] + size // 3
    is_dot &= ~sums_in(ink, np.hstack([above, below]).T).reshape(2, -1).any(0)
    depth = (top[small] + height[small] / 2 - top[large]) / size
    # A stop ends its word, which an apostrophe does not.
    follows = small == pairs[1]
    is_dot &= np.where(follows, ~np.isin(small, pairs[0]), ~np.isin(small, pairs[1]))
    stops = _sign(is_dot & follows & (depth > 1 - _BY_EDGE), is_dot & ~follows & (depth < _BY_EDGE))
    return Signs(int(are_letters.sum()), baseline, stops)


def _neighbours(marks: Components) -> Indices:
    """Return the marks that stand side by side as closely as a word's letters, as [2, pairs]."""
    rows, columns = np.divmod(np.flatnonzero(marks.labels), marks.labels.shape[1])
    owners, (width, height) = marks.labels[rows, columns], marks.sizes.T
    at = np.flatnonzero((rows[1:] == rows[:-1]) & (owners[1:] != owners[:-1]))
    first, second = owners[at].astype(np.int64) - 1, owners[at + 1] - 1
    size = np.maximum(height[first], height[second])
    is_close = (columns[at + 1] - columns[at] <= _LETTER_GAP * size) & (size >= _SMALLEST_LETTER)
    is_close &= np.maximum(width[first], width[second]) < _WIDEST_LETTER * size
    codes = np.unique(first[is_close] * len(width) + second[is_close])
    return np.stack(np.divmod(codes, len(width)))


def _sign(upright: Flags, inverted: Flags) -> int:
    """Return 1 or -1 if the first or the second has a clear majority, and otherwise 0."""
    fewer, more = sorted((int(upright.sum()), int(inverted.sum())))
    is_decisive = more >= _MAJORITY * fewer and (more - fewer) ** 2 > _CHANCE * (more + fewer)
    return (1 if upright.sum() == more else -1) if is_decisive else 0


def _ask_tesseract(page: Page) -> int | None:
    if not (program := shutil.which("tesseract")):
        return None
    picture = cv2.imencode(".pgm", grey_of(page))[1].tobytes()
    command = [program, "stdin", "stdout", "--psm", "0", "--dpi", "144"]
    try:
        done = subprocess.run(
            command, input=picture, capture_output=True, timeout=_TESSERACT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"Rotate: (\d+)\s+Orientation confidence: (\d+)", done.stdout)
    return int(found[1]) if found and int(found[2]) >= _TESSERACT_CONFIDENCE else None
