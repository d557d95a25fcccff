"""A worker's memory.

Its bound is watched, and not set with the kernel: when an allocation fails, PDFium leaves that
picture out and goes on.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

EXIT_CODE = 86  # Of a worker that went over it.
_SECONDS_BETWEEN_LOOKS = 0.02
_BYTES_A_PIXEL = 20  # The hungriest decoder's.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT, _MOST_KEPT = 16 * 2**20, 96 * 2**20  # Bytes, in one piece and in all.


def keep_freed_memory() -> None:
    """Has glibc reuse a page's pictures. Fresh memory for each is a third of rendering's time."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        set_option(_M_TRIM_THRESHOLD, _MOST_KEPT)


class MemoryBound:
    def __init__(self) -> None:
        self._most_bytes = 0.0
        self._is_working = threading.Event()

    def start_watching(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def of(self, megabytes: float) -> Iterator[None]:
        self._most_bytes = megabytes * 2**20
        self._is_working.set()
        try:
            yield
        finally:
            self._is_working.clear()

    def allow_image(self, pixels: int) -> None:
        """For the rest of this job. An image file has a limit of its own."""
        self._most_bytes = max(self._most_bytes, _BYTES_A_PIXEL * pixels)

    def allow_more(self, file_size: int) -> None:
        """For the rest of this job, which holds such a file whole."""
        self._most_bytes += 3 * file_size

    def _watch(self) -> None:
        process = psutil.Process()
        while self._is_working.wait():
            if process.memory_info().rss > self._most_bytes:
                os._exit(EXIT_CODE)
            time.sleep(_SECONDS_BETWEEN_LOOKS)


BOUND = MemoryBound()
