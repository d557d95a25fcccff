"""Sharing one engine among many documents' pages, for `convert`, Ray workers and `/v1/ocr`."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput, read_page
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import SLOW_SECONDS

logger = logging.getLogger(__name__)

# The memory for the pixels of pages under way: so much a page, within these bounds. An A4 page
# takes 6 MB, or 2 MB if it is grey. Larger pages mean that fewer are read at once.
_BYTES_A_PAGE, _LEAST_BYTES, _MOST_BYTES = 8 * 2**20, 128 * 2**20, 2 * 2**30
# How far a document is read ahead of a slow page or client: so many times the concurrency, or
# until the waiting pages have so many bytes of figures.
_READ_AHEAD, _MOST_FIGURE_BYTES = 2, 32 * 2**20
# The more pages the engine has, the longer each takes. So background pages keep to this share of
# the places while any other page is under way, and for so long after it, since more tend to follow.
_BACKGROUND_SHARE, _QUIET_SECONDS = 0.5, 30
Deliver = Callable[[PageOutput], Awaitable[None]]


@dataclass(eq=False)
class Slot:
    """A page's place in the limiter, from before it is rendered until its result is handed on."""

    _changed: Callable[[], None]
    is_background: bool = False
    size: int = 0
    is_rendered: asyncio.Event = field(default_factory=asyncio.Event)
    is_released: bool = False
    is_set_aside: bool = False
    is_scan: bool = False

    def set_aside(self) -> None:
        """Stop counting a page that is slow to render, until it has been rendered."""
        self.is_set_aside = not self.is_rendered.is_set()
        self._changed()

    def rendered(self, size: int) -> None:
        self.size = size
        self.is_rendered.set()
        self._changed()

    def release(self, *_: object) -> None:
        """Free the slot. As a task's done callback, this runs even if the task never started."""
        self.is_released = True
        self.rendered(0)


class PageLimiter:
    """Limits the pages under way. Slots are given in order of asking, so documents take turns.

    All background documents take turns as one, and leave room while others are being read.
    """

    def __init__(self, pages: int, rendered_at_once: int, scans_ahead: int = 0) -> None:
        self.most_pages, self._most_rendering = pages, rendered_at_once
        # So many scans more are let in, for Tesseract to read while the engine's places are taken.
        self._scans_ahead, self.place_in_engine = scans_ahead, asyncio.Semaphore(pages)
        self._most_bytes = min(max(pages * _BYTES_A_PAGE, _LEAST_BYTES), _MOST_BYTES)
        self._slots: list[Slot] = []
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()
        self._background_queue, self._quiet_from = asyncio.Lock(), -math.inf

    async def acquire(self, is_background: bool = False) -> Slot:
        on_change = self._changed.set if is_background else self._note_foreground
        on_change()
        await (self._wait_in_background() if is_background else self._wait_for_room())
        self._slots.append(slot := Slot(on_change, is_background))
        return slot

    async def note_rendered(self, slot: Slot, size: int, is_scan: bool = False) -> None:
        slot.is_scan = is_scan
        if slot.is_set_aside:
            await self._wait_for_room()
            slot.is_set_aside = False
        slot.rendered(size)

    async def _wait_for_room(self) -> None:
        async with self._queue:
            await self._wait_while(self._is_full)

    async def _wait_in_background(self) -> None:
        async with self._background_queue:
            await self._wait_for_room()
            while self._must_make_way():  # It waits outside the main queue, to hold up nobody.
                await self._wait_while(self._must_make_way)
                await self._wait_for_room()

    async def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            self._changed.clear()
            await self._changed.wait()

    def _note_foreground(self) -> None:
        self._quiet_from = asyncio.get_running_loop().time() + _QUIET_SECONDS
        self._changed.set()

    def _must_make_way(self) -> bool:
        slots = [slot for slot in self._slots if not (slot.is_released or slot.is_set_aside)]
        background = sum(slot.is_background for slot in slots)
        is_quiet = background == len(slots) and asyncio.get_running_loop().time() > self._quiet_from
        return not is_quiet and background >= _BACKGROUND_SHARE * self.most_pages

    def _is_full(self) -> bool:
        self._slots = [slot for slot in self._slots if not slot.is_released]
        slots = [slot for slot in self._slots if not slot.is_set_aside]
        ahead = min(sum(slot.is_scan for slot in slots), self._scans_ahead)
        return (
            len(slots) >= self.most_pages + ahead
            or sum(not slot.is_rendered.is_set() for slot in slots) >= self._most_rendering
            or sum(slot.size for slot in slots) >= self._most_bytes
        )


