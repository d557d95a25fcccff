"""`docling.json`: the document as a `DoclingDocument`."""

from vllm_deepseek_ocr.core.schema import DocumentInfo
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.writing import Format, ReadFigure, with_figures


def _render(document: WholeDocument, info: DocumentInfo, read: ReadFigure) -> bytes:
    from vllm_deepseek_ocr.documents.formats.docling.writer import docling_json

    return docling_json(document, info, read)


DOCLING = Format("docling", "docling.json", "Docling", with_figures(_render))
