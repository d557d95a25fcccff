"""Processes that open and render files. PDFium is not thread-safe, and can hang or crash.

These are plain subprocesses and not a multiprocessing pool, which would import the user's script
again in each, and could not end one job without losing the others.
"""

import asyncio
import logging
import os
import pickle
import signal
import socket
import sys
import traceback
import warnings
from asyncio.subprocess import DEVNULL, Process
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn, ParamSpec, TypeVar

logger = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")
_Failure = tuple[str, str, bool]  # The cause, the traceback, and whether it was expected.

# A scanned page is up to 250 ms of work, and a GPU wants one every 25 ms.
_MOST_WORKERS = 16
_ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

# What a bad file raises. Anything else is a bug, and is logged without -v too.
_EXPECTED = (ValueError, OSError, RuntimeError, MemoryError)


class WorkerError(Exception):
    """The job failed, and the message says why in a user's terms."""


class WorkerTracebackError(Exception):
    """Carries a worker's traceback, as text, into a log record."""


def usual_count() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


class WorkerPool:
    def __init__(self, seconds: float, count: int | None = None) -> None:
        """Each job may take that long."""
        self.count = count or usual_count()
        self._seconds = seconds
        self._free = asyncio.Semaphore(self.count)
        self._idle: deque[_Worker] = deque()

    async def run(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        job = function, args, kwargs, self._seconds
        async with self._free:
            # Twice, since the first worker may have been killed for someone else's memory.
            for may_reuse in (True, False):
                worker = self._idle.popleft() if may_reuse and self._idle else await _start()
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
                    self._idle.append(worker)
                    if failure:
                        _raise(function, *failure)
                    return result
                if code == -signal.SIGALRM:
                    raise WorkerError(
                        f"Rendering it took over {self._seconds:g} s (--render-timeout)."
                    )
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise WorkerError(f"The process that was rendering it crashed ({cause}).")

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().end()


def _raise(function: object, cause: str, trace: str, is_expected: bool) -> NoReturn:
    level = logging.DEBUG if is_expected else logging.ERROR
    name = getattr(function, "__name__", function)
    logger.log(level, "A worker failed in %s.", name, exc_info=WorkerTracebackError(trace))
    raise WorkerError(cause)


class _Worker:
    """A process, and a thread that talks to it: a page's pixels would hold up the event loop."""

    def __init__(self, process: Process, connection: socket.socket) -> None:
        self.process, self._connection = process, connection
        self._thread = ThreadPoolExecutor(1, "worker")

    async def ask(self, job: object) -> tuple[_Failure | None, Any]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._exchange, job)

    def _exchange(self, job: object) -> tuple[_Failure | None, Any]:
        _send(self._connection, pickle.dumps(job, pickle.HIGHEST_PROTOCOL))
        return pickle.loads(_receive(self._connection))

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        # After the exchange, which ends with the process.
        self._thread.submit(self._connection.close)
        self._thread.shutdown(wait=False)
        await self.process.wait()


async def _start() -> _Worker:
    settings = dict.fromkeys(_ONE_THREAD, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setblocking(True)  # Whatever default timeout the user's program has set.
    with theirs:
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=theirs.fileno(),
                stdout=DEVNULL,
                env=os.environ | settings,
                start_new_session=True,  # Ctrl-C is the main process's to handle.
            )
        except BaseException:
            ours.close()
            raise
    return _Worker(process, ours)


def _send(connection: socket.socket, message: bytes) -> None:
    for part in (len(message).to_bytes(8), message):
        connection.sendall(part, socket.MSG_NOSIGNAL)


def _receive(connection: socket.socket) -> bytes:
    return _read(connection, int.from_bytes(_read(connection, 8)))


def _read(connection: socket.socket, length: int) -> bytes:
    """In one call as a rule. Reading a pipe takes a hundred, and each has to wait for the GIL."""
    parts = []
    while length:
        if not (part := connection.recv(length, socket.MSG_WAITALL)):
            raise EOFError
        parts.append(part)
        length -= len(part)
    return b"".join(parts)


def _serve() -> None:
    """Do jobs until the main process hangs up, or dies."""
    connection = socket.socket(fileno=os.dup(0))
    # No program that a job runs may hold the connection.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # If a file exhausts the memory, lose this process and not the engine.
    with connection, suppress(EOFError, ConnectionError):
        while True:
            _send(connection, _answer(_receive(connection)))


def _answer(job: bytes) -> bytes:
    function, args, kwargs, seconds = pickle.loads(job)
    # The kernel ends this process at the alarm, even inside C code and with no parent left.
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return pickle.dumps((None, function(*args, **kwargs)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = f"{cause.strip().rstrip('.')}."
        return pickle.dumps(((cause, traceback.format_exc(), isinstance(error, _EXPECTED)), None))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    _serve()
