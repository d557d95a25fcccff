"""Where a page has ink: whether it is blank, and where it can be cut in two."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes

Mask = NDArray[np.uint8]  # 1 for ink, 0 for paper.
# Steps of grey between paper and the palest ink, on a page without noise.
_PALEST = 16
# The largest speck of dust, as a share of the page's longer side and in pixels.
_SPECK, _SPECK_PIXELS = 1 / 400, 6
# A scanner's dark edges and shadows stay this near the page's edge.
_RIM = 0.025
# More specks than this are a pattern, or very small print.
_MOST_SPECKS = 300
_FEW_MARKS = 6
_CELLS = 500  # Along the page's longer side, in a mask that is painted here.


def find_ink(page: Page, palest: float = _PALEST) -> Mask:
    """Pixels unlike the paper around them, which may be dark, coloured or unevenly lit."""
    return _ink_in(cv2.cvtColor(page, cv2.COLOR_RGB2GRAY), palest)


def find_all_ink(page: Page, palest: float = _PALEST) -> Mask:
    """With pale marks too, which `find_ink` passes over on a page that has dark ones."""
    contrast, least = _contrast(cv2.cvtColor(page, cv2.COLOR_RGB2GRAY), palest)
    return np.greater(contrast, least).view(np.uint8)


def _ink_in(grey: cv2.typing.MatLike, palest: float = _PALEST) -> Mask:
    contrast, least = _contrast(grey, palest)
    # Otsu's threshold follows the letters' edges, but splits even a page of pure noise in two.
    edge, _ = cv2.threshold(contrast[::3, ::3].copy(), 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    return np.greater(contrast, max(int(edge), least)).view(np.uint8)


def _contrast(grey: cv2.typing.MatLike, palest: float) -> tuple[cv2.typing.MatLike, int]:
    """Each pixel's with the paper around it, and the most that noise explains."""
    step = max(1, min(max(grey.shape), 6 * min(grey.shape)) // 200)
    paper = cv2.medianBlur(np.ascontiguousarray(grey[::step, ::step]), 11)
    contrast = cv2.absdiff(grey, cv2.resize(paper, (grey.shape[1], grey.shape[0])))
    return contrast, int(palest + 6 * np.median(contrast[::9, ::9]))


def is_blank(page: Page) -> bool:
    """Whether there is nothing but paper, dust and dark edges. A page number is something."""
    height, width, _ = page.shape
    down, across = int(_RIM * height), int(_RIM * width)
    inside = np.ascontiguousarray(page[down : height - down, across : width - across])
    # A picture with no sharp edges has no ink, but is not even either.
    shades = cv2.resize(inside, (16, 16), interpolation=cv2.INTER_AREA)
    if np.ptp(shades, axis=(0, 1)).max() > 3 * _PALEST:
        return False
    speck = min(_SPECK * max(height, width), _SPECK_PIXELS)
    # Each colour by itself, since ink may be as bright as its paper. Blurring lifts faded print
    # out of a scan's noise, and widens every mark by two pixels.
    for colour in cv2.split(inside):
        ink, most = _ink_in(cv2.blur(colour, (3, 3)), _PALEST / 2), speck + 2
        if np.count_nonzero(ink) > _MOST_SPECKS * most**2 or (_marks(ink)[:, 2:] > most).any():
            return False
    left, top, wide, high = _marks(_ink_in(cv2.cvtColor(page, cv2.COLOR_RGB2GRAY), 2 * _PALEST)).T
    at_edge = (left == 0) | (top == 0) | (left + wide == width) | (top + high == height)
    return bool((at_edge | (np.maximum(wide, high) <= speck)).all())


def is_sparse(ink: Mask) -> bool:
    """Whether there are only a few small marks, such as punched holes."""
    marks = (_marks(ink)[:, 2:] > _SPECK_PIXELS).any(1).sum()
    return bool(0 < marks <= _FEW_MARKS and ink.mean() < 0.02)


def find_rules(ink: Mask, length: int, down: bool) -> Mask:
    """Straight lines of at least this length, and at most a tenth as thick."""
    shape = (length | 1, 1) if down else (1, length | 1)
    long = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
    thick = cv2.morphologyEx(long, cv2.MORPH_OPEN, np.ones((length // 10 | 1,) * 2, np.uint8))
    return np.asarray(cv2.subtract(long, thick), np.uint8)


def _marks(ink: Mask) -> NDArray[np.int32]:
    """Each connected mark's left, top, width and height."""
    return np.asarray(cv2.connectedComponentsWithStats(ink)[2][1:, :4], np.int32)


def halves(ink: Mask) -> tuple[Box, ...]:
    """Two parts in reading order: the two columns of a page that has them, or top and bottom.

    None for a single line of text, which would be cut through its letters.
    """
    height, width = ink.shape
    if middle := gutter(ink):
        return Box(0, 0, middle, height), Box(middle, 0, width, height)
    rows = ink.sum(1, dtype=np.float32)
    tallest, inked = _marks(ink)[:, 3].max(initial=0), np.flatnonzero(rows > rows.max() / 5)
    if len(inked) and inked[-1] - inked[0] < min(1.5 * tallest, ink.any(0).sum() / 4):
        return ()
    # Each half gets 30% to 70% of the ink. Wider gaps, between paragraphs, are preferred.
    first, last = np.searchsorted(rows.cumsum(), rows.sum() * np.array([0.3, 0.7]))
    spread = cv2.GaussianBlur(rows[:, None], (1, 0), 0, sigmaY=max(1, height / 100)).ravel()
    cut = first + np.argmin((4 * rows + spread)[first : last + 1])
    cut = int(min(max(cut, 1), height - 1))
    return Box(0, 0, width, cut), Box(0, cut, width, height)


def gutter(ink: Mask) -> int | None:
    """The middle of the one wide gap from top to bottom. A table has several, or uneven sides."""
    inked = np.flatnonzero(ink.any(0))
    gaps = np.flatnonzero(np.diff(inked) > ink.shape[1] / 100)
    if len(gaps) != 1:
        return None
    middle = int(inked[gaps[0]] + inked[gaps[0] + 1]) // 2
    share = ink[:, :middle].sum() / ink.sum()
    return middle if 0.3 < share < 0.7 else None


def painted(boxes: Boxes, size: Size) -> NDArray[np.uint8]:
    """A small picture of the page that counts the boxes over each place."""
    scale = _CELLS / max(size)
    mask = np.zeros((max(1, round(size[1] * scale)), max(1, round(size[0] * scale))), np.uint8)
    for left, top, right, bottom in _cells(boxes, mask, size).tolist():
        mask[top:bottom, left:right] += 1
    return mask


def erase(mask: NDArray[np.uint8], boxes: Boxes, size: Size) -> None:
    for left, top, right, bottom in _cells(boxes, mask, size).tolist():
        mask[top:bottom, left:right] = 0


def share_on(mask: NDArray[np.uint8], boxes: Boxes, size: Size) -> NDArray[np.float64]:
    """The mean of the mask in each box. The mask shows the whole page, at any scale."""
    left, top, right, bottom = _cells(boxes, mask, size).T
    if len(boxes) == 1:
        return np.array([mask[top[0] : bottom[0], left[0] : right[0]].mean()])
    sums = np.asarray(cv2.integral(mask))
    inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return inside / ((right - left) * (bottom - top))


def share_under(covers: Boxes, boxes: Boxes, size: Size) -> NDArray[np.float64]:
    """The share of each box that lies under any of the covers."""
    if not (len(covers) and len(boxes)):
        return np.zeros(len(boxes))
    return share_on((painted(covers, size) > 0).view(np.uint8), boxes, size)


def middles(boxes: Boxes) -> Boxes:
    """The middle half of each box's height, which the lines above and below do not reach."""
    quarter = (boxes[:, 3:] - boxes[:, 1:2]) / 4
    return boxes + quarter * [0, 1, 0, -1]


def _cells(boxes: Boxes, mask: NDArray[np.uint8], size: Size) -> NDArray[np.int64]:
    """Each box has at least one cell."""
    shape = np.array(mask.shape[::-1])
    cells = np.rint(boxes * np.tile(shape / size, 2)).astype(np.int64)
    first = cells[:, :2].clip(0, shape - 1)
    return np.hstack([first, cells[:, 2:].clip(first + 1, shape)])
