"""Processes that open and render files, and write formats, within limits of time and memory.

PDFium is not thread-safe, and can hang or crash.
These are plain subprocesses and not a multiprocessing pool, which would import the user's script
again in each, and could not end one job without losing the others.
"""

import asyncio
import copy
import logging
import os
import pickle
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, ParamSpec, TypeVar

from vllm_deepseek_ocr.core.errors import FileFault
from vllm_deepseek_ocr.reading.rendering import worker_memory
from vllm_deepseek_ocr.reading.rendering.worker_process import Failure, receive, send

# A server sets this for each request, and the request's tasks inherit it.
OWNER: ContextVar[object] = ContextVar("owner", default=None)
SLOW_SECONDS = 2
_MOST_EXTRA_WORKERS = 16  # For each of a pool's two queues.
logger = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")
# A scanned page is up to 250 ms of work, and a GPU wants one every 25 ms.
_MOST_WORKERS = 16
USUAL_MEGABYTES = 2048
# What each page adds to the limits of a job for its whole document: a share of the time for one
# page, and megabytes. A table of 500 cells takes up to 0.1 s and 3 MB in the costliest formats.
_TIME_A_PAGE, _MEGABYTES_A_PAGE = 0.01, 4
_ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


@dataclass(eq=False)
class _Turn:
    owner: object = field(default_factory=OWNER.get)
    has_come: asyncio.Event = field(default_factory=asyncio.Event)
    is_slow: bool = False


class Turns:
    """Shares the workers fairly: a free one goes to the owner that has fewest.

    An owner that has none does not wait behind slow jobs, but gets an extra worker.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._waiting: list[_Turn] = []
        self._running: list[_Turn] = []

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        self._waiting.append(turn := _Turn())
        timer = None
        try:
            self._hand_out()
            await turn.has_come.wait()
            timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._note_slow, turn)
            yield
        finally:
            if timer:
                timer.cancel()
            (self._running if turn.has_come.is_set() else self._waiting).remove(turn)
            self._hand_out()

    def _note_slow(self, turn: _Turn) -> None:
        turn.is_slow = True
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._running) < self._workers + _MOST_EXTRA_WORKERS:
            held = Counter(turn.owner for turn in self._running)
            turn = min(self._waiting, key=lambda turn: held[turn.owner])
            in_the_way = [one for one in self._running if held[turn.owner] or not one.is_slow]
            if len(in_the_way) >= self._workers:
                return
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.has_come.set()


class WorkerError(Exception):
    """The job failed, and the message says why in a user's terms."""

    def __init__(self, message: str, fault: FileFault | None = None) -> None:
        super().__init__(message)
        self.fault = fault


class WorkerTracebackError(Exception):
    """Carries a worker's traceback, as text, into a log record."""


def usual_count() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


class WorkerPool:
    def __init__(
        self, seconds: float, count: int | None = None, megabytes: float = USUAL_MEGABYTES
    ) -> None:
        """Make a pool in which each job may take so many seconds and megabytes."""
        self.count = count or usual_count()
        self._seconds, self._megabytes = seconds, megabytes
        self._turns, self._slow_turns = Turns(self.count), Turns(self.count)
        self._idle: deque[_Worker] = deque()
        self._slow_idle: deque[_Worker] = deque()

    async def run(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        job = function, args, kwargs, self._seconds, self._megabytes
        async with self._turns.take():
            # Try twice, since the first worker may have been killed for someone else's memory.
            for may_reuse in (True, False):
                is_new = not (may_reuse and self._idle)
                worker = await _start() if is_new else self._idle.popleft()
                try:
                    failure, result = await worker.ask(job)
                except (EOFError, ConnectionError):
                    try:
                        code = await worker.process.wait()
                    finally:
                        await worker.end()
                except BaseException:
                    await worker.end()
                    raise
                else:
                    await self._keep(worker)
                    if failure:
                        _raise(function, *failure)
                    return result
                if code == -signal.SIGALRM or (code == worker_memory.EXIT_CODE and is_new):
                    break
        raise WorkerError(self._cause_of(code))

    def for_whole_document(self, pages: int) -> "WorkerPool":
        """Return the same workers, with the limits for a job that goes over so many pages."""
        pool = copy.copy(self)
        pool._seconds *= 1 + pages * _TIME_A_PAGE
        pool._megabytes += pages * _MEGABYTES_A_PAGE
        return pool

    def for_slow_jobs(self) -> "WorkerPool":
        """Return as many workers again, with their own queue, so that they hold up no other job."""
        pool = copy.copy(self)
        pool._turns, pool._idle = self._slow_turns, self._slow_idle
        return pool

    async def _keep(self, worker: "_Worker") -> None:
        if len(self._idle) < self.count:
            self._idle.append(worker)
        else:
            await worker.end()

    def _cause_of(self, code: int) -> str:
        if code == -signal.SIGALRM:
            return f"Rendering it took over {self._seconds:g} s (--render-timeout)."
        if code == worker_memory.EXIT_CODE:
            return f"Rendering it took over {self._megabytes:g} MB of memory (--render-memory-mb)."
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return f"The process that was rendering it crashed ({cause})."

    async def close(self) -> None:
        while idle := self._idle or self._slow_idle:
            await idle.pop().end()


def _raise(
    function: object, cause: str, trace: str, is_expected: bool, fault: FileFault | None
) -> NoReturn:
    level = logging.DEBUG if is_expected else logging.ERROR
    name = getattr(function, "__name__", function)
    logger.log(level, "A worker failed in %s.", name, exc_info=WorkerTracebackError(trace))
    raise WorkerError(cause, fault)


class _Worker:
    """A process, and a thread that talks to it: a page's pixels would hold up the event loop."""

    def __init__(self, process: Process, connection: socket.socket) -> None:
        self.process, self._connection = process, connection
        self._thread = ThreadPoolExecutor(1, "worker")

    async def ask(self, job: object) -> tuple[Failure | None, Any]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._exchange, job)

    def _exchange(self, job: object) -> tuple[Failure | None, Any]:
        send(self._connection, pickle.dumps(job, pickle.HIGHEST_PROTOCOL))
        return pickle.loads(receive(self._connection))

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        # The thread closes the connection after its exchange, which ends with the process.
        self._thread.submit(self._connection.close)
        self._thread.shutdown(wait=False)
        await self.process.wait()


async def _start() -> _Worker:
    settings = dict.fromkeys(_ONE_THREAD, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setblocking(True)  # The user's program may have set a default timeout.
    with theirs:
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.worker_process"),
                stdin=theirs.fileno(),
                stdout=DEVNULL,
                env=os.environ | settings,
                start_new_session=True,  # Ctrl-C is the main process's to handle.
            )
        except BaseException:
            ours.close()
            raise
    return _Worker(process, ours)
