"""Keeping a run's report, progress and log up to date."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from vllm_deepseek_ocr.assembly.corrections import Correction, Corrections
from vllm_deepseek_ocr.batch.progress import Progress
from vllm_deepseek_ocr.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.pipeline.page import PageOutput
from vllm_deepseek_ocr.schema.results import PageResult

logger = logging.getLogger(__name__)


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
