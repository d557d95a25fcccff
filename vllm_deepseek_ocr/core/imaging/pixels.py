"""Resizing, padding and turning pages, which are NumPy arrays.

Pillow keeps 4 bytes for an RGB pixel and copies whole images freely. An array takes 3, and working
in strips lets the largest page need little more memory than its source and its result.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# A page's axes are height, width and RGB.
Page = NDArray[np.uint8]
_STRIP_PIXELS = 2**20
_WHOLE_PIXELS = 2**22  # A page up to this size is resized in one piece.


def strips(length: int, breadth: int) -> list[slice]:
    """Return slices that divide `length` rows of `breadth` pixels into strips of bounded size."""
    step = max(1, _STRIP_PIXELS // breadth)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def resized(page: Page, width: int, height: int) -> Page:
    """Resize with Pillow's bicubic filter. It does each axis in turn, so strips change no byte."""
    rows, columns, _ = page.shape
    if rows * columns <= _WHOLE_PIXELS:
        return _resized_whole(page, width, height)
    if width != columns:
        source, page = page, np.empty((rows, width, 3), np.uint8)
        for ys in strips(rows, max(width, columns)):
            page[ys] = _resized_whole(source[ys], width, ys.stop - ys.start)
    if height != rows:
        source, page = page, np.empty((height, width, 3), np.uint8)
        for xs in strips(width, max(height, rows)):
            page[:, xs] = _resized_whole(source[:, xs], xs.stop - xs.start, height)
    return page


def _resized_whole(page: Page, width: int, height: int) -> Page:
    return np.asarray(Image.fromarray(page).resize((width, height), Image.Resampling.BICUBIC))


def within(page: Page, most_pixels: int) -> Page:
    return shrunk(page, math.sqrt(most_pixels / math.prod(page.shape[:2])))


def shrunk(page: Page, scale: float) -> Page:
    """Scale a page down. A scale of 1 or more leaves its size as it is."""
    height, width, _ = page.shape
    if scale < 1:
        page = resized(page, max(1, int(width * scale)), max(1, int(height * scale)))
    return np.ascontiguousarray(page)


def padded(page: Page, aspect: float) -> Page:
    """Add blank paper below a page until its width over its height is at most `aspect`."""
    height, width, _ = page.shape
    if (rows := math.ceil(width / aspect) - height) <= 0:
        return page
    paper = np.median(page[::8, ::8], axis=(0, 1)).astype(np.uint8)
    return np.concatenate([page, np.broadcast_to(paper, (rows, width, 3))])


def turned(page: Page, clockwise: int) -> Page:
    return np.ascontiguousarray(np.rot90(page, -clockwise // 90))
