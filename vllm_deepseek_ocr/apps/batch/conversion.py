"""One document in a run: planning it, and reporting what happens in its result folder."""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from vllm_deepseek_ocr.apps.batch.copies import Copies, DownloadError
from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.apps.batch.reuse import Readings
from vllm_deepseek_ocr.apps.batch.settings import Settings, redone_pages
from vllm_deepseek_ocr.core.options import chosen_pages
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.folder import ResultFolder, open_folder
from vllm_deepseek_ocr.documents.plan import Plan
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.manifest import MARKDOWN
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.rendering.sources import Input, Source, combined, inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_PARTS_AT_ONCE = 32
_STOPS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass(frozen=True)
class RunContext:
    """What all the documents of one run share."""

    inputs: list[tuple[Input, DocumentReport]]
    ranges: list[tuple[int, float]]  # The pages that were asked for.
    output: Directory
    settings: Settings
    config: PipelineConfig
    report: Report
    progress: Progress
    copies: Copies = field(default_factory=Copies)
    readings: Readings = field(default_factory=Readings)
    is_dry: bool = False


@dataclass(frozen=True, slots=True)
class Conversion:
    """Adds the run's progress and report to the calls of a document's `ResultFolder`."""

    run: RunContext
    plan: Plan
    entry: DocumentReport

    def is_copy(self) -> bool:
        """Whether another input of the run has the same content, and is read in its place."""
        return self.run.readings.is_copy(self.plan, self.entry.source)

    def opened(self) -> AbstractAsyncContextManager[ResultFolder]:
        return open_folder(self.run.output / self.entry.source, self.plan, self.entry)

    @asynccontextmanager
    async def reporting_faults(self) -> AsyncIterator[None]:
        """Report a folder that cannot be written as this document's error, so the run goes on."""
        try:
            yield
        except* (FolderConflictError, DownloadError, OSError) as errors:
            error = errors.exceptions[0]
            if isinstance(error, OSError) and error.errno in _STOPS_EVERY_FILE:
                raise
            self.run.progress.expect(self.entry.statuses.total() - len(self.plan.numbers))
            is_disk = isinstance(error, OSError)
            self.entry.fail(f"Cannot write its results: {error}." if is_disk else str(error))

    async def resume(self, folder: ResultFolder) -> list[int]:
        """Count the pages that are finished here or elsewhere, and return those to be read."""
        run = self.run
        borrowed = await run.readings.lend_to(folder, run.output, self.entry)

        def count(page: PageResult) -> None:
            self.entry.add(page)
            run.report.reused += page.number in borrowed
            run.report.resumed += page.number not in borrowed
            run.progress.expect(-1)

        unread = await folder.resume(count)
        if not unread and self.plan.is_redo:
            run.progress.show(f"{self.entry.source}: --redo {run.settings.redo} finds no page.")
        return unread

    async def save(self, folder: ResultFolder, output: PageOutput) -> None:
        self.entry.add(await folder.save(output))
        self.run.report.retries += output.retries
        self.run.progress.advance()

    async def finish(self, folder: ResultFolder) -> None:
        await folder.finish()
        self.entry.is_finished = True


async def plan_conversion(run: RunContext, one: Input, entry: DocumentReport) -> Conversion | None:
    """Inspect an input and choose its pages. If it cannot be read, report that and return None."""
    config, settings = run.config, run.settings
    with_input = partial(run.copies.held, one.parts or [one.path])
    names = config.engine.model, config.engine.checkpoint
    try:
        async with with_input():
            source = await _inspected(run, one)
    except (WorkerError, DownloadError) as error:
        is_stale = False
        with suppress(OSError):
            is_stale = await asyncio.to_thread((run.output / one.name).exists, MARKDOWN)
        entry.fail(f"{error}{' Its folder holds older results.' * is_stale}")
        return None
    mismatch = source.origin and source.origin.mismatch(names, settings.processor_options)
    if mismatch or not (numbers := chosen_pages(run.ranges, source.page_count)):
        entry.fail(mismatch or f"It has {source.page_count} page(s), and none that was asked for.")
        return None
    run.progress.expect(len(numbers))
    entry.numbers = numbers if len(numbers) < source.page_count else range(1, len(numbers) + 1)
    plan = Plan(
        source,
        entry.numbers,
        config.options.resume_key(*names, settings.vllm_flags),
        config.checking_key,
        is_redo=settings.redo is not None,
        url=run.copies.url_of(source.path),
        config=config,
        formats=settings.formats,
        chunk_size=settings.chunk_size,
        extraction=settings.extraction,
        is_dry=run.is_dry,
        is_redone=redone_pages(settings.redo),
        announce=run.progress.show,
        with_input=with_input,
    )
    return Conversion(run, plan, entry)


async def _inspected(run: RunContext, one: Input) -> Source:
    """Open an input. In a folder that is one document, an unreadable file is a page that fails."""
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
