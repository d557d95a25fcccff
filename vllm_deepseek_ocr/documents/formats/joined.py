"""`joined.md`: the document as one text."""

from collections.abc import Iterable
from itertools import groupby

from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.markdown import join_blocks, linked_markdown, paragraphs
from vllm_deepseek_ocr.documents.formats.writing import Format, from_document


def joined_markdown(document: WholeDocument) -> bytes:
    return f"{elements_markdown(document.elements)}\n".encode(errors="replace")


def elements_markdown(elements: Iterable[Element]) -> str:
    """Write elements as one text. Warnings are block quotes, which a page's prose never is."""
    texts = []
    for is_warning, run in groupby(elements, key=lambda one: one.is_warning):
        written = [(element, element_markdown(element)) for element in run]
        texts += [text for _, text in written] if is_warning else [join_blocks(written)]
    return paragraphs(texts)


def element_markdown(element: Element) -> str:
    return f"> **{escaped(element.text)}**" if element.is_warning else linked_markdown(element)


JOINED = Format("joined", "joined.md", "Markdown, joined", from_document(joined_markdown))
