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

from testkit.command import wait_until
from testkit.data import pattern
from testkit.pdfs import write_endless_pdf, write_pdf
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool


def with_workers(work, run=asyncio.run, **limits):
    async def main():
        workers = WorkerPool(60, count=1, **limits)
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


@pytest.mark.full
def test_a_page_that_takes_too_much_memory_fails_alone(tmp_path):
    source = inspect(write_endless_pdf(tmp_path / "a.pdf", depth=9), None)

    async def render_both(workers):
        with pytest.raises(WorkerError, match=r"400 MB of memory \(--render-memory-mb"):
            await workers.run(render, source, 2, True)
        return await workers.run(render, source, 3, True)

    assert with_workers(render_both, megabytes=400).size == (1191, 1684)


@pytest.mark.full
def test_a_whole_documents_job_has_the_same_worker_and_limits_that_grow_with_its_pages():
    async def work(workers):
        long = workers.for_whole_document(100)
        assert await long.run(os.getpid) == await workers.run(os.getpid)
        job = exec, "import time; held = b'x' * 400 * 2**20; time.sleep(0.5)", {}
        await long.run(*job)
        with pytest.raises(WorkerError, match="300 MB"):
            await workers.run(*job)

    with_workers(work, megabytes=300)


def test_an_idle_worker_keeps_no_file_open(tmp_path):
    source = inspect(write_pdf(tmp_path / "a.pdf", [1, 2]), None)
    (tmp_path / "b.pdf").write_bytes(b"Mail\n%PDF-1.4 cut short")

    async def look(workers):
        def open_files():
            return [file for file in worker.open_files() if str(tmp_path) in file.path]

        worker = psutil.Process(await workers.run(os.getpid))
        with pytest.raises(WorkerError):
            await workers.run(inspect, tmp_path / "b.pdf", None)
        await workers.run(render, source, 1, True)
        assert open_files()
        wait_until(lambda: not open_files(), 30)

    with_workers(look)
