"""`document.docx`: the document for Word."""

from vllm_deepseek_ocr.core.schema import DocumentInfo
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.writing import Format, ReadFigure, with_figures


def _render(document: WholeDocument, info: DocumentInfo, read: ReadFigure) -> bytes:
    from vllm_deepseek_ocr.documents.formats.word.writer import word_document

    return word_document(document, info, read)


DOCX = Format("docx", "document.docx", "Word", with_figures(_render), ("docx",))
