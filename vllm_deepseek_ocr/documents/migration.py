"""Migrating a result folder of release 6c07342 or bb794c8, so that other code knows one form.

Every step can be repeated, and the manifest gets its `folder_version` last. A migration that is
killed therefore simply runs again.
"""

import asyncio
import json
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

from vllm_deepseek_ocr.core.schema import (
    Link,
    PageResult,
    from_json,
    page_to_json,
    was_left_unanswered,
    with_ids,
)
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.corrections import ledger, saves
from vllm_deepseek_ocr.documents.formats.catalog import REVIEW
from vllm_deepseek_ocr.documents.formats.result_files import page_section, stored_info
from vllm_deepseek_ocr.documents.plan import Plan
from vllm_deepseek_ocr.documents.storage import pages
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import (
    CACHE,
    CHECKER,
    JSON,
    MANIFEST,
    MARKDOWN,
    STATE,
    Manifest,
    Record,
    encoded_record,
    read_record,
)
from vllm_deepseek_ocr.documents.storage.versions import Part, Versions, page_path
from vllm_deepseek_ocr.reading.pipeline.recheck import needs_recheck
from vllm_deepseek_ocr.reading.rendering.rendering import turned_links
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source, combined_digest
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

FOLDER_VERSION = 2  # A folder with a lower one, or none, is migrated when it is opened.
_OLD_SUM = f"{STATE}/{ledger.CORRECTIONS}"
_OLD_CHECKER = 1


async def open_manifest(files: Directory, plan: Plan) -> Manifest:
    """Return a locked folder's manifest, after creating it or migrating the folder if need be."""
    record = await asyncio.to_thread(read_record, files, MANIFEST)
    if record.get("folder_version", 0) >= FOLDER_VERSION and record.get("checker", 0) >= CHECKER:
        return Manifest.from_record(files, record)
    numbers = await asyncio.to_thread(pages.stored_numbers, files)
    manifest = await asyncio.to_thread(_completed_manifest, files, record, numbers, plan)
    if numbers:
        await _migrate_pages(manifest, numbers, plan)
        await asyncio.to_thread(_list_parts, manifest, numbers, plan)
    await asyncio.to_thread(_migrate_corrections, manifest)
    manifest.folder_version, manifest.checker = FOLDER_VERSION, CHECKER
    await asyncio.to_thread(manifest.save)
    return manifest


def _completed_manifest(
    files: Directory, record: Record, numbers: list[int], plan: Plan
) -> Manifest:
    """Add what an old manifest lacks. That of 6c07342 has only `path` and `made_from`."""
    path = record.get("path", plan.owner)
    sha256 = record.get("sha256") or (numbers and _input_digest(files, path)) or plan.source.sha256
    manifest = Manifest.from_record(files, record | {"path": path, "sha256": sha256})
    if not numbers:
        return manifest
    pages.refuse_another_file(manifest, plan)
    keys = (read_record(files, page_path(number)).get("key") for number in numbers)
    manifest.key = manifest.key or next(filter(None, keys), None)
    if record.get("checker", 0) < CHECKER:  # What was derived before may hold hidden text.
        files.delete_folder(CACHE)
        manifest.derived = {}
        # Without digests our own files would count as edited, and be copied to `earlier/`.
        if not manifest.written and any(_awaits_recheck(files, number) for number in numbers):
            manifest.written = manifest.digests([REVIEW.file, *_unedited_files(files)])
    if files.exists(REVIEW.file) and "derived" not in record:
        # With options that no run has, 6c07342's page stays until a change or --review.
        manifest.derived[REVIEW.file] = manifest.options[REVIEW.file] = "6c07342"
    elif files.exists(REVIEW.file):
        manifest.options.setdefault(REVIEW.file, "")
    manifest.save()  # Once the pages have changed, the unedited files cannot be recognised.
    return manifest


def _input_digest(files: Directory, path: str) -> str | None:
    """Return the input's SHA-256, for an old folder that did not record it."""
    return info.sha256 if (info := stored_info(files)) else Directory(Path()).digest(path)


def _awaits_recheck(files: Directory, number: int) -> bool:
    record = read_record(files, page_path(number))
    with suppress(*pages.DAMAGED):
        return record.get("checker", 0) < CHECKER and needs_recheck(
            from_json(PageResult, record["page"])
        )
    return False


