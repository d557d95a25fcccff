"""A run's books: which pages are left to read, saving them, and finishing their documents."""

import asyncio
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vllm_deepseek_ocr.documents.folder import REVIEW, Folder, FolderTakenError
from vllm_deepseek_ocr.documents.inputs import Input
from vllm_deepseek_ocr.documents.pages import ReadPage
from vllm_deepseek_ocr.documents.progress import Progress
from vllm_deepseek_ocr.documents.reading import Method
from vllm_deepseek_ocr.documents.report import Outcome, Report
from vllm_deepseek_ocr.documents.results import PageResult
from vllm_deepseek_ocr.documents.review import write_review
from vllm_deepseek_ocr.documents.settings import Settings, chosen_pages, digest
from vllm_deepseek_ocr.documents.sources import Source, inspect
from vllm_deepseek_ocr.documents.workers import WorkError

_STOPS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass(frozen=True, slots=True)
class Job:
    source: Source
    numbers: list[int]
    outcome: Outcome
    key: str  # Of its content and the settings.


@dataclass
class Ledger:
    inputs: list[Input]
    method: Method
    settings: Settings
    settings_key: str
    ranges: list[tuple[int, float]]
    output: Path
    report: Report
    progress: Progress

    async def survey(self, one: Input, outcome: Outcome) -> Job | None:
        """None for a file that cannot be read, which is reported."""
        try:
            source = await self.method.workers.run(inspect, one.path, self.settings.password)
        except WorkError as error:
            is_stale = os.path.exists(self.output / one.name / "document.md")
            self._fail(outcome, f"{error}{' Its folder holds older results.' * is_stale}")
            return None
        names = self.method.engine.model, self.method.engine.checkpoint
        if source.origin and (mismatch := source.origin.mismatch(names, self.method.options)):
            self._fail(outcome, mismatch)
            return None
        if not (numbers := chosen_pages(self.ranges, source.page_count)):
            self._fail(outcome, f"It has {source.page_count} page(s), and none that was asked for.")
            return None
        self.progress.expect(len(numbers))
        return Job(source, numbers, outcome, digest(self.settings_key, source.sha256))

    def open(self, job: Job) -> Folder:
        return Folder(self.output / job.outcome.source, job.source.path, job.key)

    @contextmanager
    def reporting_faults(self, job: Job) -> Iterator[None]:
        """A folder that cannot be written ends its own document, and no other."""
        try:
            yield
        except* (FolderTakenError, OSError) as errors:
            error = errors.exceptions[0]
            if isinstance(error, OSError) and error.errno in _STOPS_EVERY_FILE:
                raise
            self.progress.expect(job.outcome.statuses.total() - len(job.numbers))
            is_os = isinstance(error, OSError)
            self._fail(job.outcome, f"Cannot write its results: {error}." if is_os else str(error))

    async def unread(self, job: Job, folder: Folder) -> list[int]:
        numbers = []
        for number in job.numbers:
            if page := folder.finished_page(number):
                self._note(job.outcome, page)
                self.report.resumed += 1
                self.progress.expect(-1)
            else:
                numbers.append(number)
            await asyncio.sleep(0)
        if numbers:
            folder.mark(None)
        return numbers

    async def save(self, job: Job, folder: Folder, read: ReadPage) -> None:
        await asyncio.to_thread(folder.save, read.page, read.figures, read.is_final)
        self.report.retries += read.retries
        self._note(job.outcome, read.page)
        self.progress.advance()

    async def finish(self, job: Job, folder: Folder) -> None:
        made_from, method = digest(job.key, job.numbers), self.method
        if not folder.is_made_from(made_from, review=False):
            head = {
                "source": job.outcome.source,
                "model": method.engine.model,
                "reader": method.reader.name,
                "task": method.task.name,
                "sha256": job.source.sha256,
                "page_count": job.source.page_count,
            }
            folder.mark(None)
            await asyncio.to_thread(folder.write_document, head, job.numbers)
            (folder.path / REVIEW).unlink(missing_ok=True)  # It shows older results.
            folder.mark(made_from)
        if not folder.is_made_from(made_from, self.settings.review):
            pages = folder.pages(job.numbers)
            await write_review(folder.path, job.source, job.outcome, pages, method.workers)
        job.outcome.is_finished = True

    def _fail(self, outcome: Outcome, cause: str) -> None:
        outcome.error, outcome.is_finished = cause, True
        self.progress.say(f"{outcome.source}: {cause}")

    def _note(self, outcome: Outcome, page: PageResult) -> None:
        outcome.add(page)
        if page.status in ("partial", "failed"):
            self.progress.say(f"{outcome.source}, page {page.number}: {page.status}. {page.reason}")
