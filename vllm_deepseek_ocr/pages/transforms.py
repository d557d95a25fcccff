"""Shrinking, padding and turning a page's pixels."""

import math

import numpy as np

from vllm_deepseek_ocr.imaging.pixels import Page, resized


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


def turned(page: Page, clockwise: int) -> Page:
    return np.ascontiguousarray(np.rot90(page, -clockwise // 90))
