"""Documents through the engine. Pages are drawn ahead, and one file's follow the last's at once."""

import asyncio
import errno
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from vllm_deepseek_ocr.documents import sheets
from vllm_deepseek_ocr.documents.folder import REVIEW, Folder, FolderTakenError
from vllm_deepseek_ocr.documents.inputs import Input
from vllm_deepseek_ocr.documents.progress import Progress
from vllm_deepseek_ocr.documents.reading import Method, PageReading
from vllm_deepseek_ocr.documents.report import Outcome, Report
from vllm_deepseek_ocr.documents.results import PageResult
from vllm_deepseek_ocr.documents.review import write_review
from vllm_deepseek_ocr.documents.room import Room
from vllm_deepseek_ocr.documents.settings import Settings, chosen_pages, digest
from vllm_deepseek_ocr.documents.sources import Source, inspect
from vllm_deepseek_ocr.documents.text_share import drafts_would_pay
from vllm_deepseek_ocr.documents.workers import WorkError

_MOST_OPEN_DOCUMENTS = 200  # Each holds a lock file open.
_STOPS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass(frozen=True, slots=True)
class _Job:
    source: Source
    numbers: list[int]
    outcome: Outcome


@dataclass
class Pipeline:
    inputs: list[Input]
    method: Method
    settings: Settings
    settings_key: str
    ranges: list[tuple[int, float]]
    output: Path
    report: Report
    progress: Progress
    _room: Room | None = None

    async def convert(self) -> None:
        jobs: asyncio.Queue[_Job | None] = asyncio.Queue()
        places = asyncio.Semaphore(_MOST_OPEN_DOCUMENTS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._survey(jobs))
            while job := await jobs.get():
                await places.acquire()
                is_fed = asyncio.Event()
                task = tasks.create_task(self._document(job, is_fed))
                task.add_done_callback(lambda _: places.release())
                await is_fed.wait()

    async def _survey(self, jobs: asyncio.Queue[_Job | None]) -> None:
        """Runs ahead of the reading, so that the time left is soon known."""
        for one, outcome in zip(self.inputs, self.report.outcomes, strict=True):
            try:
                source = await self.method.workers.run(inspect, one.path, self.settings.password)
            except WorkError as error:
                is_stale = os.path.exists(self.output / one.name / "document.md")
                self._fail(outcome, f"{error}{' Its folder holds older results.' * is_stale}")
                continue
            if numbers := chosen_pages(self.ranges, source.page_count):
                self.progress.expect(len(numbers))
                jobs.put_nowait(_Job(source, numbers, outcome))
            else:
                self._fail(
                    outcome, f"It has {source.page_count} page(s), and none that was asked for."
                )
        jobs.put_nowait(None)

    def _fail(self, outcome: Outcome, cause: str) -> None:
        outcome.error, outcome.is_finished = cause, True
        self.progress.say(f"{outcome.source}: {cause}")

    async def _document(self, job: _Job, is_fed: asyncio.Event) -> None:
        outcome, key = job.outcome, digest(self.settings_key, job.source.sha256)
        try:
            with closing(Folder(self.output / outcome.source, job.source.path, key)) as folder:
                await self._read_pages(job, folder, is_fed)
                is_fed.set()
                await self._finish(job, folder, digest(key, job.numbers))
            outcome.is_finished = True
        except* (FolderTakenError, OSError) as errors:
            error = errors.exceptions[0]
            if isinstance(error, OSError) and error.errno in _STOPS_EVERY_FILE:
                raise
            self.progress.expect(outcome.statuses.total() - len(job.numbers))
            is_os = isinstance(error, OSError)
            self._fail(outcome, f"Cannot write its results: {error}." if is_os else str(error))
        finally:
            is_fed.set()

    async def _read_pages(self, job: _Job, folder: Folder, is_fed: asyncio.Event) -> None:
        unread = []
        for number in job.numbers:
            if page := folder.finished_page(number):
                self._note(job.outcome, page)
                self.report.resumed += 1
                self.progress.expect(-1)
            else:
                unread.append(number)
            await asyncio.sleep(0)
        if not unread:
            return
        folder.mark(None)
        room = self._room = self._room or await self._start_engine()
        async with asyncio.TaskGroup() as tasks:
            for number in unread:
                await room.enter()
                tasks.create_task(self._page(job, folder, number, room))
            is_fed.set()

    async def _start_engine(self) -> Room:
        """A run with nothing left to read never gets here."""
        method, settings = self.method, self.settings
        may_draft = method.drafts and method.task.transcribes and settings.server is None
        drafts = may_draft and await drafts_would_pay(
            self.inputs, settings.password, self.ranges, method.workers
        )
        pages = method.engine.start(drafts)
        self.progress.start()
        return Room(settings.concurrency or pages, method.workers.count + 1)

    async def _page(self, job: _Job, folder: Folder, number: int, room: Room) -> None:
        reading, size = PageReading(self.method), None
        figures: dict[str, bytes] = {}
        try:
            try:
                may_turn = not self.settings.keep_orientation
                sheet = await self.method.workers.run(sheets.draw, job.source, number, may_turn)
            except WorkError as error:
                reading.fault = str(error)
                page = PageResult(number, 0, 0, "failed", reason=reading.fault)
            else:
                room.drawn(size := len(sheet.png))
                page, figures = await reading.read(number, sheet)
            await asyncio.to_thread(folder.save, page, figures, is_final=reading.fault is None)
        finally:
            room.leave(size)
        self.report.retries += len(reading.attempts[1:])
        self._note(job.outcome, page)
        self.progress.advance()

    def _note(self, outcome: Outcome, page: PageResult) -> None:
        outcome.add(page)
        if page.status in ("partial", "failed"):
            self.progress.say(f"{outcome.source}, page {page.number}: {page.status}. {page.reason}")

    async def _finish(self, job: _Job, folder: Folder, made_from: str) -> None:
        if folder.is_made_from(made_from, self.settings.review):
            return
        head = {
            "source": job.outcome.source,
            "model": self.method.engine.model,
            "reader": self.method.reader.name,
            "task": self.method.task.name,
            "sha256": job.source.sha256,
            "page_count": job.source.page_count,
        }
        if not folder.is_made_from(made_from, review=False):
            folder.mark(None)
            await asyncio.to_thread(folder.write_document, head, job.numbers)
            (folder.path / REVIEW).unlink(missing_ok=True)  # It shows older results.
            folder.mark(made_from)
        if self.settings.review:
            pages = folder.pages(job.numbers)
            await write_review(folder.path, job.source, job.outcome, pages, self.method.workers)
