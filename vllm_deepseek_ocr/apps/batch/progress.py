"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
import threading
import time

from tqdm import tqdm

from vllm_deepseek_ocr.core.logs import print_line

_SECONDS_BETWEEN_LINES, _SILENT_SECONDS = 10, 20


class Progress:
    """Counts a run's pages, and shows the count and the time left if `is_shown`."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._bar: tqdm | None = None
        self._done = self._total = 0
        self._started = self._last_line = time.monotonic()
        self._is_closed = threading.Event()

    def start(self) -> None:
        """Start the clock once the engine is ready, so that its start does not lower the rate."""
        self._started = self._last_line = time.monotonic()
        self.show("Reading.")
        if self._is_shown:
            threading.Thread(target=self._keep_ticking, daemon=True).start()
        if self._is_shown and sys.stderr.isatty():
            shape = "{l_bar}{bar}| {n}/{total} pages, {rate_noinv_fmt}, "
            shape += "{elapsed} gone, {remaining} left"
            self._bar = tqdm(
                total=self._total, unit=" pages", bar_format=shape, smoothing=0, dynamic_ncols=True
            )

    def _keep_ticking(self) -> None:
        """Keep the time running while no page is finished, which on a CPU can be minutes."""
        while not self._is_closed.wait(1):
            now = time.monotonic()
            if self._bar is not None:
                self._bar.refresh()
            elif now - self._last_line > _SILENT_SECONDS and self._done < self._total:
                gone, self._last_line = tqdm.format_interval(now - self._started), now
                self.show(f"{self._done}/{self._total} pages, {gone} gone")

    def expect(self, pages: int) -> None:
        """Add to the number of pages that are to be read."""
        self._total += pages
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update(0)

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update()
        elif now - self._last_line > _SECONDS_BETWEEN_LINES or self._done == self._total:
            rate, self._last_line = self._done / (now - self._started), now
            left = tqdm.format_interval((self._total - self._done) / rate)
            self.show(f"{self._done}/{self._total} pages, {rate:.2f} pages/s, {left} left")

    def show(self, line: str) -> None:
        if self._is_shown:
            print_line(line)

    def close(self) -> None:
        self._is_closed.set()
        if self._bar is not None:
            self._bar.close()
