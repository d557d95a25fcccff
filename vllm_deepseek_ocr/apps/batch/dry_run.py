"""`convert --dry-run`: what a run would read, without an engine and without writing anything."""

import asyncio
from dataclasses import replace
from itertools import groupby

from vllm_deepseek_ocr.apps.batch.planning import DocumentPlan, RunContext, plan_document
from vllm_deepseek_ocr.apps.batch.report import Report
from vllm_deepseek_ocr.apps.batch.settings import redone_pages
from vllm_deepseek_ocr.apps.batch.writer import open_writer, reporting_faults
from vllm_deepseek_ocr.core.logs import printable
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal
from vllm_deepseek_ocr.documents.storage.results import ResultFolder
from vllm_deepseek_ocr.reading.rendering.sources import count_scans
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_PAGES_A_JOB = 200  # So that looking at them stays far within --render-timeout.


async def rehearse(run: RunContext) -> None:
    """Fill in the report's `planned`, by opening each result folder as a run would."""
    inputs, counts = iter(run.inputs), run.tracker.report.planned

    async def work() -> None:
        for one, entry in inputs:
            if plan := await plan_document(run, one, entry):
                own = replace(run, output=Rehearsal.of(run.output))
                async with reporting_faults(run, plan), open_writer(own, plan) as writer:
                    unread = await asyncio.to_thread(_unread, run, plan, writer.folder)
                    async with run.at_hand(plan.source):
                        scans = await _scans(run, plan)
                    files = len(plan.source.parts) or 1
                    counts.update(files=files, pages=len(plan.numbers), scans=scans)
                    counts.update(unread=len(unread))

    earlier.logger.disabled = True  # Nothing is copied.
    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(run.config.workers.count):
                tasks.create_task(work())
    finally:
        earlier.logger.disabled = False


def _unread(run: RunContext, plan: DocumentPlan, folder: ResultFolder) -> list[int]:
    is_redone = redone_pages(run.settings.redo)
    return [n for n in plan.numbers if not (page := folder.finished_page(n)) or is_redone(page)]


async def _scans(run: RunContext, plan: DocumentPlan) -> int:
    count = 0
    for file, own in groupby(plan.numbers, plan.source.file_of):
        numbers = list(own)
        if file.error:
            run.tracker.output_failed(plan.entry, file.error)
        for start in range(0, len(numbers), _PAGES_A_JOB):
            try:
                some = numbers[start : start + _PAGES_A_JOB]
                count += await run.config.workers.run(count_scans, file, some)
            except WorkerError as error:
                run.tracker.output_failed(plan.entry, f"Its scans could not be counted. {error}")
    return count


def summary(report: Report) -> str:
    counts = report.planned
    lines = {
        "Files": counts["files"],
        "Pages": counts["pages"],
        "Scans among them": counts["scans"],
        "Pages already done": counts["pages"] - counts["unread"],
        "Pages to read": counts["unread"],
        "Files that cannot be converted": sum(bool(one.error) for one in report.documents),
        "Files skipped as neither PDF nor image": len(report.skipped),
    }
    listed = [f"{name}: {count}." for name, count in lines.items()]
    return "\n".join([*listed, *(f"  {printable(name)}" for name in report.skipped)])
