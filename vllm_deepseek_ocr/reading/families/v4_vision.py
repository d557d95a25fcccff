"""DeepSeek-V4-Flash-Vision: a chat model that shrinks every picture to 384 tokens."""

import math
from dataclasses import replace

from vllm_deepseek_ocr.reading.families import chat
from vllm_deepseek_ocr.reading.families.family import Strips

_TOKENS, _PIXELS_PER_TOKEN = 384, 42
_MARKS = 7  # A start, an end, and up to five of padding.
_DETAIL = 1191 * 1684  # A4 at 144 dpi, as PDFs are drawn.
_FLATTEST = 7.5  # From 8, the model's preprocessor squeezes a picture.


def _strip_height(width: int) -> int:
    """Rows of tokens come in pairs, and each ends with a newline token."""
    pairs = (_TOKENS - _MARKS) // (2 * (math.ceil(width / _PIXELS_PER_TOKEN) + 1))
    return 2 * max(1, pairs) * _PIXELS_PER_TOKEN


FAMILY = replace(
    chat.FAMILY,
    name="deepseek-v4-vision",
    models=r"v4[^/\s]*-vision",
    publisher="deepseek-ai",
    architecture="DeepseekV4.*",
    shares_architecture=True,
    strips=Strips(letters=_TOKENS, pixels=_DETAIL, height=_strip_height, aspect=_FLATTEST),
)
