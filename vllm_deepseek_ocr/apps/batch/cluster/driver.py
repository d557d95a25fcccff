"""The driver of a run on Ray, which sends pages out through Ray Data and saves their results.

Since only the driver writes, a worker that dies or is retried can leave nothing half done.
"""

import argparse
import logging
import math
import os
import pickle
import socket
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

import ray
import ray.data

from vllm_deepseek_ocr.apps.batch.cluster.worker import PageReply, PageRequest, Worker
from vllm_deepseek_ocr.apps.batch.conversion import Conversion, RunContext, plan_conversion
from vllm_deepseek_ocr.apps.batch.local import raise_file_limit
from vllm_deepseek_ocr.apps.batch.report import DocumentReport
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core import logs
from vllm_deepseek_ocr.core.errors import EngineError, UsageError
from vllm_deepseek_ocr.core.processes import interruptible
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.folder import ResultFolder
from vllm_deepseek_ocr.reading.rendering.sources import Input, Source

_CONNECT_SECONDS = 5
_MOST_CPUS_BESIDE_A_GPU = 16
# How many pages are sent at once. A worker reads fewer at a time if its engine lacks room.
# A GPU gets an eighth more than its batch, so that pages can start in groups.
_PAGES_ON_A_SERVER, _PAGES_ON_A_GPU, _PAGES_ON_A_CPU = 256, 288, 8
_MOST_PAGES_A_TASK, _LEAST_TASKS_A_WORKER = 8, 8
_MOST_RETRIES = 5  # For a task whose worker dies. A page that kills every engine must end the run.


@dataclass(frozen=True)
class Pool:
    """The number of Ray workers, and the pages under way, CPUs and GPUs of each."""

    workers: int
    pages: int
    cpus: int
    gpus: int = 0


@dataclass
class _Document:
    """A document that is waiting for pages."""

    conversion: Conversion
    unread: set[int]
    folder: ResultFolder | None = None  # Open from its first result to its last.
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def close(self) -> None:
        self.unread.clear()
        await self.stack.aclose()


async def convert_on_ray(run: RunContext) -> None:
    raise_file_limit()  # Each document under way holds a lock file open.
    documents: list[_Document] = []
    copies: list[Conversion] = []  # They wait for the reading of the same content.

    async def resume(conversion: Conversion) -> None:
        async with conversion.reporting_faults(), conversion.opened() as folder:
            if unread := await conversion.resume(folder):
                documents.append(_Document(conversion, set(unread)))
            else:
                await conversion.finish(folder)

    async def plan(item: tuple[Input, DocumentReport]) -> None:
        if not (conversion := await plan_conversion(run, *item)):
            return
        # With --redo a copy has pages to read anyway, and the workers would start twice.
        if conversion.is_copy() and not conversion.plan.is_redo:
            copies.append(conversion)
        else:
            await resume(conversion)

    await for_each(run.inputs, plan, run.config.workers.count)
    await _read(run, documents)
    documents.clear()
    await for_each(copies, resume, run.config.workers.count)
    await _read(run, documents)


async def _read(run: RunContext, documents: list[_Document]) -> None:
    requests = [
        _request(run, index, one.conversion.plan.source.file_of(number), number)
        for index, one in enumerate(documents)
        for number in sorted(one.unread)
    ]
    if not requests:
        return
    try:
        with closing(_replies(run, requests)) as replies:
            while True:
                with interruptible():  # Nothing else is waiting for the event loop.
                    reply = next(replies, None)
                if reply is None:
                    break
                await _save(run, documents[reply.document], reply)
    finally:
        for document in documents:
            await document.close()


def _request(run: RunContext, document: int, file: Source, number: int) -> PageRequest:
    from_anywhere = replace(file, path=file.path.absolute())
    return PageRequest(document, from_anywhere, number, run.copies.url_of(file.path))


async def _save(run: RunContext, document: _Document, reply: PageReply) -> None:
    run.report.stats.add(reply.stats)
    conversion, number = document.conversion, reply.output.result.number
    if number not in document.unread:
        return
    if reply.missing_on and (path := conversion.plan.source.file_of(number).path).exists():
        raise EngineError(
            f"The Ray worker on {reply.missing_on} cannot see {path.absolute()}. "
            "Mount the inputs at the same path on every machine."
        )
    async with conversion.reporting_faults():
        if document.folder is None:
            document.folder = await document.stack.enter_async_context(conversion.opened())
        await conversion.save(document.folder, reply.output)
        document.unread.remove(number)
        if not document.unread:
            await conversion.finish(document.folder)
    if conversion.entry.is_finished:
        await document.close()


