"""Resizing, padding and turning pages, which are NumPy arrays.

Pillow keeps 4 bytes for an RGB pixel and copies whole images freely. An array takes 3, and working
in strips lets the largest page need little more memory than its source and its result.
"""

import math
import os
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# A page's axes are height, width and RGB.
Page = NDArray[np.uint8]
_STRIP_PIXELS = 2**20
_RESIZED_STRIP_PIXELS = 2**18  # An A4 page has a strip for each thread.
_WHOLE_PIXELS = 2**22  # Memory allows a page up to this size to be resized in one piece.
_MOST_THREADS = 8


def strips(length: int, breadth: int, pixels: int = _STRIP_PIXELS) -> list[slice]:
    """Return slices that divide `length` rows of `breadth` pixels into strips of bounded size."""
    step = max(1, pixels // breadth)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def picture_threads() -> ThreadPoolExecutor:
    """Return threads for work on pixels, which Pillow does without holding the GIL."""
    return ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))


def resized(page: Page, width: int, height: int, pool: Executor | None = None) -> Page:
    """Resize with Pillow's bicubic filter. It does each axis in turn, so strips change no byte.

    With a pool, its threads share the strips.
    """
    rows, columns, _ = page.shape
    # For such a change of shape, Pillow 13 takes the axes in the other order, and rounds otherwise.
    is_down_first = rows - height > max(0, 2 * (columns - width))
    if rows * columns <= _WHOLE_PIXELS and (pool is None or is_down_first):
        return _resized_whole(page, width, height)
    wide = page if width == columns else np.empty((rows, width, 3), np.uint8)
    result = wide if height == rows else np.empty((height, width, 3), np.uint8)

    def across(ys: slice) -> None:
        wide[ys] = _resized_whole(page[ys], width, ys.stop - ys.start)

    def down(xs: slice) -> None:
        result[:, xs] = _resized_whole(wide[:, xs], xs.stop - xs.start, height)

    each = pool.map if pool else map
    if width != columns:
        list(each(across, strips(rows, max(width, columns), _RESIZED_STRIP_PIXELS)))
    if height != rows:
        list(each(down, strips(width, max(height, rows), _RESIZED_STRIP_PIXELS)))
    return result


def _resized_whole(page: Page, width: int, height: int) -> Page:
    # Pillow would copy a strip of columns a byte at a time.
    image = Image.fromarray(np.ascontiguousarray(page))
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))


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
