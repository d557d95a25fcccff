"""Running headers and footers, which belong to the page and not to the document's text."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_deepseek_ocr.schema.blocks import Block


class PageParts(NamedTuple):
    """Indices into a page's blocks."""

    header: list[int]
    body: list[int]
    footer: list[int]


def split_page(blocks: Sequence[Block], *, header: bool, footer: bool) -> PageParts:
    """Headers or footers that are not asked for stay in the body."""
    parts = PageParts([], [], [])
    for index, block in enumerate(blocks):
        if header and block.type == "page_header":
            parts.header.append(index)
        elif footer and block.type == "page_footer":
            parts.footer.append(index)
        else:
            parts.body.append(index)
    return parts
