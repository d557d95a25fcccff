"""What goes onto the pages of a searchable PDF. The functions run in a worker process."""

import io
import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import WordBox
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

_SHORTEST_SIDE, _LONGEST_SIDE = 3, 14_400  # PDF's limits for a page, in points.
_A4_SIDE = 842  # Points.
_LEAST_DPI = 100  # A lower resolution is a program's default, and not a scanner's.
# JPEG would blur a drawing, which is known by few colours or by this share of pure white.
_FEW_COLOURS, _MOSTLY_WHITE = 256, 0.7
_LONGEST_JPEG = 65_000  # Pixels. The format allows little more.


@dataclass(frozen=True)
class Picture:
    content: bytes
    is_jpeg: bool  # Otherwise it is deflated, without loss.
    mode: str  # Pillow's: 1, L or RGB.
    pixels: tuple[int, int]
    points: tuple[float, float]


def picture_of(source: Source, number: int) -> Picture:
    page = OPEN_SOURCE.render(source, number, with_text=False)
    image, grey = Image.fromarray(page.pixels), page.pixels[:, :, :1]
    if (page.pixels == grey).all():
        image = image.convert("1" if np.isin(grey, (0, 255)).all() else "L")
    is_drawn = image.mode == "1" or (image.mode == "RGB" and image.getcolors(_FEW_COLOURS))
    is_drawn = is_drawn or (grey == 255).mean() > _MOSTLY_WHITE or max(page.size) > _LONGEST_JPEG
    if is_drawn:
        content = zlib.compress(image.tobytes())
    else:
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        content = file.getvalue()
    return Picture(content, not is_drawn, image.mode, page.size, page_points(page.size, page.dpi))


def page_points(size: Size, dpi: int) -> tuple[float, float]:
    """Return the size of a picture's page, which is as long as A4 if it states no resolution.

    It is scaled into PDF's limits, and stretched only if no page can have its shape.
    """
    scale = 72 / dpi if dpi >= _LEAST_DPI else _A4_SIDE / max(size)
    scale = min(max(scale, _SHORTEST_SIDE / min(size)), _LONGEST_SIDE / max(size))
    # The sides are limited too, since a product may be rounded to just beyond a limit.
    width, height = (min(max(side * scale, _SHORTEST_SIDE), _LONGEST_SIDE) for side in size)
    return width, height


@dataclass(frozen=True)
class PageContent:
    """What goes onto one page."""

    number: int
    size: Size
    rotation: int
    words: tuple[WordBox, ...]
    picture: Picture | None = None  # For a page of an image file.
