"""Extracting a document's fields: its text goes to the model, and each value is looked for."""

from collections.abc import Sequence
from typing import Any

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.assembly.elements import with_margins
from vllm_deepseek_ocr.documents.extraction.evidence import Extracted, checked_answer, with_evidence
from vllm_deepseek_ocr.documents.extraction.language_model import language_model
from vllm_deepseek_ocr.documents.extraction.request import Extraction, ExtractionError
from vllm_deepseek_ocr.documents.formats.markdown import block_markdown, paragraphs
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool


async def extract(
    wanted: Extraction, pages: Sequence[PageResult], source: Source, workers: WorkerPool
) -> Extracted:
    """Return the fields with their evidence. Raises ExtractionError."""
    texts = [(page.number, _text(page)) for page in pages]
    if not any(text for _, text in texts):
        raise ExtractionError("No text was read.")
    document = paragraphs(f"[Page {number}]\n\n{text}" for number, text in texts)
    async with language_model(wanted) as model:
        answer = await model.fields_of_text(wanted.fields, document)
    try:
        workers = workers.for_whole_document(len(pages))
        return await workers.run(with_evidence, answer, wanted.fields.schema, pages, source)
    except WorkerError as error:
        raise ExtractionError(str(error)) from None


async def extract_from_picture(wanted: Extraction, png: bytes, workers: WorkerPool) -> Any:
    """Return the fields of a figure. Raises ExtractionError."""
    async with language_model(wanted) as model:
        answer = await model.fields_of_picture(wanted.fields, png)
    try:
        return await workers.run(checked_answer, answer, wanted.fields.schema)
    except WorkerError as error:
        raise ExtractionError(str(error)) from None


def _text(page: PageResult) -> str:
    """Write a page with its headers and footers, since numbers and dates often stand there."""
    blocks = with_margins(page, page.blocks)
    return paragraphs(block_markdown(block) for block in blocks if block.type != "figure")
