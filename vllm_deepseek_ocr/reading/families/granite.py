"""IBM's granite-docling. Its parser is kept in `doctags`, because that is slow to import."""

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families.family import Family


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    from vllm_deepseek_ocr.reading.families.doctags import parse

    return parse(raw, size)


FAMILY = Family(
    name="granite-docling",
    models="granite-docling",
    publisher="ibm-granite",
    architecture="Idefics3ForConditionalGeneration",
    shares_architecture=True,
    prompts={"markdown": "Convert this page to docling."},
    parse=_parse,
)
