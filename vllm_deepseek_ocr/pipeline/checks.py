"""Whether a reading leaves out too much. Pure functions, from blocks and what the page shows."""

import math
import re
from collections.abc import Sequence

from vllm_deepseek_ocr.pages.reference import count_letters
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.schema.blocks import Block, Box

# A reading is implausibly empty with less than this share of at least that many letters.
_LEAST_SHARE, _MANY_LETTERS = 0.1, 200
# Text that fills a page is not a figure, whatever the model says.
_FULL_PAGE, _FULL_PAGE_LETTERS = 0.7, 1000


def find_emptiness(blocks: Sequence[Block], page: RenderedPage) -> str | None:
    """What the model did wrong, in words for the page's reason."""
    if not _figure_boxes(blocks) and not any(block.text.strip() for block in blocks):
        return None if page.is_sparse else "wrote nothing"
    if any(block.type == "table" and not block.text for block in blocks):
        return "left a table empty"
    return None


def is_too_short(blocks: Sequence[Block], letters_on_page: int) -> bool:
    return letters_on_page > max(letters_in(blocks) / _LEAST_SHARE, _MANY_LETTERS)


def plausible_figures(blocks: Sequence[Block], page: RenderedPage) -> list[Box]:
    """The boxes whose letters the model need not have read."""
    boxes = _figure_boxes(blocks)
    area = sum(box.area for box in boxes)
    is_text = area > _FULL_PAGE * math.prod(page.size) and page.letters > _FULL_PAGE_LETTERS
    return [] if is_text else boxes


def letters_in(blocks: Sequence[Block]) -> int:
    texts = (re.sub("<[^<>]*>", "", b.text) if b.type == "table" else b.text for b in blocks)
    return sum(map(count_letters, texts))


def _figure_boxes(blocks: Sequence[Block]) -> list[Box]:
    return [box for block in blocks if block.type == "figure" for box in block.boxes]
