"""Pages go out through Ray Data, and their results come back here to be saved.

With one writer, a worker that dies or is retried can leave nothing half done.
"""

import asyncio
import logging
import math
import os
import pickle
import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.data

from vllm_deepseek_ocr.documents.cluster.connection import Pool, joined, pool_for
from vllm_deepseek_ocr.documents.cluster.worker import Delivery, Order, Worker
from vllm_deepseek_ocr.documents.folder import Folder
from vllm_deepseek_ocr.documents.ledger import Job, Ledger
from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.errors import EngineError
from vllm_deepseek_ocr.interrupts import interruptible

_MOST_PAGES_A_TASK, _LEAST_TASKS_A_WORKER = 8, 8
_MOST_RETRIES = 5  # Of a task whose worker dies. A page that kills every engine must end the run.


@dataclass
class _Document:
    job: Job
    unread: set[int]
    folder: Folder | None = None  # Open from its first result to its last.

    def close(self) -> None:
        self.unread.clear()
        if self.folder:
            self.folder.close()


async def convert_on_ray(ledger: Ledger) -> None:
    documents = await _unfinished(ledger)
    orders = [
        Order(index, replace(one.job.source, path=one.job.source.path.absolute()), number)
        for index, one in enumerate(documents)
        for number in sorted(one.unread)
    ]
    if not orders:
        return
    try:
        with closing(_deliveries(ledger, orders, ledger.method.wants_drafts)) as deliveries:
            while True:
                with interruptible():  # Nothing else is waiting for the event loop.
                    delivery = next(deliveries, None)
                if delivery is None:
                    break
                await _take(ledger, documents[delivery.document], delivery)
    finally:
        for document in documents:
            document.close()


async def _unfinished(ledger: Ledger) -> list[_Document]:
    """Those that have all their pages are finished on the way."""
    inputs = zip(ledger.inputs, ledger.report.outcomes, strict=True)
    documents = []

    async def survey() -> None:
        for one, outcome in inputs:
            if job := await ledger.survey(one, outcome):
                with ledger.reporting_faults(job), closing(ledger.open(job)) as folder:
                    if unread := await ledger.unread(job, folder):
                        documents.append(_Document(job, set(unread)))
                    else:
                        await ledger.finish(job, folder)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(ledger.method.workers.count):
            tasks.create_task(survey())
    return documents


async def _take(ledger: Ledger, document: _Document, delivery: Delivery) -> None:
    ledger.report.tally.add(delivery.tally)
    if delivery.read.page.number not in document.unread:
        return
    job = document.job
    if delivery.missing_on and job.source.path.exists():
        raise EngineError(
            f"The Ray worker on {delivery.missing_on} cannot see {job.source.path.absolute()}. "
            "Mount the inputs at the same path on every machine."
        )
    with ledger.reporting_faults(job):
        folder = document.folder = document.folder or ledger.open(job)
        await ledger.save(job, folder, delivery.read)
        document.unread.remove(delivery.read.page.number)
        if not document.unread:
            await ledger.finish(job, folder)
    if job.outcome.is_finished:
        document.close()


def _deliveries(ledger: Ledger, orders: list[Order], drafts: bool) -> Generator[Delivery]:
    with joined(ledger.settings.ray_address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pool = pool_for(ledger.settings, nodes)
        pool = replace(pool, workers=min(pool.workers, len(orders)))
        ledger.progress.say(f"Reading with {pool.workers} Ray worker(s).")
        ledger.progress.start()
        dataset = _dataset(orders, pool, _for_workers(ledger, pool), drafts)
        try:
            batches = dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            )
            for batch in batches:
                for answer in map(pickle.loads, batch["item"].to_pylist()):
                    if isinstance(answer, Exception):
                        raise answer
                    yield answer
        except ray.exceptions.RayError as error:
            raise EngineError(f"Ray gave up on a task: {error}") from error


def _for_workers(ledger: Ledger, pool: Pool) -> Settings:
    """They have their own environment and working folder."""
    settings, model = ledger.settings, ledger.method.engine.model
    is_folder = settings.server is None and os.path.exists(model)
    return replace(
        settings,
        model=os.path.abspath(model) if is_folder else model,
        reader=ledger.method.reader.name,
        api_key=settings.api_key or os.environ.get("VLLM_API_KEY"),
        pages=None,
        concurrency=settings.concurrency if settings.server is None else pool.pages,
    )


def _dataset(orders: list[Order], pool: Pool, settings: Settings, drafts: bool) -> Any:
    share = len(orders) // (pool.workers * _LEAST_TASKS_A_WORKER)
    pages_a_task = max(1, min(share, pool.pages, _MOST_PAGES_A_TASK))
    tasks_at_once = math.ceil(pool.pages / pages_a_task)
    dataset = ray.data.from_items(
        list(map(pickle.dumps, orders)), override_num_blocks=math.ceil(len(orders) / pages_a_task)
    )
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    with warnings.catch_warnings(action="ignore"):  # Of max_task_retries: see pyproject.toml.
        return dataset.map_batches(
            Worker,
            fn_constructor_args=(settings, drafts, pool.cpus),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                size=pool.workers,
                max_tasks_in_flight_per_actor=tasks_at_once,
                max_concurrent_calls_per_actor=tasks_at_once,
                enable_true_multi_threading=True,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_task_retries=_MOST_RETRIES,
        )
