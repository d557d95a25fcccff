"""The processes that open and render files."""

import asyncio
import logging
import operator
import os
import signal

import numpy as np
import psutil
import pytest
import uvloop

from testkit.data import pattern
from vllm_deepseek_ocr.pages.workers import WorkerError, WorkerPool


def with_workers(work, run=asyncio.run):
    async def main():
        workers = WorkerPool(60, count=1)
        try:
            return await work(workers)
        finally:
            await workers.close()

    return run(main())


def test_pixels_go_to_a_worker_and_back_whatever_it_prints():
    page = np.asarray(pattern(2000, 1500))

    async def invert(workers):
        await workers.run(os.write, 1, b"A library's chatter.\n")
        return await workers.run(np.invert, page)

    assert np.array_equal(with_workers(invert), 255 - page)


def test_a_worker_that_crashes_is_replaced():
    async def crash(workers):
        with pytest.raises(WorkerError, match=r"crashed \(Killed\)"):
            await workers.run(signal.raise_signal, signal.SIGKILL)
        return await workers.run(abs, -2)

    assert with_workers(crash) == 2


def test_an_idle_worker_that_was_killed_is_replaced_on_the_servers_event_loop():
    async def pids(workers):
        os.kill(first := await workers.run(os.getpid), signal.SIGKILL)
        while psutil.pid_exists(first):
            await asyncio.sleep(0.01)
        return {first, await workers.run(os.getpid)}

    assert len(with_workers(pids, uvloop.run)) == 2


@pytest.mark.parametrize(
    ("job", "last_line", "level"),
    [
        ((int, "a bad file"), "ValueError: invalid literal", logging.DEBUG),
        ((operator.getitem, {}, "a bug"), "KeyError: 'a bug'", logging.ERROR),
    ],
)
def test_a_workers_traceback_reaches_the_log(caplog, job, last_line, level):
    caplog.set_level(logging.DEBUG, "vllm_deepseek_ocr")
    with pytest.raises(WorkerError):
        with_workers(lambda workers: workers.run(*job))
    assert [record.levelno for record in caplog.records] == [level]
    assert "in _answer" in caplog.text
    assert last_line in caplog.text
