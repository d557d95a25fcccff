"""Processes that open and draw files. PDFium is not thread-safe, and can hang or crash.

These are plain subprocesses and not a multiprocessing pool, which would import the user's script
again in each, and could not end one job without losing the others.
"""

import asyncio
import os
import pickle
import signal
import sys
import warnings
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_MOST_WORKERS = 8
_ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


class WorkError(Exception):
    """The job failed, and the message says why in a user's terms."""


def usual_count() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


class Workers:
    def __init__(self, seconds: float, count: int | None = None) -> None:
        """Each job may take that long."""
        self.count = count or usual_count()
        self._seconds = seconds
        self._turns = asyncio.Semaphore(self.count)
        self._idle: list[Process] = []

    async def run(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        job = pickle.dumps((function, args, kwargs, self._seconds))
        async with self._turns:
            # Twice, since the first worker may have been killed for someone else's memory.
            for may_reuse in (True, False):
                process = self._idle.pop() if may_reuse and self._idle else await _start()
                try:
                    problem, result = await _exchange(process, job)
                except (asyncio.IncompleteReadError, ConnectionError):
                    code = await process.wait()
                except BaseException:
                    await _end(process)
                    raise
                else:
                    self._idle.append(process)
                    if problem:
                        raise WorkError(problem)
                    return result
                if code == -signal.SIGALRM:
                    raise WorkError(f"Drawing it took over {self._seconds:g} s (--render-timeout).")
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise WorkError(f"The process that was drawing it crashed ({cause}).")

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())


async def _start() -> Process:
    settings = dict.fromkeys(_ONE_THREAD, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=PIPE,
        stdout=PIPE,
        limit=2**22,
        env=os.environ | settings,
        start_new_session=True,  # Ctrl-C is the main process's to handle.
    )


async def _exchange(process: Process, job: bytes) -> tuple[str | None, Any]:
    assert process.stdin is not None
    assert process.stdout is not None
    if process.stdin.is_closing():  # Under uvloop, writing would raise a RuntimeError.
        raise ConnectionError
    process.stdin.write(job)
    await process.stdin.drain()
    length = int.from_bytes(await process.stdout.readexactly(8))
    return pickle.loads(await process.stdout.readexactly(length))


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def _serve() -> None:
    """Do jobs until the main process closes the pipe, or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not end up among the answers.
    for number in (signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # If a file exhausts the memory, lose this process and not the engine.
    jobs = os.fdopen(0, "rb")
    while jobs.peek(1):
        function, args, kwargs, seconds = pickle.load(jobs)
        # The kernel ends this process at the alarm, even inside C code and with no parent left.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            answer = pickle.dumps((None, function(*args, **kwargs)))
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            answer = pickle.dumps((f"{cause.strip().rstrip('.')}.", None))
        signal.setitimer(signal.ITIMER_REAL, 0)
        answers.write(len(answer).to_bytes(8) + answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
