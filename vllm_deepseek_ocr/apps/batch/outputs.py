"""Bringing a document's files up to date with its stored pages and its corrections."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.apps.batch.planning import DocumentPlan, RunContext
from vllm_deepseek_ocr.apps.batch.settings import USUAL_CHUNK
from vllm_deepseek_ocr.core.errors import StoreError
from vllm_deepseek_ocr.core.schema import DocumentInfo, PageResult, WordBox, digest, encoded
from vllm_deepseek_ocr.documents.assembly.running_headers import running_ids
from vllm_deepseek_ocr.documents.corrections.saves import take_corrections
from vllm_deepseek_ocr.documents.formats.catalog import CHUNKS, FORMATS, PDF, REVIEW, WORDS, Format
from vllm_deepseek_ocr.documents.formats.material import Material
from vllm_deepseek_ocr.documents.formats.result_files import (
    JSON,
    MARKDOWN,
    stored_info,
    writing_document,
)
from vllm_deepseek_ocr.documents.formats.searchable import hidden_text_note
from vllm_deepseek_ocr.documents.formats.writing import Order
from vllm_deepseek_ocr.documents.storage.directory import in_thread
from vllm_deepseek_ocr.documents.storage.results import ResultFolder
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    run: RunContext
    plan: DocumentPlan
    folder: ResultFolder

    async def derive(self) -> None:
        """Files that an earlier run asked for are kept up to date too."""
        wanted = await asyncio.to_thread(self._wanted)
        async with self.run.at_hand(self.plan.source) if wanted else nullcontext():
            await self._derive(wanted)

    async def _derive(self, wanted: dict[Format, str]) -> None:
        material = await asyncio.to_thread(self._material, WORDS in wanted)
        version, info = self._version(material), await asyncio.to_thread(self._info)
        if await asyncio.to_thread(self._begin, version, WORDS in wanted):
            await self._write_document(material, info, version)
        for one, options in await asyncio.to_thread(self._due, wanted):
            await self._write(one, Order(material, info, version, options))
        await asyncio.to_thread(self._tell_of, material)

    def _version(self, material: Material) -> str:
        """Give the digest of all that the files are made from."""
        own = material.corrections
        corrections = [encoded(own.as_json()).decode(), *own.ids] if own.all or own.ids else []
        return digest(self.folder.key, material.numbers, *corrections)

    def _begin(self, version: str, with_words: bool) -> bool:
        """Mark the files as out of date if they are, and say whether to write the document."""
        folder = self.folder
        if not folder.is_made_from(version):
            folder.begin_change()
            return True
        is_there = folder.files.exists(MARKDOWN) and folder.files.exists(JSON)
        return not is_there or (with_words and not folder.is_derived(WORDS.file))

    def _due(self, wanted: dict[Format, str]) -> list[tuple[Format, str]]:
        folder, asked = self.folder, self.run.settings.formats
        return [
            (one, options)
            for one, options in wanted.items()
            if one.write and not folder.is_derived(one.file, options)
            if one in asked or folder.knows_derived
        ]

    def _tell_of(self, material: Material) -> None:
        files, entry = self.folder.files, self.plan.entry
        for number, cause in sorted(material.faults.items()):
            self._report(f"Page {number} could not be rendered for the other formats. {cause}")
        if files.exists(PDF.file) and (hidden := self.folder.pages_with_hidden_text):
            entry.notes.append(hidden_text_note(hidden))
        entry.has_review = files.exists(REVIEW.file)
        self.run.tracker.corrected(entry, material.corrections, material.unfit())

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
        return wanted | ({WORDS: ""} if any(one.needs_words for one in wanted) else {})

    def _material(self, with_words: bool) -> Material:
        files = self.folder.files
        corrections = take_corrections(files, self.folder.versions, self._report)
        numbers, workers = self.folder.numbers(), self.run.config.workers
        return Material(files, self.plan.source, numbers, corrections, workers, with_words)

    def _info(self) -> DocumentInfo:
        config, source = self.run.config, self.plan.source
        info = DocumentInfo(
            source=self.plan.entry.source,
            model=config.engine.model,
            reader=config.family.name,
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
        async with (
            in_thread(folder.rewriting([MARKDOWN, JSON])),
            in_thread(writing_document(folder.files, info)) as add,
        ):
            async for page, words in material.each(words_of):
                add(page, running[page.number], words)
        await asyncio.to_thread(folder.remove_stale)
        if material.with_words and not material.faults:
            await asyncio.to_thread(folder.note_derived, WORDS.file)
        await asyncio.to_thread(folder.note_made_from, version)

    async def _write(self, kind: Format, order: Order) -> None:
        """A format that fails is reported, and stops no other."""
        folder = self.folder
        try:
            if kind.lack:
                raise WorkerError(kind.lack)
            async with (
                in_thread(folder.rewriting([kind.file])),
                in_thread(folder.files.replacing(kind.file)) as file,
            ):
                assert kind.write
                await kind.write(order, file)
        except (OSError, StoreError):
            raise
        except Exception as error:
            if not isinstance(error, WorkerError):
                logger.exception("Writing %s failed.", kind.file)
            is_there = await asyncio.to_thread(folder.files.exists, kind.file)
            old = " The one in its folder is out of date." * is_there
            return self._report(f"{kind.file} could not be made. {error}{old}")
        if kind is PDF:
            hidden = await order.material.pages_with_hidden_text()
            await asyncio.to_thread(folder.note_hidden_text, hidden)
        is_whole = not order.material.faults
        await asyncio.to_thread(folder.note_derived, kind.file, order.options, is_whole)

    def _report(self, problem: str) -> None:
        self.run.tracker.output_failed(self.plan.entry, problem)
