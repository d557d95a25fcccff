"""Parts of a rendered page: halves, strips and figures. These functions run in worker processes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.imaging.packing import as_png, packed, unpacked
from vllm_deepseek_ocr.core.imaging.pixels import Page, padded, within
from vllm_deepseek_ocr.reading.ink.columns import find_columns, halves, strip_boxes
from vllm_deepseek_ocr.reading.ink.masks import find_ink
from vllm_deepseek_ocr.reading.ink.orientation import find_signs
from vllm_deepseek_ocr.reading.ink.oversized import FEWEST_LETTERS
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, as_part

Region = tuple[Box, RenderedPage]  # With its box on the page that it was cut from.

_SMALLEST_SIDE = 64  # In pixels. A smaller page is not cut.
# A region that is read alone keeps so many pixels around its box, gets so many more of bare paper,
# and is padded to be at most so many times as wide as high.
_BLEED, _MARGIN, _FLATTEST = 3, 24, 3


def split(page: RenderedPage) -> list[Region]:
    """Return a page's columns, or else its halves, or nothing if it is too small to cut."""
    pixels = _pixels(page)
    if min(pixels.shape[:2]) < _SMALLEST_SIDE:
        return []
    ink = find_ink(pixels)
    return _cut(page, pixels, find_columns(ink) or halves(ink))


def cut(page: RenderedPage, boxes: Sequence[Box]) -> list[Region]:
    """Cut a region out of a page for each box. Even a few marks in one count as text."""
    size = size_of(pixels := _pixels(page))
    parts = _cut(page, pixels, [box.scaled(page.size, size).inside(size) for box in boxes])
    return [(box, replace(part, is_sparse=False)) for box, part in parts]


def strips(
    page: RenderedPage, most_pixels: int, most_height: Callable[[int], int], aspect: float
) -> list[Region]:
    pixels = within(_pixels(page), most_pixels)
    parts = _cut(page, pixels, strip_boxes(find_ink(pixels), most_height), aspect)
    # A strip may hold only rules or a photograph.
    return [(box, replace(part, is_sparse=part.letters < FEWEST_LETTERS)) for box, part in parts]


def alone(page: RenderedPage, box: Box) -> RenderedPage:
    """Return one region framed in bare paper, so that it shows no cut letters of a neighbour."""
    pixels = _pixels(page)
    left, top, right, bottom = box.scaled(page.size, size_of(pixels)).grown(_BLEED)
    part = pixels[max(0, top) : bottom, max(0, left) : right]
    framed = np.empty(np.add(part.shape, (2 * _MARGIN, 2 * _MARGIN, 0)), np.uint8)
    framed[:] = np.median(part[::2, ::2], axis=(0, 1))
    framed[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = part
    part = padded(framed, _FLATTEST)
    return RenderedPage(packed(part), size_of(part))


def letters_outside(page: RenderedPage, figures: Sequence[Box]) -> int:
    ink = find_ink(_pixels(page))
    for box in figures:
        ink[box.scaled(page.size, size_of(ink)).slices] = 0
    return find_signs(ink).letters


def crop(page: RenderedPage, boxes: Sequence[Box]) -> list[bytes]:
    """Return a PNG file of each box."""
    shown = size_of(pixels := _pixels(page))
    parts = (pixels[box.scaled(page.size, shown).inside(shown).slices] for box in boxes)
    return [as_png(packed(part)) for part in parts]


def _cut(
    page: RenderedPage, pixels: Page, boxes: Sequence[Box], aspect: float = math.inf
) -> list[Region]:
    regions = []
    for box in boxes:
        part = np.ascontiguousarray(pixels[box.slices])
        on_page = box.scaled(size_of(pixels), page.size)
        regions.append((on_page, as_part(part, on_page.size, aspect)))
    return regions


def _pixels(page: RenderedPage) -> Page:
    assert page.pixels is not None
    return unpacked(page.pixels)
