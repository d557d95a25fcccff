"""Ending vLLM's processes when the command that started them is killed.

They would otherwise live on and keep the GPU's memory. Each one starts to watch the command when it
imports vLLM, because vLLM then calls our plugin to ask for a platform.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_ASKED_BY = "DEEPSEEK_OCR_PARENT_PID"
_SECONDS_BETWEEN_LOOKS = 0.5


@contextmanager
def children_ending_with_us() -> Iterator[None]:
    """Make the vLLM processes that start within this context end when this process does."""
    os.environ[_ASKED_BY] = str(os.getpid())
    # A forked engine would not load the plugin again, and would inherit our pipes and threads.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    try:
        yield
    finally:
        os.environ.pop(_ASKED_BY, None)


def parent_command() -> int | None:
    """Return the id of our command's process, if that started this one."""
    parent = int(os.environ.get(_ASKED_BY, os.getpid()))
    return None if parent == os.getpid() else parent


@cache
def end_with_parent_if_asked() -> None:
    if parent := parent_command():
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C interrupt a blocking call in a coroutine, where asyncio would wait for its end."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
