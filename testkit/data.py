"""Pages made for tests, and real data where a folder of it lies beside the checkout."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
REAL_DATA = ROOT.parent / "shared" / "data"
A4 = (1191, 1684)


def pattern(width, height):
    """The picture behind the reference views: no two parts of it are alike."""
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.dstack([7 * x + 3 * y, x * y // 16, x ^ y]).astype(np.uint8))


def blotches(width, height, seed=0):
    """Random colour in large patches, so that every token of a view is different."""
    cells = np.random.default_rng(seed).integers(0, 256, (height // 24 + 1, width // 24 + 1, 3))
    return Image.fromarray(cells.astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, kind="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


def data_url(content, media_type="image/png"):
    content = saved(content) if isinstance(content, Image.Image) else content
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
