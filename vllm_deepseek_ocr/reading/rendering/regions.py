"""Parts of a rendered page: halves, strips and figures. These functions run in worker processes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.packing import as_png, packed, unpacked
from vllm_deepseek_ocr.core.imaging.pixels import Page, padded, within
from vllm_deepseek_ocr.reading.ink.columns import find_columns, strip_boxes
from vllm_deepseek_ocr.reading.ink.masks import find_ink, halves
from vllm_deepseek_ocr.reading.ink.orientation import find_lines
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, as_part

Region = tuple[Box, RenderedPage]  # With its box on the page that it was cut from.

_BLEED, _MARGIN, _FLATTEST = 3, 24, 3


def split(page: RenderedPage) -> list[Region]:
    """Its columns, or else two halves. None if the page is too small to cut."""
    pixels = _pixels(page)
    if min(pixels.shape[:2]) < 64:
        return []
    ink = find_ink(pixels)
    return _cut(page, pixels, find_columns(ink) or halves(ink))


def cut(page: RenderedPage, boxes: Sequence[Box]) -> list[Region]:
    """Cut a region out of a page for each box."""
    pixels = _pixels(page)
    size = pixels.shape[1], pixels.shape[0]
    return _cut(page, pixels, [box.scaled(page.size, size).inside(size) for box in boxes])


def strips(
    page: RenderedPage, most_pixels: int, most_height: Callable[[int], int], aspect: float
) -> list[Region]:
    pixels = within(_pixels(page), most_pixels)
    parts = _cut(page, pixels, strip_boxes(find_ink(pixels), most_height), aspect)
    # One may hold only rules or a photograph.
    return [(box, replace(part, is_sparse=part.letters < 3)) for box, part in parts]


def alone(page: RenderedPage, box: Box) -> RenderedPage:
    """One region with paper around it, so that no neighbour's letters are cut through."""
    pixels = _pixels(page)
    left, top, right, bottom = box.scaled(page.size, (pixels.shape[1], pixels.shape[0]))
    part = pixels[max(0, top - _BLEED) : bottom + _BLEED, max(0, left - _BLEED) : right + _BLEED]
    framed = np.empty(np.add(part.shape, (2 * _MARGIN, 2 * _MARGIN, 0)), np.uint8)
    framed[:] = np.median(part[::2, ::2], axis=(0, 1))
    framed[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = part
    part = padded(framed, _FLATTEST)
    return RenderedPage(packed(part), (part.shape[1], part.shape[0]))


def letters_outside(page: RenderedPage, figures: Sequence[Box]) -> int:
    ink = find_ink(_pixels(page))
    for box in figures:
        left, top, right, bottom = box.scaled(page.size, (ink.shape[1], ink.shape[0]))
        ink[top:bottom, left:right] = 0
    return find_lines(ink)[0].letters


def crop(page: RenderedPage, boxes: Sequence[Box]) -> list[bytes]:
    """A PNG of each box."""
    pixels = _pixels(page)
    height, width, _ = pixels.shape
    crops = []
    for box in boxes:
        left, top, right, bottom = box.scaled(page.size, (width, height))
        left, top = min(left, width - 1), min(top, height - 1)
        part = pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        crops.append(as_png(packed(part)))
    return crops


def _cut(
    page: RenderedPage, pixels: Page, boxes: Sequence[Box], aspect: float = math.inf
) -> list[Region]:
    regions, shown = [], (pixels.shape[1], pixels.shape[0])
    for box in boxes:
        part = np.ascontiguousarray(pixels[box.top : box.bottom, box.left : box.right])
        on_page = box.scaled(shown, page.size)
        regions.append((on_page, as_part(part, (on_page.width, on_page.height), aspect)))
    return regions


def _pixels(page: RenderedPage) -> Page:
    assert page.pixels is not None
    return unpacked(page.pixels)
