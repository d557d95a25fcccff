"""Shrinking, padding and turning a page's pixels."""

import math

import numpy as np

from vllm_deepseek_ocr.imaging.pixels import Page, resized
from vllm_deepseek_ocr.schema.blocks import Box, Size


def within(page: Page, most_pixels: int) -> Page:
    return shrunk(page, math.sqrt(most_pixels / math.prod(page.shape[:2])))


def shrunk(page: Page, scale: float) -> Page:
    """Never enlarged."""
    height, width, _ = page.shape
    if scale < 1:
        page = resized(page, max(1, int(width * scale)), max(1, int(height * scale)))
    return np.ascontiguousarray(page)


def padded(page: Page, aspect: float) -> Page:
    """With paper below it, until it is no flatter than that."""
    height, width, _ = page.shape
    if (rows := math.ceil(width / aspect) - height) <= 0:
        return page
    paper = np.median(page[::8, ::8], axis=(0, 1)).astype(np.uint8)
    return np.concatenate([page, np.broadcast_to(paper, (rows, width, 3))])


def turned_box(box: Box, clockwise: int, size: Size) -> Box:
    """`size` is the page's before it is turned."""
    for _ in range(clockwise // 90):
        box, size = (size[1] - box[3], box[0], size[1] - box[1], box[2]), (size[1], size[0])
    return box


def scaled_box(box: Box, size: Size, new_size: Size) -> Box:
    a, b, c, d = (round(edge * new_size[i % 2] / size[i % 2]) for i, edge in enumerate(box))
    return a, b, c, d


def turned(page: Page, clockwise: int) -> Page:
    return np.ascontiguousarray(np.rot90(page, -clockwise // 90))
