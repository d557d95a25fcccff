"""granite-docling's prompt. Its output is read by `doctags`, which is slow to import."""

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families.family import Reader, named_tasks


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    from vllm_deepseek_ocr.reading.families.doctags import parse

    return parse(raw, size)


READER = Reader(
    name="granite-docling",
    models="granite-docling",
    architecture="Idefics3ForConditionalGeneration",
    shares_architecture=True,
    task=named_tasks("granite-docling", {"markdown": "Convert this page to docling."}),
    parse=_parse,
)
