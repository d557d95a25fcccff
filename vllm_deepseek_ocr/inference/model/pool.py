"""The threads that decode and cut requests' pictures. Pillow works without holding the GIL."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from threading import Condition, Lock
from typing import TypeVar

R = TypeVar("R")

# A page is up to 200 ms of work, and a GPU wants one every 25 ms.
_THREADS = 12
# Being worked on at once: about 0.5 GB with their copies. A larger request is worked on alone.
MOST_PIXELS = 48 * 2**20


class PicturePool:
    def __init__(self) -> None:
        # Taken in turn. One executor would reuse its idle threads, and share the work unevenly.
        self._threads = [ThreadPoolExecutor(1, "pictures") for _ in range(_THREADS)]
        self._turns = cycle(self._threads)
        self._pixels = 0
        self._first_in_line, self._changed = Lock(), Condition()

    async def run(self, count_pixels: Callable[[], int], work: Callable[[], R]) -> R:
        def job() -> R:
            # Held in the thread, which works on even if the request is cancelled.
            with self._holding(min(count_pixels(), MOST_PIXELS)):
                return work()

        return await asyncio.get_running_loop().run_in_executor(next(self._turns), job)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _holding(self, pixels: int) -> Iterator[None]:
        # Only the first in line waits for room, so that small requests cannot starve a large one.
        with self._first_in_line, self._changed:
            self._changed.wait_for(lambda: self._pixels + pixels <= MOST_PIXELS)
            self._pixels += pixels
        try:
            yield
        finally:
            with self._changed:
                self._pixels -= pixels
                self._changed.notify()
