"""One document's folder during a run: resuming it and saving its pages."""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.apps.batch.copies import DownloadError
from vllm_deepseek_ocr.apps.batch.outputs import Outputs
from vllm_deepseek_ocr.apps.batch.planning import DocumentPlan, RunContext
from vllm_deepseek_ocr.apps.batch.rechecking import recheck_folder
from vllm_deepseek_ocr.apps.batch.report import DocumentReport
from vllm_deepseek_ocr.apps.batch.settings import redone_pages
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.storage.directory import FolderConflictError, in_thread
from vllm_deepseek_ocr.documents.storage.results import Claim, ResultFolder, open_results
from vllm_deepseek_ocr.documents.storage.versions import Part
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.rendering.sources import Source

_STOPS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@asynccontextmanager
async def reporting_faults(run: RunContext, plan: DocumentPlan) -> AsyncIterator[None]:
    """A folder that cannot be written ends its own document, and no other."""
    try:
        yield
    except* (FolderConflictError, DownloadError, OSError) as errors:
        error = errors.exceptions[0]
        if isinstance(error, OSError) and error.errno in _STOPS_EVERY_FILE:
            raise
        cause = f"Cannot write its results: {error}." if isinstance(error, OSError) else str(error)
        run.tracker.document_failed(plan.entry, cause, len(plan.numbers))


@asynccontextmanager
async def open_writer(run: RunContext, plan: DocumentPlan) -> AsyncIterator["DocumentWriter"]:
    source, checking = plan.source, run.config.checking_key
    claim = Claim(source.path, source.sha256, source.page_count, plan.numbers, plan.key, checking)
    claim = replace(claim, is_redo=run.settings.redo is not None, url=run.url_of(source.path))
    parts = [Part(_name_in(source, one), one.sha256, one.page_count) for one in source.parts]
    claim = replace(claim, parts=parts, settings=run.settings_key)
    async with in_thread(open_results(run.output / plan.entry.source, claim)) as folder:
        yield DocumentWriter(run, plan, folder)


def _name_in(folder: Source, part: Source) -> str:
    return str(part.path.relative_to(folder.path))


@dataclass(frozen=True)
class DocumentWriter:
    run: RunContext
    plan: DocumentPlan
    folder: ResultFolder

    async def recheck(self) -> bool:
        """Check again the pages of an earlier release that need it, and say whether any did."""
        return await recheck_folder(self.run, self.plan, self.folder)

    async def resume(self) -> list[int]:
        """The pages that no earlier run has finished, and those that are to be read again."""
        has_changed = await self.recheck()
        unread, is_redone = [], redone_pages(self.run.settings.redo)
        for number in self.plan.numbers:
            page = await asyncio.to_thread(self.folder.finished_page, number)
            if page and not is_redone(page):
                self.run.tracker.page_resumed(self.plan.entry, page)
            else:
                unread.append(number)
        if unread and has_changed and await asyncio.to_thread(self.folder.has_every_page):
            # At once, or hidden text would outlast an engine that fails, or be kept by --redo.
            unreported = replace(self.plan, entry=DocumentReport(self.plan.entry.source))
            await Outputs(self.run, unreported, self.folder).derive()
        if not unread and (redo := self.run.settings.redo) is not None:
            self.run.tracker.progress.show(
                f"{self.plan.entry.source}: --redo {redo} finds no page."
            )
        return unread

    async def save(self, output: PageOutput) -> None:
        page = await asyncio.to_thread(self._save, output)
        self.run.tracker.page_saved(self.plan.entry, replace(output, result=page))

    def _save(self, output: PageOutput) -> PageResult:
        """Gives the page that is then stored."""
        page, source = output.result, self.plan.source
        earlier = self.folder.finished_page(page.number)
        if earlier and (not output.is_final or (earlier.is_whole and not page.is_whole)):
            problem = f"Page {page.number} keeps its earlier reading. {page.reason}"
            self.run.tracker.output_failed(self.plan.entry, problem)
            return earlier
        if source.parts:
            page = replace(page, file=_name_in(source, source.file_of(page.number)))
        if self.folder.key != self.plan.key:
            page = replace(page, model=self.run.config.engine.model)
        self.folder.save(page := with_markdown(page), output.figures, output.is_final)
        return page

    async def finish(self) -> None:
        await Outputs(self.run, self.plan, self.folder).derive()
        self.plan.entry.is_finished = True
