"""The background task that works through jobs and removes what has expired.

It takes its orders only from the database, so any API server process can create or cancel a job.
"""

import asyncio
import errno
import fcntl
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from vllm_deepseek_ocr.apps.server import metrics
from vllm_deepseek_ocr.apps.server.database import UNUSABLE
from vllm_deepseek_ocr.apps.server.jobs.lines import read_line
from vllm_deepseek_ocr.apps.server.jobs.resuming import ResumingReader
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore, WaitingLine, unanswered
from vllm_deepseek_ocr.apps.server.protocol import HttpError, as_bytes, as_http_error
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.errors import EngineError, first_of
from vllm_deepseek_ocr.reading.rendering.workers import OWNER, WorkerError

logger = logging.getLogger(__name__)
T = TypeVar("T")

_JOBS_AT_ONCE = 8
_OPENED_AT_ONCE = 4  # Documents whose length is not known yet.
_LOOK_SECONDS, _RETRY_SECONDS, _TIDY_SECONDS = 0.5, 2, 60
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EMFILE, errno.ENOMEM)


class PageBudget:
    """Limits the open documents to enough to fill the engine, so a crash loses little work.

    Requests are admitted in the order in which they ask, so jobs take turns.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._pages: dict[WaitingLine, float] = {}
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    async def admit(self, line: WaitingLine) -> None:
        most = 2 * self._concurrency
        async with self._queue:
            while sum(self._pages.values()) >= most:
                self._changed.clear()
                await self._changed.wait()
        self._pages[line] = most / _OPENED_AT_ONCE

    def note_length(self, line: WaitingLine, pages: int) -> None:
        """Count a document's pages, but at most half the budget, to leave room for another."""
        self._pages[line] = min(pages, self._concurrency)
        self._changed.set()

    def release(self, line: WaitingLine, *_: object) -> None:
        self._pages.pop(line, None)
        self._changed.set()


def _as_request_error(error: BaseException) -> HttpError:
    """Return a request's error, but re-raise a fault of the disk or the engine, to be retried."""
    if isinstance(error, EngineError) or getattr(error, "errno", None) in _SHORTAGES:
        raise error
    if isinstance(error, OSError):
        return HttpError(f"The server cannot read this request's file: {error.strerror}.", 500)
    if isinstance(error, HttpError):
        if error.status == UNUSABLE:
            raise error
        return error
    if isinstance(error, WorkerError):
        return HttpError(f"The line could not be unpacked: {error}")
    logger.error("A job's request failed.", exc_info=error)
    return HttpError(f"The server failed on this request ({type(error).__name__}).", 500)


#
class JobRunner:
    def __init__(self, service: Service) -> None:
        self.store, self._service = JobStore(service.files), service
        self._budget = PageBudget(service.concurrency)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._obstacles: dict[object, str] = {}
        self._thread = ThreadPoolExecutor(1)  # Database waits must not use up the shared threads.
        self._task = asyncio.create_task(self._run())

    @property
    def obstacle(self) -> str | None:
        """Why jobs are waiting, if they are. It is kept in memory, since the disk may be full."""
        return next(iter(list(self._obstacles.values())), None)

    async def _run(self) -> None:
        OWNER.set(self)  # In the queue for rendering, all jobs together count as one request.
        while not self._service.files.database.exists():
            await asyncio.sleep(_LOOK_SECONDS)
        with await self._retrying(self._become_the_only_runner):
            await asyncio.gather(self._follow_the_database(), self._tidy())

    async def _become_the_only_runner(self) -> BinaryIO:
        lock = (self._service.files.database.folder / "runner.lock").open("ab")
        while True:
            # Unlike flock, lockf is not inherited by children, which may outlive a killed server.
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock
            await asyncio.sleep(_LOOK_SECONDS)

    async def _tidy(self) -> None:
        while True:
            await self._in_store(self.store.remove_old, self._service.settings.keep_days)
            await asyncio.sleep(_TIDY_SECONDS)

    async def _follow_the_database(self) -> None:
        while True:
            jobs = await self._in_store(self.store.oldest_first, True)
            metrics.JOB_REQUESTS.set(sum(map(unanswered, jobs)))
            for job in jobs:
                is_stopped = job["status"] == "CANCELLATION_REQUESTED"
                if is_stopped or job["deadline"] < time.time() or not unanswered(job):
                    await self._finish(job["id"])
                elif job["id"] not in self._running and len(self._running) < _JOBS_AT_ONCE:
                    self._running[job["id"]] = asyncio.create_task(self._read(job["id"]))
            await asyncio.sleep(_LOOK_SECONDS)

    async def _finish(self, job_id: str) -> None:
        if task := self._running.pop(job_id, None):
            task.cancel()
        await self._in_store(self.store.finish, job_id)
        logger.info("Job %s has ended.", job_id)

    async def _read(self, job_id: str) -> None:
        await self._in_store(self.store.begin, job_id)
        async with asyncio.TaskGroup() as tasks:
            last = 0
            while lines := await self._in_store(self.store.next_lines, job_id, last):
                for line in lines:
                    await self._budget.admit(line)
                    task = tasks.create_task(self._retrying(partial(self._answer, line)))
                    task.add_done_callback(partial(self._budget.release, line))
                last = lines[-1].number

    async def _answer(self, line: WaitingLine) -> None:
        if line.job not in self._running:  # A task that was failing can miss its cancellation.
            return
        with (
            tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder,
            tempfile.TemporaryFile(dir=folder) as answer,
        ):
            is_error = await self._write_answer(line, Path(folder, "document"), answer)
            await self._in_store(self.store.answer, line, answer, is_error)

    async def _write_answer(self, line: WaitingLine, document: Path, answer: BinaryIO) -> bool:
        """Read a request's document, write its line of output, and return whether it failed."""
        service = self._service
        head: dict[str, object] = {"id": f"{line.job}-{line.number}", "custom_id": None}
        try:
            path, most = service.files.path(line.file), service.settings.max_bytes
            read = await service.workers.run(read_line, path, line.start, document, most)
            head["custom_id"] = read.custom_id
            if isinstance(read.request, Exception):
                raise read.request
            if line.document and read.request.document:  # Its signed URL may have expired since.
                read.request.document.file_id = line.document
            checked = await service.check(read.request, document, is_job=True)
            self._budget.note_length(line, len(checked.job.numbers))
            answer.write(as_bytes(head)[:-1])  # The object stays open, as the body is streamed in.
            answer.write(b',"error":null,"response":{"status_code":200,"body":')
            reader = ResumingReader(service, line, self._thread)
            await service.write_json(checked, answer, reader.read_pages)
            answer.write(b"}}\n")
            return False
        except Exception as error:
            failure = _as_request_error(first_of(error))
        body = failure.as_json()
        answer.seek(0)
        answer.truncate()
        response = {"status_code": failure.status, "body": body}
        answer.write(as_bytes(head | body | {"response": response}) + b"\n")
        return True

    async def _in_store(self, method: Callable[..., T], *arguments: object) -> T:
        run = asyncio.get_running_loop().run_in_executor
        return await self._retrying(lambda: run(self._thread, method, *arguments))

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` until it succeeds, and meanwhile report its failure as an obstacle."""
        try:
            while True:
                try:
                    return await attempt()
                except Exception as error:
                    is_known = isinstance(error, HttpError | OSError | EngineError)
                    message = as_http_error(error).message if is_known else f"{error!r}."
                    if message not in self._obstacles.values():
                        logger.warning("%s Jobs wait.", message, exc_info=not is_known)
                    self._obstacles[attempt] = message
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._obstacles.pop(attempt, None)
