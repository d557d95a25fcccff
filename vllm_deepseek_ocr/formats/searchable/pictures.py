"""An image file's page as a picture for a PDF. This runs in a worker process."""

import io
import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vllm_deepseek_ocr.pages.sources import OPEN_SOURCE, Source

_A4_SIDE, _LONGEST_SIDE, _LEAST_DPI = 842, 14_400, 100  # The first two are in points.
_FEW_COLOURS = 256


@dataclass(frozen=True)
class Picture:
    content: bytes
    is_jpeg: bool  # Otherwise it is deflated, and has lost nothing.
    mode: str  # Pillow's: 1, L or RGB.
    pixels: tuple[int, int]
    points: tuple[float, float]


def picture_of(source: Source, number: int) -> Picture:
    """One that states no resolution is given the length of A4."""
    page = OPEN_SOURCE.render(source, number, with_text=False)
    scale = 72 / page.dpi if page.dpi >= _LEAST_DPI else _A4_SIDE / max(page.size)
    scale = min(scale, _LONGEST_SIDE / max(page.size))
    image, grey = Image.fromarray(page.pixels), page.pixels[:, :, :1]
    if (page.pixels == grey).all():
        image = image.convert("1" if np.isin(grey, (0, 255)).all() else "L")
    is_drawn = image.mode == "1" or (image.mode == "RGB" and image.getcolors(_FEW_COLOURS))
    is_drawn = is_drawn or (grey == 255).mean() > 0.7 or max(page.size) > 65_000
    if is_drawn:
        content = zlib.compress(image.tobytes())
    else:
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        content = file.getvalue()
    points = max(3, page.size[0] * scale), max(3, page.size[1] * scale)
    return Picture(content, not is_drawn, image.mode, page.size, points)
