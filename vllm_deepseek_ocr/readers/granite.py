"""granite-docling's prompt. Its output is read by `doctags`, which is slow to import."""

from vllm_deepseek_ocr.readers.blocks import Block, Size
from vllm_deepseek_ocr.readers.reader import Reader, Task

_PROMPT = "Convert this page to docling."


def _task(task: str | None, find: str | None, prompt: str | None) -> Task:
    if find is not None or task not in (None, "markdown"):
        raise ValueError("granite-docling has only the markdown task. For others, give a prompt.")
    if prompt is not None and task is not None:
        raise ValueError("Give only one of task, find and prompt.")
    return Task("markdown", _PROMPT) if prompt in (None, _PROMPT) else Task("prompt", prompt or "")


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    from vllm_deepseek_ocr.readers.doctags import parse

    return parse(raw, size)


READER = Reader(name="granite-docling", task=_task, parse=_parse)
