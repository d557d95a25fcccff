"""Bringing a document's files up to date with its stored pages and its corrections."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.assembly.corrections import CorrectionsError
from vllm_deepseek_ocr.assembly.running_headers import running_ids
from vllm_deepseek_ocr.batch.corrections import recorded_corrections, take_corrections
from vllm_deepseek_ocr.batch.formats import WRITERS, Order
from vllm_deepseek_ocr.batch.material import Material
from vllm_deepseek_ocr.batch.planning import DocumentPlan, RunContext
from vllm_deepseek_ocr.batch.settings import USUAL_CHUNK, digest
from vllm_deepseek_ocr.errors import StoreError
from vllm_deepseek_ocr.formats.catalog import CHUNKS, FORMATS, PDF, REVIEW, WORDS, Format
from vllm_deepseek_ocr.formats.document import JSON, MARKDOWN, stored_info, writing_document
from vllm_deepseek_ocr.formats.searchable.hidden import hidden_text_note
from vllm_deepseek_ocr.pages.workers import WorkerError
from vllm_deepseek_ocr.schema.layout import WordBox
from vllm_deepseek_ocr.schema.results import DocumentInfo, PageResult
from vllm_deepseek_ocr.storage.results import ResultFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    run: RunContext
    plan: DocumentPlan
    folder: ResultFolder

    async def derive(self) -> None:
        """Files that an earlier run asked for are kept up to date too."""
        wanted = self._wanted()
        async with self.run.at_hand(self.plan.source) if wanted else nullcontext():
            await self._derive(wanted)

    async def _derive(self, wanted: dict[Format, str]) -> None:
        folder, files, entry = self.folder, self.folder.files, self.plan.entry
        material = await asyncio.to_thread(self._material, WORDS in wanted)
        corrections = material.corrections.as_json().decode() if material.corrections.all else None
        version = digest(folder.key, material.numbers, *filter(None, [corrections]))
        info = await asyncio.to_thread(self._info)
        if not folder.is_made_from(version):
            await asyncio.to_thread(folder.begin_change)
        is_there = folder.is_made_from(version) and files.exists(MARKDOWN) and files.exists(JSON)
        if not is_there or (WORDS in wanted and not folder.is_derived(WORDS.file)):
            await self._write_document(material, info, version)
        for one, options in wanted.items():
            is_asked = one in self.run.settings.formats
            is_due = not folder.is_derived(one.file, options) and (is_asked or folder.knows_derived)
            if one in WRITERS and is_due:
                await self._write(one, Order(material, info, version, options))
        for number, cause in sorted(material.faults.items()):
            self._report(f"Page {number} could not be rendered for the other formats. {cause}")
        if files.exists(PDF.file) and (hidden := folder.pages_with_hidden_text):
            entry.notes.append(hidden_text_note(hidden))
        entry.has_review = files.exists(REVIEW.file)
        total = sum(map(len, material.corrections.by_page.values()))
        self.run.tracker.corrected(entry, total, await asyncio.to_thread(material.unfit))

    def _wanted(self) -> dict[Format, str]:
        """With their options."""
        settings, earlier = self.run.settings, self.folder.ever_derived()
        earlier.setdefault(REVIEW.file, "")  # The first release did not note it.
        wanted = {
            one: earlier[one.file]
            for one in FORMATS.values()
            if one.file in earlier and self.folder.files.exists(one.file)
        }
        wanted |= {
            one: str(settings.chunk_size or USUAL_CHUNK) if one is CHUNKS else ""
            for one in settings.formats
        }
        return wanted | ({WORDS: ""} if PDF in wanted else {})

    def _material(self, with_words: bool) -> Material:
        files = self.folder.files
        try:
            corrections = take_corrections(files)
        except CorrectionsError as error:
            self._report(f"{error} Only the corrections of earlier runs are applied.")
            corrections = recorded_corrections(files)
        numbers, workers = self.folder.numbers(), self.run.config.workers
        return Material(files, self.plan.source, numbers, corrections, workers, with_words)

    def _info(self) -> DocumentInfo:
        config, source = self.run.config, self.plan.source
        info = DocumentInfo(
            source=self.plan.entry.source,
            model=config.engine.model,
            reader=config.reader.name,
            task=config.task.name,
            sha256=source.sha256,
            page_count=source.page_count,
        )
        # After --redo with other settings, most pages are still those of the first reading.
        if self.folder.key != self.plan.key and (first := stored_info(self.folder.files)):
            return replace(info, model=first.model, reader=first.reader, task=first.task)
        return info

    async def _write_document(self, material: Material, info: DocumentInfo, version: str) -> None:
        async def words_of(page: PageResult) -> Sequence[WordBox] | None:
            return (await material.layout(page)).words if material.with_words else None

        folder = self.folder
        running = await asyncio.to_thread(running_ids, material.pages())
        with folder.rewriting([MARKDOWN, JSON]), writing_document(folder.files, info) as add:
            async for page, words in material.each(words_of):
                add(page, running[page.number], words)
        await asyncio.to_thread(folder.remove_stale)
        if material.with_words and not material.faults:
            folder.note_derived(WORDS.file)
        folder.note_made_from(version)

    async def _write(self, kind: Format, order: Order) -> None:
        """A format that fails is reported, and stops no other."""
        folder = self.folder
        try:
            if kind.lack:
                raise WorkerError(kind.lack)
            with folder.rewriting([kind.file]), folder.files.replacing(kind.file) as file:
                await WRITERS[kind](order, file)
        except (OSError, StoreError):
            raise
        except Exception as error:
            if not isinstance(error, WorkerError):
                logger.exception("Writing %s failed.", kind.file)
            old = " The one in its folder is out of date." * folder.files.exists(kind.file)
            return self._report(f"{kind.file} could not be made. {error}{old}")
        if kind is PDF:
            folder.note_hidden_text(await order.material.pages_with_hidden_text())
        folder.note_derived(kind.file, order.options, is_whole=not order.material.faults)

    def _report(self, problem: str) -> None:
        self.run.tracker.output_failed(self.plan.entry, problem)
