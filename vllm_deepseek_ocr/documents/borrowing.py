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
        corrections = await asyncio.to_thread(_corrections_in, lender.files)
    except (*DAMAGED, FolderConflictError):
        return []
    return await asyncio.to_thread(_copy, lender, corrections, folder, numbers)


async def _lender(files: Directory, plan: Plan, name: str) -> StoredPages:
    """Bring a view of a folder up to date, as a run on it would."""
    plan = replace(plan, is_redo=False, numbers=range(1, plan.source.page_count + 1))
    async with open_folder(Rehearsal.of(files), plan, FolderOutcome(name)) as view:
        if not plan.is_dry:
            await view.recheck()
        await asyncio.to_thread(take_corrections, view.files, view.stored.versions, lambda _: None)
        return view.stored


def _corrections_in(files: Directory) -> dict[str, bytes]:
    """Read a folder's corrections files, oldest first, and then their sum."""
    names = saved_files(files)
    return {name: files.read(name) for name in [*names, SUM]} if names else {}


def _copy(
    lender: StoredPages, corrections: dict[str, bytes], folder: ResultFolder, numbers: Sequence[int]
) -> list[int]:
    files, stored = folder.files, folder.stored
    # A page that could not be checked again may hold hidden text.
    spoiled = filter(needs_recheck, () if folder.plan.is_dry else lender.from_older_checkers())
    lent = set(stored_numbers(lender.files)) - {page.number for page in spoiled}
    is_checked = foreseen_corrections(lender.files, lender.versions).has_checked
    wanted = [n for n in numbers if n in lent and lender.finished_page(n, is_checked)]
    if not wanted:
        return []
    if corrections:
        _offer_corrections(corrections, lender.files, folder)
    if corrections and saved_files(files):
        # Corrections need their pages. Those not asked for go first, in case the run is killed.
        # Even a failed page of our own stays, since a person may have checked it.
        others = sorted(lent.difference(folder.plan.numbers))
        wanted = [n for n in others if not stored.finished_page(n, lambda page: True)] + wanted
    had = set(stored_numbers(files))
    copied = [number for number in wanted if stored.copy_page(lender, number)]
    if not (corrections and files.digest(SUM) == lender.files.digest(SUM)):
        folder.note_read(had.intersection(copied))  # Our corrections were made on other readings.
    return copied


def _offer_corrections(contents: dict[str, bytes], lender: Directory, folder: ResultFolder) -> None:
    """Give corrections to a folder that is new to this content and has none, and say so."""
    files, notes, place = folder.files, folder.outcome.notes, lender.location
    if folder.stored.manifest.sha256 == folder.plan.source.sha256 and stored_numbers(files):
        return
    own = saved_files(files)
    if not own and not files.exists(SUM):
        write_together(files, contents)
        notes.append(f"It starts with the corrections in {place}. Delete its copies to undo them.")
    elif own and any(files.digest(name) != lender.digest(name) for name in saved_files(lender)):
        notes.append(f"It has corrections of its own, so those in {place} are not taken.")
