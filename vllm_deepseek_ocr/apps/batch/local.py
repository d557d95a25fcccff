"""A run on this machine. One file's pages follow the last's at once, so the batch stays full."""

import asyncio
from collections.abc import Callable
from functools import cache

from vllm_deepseek_ocr.apps.batch.open_files import most_pages_at_once
from vllm_deepseek_ocr.apps.batch.planning import DocumentPlan, RunContext, plan_document
from vllm_deepseek_ocr.apps.batch.writer import open_writer, reporting_faults
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, Scheduler

_MOST_OPEN_DOCUMENTS, _DOWNLOADS_AHEAD = 500, 8


async def convert_locally(run: RunContext) -> None:
    most = most_pages_at_once(run.config.workers.count)

    @cache
    def scheduler() -> Scheduler:
        """A run with nothing left to read starts no engine."""
        started = Scheduler.start(run.config, run.settings.concurrency, most)
        run.tracker.progress.start()
        return started

    is_remote = any(run.url_of(one.path) for one, _ in run.inputs)
    plans: asyncio.Queue[DocumentPlan | None] = asyncio.Queue(_DOWNLOADS_AHEAD * is_remote)
    open_documents = asyncio.Semaphore(min(most, _MOST_OPEN_DOCUMENTS))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_plan_all(run, plans))
        while plan := await plans.get():
            await open_documents.acquire()
            all_started = asyncio.Event()
            task = tasks.create_task(_convert(run, plan, scheduler, all_started))
            task.add_done_callback(lambda _: open_documents.release())
            await all_started.wait()


async def _plan_all(run: RunContext, plans: asyncio.Queue[DocumentPlan | None]) -> None:
    """Runs ahead of the reading, so that the time left is soon known."""
    for one, entry in run.inputs:
        if plan := await plan_document(run, one, entry):
            await plans.put(plan)
    await plans.put(None)


async def _convert(
    run: RunContext,
    plan: DocumentPlan,
    scheduler: Callable[[], Scheduler],
    all_started: asyncio.Event,
) -> None:
    try:
        async with reporting_faults(run, plan), open_writer(run, plan) as writer:
            if unread := await writer.resume():
                job = Job(run.config, plan.source, unread)
                async with run.at_hand(plan.source):
                    await scheduler().read(job, writer.save, all_started)
            all_started.set()
            await writer.finish()
    finally:
        all_started.set()
