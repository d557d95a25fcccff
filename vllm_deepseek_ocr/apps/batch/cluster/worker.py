"""One Ray actor: an engine or a server's client, which reads the pages that it is sent."""

import asyncio
import logging
import os
import pickle
import socket
import threading
import time
import warnings
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow
import ray

from vllm_deepseek_ocr.apps.batch.copies import Copies, DownloadError
from vllm_deepseek_ocr.apps.batch.local import most_pages_at_once
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.batch.setup import open_pipeline
from vllm_deepseek_ocr.core import logs
from vllm_deepseek_ocr.core.errors import EngineError, StoreError, UsageError
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.storage.bucket import Store
from vllm_deepseek_ocr.reading.engines.engine import EngineStats
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, Scheduler
from vllm_deepseek_ocr.reading.rendering.sources import Source

logger = logging.getLogger(__name__)

_SECONDS_TO_FREE_A_GPU = 5


@dataclass(frozen=True)
class PageRequest:
    document: int
    source: Source
    number: int
    url: str | None  # The file's address, if it is in a bucket.


@dataclass(frozen=True)
class PageReply:
    document: int
    output: PageOutput
    stats: EngineStats  # What was counted since this worker's last reply.
    missing_on: str | None  # This machine's name, if the file is not there.


class Worker:
    """The actor. Ray calls it from several threads, which keeps the batch full between calls."""

    def __init__(self, settings: Settings, cpus: int, verbose: bool) -> None:
        logs.configure(verbose)
        self._settings, self._stack = settings, AsyncExitStack()
        self._copies = Copies(Store(settings.timeout), spare_bytes=0)
        with warnings.catch_warnings(action="ignore"):  # Ray warns about its own deprecated call.
            self._is_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._ready = asyncio.run_coroutine_threadsafe(self._start(cpus), self._loop)

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        """Answer pickled requests with pickled replies, or with an exception that ends the run."""
        answers: list[Any]
        try:
            work = self._read(*self._ready.result(), batch["item"].to_pylist())
            answers = asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except (StoreError, DownloadError) as error:
            answers = [StoreError(f"The Ray worker on {socket.gethostname()} failed. {error}")]
        except (EngineError, UsageError) as error:
            has_worked = self._is_restarted or not self._ready.exception()
            if self._settings.server is None and has_worked:
                logger.error("%s", error, exc_info=logs.is_verbose())
                time.sleep(_SECONDS_TO_FREE_A_GPU)
                os._exit(1)  # Ray starts this worker again, with a new engine, and retries.
            answers = [error]
        return pyarrow.table({"item": list(map(pickle.dumps, answers))})

    def __del__(self) -> None:
        """Delete the copies. Ray Data calls this, while the process's exit handlers may not run."""
        self._copies.close()

    async def _start(self, cpus: int) -> tuple[PipelineConfig, Scheduler]:
        config = await self._stack.enter_async_context(open_pipeline(self._settings, cpus))
        return config, Scheduler.start(config, self._settings.concurrency, most_pages_at_once(cpus))

    async def _read(
        self, config: PipelineConfig, scheduler: Scheduler, rows: list[bytes]
    ) -> list[PageReply]:
        replies = []

        async def reply(request: PageRequest, output: PageOutput) -> None:
            host = None if os.path.exists(request.source.path) else socket.gethostname()
            replies.append(PageReply(request.document, output, config.engine.stats.take(), host))

        async def read(request: PageRequest) -> None:
            if request.url:
                copy = replace(request.source, path=self._copies.path_of(request.url))
                request = replace(request, source=copy)
            async with self._copies.held([request.source.path]):
                job = Job(config, request.source, [request.number])
                await scheduler.read(job, partial(reply, request))

        await for_each(map(pickle.loads, rows), read, len(rows))
        return replies
