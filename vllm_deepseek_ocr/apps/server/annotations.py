"""Mistral's annotations: fields of a whole document or of each figure, from a language model."""

import asyncio
import json
from dataclasses import replace

from vllm_deepseek_ocr.apps.server.protocol import (
    AnnotationFormat,
    HttpError,
    OcrImage,
    OcrPage,
    OcrRequest,
    Summary,
)
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.extraction.document import extract, extract_from_picture
from vllm_deepseek_ocr.documents.extraction.request import (
    Extraction,
    ExtractionError,
    ExtractionOptions,
    Fields,
    check_schema,
)
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool

_FIGURES_AT_ONCE = 4


async def wanted_annotations(
    request: OcrRequest, options: ExtractionOptions
) -> tuple[Extraction | None, Extraction | None]:
    """Return what a request asks of the document and of each figure. Raises HttpError."""

    def wanted(name: str, given: AnnotationFormat | None, prompt: str | None) -> Extraction | None:
        if given is None:
            return None
        if options.extract_server is None:
            advice = "Start vllm-ocr serve with --extract-server."
            raise HttpError(f"{name}: This server has no language model. {advice}", field=name)
        own = given.json_schema
        fields = (
            Fields(own.content, prompt, own.strict) if own else Fields({"type": "object"}, prompt)
        )
        try:
            check_schema(fields.schema)
        except UsageError as error:
            raise HttpError(f"{name}: {error}", field=name) from None
        return Extraction(fields, options)

    def both() -> tuple[Extraction | None, Extraction | None]:
        document, prompt = request.document_annotation_format, request.document_annotation_prompt
        return (
            wanted("document_annotation_format", document, prompt),
            wanted("bbox_annotation_format", request.bbox_annotation_format, None),
        )

    is_asked = request.document_annotation_format or request.bbox_annotation_format
    return await asyncio.to_thread(both) if is_asked else (None, None)


class Annotator:
    """Annotates one request's pages. A failure is noted in the answer, and loses no reading."""

    def __init__(
        self, document: Extraction | None, figures: Extraction | None, workers: WorkerPool
    ) -> None:
        self._document, self._figures, self._workers = document, figures, workers
        self._pages: list[PageResult] = []

    async def add(self, output: PageOutput, page: OcrPage) -> None:
        """Note a page's text for later, and annotate its figures."""
        if self._document:
            self._pages.append(replace(output.result, raw="", attempts=()))
        if not (wanted := self._figures):
            return

        async def annotate(image: OcrImage) -> None:
            try:
                data = await extract_from_picture(wanted, output.figures[image.path], self._workers)
                image.image_annotation = json.dumps(data, ensure_ascii=False)
            except ExtractionError as error:
                image.image_annotation_error = str(error)

        await for_each(page.images, annotate, _FIGURES_AT_ONCE)

    async def finish(self, summary: Summary, source: Source) -> None:
        """Add the document's fields to the summary."""
        if not self._document:
            return
        try:
            found = await extract(self._document, self._pages, source, self._workers)
        except ExtractionError as error:
            summary.document_annotation_error = str(error)
            return
        summary.document_annotation = json.dumps(found.data, ensure_ascii=False)
        summary.document_annotation_unsupported = found.unsupported
        summary.document_annotation_evidence = found.evidence