def _replies(run: RunContext, requests: list[PageRequest]) -> Generator[PageReply]:
    with _connected(run.settings.ray_address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pool = pool_for(run.settings, nodes)
        pool = replace(pool, workers=min(pool.workers, len(requests)))
        run.progress.show(f"Reading with {pool.workers} Ray worker(s).")
        run.progress.start()
        dataset = _dataset(requests, pool, _for_workers(run, pool))
        try:
            tables = dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            )
            for table in tables:
                for answer in map(pickle.loads, table["item"].to_pylist()):
                    if isinstance(answer, Exception):
                        raise answer
                    yield answer
        except ray.exceptions.RayError as error:
            raise EngineError(f"Ray gave up on a task: {error}") from error


def _for_workers(run: RunContext, pool: Pool) -> Settings:
    """Adapt the settings for workers, which have their own environment and working folder."""
    settings, model = run.settings, run.config.engine.model
    is_folder = settings.server is None and os.path.exists(model)
    return replace(
        settings,
        model=os.path.abspath(model) if is_folder else model,
        reader=run.config.family.name,
        api_key=settings.api_key or os.environ.get("VLLM_API_KEY"),
        pages=None,
        format=None,
        concurrency=settings.concurrency if settings.server is None else pool.pages,
    )


def _dataset(requests: list[PageRequest], pool: Pool, settings: Settings) -> Any:
    share = len(requests) // (pool.workers * _LEAST_TASKS_A_WORKER)
    pages_a_task = max(1, min(share, pool.pages, _MOST_PAGES_A_TASK))
    tasks_at_once = math.ceil(pool.pages / pages_a_task)
    dataset = ray.data.from_items(
        list(map(pickle.dumps, requests)),
        override_num_blocks=math.ceil(len(requests) / pages_a_task),
    )
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    with warnings.catch_warnings(action="ignore"):  # About max_task_retries: see pyproject.toml.
        return dataset.map_batches(
            Worker,
            fn_constructor_args=(settings, pool.cpus, logs.is_verbose()),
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


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    """Connect to Ray meanwhile, unless the calling program has done so already."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    try:
        try:
            _check_reachable(address)
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        except Exception as error:
            raise EngineError(f"Cannot use Ray at {address or 'its default'}: {error}") from error
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str | None) -> None:
    """Fail quickly on a wrong address, which Ray would try for many minutes."""
    if not address or address in ("auto", "local"):
        return
    if "://" in address:
        raise ValueError("Ray Data needs the head's host:port, from one of the cluster's machines.")
    parts = urlsplit(f"//{address}")
    if parts.port is None:
        raise ValueError("the address should look like host:6379.")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


def pool_for(settings: Settings, nodes: Sequence[dict[str, float]]) -> Pool:
    """Size the pool for a cluster. `nodes` holds each machine's resources."""
    cpus = [count for node in nodes if (count := int(node.get("CPU", 0)))]
    if not cpus:
        raise EngineError("The Ray cluster has no CPUs. Start its workers first.")
    if settings.server is not None:
        pages = settings.concurrency or _PAGES_ON_A_SERVER
        workers = min(sum(cpus), pages)
        return Pool(workers, pages // workers, cpus=1)
    if not any(node.get("GPU") for node in nodes):
        return Pool(len(cpus), settings.concurrency or _PAGES_ON_A_CPU, min(cpus))
    gpus = _gpus_per_engine(settings.vllm_flags)
    engines = [(int(node.get("GPU", 0)) // gpus, int(node.get("CPU", 0))) for node in nodes]
    if not (shares := [count // fitting for fitting, count in engines if fitting]):
        raise EngineError(f"An engine needs {gpus} GPUs, and no machine in the cluster has them.")
    workers, pages = sum(fitting for fitting, _ in engines), settings.concurrency or _PAGES_ON_A_GPU
    return Pool(workers, pages, min(_MOST_CPUS_BESIDE_A_GPU, *shares), gpus)


def _gpus_per_engine(flags: Sequence[str]) -> int:
    """Count an engine's GPUs from vLLM's flags. Its own parser needs a GPU on this machine."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for kind in ("tensor", "pipeline", "data"):
        names = f"-{kind[0]}p", f"--{kind}-parallel-size", f"--{kind}_parallel_size"
        parser.add_argument(*names, dest=kind, type=int, default=1)
    try:
        sizes, _ = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise UsageError(f"vLLM does not take these flags: {error}.") from None
    return max(1, sizes.tensor * sizes.pipeline * sizes.data)
