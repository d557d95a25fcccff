"""Admitting a request, checking it, and handing its pages to the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.apps.server import metrics
from vllm_deepseek_ocr.apps.server.admission import Admission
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
from vllm_deepseek_ocr.core.imaging.modes import Options, family_of
from vllm_deepseek_ocr.core.options import chosen_pages
from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, digest
from vllm_deepseek_ocr.documents.storage.results import CHECKER
from vllm_deepseek_ocr.reading.engines.vllm_engine import VllmEngine
from vllm_deepseek_ocr.reading.families.catalog import architectures_in, choose_reader, reader_for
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
    summary: Summary


class Service:
    def __init__(
        self, engine: VllmEngine, names: Sequence[str], settings: ServerSettings, files: FileStore
    ) -> None:
        """`names` are those under which the model is served."""
        self.files = files
        self.settings, self._engine, self._names = settings, engine, names
        self._config = config = engine.client.model_config
        if settings.reader:
            self._reader = choose_reader(settings.reader)
        else:
            self._reader = reader_for(
                [config.model, *names], architectures_in(vars(config.hf_config))
            )
        self._reader.parse("", (1, 1), "markdown")  # Its imports would hold up the first request.
        self.workers = WorkerPool(
            settings.render_timeout, usual_count() + 1, settings.render_memory_mb
        )
        self.concurrency = settings.concurrency or engine.start(settings.drafts)
        self._scheduler = Scheduler(self.concurrency, self.workers.count, on_read=metrics.count)
        # One for jobs, so that their slow downloads hold up nobody else's.
        self._fetchers = {is_job: Fetcher(config, settings.max_bytes) for is_job in (False, True)}
        self._second_reader = settings.find_second_reader()
        self.admission = Admission(settings)

    async def check(self, request: OcrRequest, path: Path, is_job: bool = False) -> CheckedRequest:
        """Everything that can be refused is refused here."""
        config, settings = self.pipeline_config(request), self.settings
        path, name = await self._obtain(request.document, path, self._fetchers[is_job])
        if (size := path.stat().st_size) > settings.max_bytes:
            raise too_large(settings.max_bytes)
        try:
            source = await self.workers.run(inspect, path, request.password)
        except WorkerError as error:
            raise HttpError(f"{name or 'document'}: {error}", field="document") from None
        if not (numbers := chosen_pages(request.ranges, source.page_count)):
            message = f"pages: The document has only pages 0 to {source.page_count - 1}."
            raise HttpError(message, field="pages")
        self.check_pages(source, len(numbers))
        usage = Usage(pages_processed=len(numbers), doc_size_bytes=size)
        summary = Summary(model=self._names[0], usage_info=usage)
        return CheckedRequest(request, Job(config, source, numbers, is_job), summary)

    def check_pages(self, source: Source, count: int) -> None:
        if source.origin:
            raise bad_document("These are embeddings. Send them in a chat, or to convert.")
        if count > (most := self.settings.max_document_pages):
            raise HttpError(
                f"This is {count:,} pages, over the limit of {most:,} "
                "(--max-document-pages). Ask for a part at a time, with pages.",
                field="pages",
            )

    async def _obtain(
        self, document: DocumentField | None, spare: Path, fetcher: Fetcher
    ) -> tuple[Path, str | None]:
        """Its path and its name. One that came in the body is at `spare` already."""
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

    def pipeline_config(self, request: OcrRequest) -> PipelineConfig:
        reader = self._reader
        self.check_model(request.model)
        if request.confidence_scores_granularity and "logprobs" not in self._config.logprobs_mode:
            field = "confidence_scores_granularity"
            raise HttpError(f"{field}: This server's --logprobs-mode gives logits.", field=field)
        options = {} if request.mode is None else {"mode": request.mode}
        try:
            if options and not reader.has_modes:
                raise ValueError(f"{reader.name} has no modes to choose from.")
            if options:
                Options(family_of(vars(self._config.hf_config))).updated(options)
            task = reader.task(request.task, None, None)
        except ValueError as error:
            raise HttpError(str(error)) from None
        return PipelineConfig(
            self._engine,
            self.workers,
            reader,
            task,
            options,
            self.settings.drafts,
            logprobs=request.confidence_scores_granularity is not None,
            keeps_figures=bool(request.include_image_base64),
            checks=self.settings.check,
            repairs=self.settings.repair,
            second_reader=self._second_reader,
        )

    def reading_key(self, job: Job) -> str:
        """Give a digest of a job's document and of all else that its pages' readings depend on."""
        config, model, settings = job.config, self._config, self.settings
        engine = [repr(getattr(model, name)) for name in _MODEL_FIELDS]
        engine.append(repr(model.multimodal_config and model.multimodal_config.mm_processor_kwargs))
        engine.append(self._engine.client.vllm_config.cache_config.cache_dtype)
        return digest(
            (job.source.sha256, FORMAT_VERSION, CHECKER),
            (engine, self._engine.chat_template, config.reader.name),
            (config.task.name, config.task.prompt, config.processor_options),
            (config.logprobs, config.keeps_figures),
            (config.checks, config.repairs, settings.second_reader, settings.tesseract_languages),
        )

    async def read(
        self,
        checked: CheckedRequest,
        deliver: Callable[[OcrPage], Awaitable[None]],
        read_pages: ReadPages | None = None,
    ) -> None:
        """Deliver the pages in order. Cancelling this aborts all that are under way."""
        builder = PageBuilder(checked.request)

        async def build(output: PageOutput) -> None:
            await deliver(await asyncio.to_thread(builder.build, output))

        await (read_pages or self.read_pages)(checked.job, build)

    async def read_pages(self, job: Job, deliver: Deliver) -> None:
        with metrics.queued(len(job.numbers), job.is_background) as timed:
            await self._scheduler.read_in_order(replace(job, around_page=timed), deliver)

    async def write_json(
        self, checked: CheckedRequest, file: BinaryIO, read_pages: ReadPages | None = None
    ) -> None:
        async def add(page: OcrPage) -> None:
            comma = b"," * (page.index + 1 != checked.job.numbers[0])
            await asyncio.to_thread(file.write, comma + as_bytes(page))

        file.write(as_bytes(checked.summary)[:-1] + b',"pages":[')
        await self.read(checked, add, read_pages)
        file.write(b"]}")
