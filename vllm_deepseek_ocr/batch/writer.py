"""One document's folder during a run: resuming it, saving its pages and deriving its files."""

import asyncio
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from vllm_deepseek_ocr.batch.planning import DocumentPlan, RunContext
from vllm_deepseek_ocr.batch.settings import digest
from vllm_deepseek_ocr.formats.document import JSON, MARKDOWN, write_document
from vllm_deepseek_ocr.formats.markdown import with_markdown
from vllm_deepseek_ocr.formats.review import REVIEW, write_review
from vllm_deepseek_ocr.pipeline.page import PageOutput
from vllm_deepseek_ocr.schema.results import DocumentInfo, PageResult
from vllm_deepseek_ocr.storage.directory import FolderConflictError
from vllm_deepseek_ocr.storage.results import Claim, ResultFolder, open_results, stored_pages

_STOPS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@contextmanager
def reporting_faults(run: RunContext, plan: DocumentPlan) -> Iterator[None]:
    """A folder that cannot be written ends its own document, and no other."""
    try:
        yield
    except* (FolderConflictError, OSError) as errors:
        error = errors.exceptions[0]
        if isinstance(error, OSError) and error.errno in _STOPS_EVERY_FILE:
            raise
        cause = f"Cannot write its results: {error}." if isinstance(error, OSError) else str(error)
        run.tracker.document_failed(plan.entry, cause, len(plan.numbers))


@contextmanager
def open_writer(run: RunContext, plan: DocumentPlan) -> Iterator["DocumentWriter"]:
    source, checking = plan.source, run.settings.checking(run.config.task)
    claim = Claim(source.path, source.sha256, source.page_count, plan.numbers, plan.key, checking)
    with open_results(run.output / plan.entry.source, claim) as folder:
        yield DocumentWriter(run, plan, folder)


@dataclass(frozen=True)
class DocumentWriter:
    run: RunContext
    plan: DocumentPlan
    folder: ResultFolder

    async def resume(self) -> list[int]:
        """The pages that no earlier run has finished."""
        unread = []
        for number in self.plan.numbers:
            if page := self.folder.finished_page(number):
                self.run.tracker.page_resumed(self.plan.entry, page)
            else:
                unread.append(number)
            await asyncio.sleep(0)
        return unread

    async def save(self, output: PageOutput) -> None:
        await asyncio.to_thread(
            lambda: self.folder.save(with_markdown(output.result), output.figures, output.is_final)
        )
        self.run.tracker.page_saved(self.plan.entry, output)

    async def finish(self) -> None:
        """Derives the files that are missing or out of date, from the stored pages."""
        plan, folder, files = self.plan, self.folder, self.folder.files
        numbers = await asyncio.to_thread(folder.numbers)
        made_from, pages = digest(plan.key, numbers), partial(stored_pages, files, numbers)
        if not (folder.is_made_from(made_from) and files.exists(MARKDOWN) and files.exists(JSON)):
            await asyncio.to_thread(self._write_document, pages(), made_from)
        if self.run.settings.review and not folder.is_derived(REVIEW):
            workers = self.run.config.workers
            if await write_review(files, plan.entry.source, plan.source, pages, workers):
                folder.note_derived(REVIEW)
        plan.entry.is_finished = True

    def _write_document(self, pages: Iterable[PageResult], made_from: str) -> None:
        folder = self.folder
        folder.begin_change()
        with folder.rewriting([MARKDOWN, JSON]):
            write_document(folder.files, self._info(), pages)
        folder.remove_stale()
        folder.files.delete(REVIEW)  # It shows older results.
        folder.note_made_from(made_from)

    def _info(self) -> DocumentInfo:
        config, source = self.run.config, self.plan.source
        return DocumentInfo(
            source=self.plan.entry.source,
            model=config.engine.model,
            reader=config.reader.name,
            task=config.task.name,
            sha256=source.sha256,
            page_count=source.page_count,
        )
