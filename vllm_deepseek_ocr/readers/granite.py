"""granite-docling's prompt. Its output is read by `doctags`, which is slow to import."""

from vllm_deepseek_ocr.readers.reader import Reader, named_tasks
from vllm_deepseek_ocr.schema.blocks import Block, Size


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    from vllm_deepseek_ocr.readers.doctags import parse

    return parse(raw, size)


READER = Reader(
    name="granite-docling",
    models="granite-docling",
    architecture="Idefics3ForConditionalGeneration",
    shares_architecture=True,
    task=named_tasks("granite-docling", {"markdown": "Convert this page to docling."}),
    parse=_parse,
)