def _unedited_files(files: Directory) -> list[str]:
    """Name those of `document.json` and `document.md` that hold just what the stored pages do."""
    with suppress(*pages.DAMAGED):
        written = from_json(list[PageResult], json.loads(files.read(JSON))["pages"])
        stored = [pages.stored_page(files, page.number) for page in written]
        markdown = "\n".join(map(page_section, stored)).encode(errors="replace")
        is_ours = files.exists(MARKDOWN) and files.read(MARKDOWN) == markdown
        return [JSON] * (written == stored) + [MARKDOWN] * is_ours
    return []


async def _migrate_pages(manifest: Manifest, numbers: list[int], plan: Plan) -> None:
    """Give each page a `checker`, and those of 6c07342 a null `checking`, ids and links too."""
    files, source = manifest.files, plan.source
    is_same_pdf = source.is_pdf and manifest.sha256 == source.sha256
    reads_links = is_same_pdf and not plan.is_dry

    async def migrate(number: int) -> None:
        old = await asyncio.to_thread(read_record, files, page_path(number))
        if "checking" in old and "checker" in old:
            return
        try:
            page = with_ids(from_json(PageResult, old["page"]))
        except pages.DAMAGED:  # It will be read again.
            return
        checker = old.get("checker", _OLD_CHECKER if needs_recheck(page) else CHECKER)
        if reads_links and "checking" not in old and page.width and not page.links:
            with suppress(WorkerError):
                page = replace(page, links=await plan.config.workers.run(_links_of, source, page))
        is_final = bool(old.get("is_final")) and not was_left_unanswered(page)
        settings = {"key": old.get("key"), "checking": old.get("checking"), "checker": checker}
        new = encoded_record({**settings, "is_final": is_final, "page": page_to_json(page)})
        await asyncio.to_thread(files.write, page_path(number), new)

    async with plan.with_input() if reads_links else nullcontext():
        await for_each(numbers, migrate, plan.config.workers.count)


def _links_of(source: Source, page: PageResult) -> tuple[Link, ...]:
    return turned_links(OPEN_SOURCE.render(source, page.number), page.rotation)


def _list_parts(manifest: Manifest, numbers: list[int], plan: Plan) -> None:
    """Record the files of a folder that is one document, going by the `file` of each page.

    Their digests are known only if some of today's files add up to the document's: those of the
    same names, or some in a row, since files may have been numbered anew.
    """
    version, today = manifest.sha256, plan.parts
    versions = Versions(manifest.files, [version], plan.source.sha256, today)
    if not today or version == versions.now or versions.parts_of(version):
        return
    if len(names := pages.stored_files(manifest.files)) != numbers[-1]:
        return
    parts = [Part(file, "", len([*own])) for file, own in groupby(names)]
    by_name = {one.file: one for one in today}
    in_a_row = (today[start : start + len(parts)] for start in range(len(today) - len(parts) + 1))
    for same in chain([[by_name.get(one.file, one) for one in parts]], in_a_row):
        if combined_digest(one.sha256 for one in same) == version:
            parts = [one._replace(file=old.file) for one, old in zip(same, parts, strict=True)]
            break
    versions.note_parts(version, parts)


def _migrate_corrections(manifest: Manifest) -> None:
    """Move bb794c8's sum of the corrections out of `.pages`, and record which entries it took."""
    files = manifest.files
    if not files.exists(_OLD_SUM):
        return
    try:
        old = ledger.read_save(content := files.read(_OLD_SUM)).corrections
    except ledger.CorrectionsError:
        files.write(saves.SUM, content)  # It is reported there as damaged.
    else:
        entries = _taken_entries(files, old)
        ever, last_time = {*map(saves.text_mark, old + entries)}, {*map(saves.mark, entries)}
        # That release did not follow a file whose pages moved, so page numbers may be older.
        unsure = [replace(one, version=manifest.sha256) if one.file else one for one in old]
        taken = saves.Taken(ever=sorted(ever), last_time=sorted(last_time))
        saves.write_sum(files, ledger.Corrections(unsure), manifest.sha256, taken)
    files.delete(_OLD_SUM)


def _taken_entries(files: Directory, old: list[ledger.Correction]) -> list[ledger.Correction]:
    """List the entries of the user's files up to the one in force, since the last used to win."""
    entries = []
    for name in saves.saved_files(files):
        with suppress(OSError, ledger.CorrectionsError):
            entries += [one for one in ledger.read_save(files.read(name)).corrections if not one.id]
    in_force = {(one.place, one.text) for one in old}
    last = {one.place: i for i, one in enumerate(entries) if (one.place, one.text) in in_force}
    return [one for i, one in enumerate(entries) if i <= last.get(one.place, -1)]
