"""What is kept of a page that could not be read whole. Pure functions, from blocks to blocks."""

from collections.abc import Sequence

from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pipeline.checks import letters_in
from vllm_deepseek_ocr.schema.blocks import PDF_TEXT, Block, Size

# The PDF's own text has no tables or boxes, so it must be clearly longer to be preferred.
_REFERENCE_MARGIN = 1.25


def from_reference(
    blocks: Sequence[Block], reference: ReferenceText, size: Size
) -> tuple[Block, ...] | None:
    """The PDF's own text and the model's figures, if that is clearly more than the model read."""
    if reference.letters <= letters_in(blocks) * _REFERENCE_MARGIN:
        return None
    own = Block("text", ((0, 0, *size),), reference.text, label=PDF_TEXT)
    return own, *(block for block in blocks if block.type == "figure")
