"""The CPU time of each thread of an engine's front end and of the processes under it."""

import time
from contextlib import suppress

import psutil

from vllm_deepseek_ocr.reading.rendering import worker_process


def snapshot(pid):
    """For each process: its role, its seconds, and those of each living thread."""
    found, root = {}, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            threads = {t.id: t.user_time + t.system_time for t in process.threads()}
            found[process.pid] = _role(process, root), sum(process.cpu_times()[:2]), threads
    return found


def _role(process, root):
    if process == root:
        return "front_end"
    if worker_process.__name__ in process.cmdline():
        return "page_worker"
    return "engine" if "EngineCor" in process.name() else "other"


def spent(before, after):
    """For each process: its role, and its seconds in all, in its main thread and in each other."""
    for pid, (role, total, threads) in after.items():
        _, earlier_total, earlier = before.get(pid, (role, 0, {}))
        seconds = {thread: now - earlier.get(thread, 0) for thread, now in threads.items()}
        yield role, total - earlier_total, seconds.pop(pid), list(seconds.values())


def wait_until_quiet(pid, seconds=0.7):
    def total():
        return sum(total for _, total, _ in snapshot(pid).values())

    before = -1
    while (now := total()) - before > 0.05 * seconds:
        before = now
        time.sleep(seconds)
