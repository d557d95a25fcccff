"""Which pages of each input a run is to read."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_deepseek_ocr.apps.batch.copies import Copies, DownloadError
from vllm_deepseek_ocr.apps.batch.progress import Tracker
from vllm_deepseek_ocr.apps.batch.report import DocumentReport
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core.options import chosen_pages
from vllm_deepseek_ocr.core.schema import digest
from vllm_deepseek_ocr.documents.formats.result_files import MARKDOWN
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.sources import Input, Source, combined, inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_PARTS_AT_ONCE = 32


@dataclass(frozen=True)
class RunContext:
    """What the parts of one run share."""

    inputs: list[tuple[Input, DocumentReport]]
    ranges: list[tuple[int, float]]
    output: Directory
    settings: Settings
    settings_key: str
    config: PipelineConfig
    tracker: Tracker
    copies: Copies | None = None  # If inputs may be in a bucket.

    def url_of(self, path: Path) -> str | None:
        return self.copies.url_of(path) if self.copies else None

    def at_hand(self, document: Input | Source) -> AbstractAsyncContextManager[None]:
        """Meanwhile its files are on this machine."""
        parts = [part.path if isinstance(part, Source) else part for part in document.parts]
        return self.copies.held(parts or [document.path]) if self.copies else nullcontext()


@dataclass(frozen=True, slots=True)
class DocumentPlan:
    source: Source
    numbers: list[int]
    entry: DocumentReport
    key: str  # Of its content and the settings.


async def plan_document(run: RunContext, one: Input, entry: DocumentReport) -> DocumentPlan | None:
    """None for a file that cannot be read, which is reported."""
    config, fail = run.config, run.tracker.document_failed
    try:
        async with run.at_hand(one):
            source = await _inspected(run, one)
    except (WorkerError, DownloadError) as error:
        is_stale = False
        with suppress(OSError):
            is_stale = await asyncio.to_thread((run.output / one.name).exists, MARKDOWN)
        fail(entry, f"{error}{' Its folder holds older results.' * is_stale}")
        return None
    names = config.engine.model, config.engine.checkpoint
    if source.origin and (
        mismatch := source.origin.mismatch(names, config.options.processor_options)
    ):
        fail(entry, mismatch)
        return None
    if not (numbers := chosen_pages(run.ranges, source.page_count)):
        fail(entry, f"It has {source.page_count} page(s), and none that was asked for.")
        return None
    run.tracker.progress.expect(len(numbers))
    entry.numbers = numbers if len(numbers) < source.page_count else range(1, len(numbers) + 1)
    return DocumentPlan(source, numbers, entry, digest(run.settings_key, source.sha256))


async def _inspected(run: RunContext, one: Input) -> Source:
    """In a folder that is one document, a file that cannot be read is a page that fails."""
    workers, password = run.config.workers, run.settings.password

    async def part(path: Path) -> Source:
        try:
            if (source := await workers.run(inspect, path, password)).origin is None:
                return source
            cause = "Embeddings cannot be part of another document."
        except WorkerError as error:
            cause = str(error)
        return Source(path, None, (0, 0), "", 1, error=f"{path.name}: {cause}")

    if not one.parts:
        return await workers.run(inspect, one.path, password)
    parts = []
    for start in range(0, len(one.parts), _PARTS_AT_ONCE):
        parts += await asyncio.gather(*map(part, one.parts[start : start + _PARTS_AT_ONCE]))
    return combined(one.path, parts)
