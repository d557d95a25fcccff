"""Bringing a document's output files up to date with its stored pages and its corrections."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from vllm_deepseek_ocr.core.errors import StoreError
from vllm_deepseek_ocr.core.schema import DocumentInfo, PageResult, WordBox, digest, encoded
from vllm_deepseek_ocr.core.tasks import in_thread
from vllm_deepseek_ocr.documents.assembly.running_headers import running_ids
from vllm_deepseek_ocr.documents.corrections.saves import take_corrections
from vllm_deepseek_ocr.documents.formats.catalog import CHUNKS, FORMATS, PDF, REVIEW, WORDS
from vllm_deepseek_ocr.documents.formats.chunks import USUAL_CHUNK
from vllm_deepseek_ocr.documents.formats.material import Material
from vllm_deepseek_ocr.documents.formats.result_files import stored_info, writing_document
from vllm_deepseek_ocr.documents.formats.searchable import hidden_text_note
from vllm_deepseek_ocr.documents.formats.writing import Format, Order, Writer
from vllm_deepseek_ocr.documents.plan import Outcome, Plan
from vllm_deepseek_ocr.documents.storage.manifest import JSON, MARKDOWN
from vllm_deepseek_ocr.documents.storage.pages import StoredPages
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)


class Outputs:
    """The output files of one open folder."""

    def __init__(self, stored: StoredPages, plan: Plan, outcome: Outcome) -> None:
        self._stored, self._plan, self._outcome = stored, plan, outcome
        self._files, self._manifest = stored.files, stored.manifest

    async def update(self) -> None:
        """Write the files that are missing or stale, including formats that were made before."""
        wanted = await asyncio.to_thread(self._wanted_formats)
        async with self._plan.with_input() if wanted else nullcontext():
            material = await asyncio.to_thread(self._material, WORDS in wanted)
            version, info = self._version(material), await asyncio.to_thread(self._info)
            if await asyncio.to_thread(self._begin, version, material.with_words):
                await self._write_document(material, info, version)
            for one, options in wanted.items():
                is_done = await asyncio.to_thread(self._manifest.is_derived, one.file, options)
                if one.write and not is_done:
                    await self._write_format(
                        one, one.write, Order(material, info, version, options)
                    )
            await asyncio.to_thread(self._report, material)

    def _wanted_formats(self) -> dict[Format, str]:
        """Return the formats that the folder has or the plan asks for, each with its options."""
        plan, made = self._plan, self._manifest.options
        wanted = {
            one: made[one.file]
            for one in FORMATS.values()
            if one.file in made and self._files.exists(one.file)
        }
        for one in plan.formats:
            wanted[one] = str(plan.chunk_size or USUAL_CHUNK) if one is CHUNKS else ""
        return wanted | ({WORDS: ""} if any(one.needs_words for one in wanted) else {})

    def _material(self, with_words: bool) -> Material:
        corrections = take_corrections(
            self._files, self._stored.versions, self._outcome.add_problem
        )
        numbers, workers = self._stored.numbers(), self._plan.config.workers
        return Material(self._files, self._plan.source, numbers, corrections, workers, with_words)

    def _version(self, material: Material) -> str:
        """Return a digest of all that the files are made from."""
        own = material.corrections
        corrections = [encoded(own.as_json()).decode(), *own.ids] if own.all or own.ids else []
        return digest(self._stored.key, material.numbers, *corrections)

    def _info(self) -> DocumentInfo:
        config, source = self._plan.config, self._plan.source
        read_by = config.engine.model, config.family.name, config.task.name
        info = DocumentInfo(self._outcome.source, *read_by, source.sha256, source.page_count)
        # After --redo with other settings, most pages are still those of the first reading.
        if self._stored.key != self._plan.key and (first := stored_info(self._files)):
            return replace(info, model=first.model, reader=first.reader, task=first.task)
        return info

    def _begin(self, version: str, with_words: bool) -> bool:
        """Mark the outputs as stale if they are. Return whether the document must be written."""
        if self._manifest.made_from != version:
            self._stored.begin_change()
            return True
        is_there = self._files.exists(MARKDOWN) and self._files.exists(JSON)
        return not is_there or (with_words and not self._manifest.is_derived(WORDS.file))

    async def _write_document(self, material: Material, info: DocumentInfo, version: str) -> None:
        async def words_of(page: PageResult) -> Sequence[WordBox] | None:
            return (await material.layout(page)).words if material.with_words else None

        running = await asyncio.to_thread(running_ids, material.pages())
        async with (
            in_thread(self._manifest.rewriting([MARKDOWN, JSON])),
            in_thread(writing_document(self._files, info)) as add,
        ):
            async for page, words in material.each(words_of):
                add(page, running[page.number], words)
        await asyncio.to_thread(self._stored.remove_stale)
        if material.with_words and not material.faults:
            await asyncio.to_thread(self._manifest.note_derived, WORDS.file)
        await asyncio.to_thread(self._stored.end_change, version)

    async def _write_format(self, kind: Format, write: Writer, order: Order) -> None:
        """Write one format's file. If that fails it is reported, and the others are still made."""
        try:
            if kind.lack:
                raise WorkerError(kind.lack)
            async with (
                in_thread(self._manifest.rewriting([kind.file])),
                in_thread(self._files.replacing(kind.file)) as file,
            ):
                await write(order, file)
        except (OSError, StoreError):
            raise
        except Exception as error:
            if not isinstance(error, WorkerError):
                logger.exception("Writing %s failed.", kind.file)
            is_there = await asyncio.to_thread(self._files.exists, kind.file)
            old = " The one in its folder is out of date." * is_there
            return self._outcome.add_problem(f"{kind.file} could not be made. {error}{old}")
        if kind is PDF:
            self._manifest.hidden_text = await order.material.pages_with_hidden_text()
        is_whole = not order.material.faults
        await asyncio.to_thread(self._manifest.note_derived, kind.file, order.options, is_whole)

    def _report(self, material: Material) -> None:
        outcome = self._outcome
        for number, cause in sorted(material.faults.items()):
            problem = f"Page {number} could not be rendered for the other formats."
            outcome.add_problem(f"{problem} {cause}")
        if self._manifest.hidden_text and self._files.exists(PDF.file):
            outcome.notes.append(hidden_text_note(self._manifest.hidden_text))
        outcome.has_review = self._files.exists(REVIEW.file)
        outcome.note_corrections(material.corrections, material.unfit())
