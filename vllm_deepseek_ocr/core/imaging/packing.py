"""Lossless compact forms of a page, for holding it in memory and passing it between processes."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.imaging.pixels import Page

# An RGB page or, if it is all grey, a single channel, which takes a third of the memory.
Packed = NDArray[np.uint8]


def packed(page: Page) -> Packed:
    red, green, blue = cv2.split(page)
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return np.ascontiguousarray(red if is_grey else page)


def unpacked(pixels: Packed) -> Page:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)) if pixels.ndim == 2 else pixels


def as_png(pixels: Packed) -> bytes:
    stored = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", stored)[1].tobytes()
