"""Checking again, once, the pages that an earlier release has stored in a document's folder."""

import asyncio
from dataclasses import replace

from vllm_deepseek_ocr.apps.batch.planning import DocumentPlan, RunContext
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.corrections.merging import note_replacements, replacements
from vllm_deepseek_ocr.documents.formats.catalog import REVIEW
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.formats.result_files import unedited_files
from vllm_deepseek_ocr.documents.storage.cache import Cache
from vllm_deepseek_ocr.documents.storage.results import ResultFolder, stored_pages
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.recheck import (
    Rechecked,
    as_it_was_read,
    needs_recheck,
    recheck,
)
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError


async def recheck_folder(run: RunContext, plan: DocumentPlan, folder: ResultFolder) -> bool:
    """Check the pages that need it, and say whether there were any."""
    numbers = await asyncio.to_thread(_prepare, folder)
    if not numbers:
        return False
    waiting = iter(numbers)

    async def work() -> None:
        for number in waiting:
            [stored] = await asyncio.to_thread(list, stored_pages(folder.files, [number]))
            try:
                done = await recheck(_config(run, plan, folder, stored), plan.source, stored)
            except WorkerError as error:
                problem = f"Page {number} could not be checked again, and may hold hidden text."
                run.tracker.output_failed(plan.entry, f"{problem} {error}")
            else:
                await asyncio.to_thread(_save, folder, stored, done)
                run.tracker.report.rechecked += 1

    name = plan.entry.source
    run.tracker.progress.show(f"{name}: checking {len(numbers)} stored page(s) again.")
    async with run.at_hand(plan.source), asyncio.TaskGroup() as tasks:
        for _ in range(run.config.workers.count):
            tasks.create_task(work())
    return True


def _prepare(folder: ResultFolder) -> list[int]:
    """Discard what an earlier release derived, and list the pages to be checked again."""
    if not folder.is_of_this_checker:
        Cache.clear(folder.files)
        folder.note_checker()
    numbers = [page.number for page in folder.of_earlier_checkers() if needs_recheck(page)]
    if numbers and not folder.knows_written:
        folder.note_written([REVIEW.file, *unedited_files(folder.files)])
    return numbers


def _config(
    run: RunContext, plan: DocumentPlan, folder: ResultFolder, stored: PageResult
) -> PipelineConfig:
    """Give the settings that a page was read with, which `--redo` lets differ from the run's."""
    config = run.config
    if folder.checking != config.checking_key:
        repairs = any(finding.repaired for finding in stored.findings)
        config = replace(
            config, options=replace(config.options, check=folder.checking != "none", repair=repairs)
        )
    return as_it_was_read(config, stored) if stored.model or folder.key != plan.key else config


def _save(folder: ResultFolder, stored: PageResult, done: Rechecked) -> None:
    page = with_markdown(done.output.result)
    note_replacements(folder.files, page.number, replacements(stored, page, done.shown))
    folder.save_rechecked(page, done.output.figures)
