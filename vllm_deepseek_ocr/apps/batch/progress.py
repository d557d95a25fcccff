"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tqdm import tqdm

from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.core.logs import print_line
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

_SECONDS_BETWEEN_LINES, _SILENT_SECONDS = 10, 20
logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._bar: tqdm | None = None
        self._done = self._total = 0
        self._started = self._last_line = time.monotonic()
        self._is_closed = threading.Event()

    def start(self) -> None:
        """The engine is ready. Its start is no part of the rate."""
        self._started = self._last_line = time.monotonic()
        self.show("Reading.")
        if self._is_shown:
            threading.Thread(target=self._show_life, daemon=True).start()
        if self._is_shown and sys.stderr.isatty():
            shape = "{l_bar}{bar}| {n}/{total} pages, {rate_noinv_fmt}, "
            shape += "{elapsed} gone, {remaining} left"
            self._bar = tqdm(
                total=self._total, unit=" pages", bar_format=shape, smoothing=0, dynamic_ncols=True
            )

    def _show_life(self) -> None:
        """Keep the time running while no page is finished, which on a CPU can be minutes."""
        while not self._is_closed.wait(1):
            now = time.monotonic()
            if self._bar is not None:
                self._bar.refresh()
            elif now - self._last_line > _SILENT_SECONDS and self._done < self._total:
                gone, self._last_line = tqdm.format_interval(now - self._started), now
                self.show(f"{self._done}/{self._total} pages, {gone} gone")

    def expect(self, pages: int) -> None:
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


@dataclass(frozen=True)
class Tracker:
    report: Report
    progress: Progress

    def page_resumed(self, entry: DocumentReport, page: PageResult) -> None:
        _add(entry, page)
        self.report.resumed += 1
        self.progress.expect(-1)

    def page_saved(self, entry: DocumentReport, output: PageOutput) -> None:
        _add(entry, output.result)
        self.report.retries += output.retries
        self.progress.advance()

    def output_failed(self, entry: DocumentReport, problem: str) -> None:
        entry.problems.append(problem)
        logger.warning("%s: %s", entry.source, problem)

    def corrected(
        self, entry: DocumentReport, corrections: Corrections, unfit: Sequence[Correction]
    ) -> None:
        entry.corrections = sum(map(len, corrections.by_page.values())) - len(unfit)
        entry.unfit, entry.conflicts = unfit, corrections.conflicts
        for one in unfit:
            cause = f"no block reads {one.was[:60]!r}"
            cause = f"that page of {one.file} is gone" if one.version and one.file else cause
            message = "%s, page %d: a correction no longer fits, since %s."
            logger.warning(message, entry.source, one.page, cause)
        for one in corrections.conflicts:
            message = "%s, page %d: two corrections conflict. The first stands, and %r is kept too."
            logger.warning(message, entry.source, one.page, one.text[:60])

    def document_failed(self, entry: DocumentReport, cause: str, expected_pages: int = 0) -> None:
        self.progress.expect(entry.statuses.total() - expected_pages)
        entry.error, entry.is_finished = cause, True
        logger.warning("%s: %s", entry.source, cause)


def _add(entry: DocumentReport, page: PageResult) -> None:
    entry.add(page)
    if not page.is_whole:
        logger.warning("%s, page %d: %s. %s", entry.source, page.number, page.status, page.reason)
