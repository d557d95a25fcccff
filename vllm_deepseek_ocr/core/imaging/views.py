"""Cutting a page into the views of a layout, with exactly the bytes of the authors' code."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.imaging.modes import Layout
from vllm_deepseek_ocr.core.imaging.pixels import Page, resized

_LETTERBOX_GREY = 127


@dataclass(frozen=True)
class Views:
    overview: NDArray[np.uint8]  # The global view: height, width, channel.
    tiles: NDArray[np.uint8]  # Row, column, height, width, channel. May be empty.


def cut_views(page: Page, layout: Layout, pool: Executor | None = None) -> Views:
    with ThreadPoolExecutor(1) as beside:  # Pillow resizes without holding the GIL.
        overview = beside.submit(_overview, page, layout, pool)
        tiles = _tiles(page, layout, pool)
    return Views(overview.result(), tiles)


def _overview(page: Page, layout: Layout, pool: Executor | None) -> NDArray[np.uint8]:
    side = layout.global_side
    width = height = side
    if layout.letterbox:
        # ImageOps.pad would fail on a strip so thin that it rounds to no pixels.
        height, width = (max(1, round(n / max(page.shape[:2]) * side)) for n in page.shape[:2])
    left, top = round((side - width) / 2), round((side - height) / 2)
    view = np.full((side, side, 3), _LETTERBOX_GREY, np.uint8)
    view[top : top + height, left : left + width] = resized(page, width, height, pool)
    return view


def _tiles(page: Page, layout: Layout, pool: Executor | None) -> NDArray[np.uint8]:
    side, rows, columns = layout.tile_side, layout.rows, layout.columns
    if not rows:
        return np.empty((0, 0, side, side, 3), np.uint8)
    sheet = resized(page, columns * side, rows * side, pool)
    return sheet.reshape(rows, side, columns, side, 3).swapaxes(1, 2).copy()
