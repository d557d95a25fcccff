"""What is kept of a page that could not be read whole. Pure functions, from blocks to blocks."""

from collections.abc import Sequence

from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pipeline.checks import letters_in
from vllm_deepseek_ocr.schema.blocks import PDF_TEXT, Block, Box

# The PDF's own text has no tables or boxes, so it must be clearly longer to be preferred.
_REFERENCE_MARGIN = 1.25


def from_reference(blocks: Sequence[Block], page: RenderedPage) -> tuple[Block, ...] | None:
    """The PDF's own text and the model's figures, if that is clearly more than the model read."""
    reference, read = page.reference, letters_in(blocks)
    if reference.source != "pdf_text" or reference.letters <= read * _REFERENCE_MARGIN:
        return None
    if page.edges is not None and read:  # The check will keep its words, and add what is sure.
        return None
    own = Block("text", (Box.whole(page.size),), reference.text, label=PDF_TEXT)
    return own, *(block for block in blocks if block.type == "figure")
