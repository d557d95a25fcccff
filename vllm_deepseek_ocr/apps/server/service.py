"""Admitting a request, checking it, and handing its pages to the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.apps.server import metrics
from vllm_deepseek_ocr.apps.server.admission import Admission
from vllm_deepseek_ocr.apps.server.annotations import Annotator, wanted_annotations
from vllm_deepseek_ocr.apps.server.fetch import Fetcher
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.page_builder import PageBuilder
from vllm_deepseek_ocr.apps.server.protocol import (
    DocumentField,
    HttpError,
    OcrPage,
    OcrRequest,
    Summary,
    Usage,
    as_bytes,
    bad_document,
    too_large,
)
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import chosen_pages
from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, digest
from vllm_deepseek_ocr.documents.extraction.request import Extraction
from vllm_deepseek_ocr.documents.storage.manifest import CHECKER
from vllm_deepseek_ocr.reading.engines.vllm_engine import VllmEngine
from vllm_deepseek_ocr.reading.families.catalog import architectures_in, family_for
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Deliver, Job, Scheduler
from vllm_deepseek_ocr.reading.rendering.sources import Source, inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool, usual_count

ReadPages = Callable[[Job, Deliver], Awaitable[None]]
# The fields of vLLM's ModelConfig that can change what the model writes for a page.
_MODEL_FIELDS = (
    *("model", "model_weights", "revision", "tokenizer", "hf_overrides", "dtype", "quantization"),
    *("max_model_len", "generation_config", "override_generation_config"),
    *("logits_processors", "logprobs_mode"),
)


@dataclass(frozen=True)
class CheckedRequest:
    request: OcrRequest
    job: Job
    summary: Summary  # Complete once the pages have been read.
    annotations: tuple[Extraction | None, Extraction | None]  # Of the document, and of figures.
    name: str | None = None  # The document's, if it has one.


class Service:
    """What all routes share: the engine, the workers, the scheduler and the stored files."""

    def __init__(
        self, engine: VllmEngine, names: Sequence[str], settings: ServerSettings, files: FileStore
    ) -> None:
        """Set up reading with an engine whose model is served under `names`."""
        self.files = files
        self.settings, self._engine, self._names = settings, engine, names
        self._config = config = engine.client.model_config
        self._architectures = architectures_in(vars(config.hf_config))
        self._family = family_for([config.model, *names], self._architectures, settings.reader)
        self._family.parse("", (1, 1), "markdown")  # Its imports would hold up the first request.
        self.workers = WorkerPool(
            settings.render_timeout, usual_count() + 1, settings.render_memory_mb
        )
        self.concurrency = settings.concurrency or engine.start(settings.drafts)
        self._scheduler = Scheduler(self.concurrency, self.workers.count, on_read=metrics.count)
        # Jobs have their own, so that their slow downloads hold up no other request.
        self._fetchers = {is_job: Fetcher(config, settings.max_bytes) for is_job in (False, True)}
        self._tesseract = settings.find_tesseract(self.workers.count)
        self.admission = Admission(settings)

    async def check(self, request: OcrRequest, path: Path, is_job: bool = False) -> CheckedRequest:
        """Fetch and inspect a request's document. Every refusal comes before a page is read."""
        config, settings = self.pipeline_config(request), self.settings
        annotations = await wanted_annotations(request, settings)
        path, name = await self._obtain(request.document, path, self._fetchers[is_job])
        if (size := path.stat().st_size) > settings.max_bytes:
            raise too_large(settings.max_bytes)
        try:
            source = await self.workers.run(inspect, path, request.password)
        except WorkerError as error:
            message = f"{name or 'document'}: {error}"
            raise HttpError(message, field="document", fault=error.fault) from None
        if not (numbers := chosen_pages(request.ranges, source.page_count)):
            message = f"pages: The document has only pages 0 to {source.page_count - 1}."
            raise HttpError(message, field="pages")
        self.check_pages(source, len(numbers))
        usage = Usage(pages_processed=len(numbers), doc_size_bytes=size)
        summary = Summary(model=self._names[0], usage_info=usage)
        job = Job(config, source, numbers, is_job)
        return CheckedRequest(request, job, summary, annotations, name)

    def check_pages(self, source: Source, count: int) -> None:
        if source.origin:
            message = "These are embeddings. Send them in a chat, or to convert."
            raise bad_document(message, "embeddings")
        if count > (most := self.settings.max_document_pages):
            raise HttpError(
                f"This is {count:,} pages, over the limit of {most:,} "
                "(--max-document-pages). Ask for a part at a time, with pages.",
                field="pages",
                fault="too_many_pages",
            )

    async def _obtain(
        self, document: DocumentField | None, spare: Path, fetcher: Fetcher
    ) -> tuple[Path, str | None]:
        """Return a document's path and name. One that came in the body is at `spare` already."""
        if document is None:
            return spare, None
        name, url = document.document_name, document.url
        if file_id := document.file_id or await asyncio.to_thread(self.files.signed_in, url):
            file = await asyncio.to_thread(self.files.copy, file_id, spare)
            return spare, name or file.filename
        return await fetcher.fetch(url, spare) if url else spare, name

    def check_model(self, name: str | None) -> None:
        if not (name is None or name in self._names or name.startswith("mistral-ocr")):
            served = ", ".join(self._names)
            raise HttpError(f"model: There is no {name!r}. Use {served}.", 404, "model")

    def pipeline_config(self, request: OcrRequest | None = None) -> PipelineConfig:
        """Return how a request's pages are read. With no request, they are read as by `convert`."""
        family, options = self._family, replace(self.settings, reader=self._family.name)
        logprobs, keeps_figures = False, True
        if request is not None:
            self.check_model(request.model)
            options = replace(options, task=request.task, mode=request.mode)
            logprobs = request.confidence_scores_granularity is not None
            keeps_figures = bool(request.include_image_base64 or request.bbox_annotation_format)
        if logprobs and "logprobs" not in self._config.logprobs_mode:
            field = "confidence_scores_granularity"
            raise HttpError(f"{field}: This server's --logprobs-mode gives logits.", field=field)
        try:
            task = options.task_for(family, " ".join(self._architectures))
        except UsageError as error:
            raise HttpError(str(error)) from None
        config = PipelineConfig(self._engine, self.workers, options, family, task, self._tesseract)
        return replace(config, logprobs=logprobs, keeps_figures=keeps_figures)

    def reading_key(self, job: Job) -> str:
        """Return a digest of a job's document and of all else that its pages depend on."""
        config, model, options = job.config, self._config, job.config.options
        engine = [repr(getattr(model, name)) for name in _MODEL_FIELDS]
        engine.append(repr(model.multimodal_config and model.multimodal_config.mm_processor_kwargs))
        engine.append(self._engine.client.vllm_config.cache_config.cache_dtype)
        return digest(
            (job.source.sha256, FORMAT_VERSION, CHECKER),
            (engine, self._engine.chat_template, config.family.name),
            (config.task.name, config.task.prompt, options.processor_options),
            (config.logprobs, config.keeps_figures),
            (options.check, options.repair, options.second_reader, options.tesseract_languages),
            *options.added_to("resume"),
            *options.added_to("checking"),
        )

    async def read(
        self,
        checked: CheckedRequest,
        deliver: Callable[[OcrPage], Awaitable[None]],
        read_pages: ReadPages | None = None,
    ) -> None:
        """Deliver the pages in order. Cancelling this aborts those that are under way."""
        builder = PageBuilder(checked.request)
        annotator = Annotator(*checked.annotations, self.workers)

        async def build(output: PageOutput) -> None:
            page = await asyncio.to_thread(builder.build, output)
            await annotator.add(output, page)
            await deliver(page)

        await (read_pages or self.read_pages)(checked.job, build)
        await annotator.finish(checked.summary, checked.job.source)

    async def read_pages(self, job: Job, deliver: Deliver) -> None:
        with metrics.queued(len(job.numbers), job.is_background) as timed:
            await self._scheduler.read_in_order(replace(job, around_page=timed), deliver)

    async def write_json(
        self, checked: CheckedRequest, file: BinaryIO, read_pages: ReadPages | None = None
    ) -> None:
        async def add(page: OcrPage) -> None:
            comma = b"," * (page.index + 1 != checked.job.numbers[0])
            await asyncio.to_thread(file.write, comma + as_bytes(page))

        file.write(b'{"pages":[')
        await self.read(checked, add, read_pages)
        file.write(b"]," + as_bytes(checked.summary)[1:])
