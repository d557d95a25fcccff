"""Masks of a page's ink, and the measurements of them that the other modules here build on."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Floats, Indices, sizes_of

Mask = NDArray[np.uint8]  # 1 for ink, 0 for paper.

PALEST = 16  # Steps of grey between paper and the palest ink, on a page without noise.
_NOISE = 6  # Ink must stand out by so many times the page's median contrast, which is its noise.
# The paper's shade is a median over this window, in a copy of the page with so many samples along
# it. A strip counts as at most so many times as long as wide, so that it keeps samples across.
_PAPER_WINDOW, _PAPER_SAMPLES, _PAPER_ASPECT = 11, 200, 6
_RULE_ASPECT = 10  # A rule's least length over its thickness. Huge letters' strokes are thicker.
_CELLS = 500  # Along the page's longer side, in a mask that is painted from boxes.


class Components(NamedTuple):
    """A mask's connected components, which are called marks here."""

    labels: NDArray[np.int32]  # For each pixel, its mark's index plus 1, or 0 on paper.
    boxes: Indices
    sizes: Indices  # [count, 2]: width and height.
    areas: Indices  # In pixels of ink.


def find_components(mask: cv2.typing.MatLike) -> Components:
    """Label the marks, and measure them by their runs. OpenCV's statistics visit every pixel."""
    count, found = cv2.connectedComponents(mask)
    labels, (rows, starts, ends) = np.asarray(found, np.int32), _runs(mask)
    owners = labels[rows, starts] - 1
    edges = np.zeros((4, count - 1), np.int64)
    edges[:2] = max(mask.shape)
    for edge, values in zip(edges[:2], (starts, rows), strict=True):
        np.minimum.at(edge, owners, values)
    for edge, values in zip(edges[2:], (ends, rows + 1), strict=True):
        np.maximum.at(edge, owners, values)
    boxes, areas = edges.T.copy(), np.bincount(owners, ends - starts).astype(np.int64)
    return Components(labels, boxes, sizes_of(boxes), areas)


def _runs(mask: cv2.typing.MatLike) -> tuple[Indices, Indices, Indices]:
    """Return the row, the start and the end of each stretch of ink along a row."""
    is_inked = np.pad(mask != 0, ((0, 0), (1, 1)))
    changes = np.flatnonzero(np.diff(is_inked.ravel()))
    rows, starts = np.divmod(changes[::2], is_inked.shape[1])
    return rows, starts, starts + changes[1::2] - changes[::2]


def find_bands(is_inked: ArrayLike, gap: float = 1) -> tuple[Indices, Indices]:
    """Return the starts and ends of runs of inked rows or columns, split at steps over `gap`."""
    inked = np.flatnonzero(is_inked)
    is_first, is_last = np.diff(inked, prepend=-np.inf) > gap, np.diff(inked, append=np.inf) > gap
    return inked[is_first], inked[is_last] + 1


def find_rules(ink: Mask, length: int, down: bool) -> Mask:
    """Return the thin straight lines of at least this length that run down the page, or across."""
    # The sizes are odd, since OpenCV shifts an opening of even size by a pixel.
    long = opened(ink, *((1, length | 1) if down else (length | 1, 1)))
    thick = length // _RULE_ASPECT | 1
    return np.asarray(cv2.subtract(long, opened(long, thick, thick)), np.uint8)


def opened(mask: cv2.typing.MatLike, width: int, height: int) -> Mask:
    """Return the ink into which a rectangle of this size fits."""
    kernel = np.ones((height, width), np.uint8)
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel), np.uint8)


def dilated(mask: cv2.typing.MatLike, width: int, height: int) -> Mask:
    return np.asarray(cv2.dilate(mask, np.ones((height, width), np.uint8)), np.uint8)


def grey_of(pixels: Page) -> NDArray[np.uint8]:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if pixels.shape[2:] else pixels


def find_ink(page: Page, palest: float = PALEST, with_pale: bool = False) -> Mask:
    """Return the pixels unlike the paper around them, which may be dark, coloured or unevenly lit.

    On a page that has dark marks, pale ones are left out unless `with_pale` is set.
    """
    grey = grey_of(page)
    step = max(1, min(max(grey.shape), _PAPER_ASPECT * min(grey.shape)) // _PAPER_SAMPLES)
    paper = cv2.medianBlur(np.ascontiguousarray(grey[::step, ::step]), _PAPER_WINDOW)
    contrast = cv2.absdiff(grey, cv2.resize(paper, grey.shape[::-1]))
    least = int(palest + _NOISE * np.median(contrast[::9, ::9]))
    if not with_pale:
        # Otsu's threshold follows the letters' edges, but alone it would split pure noise in two.
        otsu, _ = cv2.threshold(contrast[::3, ::3].copy(), 0, 1, cv2.THRESH_OTSU)
        least = max(least, int(otsu))
    return np.greater(contrast, least).view(np.uint8)


def painted(boxes: Boxes, size: Size) -> NDArray[np.uint8]:
    """Return a small picture of the page in which each cell counts the boxes over it."""
    scale = _CELLS / max(size)
    mask = np.zeros((max(1, round(size[1] * scale)), max(1, round(size[0] * scale))), np.uint8)
    for left, top, right, bottom in cells_of(boxes, mask, size).tolist():
        mask[top:bottom, left:right] += 1
    return mask


def share_on(mask: NDArray[np.uint8], boxes: Boxes, size: Size) -> Floats:
    """Return the mean of the mask in each box. The mask shows the whole page, at any scale."""
    cells = cells_of(boxes, mask, size)
    if len(cells) == 1:  # For one box, summing the whole mask would be a waste.
        [(left, top, right, bottom)] = cells
        return np.array([mask[top:bottom, left:right].mean()])
    return np.asarray(sums_in(mask, cells) / sizes_of(cells).prod(1))


def sums_in(picture: cv2.typing.MatLike, boxes: Boxes | Indices) -> Indices:
    """Return the sum of all the pixels that each box touches."""
    (height, width), edges = picture.shape, np.ascontiguousarray(boxes.T, np.float32)
    left, right = np.floor(edges[0]), np.ceil(edges[2])
    top, bottom = np.floor(edges[1]), np.ceil(edges[3])
    left, right = (x.clip(0, width).astype(np.int32) for x in (left, right))
    top, bottom = (y.clip(0, height).astype(np.int32) * (width + 1) for y in (top, bottom))
    at = np.asarray(cv2.integral(picture)).take  # An overflow cancels out in the differences.
    return (at(bottom + right) - at(top + right) - at(bottom + left) + at(top + left)).astype(int)


def cells_of(boxes: Boxes, mask: NDArray[np.uint8], size: Size) -> Indices:
    """Return boxes on a page of `size` as boxes in the mask, of at least one cell each."""
    shape = np.array(mask.shape[::-1])
    cells = np.rint(boxes * np.tile(shape / size, 2)).astype(np.int64)
    first = cells[:, :2].clip(0, shape - 1)
    return np.hstack([first, cells[:, 2:].clip(first + 1, shape)])
