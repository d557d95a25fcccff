"""The limit on a worker's memory, and the reuse of what it frees.

A thread watches the limit. If the kernel enforced it, PDFium would leave out a picture that it
could not allocate, and go on as if the page were whole.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

EXIT_CODE = 86  # A worker that goes over its limit exits with this.
_SECONDS_BETWEEN_LOOKS = 0.02
_BYTES_A_PIXEL = 20  # The most that any image decoder needs.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT, _MOST_KEPT = 16 * 2**20, 96 * 2**20  # Bytes, in one piece and in all.


def keep_freed_memory() -> None:
    """Make glibc reuse a page's pictures. Fresh memory for each is a third of rendering's time."""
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
        """Raise this job's limit to fit an image, whose pixels have a limit of their own."""
        self._most_bytes = max(self._most_bytes, _BYTES_A_PIXEL * pixels)

    def allow_more(self, file_size: int) -> None:
        """Raise this job's limit, because it holds a whole file of this size in memory."""
        self._most_bytes += 3 * file_size

    def _watch(self) -> None:
        process = psutil.Process()
        while self._is_working.wait():
            if process.memory_info().rss > self._most_bytes:
                os._exit(EXIT_CODE)
            time.sleep(_SECONDS_BETWEEN_LOOKS)


BOUND = MemoryBound()
