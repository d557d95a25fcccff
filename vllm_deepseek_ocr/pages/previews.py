"""A page as a small picture to look at. This runs in a worker process."""

import io

import numpy as np
from PIL import Image

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.sources import OPEN_SOURCE, Source
from vllm_deepseek_ocr.pages.transforms import turned, within

_MOST_PIXELS, _LONGEST_SIDE = 4_000_000, 16_000  # The second is WebP's limit.
_GREYS = 6


def preview(source: Source, number: int, rotation: int) -> bytes:
    """A WebP file with the detail that the model got, unless the page is large."""
    pixels = OPEN_SOURCE.render(source, number, with_text=False).pixels
    page = turned(within(pixels, _MOST_PIXELS), rotation)
    picture, file = Image.fromarray(page), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if _is_plain_print(page):  # In a few greys, it is both sharper and smaller.
        step = 255 / (_GREYS - 1)
        grey = picture.convert("L").point(lambda value: round(round(value / step) * step))
        grey.save(file, "WEBP", lossless=True, method=1, quality=20)
    else:
        picture.save(file, "WEBP", quality=45, method=1)
    return file.getvalue()


def _is_plain_print(page: Page) -> bool:
    sample = page[::3, ::3]
    marks = sample[sample[:, :, 1] < 255]
    is_grey = bool((np.ptp(sample, axis=2) < 16).all())
    return (
        is_grey
        and len(marks) < 0.25 * sample[:, :, 0].size
        and 5 * (marks < 128).sum() >= marks.size
    )
