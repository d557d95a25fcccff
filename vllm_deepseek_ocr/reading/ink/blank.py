"""Pages with nothing to read: blank ones, nearly blank ones, and backs that the front shows on."""

import cv2
import numpy as np

from vllm_deepseek_ocr.core.imaging.pixels import Page, shrunk
from vllm_deepseek_ocr.core.words import Flags
from vllm_deepseek_ocr.reading.ink.masks import PALEST, Mask, find_bands, find_components, find_ink

_RIM, _WIDE_RIM = 0.025, 0.04  # A scanner's dark edges and shadows stay this near the page's edge.
_UNEVEN = 3 * PALEST  # Shades that differ by more are a picture, even if it has no sharp edges.
_SPECK, _SPECK_PIXELS = 1 / 400, 6  # The largest speck of dust: of the longer side, and in pixels.
_MOST_SPECKS = 300  # More are a pattern, or very small print.
_FEW_MARKS, _LITTLE_INK = 6, 0.02  # Punched holes are this few, and cover this little of a page.

# Show-through is judged at the size of A4 at 144 dpi. A small page has too few pixels to tell.
_SIDE, _SMALLEST_SIDE = 1684, 200
_DARKEST, _SHARPEST = 30, 0.5  # It is pale, in steps of grey, and no step is over this share of it.
_WIDEST_RANGE = 120  # A quick test first: shades that differ by more are print, not uneven light.
_INKED_ROW = 0.03  # A row with a smaller share of ink lies between two lines.
_FEWEST_LINES, _MOST_LINES = 4, 0.7  # So many lines are needed, and this share of them must agree.
_SHORTEST_LINES, _FLUSH = 0.33, 0.01  # Of the page's width: prose is long, and its ends line up.
_RAGGED = 0.8  # Mirrored prose has at most so many lines flush left for each one flush right.
_LINE_BODY = 0.6  # Rows with this share of a line's darkest shade are the bodies of its letters.


def is_blank(page: Page) -> bool:
    """Whether there is nothing but paper, dust and dark edges. A page number is something."""
    height, width, _ = page.shape
    inside = np.ascontiguousarray(_without_rim(page, _RIM))
    shades = cv2.resize(inside, (16, 16), interpolation=cv2.INTER_AREA)
    if np.ptp(shades, axis=(0, 1)).max() > _UNEVEN:
        return False
    speck = min(_SPECK * max(height, width), _SPECK_PIXELS)
    # Each colour is searched by itself, since ink may be as bright as its paper. Blurring lifts
    # faded print out of a scan's noise, and widens every mark by two pixels.
    for colour in cv2.split(inside):
        ink, most = find_ink(np.asarray(cv2.blur(colour, (3, 3))), PALEST / 2), speck + 2
        is_crowded = np.count_nonzero(ink) > _MOST_SPECKS * most**2
        if is_crowded or (find_components(ink).sizes > most).any():
            return False
    marks = find_components(find_ink(page, 2 * PALEST))
    is_at_edge = (marks.boxes == (0, 0, width, height)).any(1)
    return bool((is_at_edge | (marks.sizes.max(1) <= speck)).all())


def is_sparse(ink: Mask) -> bool:
    """Whether there are only a few small marks, such as punched holes."""
    marks = (find_components(ink).sizes > _SPECK_PIXELS).any(1).sum()
    return bool(0 < marks <= _FEW_MARKS and ink.mean() < _LITTLE_INK)


def is_show_through(page: Page) -> bool:
    """Whether all the marks are pale and blurred, and form lines like those of mirrored prose."""
    inside = _without_rim(page, _WIDE_RIM)
    if min(inside.shape[:2]) < _SMALLEST_SIDE or np.ptp(inside[::4, ::4, 1]) > _WIDEST_RANGE:
        return False
    darkest = shrunk(inside, _SIDE / max(page.shape[:2])).min(2)
    grey = cv2.GaussianBlur(darkest.astype(np.float32), (0, 0), 0.7)
    paper = cv2.medianBlur(np.ascontiguousarray(darkest[::8, ::8]), 21).astype(np.float32)
    contrast = cv2.resize(paper, grey.shape[::-1]) - grey
    if abs(contrast).max() > _DARKEST or _peak(abs(np.diff(grey))) > _SHARPEST * _peak(contrast):
        return False
    words = cv2.blur(contrast, (15, 5))
    ink = words > _peak(words) / 2
    lines = [*map(slice, *find_bands(ink.mean(1) > _INKED_ROW))]
    if len(lines) < _FEWEST_LINES:
        return False
    return _are_long_and_flush_right(ink, lines) and _are_upright(contrast, lines)


def _without_rim(page: Page, share: float) -> Page:
    height, width, _ = page.shape
    down, across = int(share * height), int(share * width)
    return page[down : height - down, across : width - across]


def _peak(values: np.ndarray) -> float:
    """Return the largest value, leaving out the top thousandth as noise."""
    return float(np.percentile(values, 99.9))


def _are_long_and_flush_right(ink: Flags, lines: list[slice]) -> bool:
    """Whether lines end as mirrored prose does. Amounts are flush right too, but short."""
    ends = np.array([np.flatnonzero(ink[line].any(0))[[0, -1]] for line in lines])
    left, right = (abs(ends - np.median(ends, 0)) < _FLUSH * ink.shape[1]).mean(0)
    is_long = np.median(np.diff(ends)) > _SHORTEST_LINES * ink.shape[1]
    return bool(is_long and right > _MOST_LINES and left < _RAGGED * right)


def _are_upright(contrast: np.ndarray, lines: list[slice]) -> bool:
    """Whether more ink rises above lines than hangs below. Inverted print is flush right too."""
    shades, rising = contrast.mean(1), 0
    for line in lines:
        reach = (line.stop - line.start) // 2
        own = shades[max(0, line.start - reach) : line.stop + reach]
        own = own - own.min()
        body = np.flatnonzero(own >= _LINE_BODY * own.max())
        rising += own[: body[0]].sum() > own[body[-1] + 1 :].sum()
    return bool(rising > _MOST_LINES * len(lines))
