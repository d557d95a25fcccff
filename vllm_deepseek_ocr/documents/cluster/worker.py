"""One Ray actor: an engine or a server's client, which reads the pages that it is sent."""

import asyncio
import os
import pickle
import socket
import sys
import threading
import time
import warnings
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow
import ray

from vllm_deepseek_ocr.documents.method import open_method
from vllm_deepseek_ocr.documents.pages import ReadPage, read_page
from vllm_deepseek_ocr.documents.reading import Method
from vllm_deepseek_ocr.documents.room import Room
from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.documents.sources import Source
from vllm_deepseek_ocr.engines.engine import Tally
from vllm_deepseek_ocr.errors import EngineError, UsageError

_SECONDS_TO_FREE_A_GPU = 5


@dataclass(frozen=True)
class Order:
    document: int
    source: Source
    number: int


@dataclass(frozen=True)
class Delivery:
    document: int
    read: ReadPage
    tally: Tally  # Since this worker's last delivery.
    missing_on: str | None  # This machine's name, if the file is not there.


class Worker:
    """Ray calls it from several threads, so that the batch stays full from one call to the next."""

    def __init__(self, settings: Settings, drafts: bool, cpus: int) -> None:
        self._settings, self._stack = settings, AsyncExitStack()
        with warnings.catch_warnings(action="ignore"):  # Ray warns of a call of its own.
            self._is_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._ready = asyncio.run_coroutine_threadsafe(self._start(drafts, cpus), self._loop)

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        """Rows are pickled. A row that is an exception stops the run."""
        answers: list[Any]
        try:
            work = self._read(*self._ready.result(), batch["item"].to_pylist())
            answers = asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except (EngineError, UsageError) as error:
            has_worked = self._is_restarted or not self._ready.exception()
            if self._settings.server is None and has_worked:
                print(error, file=sys.stderr, flush=True)
                time.sleep(_SECONDS_TO_FREE_A_GPU)
                os._exit(1)  # Ray starts this worker again, with a new engine, and retries.
            answers = [error]
        return pyarrow.table({"item": list(map(pickle.dumps, answers))})

    async def _start(self, drafts: bool, cpus: int) -> tuple[Method, Room]:
        opening = open_method(self._settings, lambda line: print(line, file=sys.stderr), cpus)
        method, _ = await self._stack.enter_async_context(opening)
        pages = method.engine.start(drafts)
        return method, Room(self._settings.concurrency or pages, method.workers.count + 1)

    async def _read(self, method: Method, room: Room, rows: list[bytes]) -> list[Delivery]:
        async def deliver(order: Order) -> Delivery:
            place = await room.enter()
            try:
                read = await read_page(method, order.source, order.number, place)
            finally:
                place.leave()
            host = None if os.path.exists(order.source.path) else socket.gethostname()
            return Delivery(order.document, read, method.engine.tally.take(), host)

        return await asyncio.gather(*(deliver(pickle.loads(row)) for row in rows))
