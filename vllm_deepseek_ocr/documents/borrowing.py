"""Taking pages and corrections from a result folder that holds a reading of the same content.

The lender is opened as a `Rehearsal`. It is therefore migrated and checked again in memory only,
and stays as it is.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.documents.corrections.saves import (
    SUM,
    foreseen_corrections,
    saved_files,
    take_corrections,
)
from vllm_deepseek_ocr.documents.folder import ResultFolder, open_folder
from vllm_deepseek_ocr.documents.plan import FolderOutcome, Plan
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.pages import DAMAGED, StoredPages, stored_numbers
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal
from vllm_deepseek_ocr.documents.storage.versions import write_together
from vllm_deepseek_ocr.reading.pipeline.recheck import needs_recheck


async def missing_pages(folder: ResultFolder) -> list[int]:
    """List the planned pages that another reading with the plan's settings could supply."""
    stored, plan = folder.stored, folder.plan
    if (stored.key, stored.checking) != (plan.key, plan.checking):
        return []
    return await replace(folder, plan=replace(plan, is_redone=lambda page: False)).unread()


async def borrow(folder: ResultFolder, files: Directory, numbers: Sequence[int]) -> list[int]:
    """Copy those of these pages that are finished in `files`, and list what was copied."""
    try:
        lender = await _lender(files, folder.plan, folder.outcome.source)
    except (*DAMAGED, FolderConflictError):
        return []
    return await asyncio.to_thread(_copy, lender, folder, numbers)


async def _lender(files: Directory, plan: Plan, name: str) -> StoredPages:
    """Bring a view of a folder up to date, as a run on it would."""
    plan = replace(plan, is_redo=False, numbers=range(1, plan.source.page_count + 1))
    async with open_folder(Rehearsal.of(files), plan, FolderOutcome(name)) as view:
        if not plan.is_dry:
            await view.recheck()
        await asyncio.to_thread(take_corrections, view.files, view.stored.versions, lambda _: None)
        return view.stored


def _copy(lender: StoredPages, folder: ResultFolder, numbers: Sequence[int]) -> list[int]:
    # A page that could not be checked again may hold hidden text.
    spoiled = filter(needs_recheck, () if folder.plan.is_dry else lender.from_older_checkers())
    lent = set(stored_numbers(lender.files)) - {page.number for page in spoiled}
    is_checked = foreseen_corrections(lender.files, lender.versions).has_checked
    wanted = [n for n in numbers if n in lent and lender.finished_page(n, is_checked)]
    if wanted and _copy_corrections(lender, folder):
        # Corrections need their pages. Those not asked for go first, in case the run is killed.
        others = sorted(lent.difference(folder.plan.numbers))
        wanted = [n for n in others if not folder.stored.finished_page(n)] + wanted
    return [number for number in wanted if folder.stored.copy_page(lender, number)]


def _copy_corrections(lender: StoredPages, folder: ResultFolder) -> bool:
    """Give the lender's corrections to a folder that is new to this content and has none.

    Return whether both now have corrections.
    """
    files, names = folder.files, saved_files(lender.files)
    if not names:
        return False
    is_new = folder.stored.manifest.sha256 != folder.plan.source.sha256 or not stored_numbers(files)
    if is_new and not saved_files(files) and not files.exists(SUM):
        names += [SUM] * lender.files.exists(SUM)
        write_together(files, {name: lender.files.read(name) for name in names})
    elif is_new and not all(files.digest(name) == lender.files.digest(name) for name in names):
        note = f"It has corrections of its own, so those in {lender.files.location} are not taken."
        folder.outcome.notes.append(note)
    return bool(saved_files(files))
