"""The background task that works through jobs and removes what has expired.

The database is the only channel to it, so any front end can take a job or cancel one.
"""

import asyncio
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
from vllm_deepseek_ocr.apps.server.errors import HttpError, as_http_error
from vllm_deepseek_ocr.apps.server.jobs.answering import write_answer
from vllm_deepseek_ocr.apps.server.jobs.budget import PageBudget, Share
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore, WaitingLine, unanswered
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.errors import EngineError
from vllm_deepseek_ocr.reading.rendering.workers import OWNER

logger = logging.getLogger(__name__)
T = TypeVar("T")

_JOBS_AT_ONCE = 8
_LOOK_SECONDS, _RETRY_SECONDS, _TIDY_SECONDS = 0.5, 2, 60


class JobRunner:
    def __init__(self, service: Service) -> None:
        self.store, self._service = JobStore(service.files), service
        self._budget = PageBudget(service.concurrency)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._obstacles: dict[object, str] = {}
        self._thread = ThreadPoolExecutor(1)  # Waiting for the database must hold up no request.
        self._task = asyncio.create_task(self._run())

    @property
    def obstacle(self) -> str | None:
        """Why work is waiting, such as a full disk. It cannot be written down there."""
        return next(iter(list(self._obstacles.values())), None)

    async def _run(self) -> None:
        OWNER.set(self)  # In the queue for rendering, all jobs together count as one request.
        while not self._service.files.database.exists():
            await asyncio.sleep(_LOOK_SECONDS)
        with await self._patiently(self._become_the_only_runner):
            await asyncio.gather(self._follow_the_database(), self._tidy())

    async def _become_the_only_runner(self) -> BinaryIO:
        lock = (self._service.files.database.folder / "runner.lock").open("ab")
        while True:
            # Unlike flock's, this lock cannot live on in a child of a killed server.
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock
            await asyncio.sleep(_LOOK_SECONDS)

    async def _tidy(self) -> None:
        while True:
            await self._stored(self.store.remove_old, self._service.settings.keep_days)
            await asyncio.sleep(_TIDY_SECONDS)

    async def _follow_the_database(self) -> None:
        while True:
            jobs = await self._stored(self.store.oldest_first, True)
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
        await self._stored(self.store.finish, job_id)
        logger.info("Job %s has ended.", job_id)

    async def _read(self, job_id: str) -> None:
        await self._stored(self.store.begin, job_id)
        async with asyncio.TaskGroup() as tasks:
            last = 0
            while lines := await self._stored(self.store.next_lines, job_id, last):
                for line in lines:
                    share = await self._budget.take()
                    task = tasks.create_task(self._patiently(partial(self._answer, line, share)))
                    task.add_done_callback(partial(self._budget.release, share))
                last = lines[-1].number

    async def _answer(self, line: WaitingLine, share: Share) -> None:
        if line.job not in self._running:  # A task that was failing can miss its cancellation.
            return
        with (
            tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder,
            tempfile.TemporaryFile(dir=folder) as answer,
        ):
            on_opened = partial(self._budget.note_length, share)
            document = Path(folder, "document")
            is_error = await write_answer(
                self._service, line, document, answer, on_opened, self._thread
            )
            await self._stored(self.store.answer, line, answer, is_error)

    async def _stored(self, method: Callable[..., T], *arguments: object) -> T:
        run = asyncio.get_running_loop().run_in_executor
        return await self._patiently(lambda: run(self._thread, method, *arguments))

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries until the disk or the engine lets it succeed."""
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
