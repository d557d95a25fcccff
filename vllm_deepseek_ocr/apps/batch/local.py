"""A run on this machine. One file's pages follow the last's at once, so the batch stays full."""

import asyncio
import os
import resource
from collections.abc import Callable
from functools import cache, partial

from vllm_deepseek_ocr.apps.batch.conversion import Conversion, RunContext, plan_conversion
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, Scheduler

_MOST_OPEN_DOCUMENTS, _DOWNLOADS_AHEAD = 500, 8
_ENOUGH_FILES, _SPARE_FILES, _FILES_A_WORKER = 65_536, 24, 5
_FILES_A_PAGE = 5  # Its connection, its document's lock, and the files that are being written.


async def convert_locally(run: RunContext) -> None:
    most = most_pages_at_once(run.config.workers.count)

    @cache
    def scheduler() -> Scheduler:
        """Start the engine at the first call, so a run with nothing to read starts none."""
        started = Scheduler.start(run.config, run.settings.concurrency, most)
        run.progress.start()
        return started

    is_remote = any(run.copies.url_of(one.path) for one, _ in run.inputs)
    planned: asyncio.Queue[Conversion | None] = asyncio.Queue(_DOWNLOADS_AHEAD * is_remote)
    open_documents = asyncio.Semaphore(min(most, _MOST_OPEN_DOCUMENTS))

    async def start(conversion: Conversion, tasks: asyncio.TaskGroup) -> None:
        await open_documents.acquire()
        all_started = asyncio.Event()
        task = tasks.create_task(_convert(conversion, scheduler, all_started))
        task.add_done_callback(lambda _: open_documents.release())
        await all_started.wait()

    # A changed file waits until its old reading has been reused, and a copy until there is one.
    changed: list[Conversion] = []
    copies: list[Conversion] = []
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_plan_all(run, planned))
        while conversion := await planned.get():
            if conversion.is_copy():
                copies.append(conversion)
            elif run.readings.replaces_reading(conversion.plan, conversion.entry.source):
                changed.append(conversion)
            else:
                await start(conversion, tasks)
    for waiting in (changed, copies):
        async with asyncio.TaskGroup() as tasks:
            for conversion in waiting:
                await start(conversion, tasks)


async def _plan_all(run: RunContext, planned: asyncio.Queue[Conversion | None]) -> None:
    """Plan the inputs ahead of the reading, so that the time left is soon known."""
    for one, entry in run.inputs:
        if conversion := await plan_conversion(run, one, entry):
            await planned.put(conversion)
    await planned.put(None)


async def _convert(
    conversion: Conversion, scheduler: Callable[[], Scheduler], all_started: asyncio.Event
) -> None:
    plan = conversion.plan
    try:
        async with conversion.reporting_faults(), conversion.opened() as folder:
            if unread := await conversion.resume(folder):
                job = Job(plan.config, plan.source, unread)
                async with plan.with_input():
                    await scheduler().read(job, partial(conversion.save, folder), all_started)
            all_started.set()
            await conversion.finish(folder)
    finally:
        all_started.set()


def most_pages_at_once(workers: int) -> int:
    """Return how many pages can be under way within the limit on open files."""
    taken = len(os.listdir("/proc/self/fd")) + _SPARE_FILES + _FILES_A_WORKER * workers
    return max(1, (raise_file_limit() - taken) // _FILES_A_PAGE)


def raise_file_limit() -> int:
    """Raise the limit on open files as far as the system allows, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(hard, _ENOUGH_FILES)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(soft, wanted)
