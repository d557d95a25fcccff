"""`extracted.json`: the fields of a result folder's document."""

import asyncio
import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, PageResult, digest, encoded
from vllm_deepseek_ocr.core.tasks import in_thread
from vllm_deepseek_ocr.documents.extraction.request import Extraction, ExtractionError
from vllm_deepseek_ocr.documents.formats.material import Material
from vllm_deepseek_ocr.documents.plan import FolderOutcome
from vllm_deepseek_ocr.documents.storage.manifest import Manifest
from vllm_deepseek_ocr.reading.rendering.sources import Source

EXTRACTED = "extracted.json"


async def update_fields(
    wanted: Extraction | None, material: Material, manifest: Manifest, outcome: FolderOutcome
) -> dict[str, Any] | None:
    """Extract the fields unless the folder has them, and return them if they are up to date.

    A failure is reported, not raised. Without `wanted`, nothing is sent anywhere.
    """
    is_there = EXTRACTED in manifest.options and await asyncio.to_thread(
        material.files.exists, EXTRACTED
    )
    if not (wanted or is_there):
        return None
    text = await asyncio.to_thread(_text_digest, material.pages(), material.source)
    made_from, _, made_by = manifest.options.get(EXTRACTED, "").partition(" ")
    if is_there and made_from == text and (wanted is None or made_by == _settings_digest(wanted)):
        written = manifest.written.get(EXTRACTED)
        if await asyncio.to_thread(material.files.digest, EXTRACTED) != written:
            outcome.notes.append(f"{EXTRACTED} has been edited. To have it made again, delete it.")
            return None
        record = dict(json.loads(await asyncio.to_thread(material.files.read, EXTRACTED)))
        return _noting_missing_pages(record, outcome)
    if wanted is None:
        outcome.notes.append(f"{EXTRACTED} is older than the text. To update it, give --extract.")
        return None
    from vllm_deepseek_ocr.documents.extraction.document import extract  # openai is slow to import.

    try:
        pages = await asyncio.to_thread(list, material.pages())
        found = await extract(wanted, pages, material.source, material.workers)
    except ExtractionError as error:
        old = " The one in its folder is out of date." * is_there
        outcome.add_problem(f"{EXTRACTED} could not be made. {error}{old}")
        return None
    record = {"format_version": FORMAT_VERSION, **vars(found)}
    whole = {page.number for page in pages if page.is_whole}
    if missing := [n for n in range(1, material.source.page_count + 1) if n not in whole]:
        record["missing_pages"] = missing
    manifest.options[EXTRACTED] = ""  # If the run is killed, the file may be the old or the new.
    await asyncio.to_thread(manifest.save)
    async with in_thread(manifest.rewriting([EXTRACTED])):
        await asyncio.to_thread(material.files.write, EXTRACTED, encoded(record, indent=1) + b"\n")
        manifest.options[EXTRACTED] = f"{text} {_settings_digest(wanted)}"
    return _noting_missing_pages(record, outcome)


def _noting_missing_pages(record: dict[str, Any], outcome: FolderOutcome) -> dict[str, Any]:
    if missing := record.get("missing_pages"):
        pages = f"{len(missing)} page(s) that were not read in full"
        outcome.notes.append(f"{EXTRACTED} lacks what is on {pages}. It lists them.")
    return record


def _text_digest(pages: Iterable[PageResult], source: Source) -> str:
    """Return a digest of all that a document's fields and their evidence depend on."""
    total = sha256(source.sha256.encode())
    for page in pages:
        blocks = [(b.id, b.type, b.boxes, b.text) for b in (*page.blocks, *page.margins)]
        total.update(encoded([page.number, page.is_whole, blocks]))
    return total.hexdigest()


def _settings_digest(wanted: Extraction) -> str:
    options = wanted.options
    return digest(vars(wanted.fields), options.extract_model or options.extract_server)
