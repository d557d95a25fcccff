"""The pages of many documents through one engine: for `convert`, its Ray workers and `/v1/ocr`."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from vllm_deepseek_ocr.pages.sources import Source
from vllm_deepseek_ocr.pages.turns import SLOW_SECONDS
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.pipeline.limiter import PageLimiter, Slot
from vllm_deepseek_ocr.pipeline.page import PageOutput, read_page
from vllm_deepseek_ocr.pipeline.reorder import ReorderBuffer

logger = logging.getLogger(__name__)

# How far a document is read ahead of a slow page or client: so many times the concurrency.
_READ_AHEAD = 2

Deliver = Callable[[PageOutput], Awaitable[None]]


@dataclass(frozen=True)
class Job:
    """Some pages of one file."""

    config: PipelineConfig
    source: Source
    numbers: Sequence[int]
    is_background: bool = False  # All such jobs together take turns with the others as one.
    around_page: Callable[[], AbstractContextManager[None]] = nullcontext
    on_read: Callable[[PageOutput], None] | None = None  # Sees a page before it waits its turn.


class Scheduler:
    """Jobs may run at the same time. Cancelling one aborts its pages that are under way."""

    def __init__(
        self, concurrency: int, workers: int, on_read: Callable[[PageOutput], None] | None = None
    ) -> None:
        """`on_read` sees every page, even one that is never delivered."""
        self._limiter = PageLimiter(concurrency, workers + 1)
        self._workers, self._on_read = workers, on_read
        self._background = asyncio.Lock()

    @classmethod
    def start(cls, config: PipelineConfig, concurrency: int | None, most: int) -> "Scheduler":
        """Starts the engine, which says how many pages fill its batch."""
        pages = config.engine.start(config.wants_drafts)
        return cls(min(concurrency or pages, most), config.workers.count)

    async def read(
        self, job: Job, deliver: Deliver, all_started: asyncio.Event | None = None
    ) -> None:
        """Delivers each page as soon as it is read."""
        async with asyncio.TaskGroup() as tasks:
            for number in job.numbers:
                await self._start_page(tasks, job, number, deliver)
            if all_started:
                all_started.set()

    async def read_in_order(self, job: Job, deliver: Deliver) -> None:
        """For a client, who may be slow, and whose document must not shut out those of others."""
        most_pages = self._limiter.most_pages
        buffer = ReorderBuffer(_READ_AHEAD * most_pages)
        # It never takes every worker or slot, so pages that hang in rendering block no other job.
        latest: deque[Slot] = deque(maxlen=max(1, min(self._workers, most_pages) - 1))

        async def deliver_all() -> None:
            for number in job.numbers:
                await deliver(await buffer.get(number))
                await buffer.remove(number)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(deliver_all())
            for number in job.numbers:
                if len(latest) == latest.maxlen:
                    await latest[0].is_rendered.wait()
                await buffer.reserve()
                latest.append(slot := await self._start_page(tasks, job, number, buffer.put))
                asyncio.get_running_loop().call_later(SLOW_SECONDS, slot.make_way)

    async def _start_page(
        self, tasks: asyncio.TaskGroup, job: Job, number: int, deliver: Deliver
    ) -> Slot:
        async def read() -> None:
            on_rendered = partial(self._limiter.note_rendered, slot)
            with job.around_page():
                output = await read_page(job.config, job.source, number, on_rendered)
            logger.debug("%s, page %d: %s.", job.source.path, number, output.result.status)
            for on_read in filter(None, (self._on_read, job.on_read)):
                on_read(output)
            await deliver(output)

        async with self._background if job.is_background else nullcontext():
            slot = await self._limiter.acquire()
        tasks.create_task(read()).add_done_callback(slot.release)
        return slot
