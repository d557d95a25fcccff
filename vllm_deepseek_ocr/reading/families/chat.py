"""Any vision chat model, asked in plain words for Markdown."""

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families.family import Family
from vllm_deepseek_ocr.reading.families.markdown import read_markdown, tidied

_RULES = "Leave nothing out, and add no remarks. If it is blank, write nothing."
TASKS = {
    "markdown": "Transcribe this image as Markdown, in reading order. Write tables in HTML, and "
    rf"formulas in LaTeX between \( \) or \[ \]. {_RULES}",
    "text": f"Transcribe this image as plain text, in reading order. {_RULES}",
    "figure": "Write out the labels and data of this figure, as a table where that fits.",
    "describe": "Describe this image in detail.",
}


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    """Parse what follows any thinking. An answer that ends while thinking has no text."""
    _, has_thought, answer = raw.partition("</think>")
    if not has_thought:
        answer = "" if raw.lstrip().startswith("<think>") else raw
    return read_markdown(tidied(answer))


FAMILY = Family(
    name="chat",
    prompts=TASKS,
    parse=_parse,
    template_options={"enable_thinking": False},
)
