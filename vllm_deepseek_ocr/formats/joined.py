"""`joined.md`: the document as one text."""

from vllm_deepseek_ocr.assembly.document import WholeDocument
from vllm_deepseek_ocr.assembly.elements import Element
from vllm_deepseek_ocr.formats.inline import escaped
from vllm_deepseek_ocr.formats.links import linked_markdown
from vllm_deepseek_ocr.formats.markdown import joined


def joined_markdown(document: WholeDocument) -> bytes:
    text = joined((element, element_markdown(element)) for element in document.elements)
    return f"{text}\n".encode(errors="replace")


def element_markdown(element: Element) -> str:
    return f"> **{escaped(element.text)}**" if element.is_warning else linked_markdown(element)
