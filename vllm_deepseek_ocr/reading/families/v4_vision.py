"""DeepSeek-V4-Flash-Vision, a chat model that shrinks every picture to 384 tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families import chat
from vllm_deepseek_ocr.reading.families.family import Ask
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

_TOKENS, _PIXELS_PER_TOKEN = 384, 42
_MARKER_TOKENS = 7  # A start, an end, and up to five of padding.
_MOST_PIXELS = 1191 * 1684  # A4 at 144 dpi, as PDFs are drawn. A larger page is shrunk first.
_FLATTEST = 7.5  # Width over height. From 8, the model's preprocessor squeezes a picture.


async def _read(page: RenderedPage, ask: Ask) -> Sequence[Block]:
    """Send a page with more letters than tokens in strips, each of which keeps its detail."""
    if page.letters <= _TOKENS:
        return await ask()
    strips = await ask.workers.run(regions.strips, page, *STRIPS)
    return [block for strip in strips for block in await ask(strip)]


def _strip_height(width: int) -> int:
    """Return the greatest height that fits. Rows of tokens come in pairs, each with a newline."""
    pairs = (_TOKENS - _MARKER_TOKENS) // (2 * (math.ceil(width / _PIXELS_PER_TOKEN) + 1))
    return 2 * max(1, pairs) * _PIXELS_PER_TOKEN


STRIPS = _MOST_PIXELS, _strip_height, _FLATTEST
FAMILY = replace(
    chat.FAMILY,
    name="deepseek-v4-vision",
    models=r"v4[^/\s]*-vision",
    publisher="deepseek-ai",
    architecture="DeepseekV4.*",
    shares_architecture=True,
    read=_read,
    # Only answers that are wrapped in something have to be parsed one by one.
    between_answers=re.compile(r"\n\n(?=<think>|```(?:markdown|md) *\n)"),
)
