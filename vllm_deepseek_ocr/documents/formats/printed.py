"""The Markdown that `convert -o -` prints."""

from dataclasses import replace

from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.documents.formats.writing import Format, from_document


def printed_markdown(document: WholeDocument) -> bytes:
    """Return `joined.md` without its links to figures, whose files are not kept."""
    elements = [replace(element, images=()) for element in document.elements]
    return joined_markdown(replace(document, elements=elements))


PRINTED = Format("printed", "printed.md", "Markdown, printed", from_document(printed_markdown))