class ReorderBuffer:
    """Holds a limited number of finished pages until those before them are delivered."""

    def __init__(self, most_pages: int) -> None:
        self._most_pages, self._reserved = most_pages, 0
        self._finished: dict[int, PageOutput] = {}
        self._figure_bytes = 0
        self._changed = asyncio.Condition()

    async def reserve(self) -> None:
        """Wait until another page may be started."""
        async with self._changed:
            await self._changed.wait_for(self._has_space)
            self._reserved += 1

    async def put(self, output: PageOutput) -> None:
        async with self._changed:
            self._finished[output.result.number] = output
            self._figure_bytes += _figure_bytes(output)
            self._changed.notify_all()

    async def deliver(self, numbers: Sequence[int], deliver: Deliver) -> None:
        """Deliver these pages in order. Each keeps its space until it has been delivered."""
        for number in numbers:
            async with self._changed:
                await self._changed.wait_for(partial(self._finished.__contains__, number))
            await deliver(self._finished[number])
            async with self._changed:
                self._figure_bytes -= _figure_bytes(self._finished.pop(number))
                self._reserved -= 1
                self._changed.notify_all()

    def _has_space(self) -> bool:
        return self._reserved < self._most_pages and self._figure_bytes <= _MOST_FIGURE_BYTES


def _figure_bytes(output: PageOutput) -> int:
    return sum(map(len, output.figures.values()))


@dataclass(frozen=True)
class Job:
    """Some pages of one file."""

    config: PipelineConfig
    source: Source
    numbers: Sequence[int]
    is_background: bool = False  # Nobody is waiting for it. See `PageLimiter`.
    around_page: Callable[[], AbstractContextManager[None]] = nullcontext
    on_read: Callable[[PageOutput], None] | None = None  # Sees a page before it waits its turn.


class Scheduler:
    """Reads any number of jobs at once. Cancelling a job aborts its pages that are under way."""

    def __init__(
        self,
        concurrency: int,
        workers: int,
        on_read: Callable[[PageOutput], None] | None = None,
        scans_ahead: int = 0,
    ) -> None:
        self._limiter = PageLimiter(concurrency, workers + 1, scans_ahead)
        self._workers, self._on_read = workers, on_read  # `on_read` also sees undelivered pages.

    @classmethod
    def start(cls, config: PipelineConfig, concurrency: int | None, most: int) -> "Scheduler":
        """Start the engine, and return a scheduler that keeps its batch full."""
        pages = config.engine.start(config.wants_drafts)
        workers = config.workers.count
        return cls(min(concurrency or pages, most), workers, scans_ahead=workers)

    async def read(
        self, job: Job, deliver: Deliver, all_started: asyncio.Event | None = None
    ) -> None:
        """Deliver each page as soon as it is read."""
        async with asyncio.TaskGroup() as tasks:
            for number in job.numbers:
                await self._start_page(tasks, job, number, deliver)
            if all_started:
                all_started.set()

    async def read_in_order(self, job: Job, deliver: Deliver) -> None:
        """Deliver pages in order, to a client who may be slow, without shutting out other jobs."""
        most_pages = self._limiter.most_pages
        buffer = ReorderBuffer(_READ_AHEAD * most_pages)
        # A job never takes every worker or slot, so pages that hang in rendering block no others.
        latest: deque[Slot] = deque(maxlen=max(1, min(self._workers, most_pages) - 1))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(buffer.deliver(job.numbers, deliver))
            for number in job.numbers:
                if len(latest) == latest.maxlen:
                    await latest[0].is_rendered.wait()
                await buffer.reserve()
                latest.append(slot := await self._start_page(tasks, job, number, buffer.put))
                asyncio.get_running_loop().call_later(SLOW_SECONDS, slot.set_aside)

    async def _start_page(
        self, tasks: asyncio.TaskGroup, job: Job, number: int, deliver: Deliver
    ) -> Slot:
        async def read() -> None:
            on_rendered = partial(self._limiter.note_rendered, slot)
            place = self._limiter.place_in_engine
            with job.around_page():
                output = await read_page(job.config, job.source, number, on_rendered, place)
            logger.debug("%s, page %d: %s.", job.source.path, number, output.result.status)
            for on_read in filter(None, (self._on_read, job.on_read)):
                on_read(output)
            await deliver(output)

        slot = await self._limiter.acquire(job.is_background)
        tasks.create_task(read()).add_done_callback(slot.release)
        return slot
