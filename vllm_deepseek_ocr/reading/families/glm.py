"""GLM-OCR, which writes Markdown, HTML tables and LaTeX, without boxes."""

import re

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families.family import Family
from vllm_deepseek_ocr.reading.families.markdown import read_markdown, tidied

TASKS = {
    "markdown": "Text Recognition:",
    "text": "Text Recognition:",
    "table": "Table Recognition:",
    "formula": "Formula Recognition:",
}
_NOISE = re.compile(r"<\|(?:user|endoftext)\|>|</?think>")


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    text = tidied(_NOISE.sub("", raw))
    # The formula task gives bare LaTeX, or LaTeX between single dollar signs.
    latex = task == "formula" and re.fullmatch(r"\$?((?:\\.|[^$\\])++)\$?", text, re.DOTALL)
    if latex and not re.search(r"(?<!\\)\\[\[(]", latex[1]):
        return [Block("formula", text=latex[1].strip())]
    return read_markdown(text)


FAMILY = Family(
    name="glm-ocr",
    models="glm-?ocr",
    publisher="zai-org",
    architecture="GlmOcrForConditionalGeneration",
    prompts=TASKS,
    parse=_parse,
    end_tokens=(59246, 59253),
)
