"""A document's result folder. Open it, `resume`, `save` each page that is read, and `finish`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from hashlib import sha256
from io import BytesIO
from typing import BinaryIO
from zipfile import ZipFile

from vllm_deepseek_ocr.core.errors import StoreError
from vllm_deepseek_ocr.core.schema import (
    FIGURES,
    DocumentInfo,
    PageResult,
    WordBox,
    digest,
    encoded,
)
from vllm_deepseek_ocr.core.tasks import for_each, in_thread
from vllm_deepseek_ocr.documents.corrections.ledger import CORRECTIONS, Save
from vllm_deepseek_ocr.documents.corrections.merging import note_replacements, replacements
from vllm_deepseek_ocr.documents.corrections.saves import (
    foreseen_corrections,
    recorded_corrections,
    refuse_another_documents,
    take_corrections,
)
from vllm_deepseek_ocr.documents.extracted import EXTRACTED, update_fields
from vllm_deepseek_ocr.documents.formats.catalog import CHUNKS, FORMATS, PDF, REVIEW, WORDS
from vllm_deepseek_ocr.documents.formats.chunks import USUAL_CHUNK
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.formats.material import Material, corrected_pages
from vllm_deepseek_ocr.documents.formats.result_files import stored_info, writing_document
from vllm_deepseek_ocr.documents.formats.searchable import hidden_text_note
from vllm_deepseek_ocr.documents.formats.writing import Format, Order
from vllm_deepseek_ocr.documents.migration import open_manifest
from vllm_deepseek_ocr.documents.plan import FolderOutcome, Plan
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import JSON, LOCK, MARKDOWN, STATE
from vllm_deepseek_ocr.documents.storage.pages import StoredPages, stored_page
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.recheck import as_it_was_read, needs_recheck, recheck
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_folder(
    files: Directory, plan: Plan, outcome: FolderOutcome
) -> AsyncIterator["ResultFolder"]:
    """Create, lock and migrate a folder. Raises FolderConflictError if the plan may not use it."""
    for name in (STATE, FIGURES):
        await asyncio.to_thread((files / name).create)
    async with in_thread(files.locked(LOCK)):
        manifest = await open_manifest(files, plan)
        stored = await asyncio.to_thread(StoredPages, manifest, plan)
        yield ResultFolder(files, stored, plan, outcome)


def read_pages(files: Directory, numbers: Iterable[int]) -> Iterator[PageResult]:
    """Yield a folder's stored pages, with the corrections that it has taken. This blocks."""
    yield from corrected_pages(files, numbers, recorded_corrections(files))


@dataclass(frozen=True)
class ResultFolder:
    """An open result folder. It never calls an engine: its caller reads the pages."""

    files: Directory
    stored: StoredPages
    plan: Plan
    outcome: FolderOutcome
    _read: set[int] = field(default_factory=set)  # The pages that have been stored anew.

    async def unread(self, on_kept: Callable[[PageResult], None] = lambda page: None) -> list[int]:
        """List the planned pages that must be read, and pass each of the others to `on_kept`."""
        unread, stored = [], self.stored
        corrections = await asyncio.to_thread(foreseen_corrections, self.files, stored.versions)
        for number in self.plan.numbers:
            page = await asyncio.to_thread(stored.finished_page, number, corrections.has_checked)
            if page and not self.plan.is_redone(page):
                on_kept(page)
            else:
                unread.append(number)
        return unread

    async def resume(self, on_kept: Callable[[PageResult], None] = lambda page: None) -> list[int]:
        """Run `recheck`, and then return what `unread` does."""
        has_changed = await self.recheck()
        unread = await self.unread(on_kept)
        if unread and has_changed and await asyncio.to_thread(self.stored.has_every_page):
            # Rewrite the outputs now. Otherwise their hidden text would remain if the engine
            # failed, or be copied to `earlier/` by --redo. Problems are reported only at the end.
            await replace(self, outcome=FolderOutcome(self.outcome.source)).finish()
        return unread

    async def recheck(self) -> bool:
        """Check again the pages that an older checker may have spoiled. Return whether any were."""
        spoiled = filter(needs_recheck, self.stored.from_older_checkers())
        if numbers := await asyncio.to_thread(list, (page.number for page in spoiled)):
            name = self.outcome.source
            self.plan.announce(f"{name}: checking {len(numbers)} stored page(s) again.")
            async with self.plan.with_input():
                await for_each(numbers, self._recheck_page, self.plan.config.workers.count)
        return bool(numbers)

    async def save(self, output: PageOutput) -> PageResult:
        """Store a page, unless its earlier reading is better. Return the page that is stored."""
        return await asyncio.to_thread(self._save, output)

    def note_read(self, numbers: Iterable[int]) -> None:
        """Record that these pages have new readings, which did not come through `save`."""
        self._read.update(numbers)

    async def correct(self, save: Save, content: bytes) -> None:
        """Put a corrections file in the folder and apply it. Raises CorrectionsError."""
        refuse_another_documents(save, self.stored.versions)
        await asyncio.to_thread(self.files.write, CORRECTIONS, content)
        await self.finish()

    async def finish(self) -> None:
        """Take any new corrections, and write the output files that are missing or stale."""
        wanted = await asyncio.to_thread(self._wanted_formats)
        async with self.plan.with_input() if wanted or self.plan.extraction else nullcontext():
            material = await asyncio.to_thread(self._material, WORDS in wanted)
            version, info = self._version(material), await asyncio.to_thread(self._info)
            if await asyncio.to_thread(self._begin, version, material.with_words):
                await self._write_document(material, info, version)
            manifest, extraction = self.stored.manifest, self.plan.extraction
            fields = await update_fields(extraction, material, manifest, self.outcome)
            if REVIEW in wanted and EXTRACTED in manifest.options:  # It shows them, if it has any.
                wanted[REVIEW] = digest(fields)
            for one, options in wanted.items():
                await self._write_format(one, Order(material, info, version, options, fields))
            await asyncio.to_thread(self._report, material)

    def _save(self, output: PageOutput) -> PageResult:
        page, plan = output.result, self.plan
        earlier = self.stored.finished_page(page.number)
        if earlier and (not output.is_final or (earlier.is_whole and not page.is_whole)):
            self.outcome.add_problem(f"Page {page.number} keeps its earlier reading. {page.reason}")
            return earlier
        if plan.source.parts:
            page = replace(page, file=plan.name_of(plan.source.file_of(page.number)))
        if self.stored.key != plan.key:
            page = replace(page, model=plan.config.engine.model)
        self.stored.save(page := with_markdown(page), output.figures, output.is_final)
        self._read.add(page.number)
        return page

    async def _recheck_page(self, number: int) -> None:
        old = await asyncio.to_thread(stored_page, self.files, number)
        try:
            done = await recheck(self._config_of(old), self.plan.source, old)
        except WorkerError as error:
            problem = f"Page {number} could not be checked again, and may hold hidden text."
            return self.outcome.add_problem(f"{problem} {error}")

        def save() -> None:
            page = with_markdown(done.output.result)
            note_replacements(self.files, number, replacements(old, page, done.shown))
            self.stored.save_rechecked(page, done.output.figures)

        await asyncio.to_thread(save)
        self.outcome.rechecked += 1

    def _config_of(self, page: PageResult) -> PipelineConfig:
        """Return the settings that a page was read with. With `--redo` they may not be ours."""
        config, stored = self.plan.config, self.stored
        if stored.checking != self.plan.checking:
            repair = any(finding.repaired for finding in page.findings)
            options = replace(config.options, check=stored.checking != "none", repair=repair)
            config = replace(config, options=options)
        return as_it_was_read(config, page) if page.model or stored.key != self.plan.key else config

    def _wanted_formats(self) -> dict[Format, str]:
        """Return the formats that the folder has or the plan asks for, each with its options."""
        plan, made = self.plan, self.stored.manifest.options
        wanted = {
            one: made[one.file]
            for one in FORMATS.values()
            if one.file in made and self.files.exists(one.file)
        }
        for one in plan.formats:
            wanted[one] = str(plan.chunk_size or USUAL_CHUNK) if one is CHUNKS else ""
        return wanted | ({WORDS: ""} if any(one.needs_words for one in wanted) else {})

    def _material(self, with_words: bool) -> Material:
        corrections = take_corrections(
            self.files, self.stored.versions, self.outcome.add_problem, self._read
        )
        numbers, workers = self.stored.numbers(), self.plan.config.workers
        return Material(self.files, self.plan.source, numbers, corrections, workers, with_words)

    def _version(self, material: Material) -> str:
        """Return a digest of all that the files are made from."""
        own = material.corrections
        corrections = [encoded(own.as_json()).decode(), *own.ids] if own.all or own.ids else []
        return digest(self.stored.key, material.numbers, *corrections)

    def _info(self) -> DocumentInfo:
        config, source = self.plan.config, self.plan.source
        read_by = config.engine.model, config.family.name, config.task.name
        info = DocumentInfo(self.outcome.source, *read_by, source.sha256, source.page_count)
        # After --redo with other settings, most pages are still those of the first reading.
        if self.stored.key != self.plan.key and (first := stored_info(self.files)):
            return replace(info, model=first.model, reader=first.reader, task=first.task)
        return info

    def _begin(self, version: str, with_words: bool) -> bool:
        """Mark the outputs as stale if they are. Return whether the document must be written."""
        if self.stored.manifest.made_from != version:
            self.stored.begin_change()
            return True
        is_there = self.files.exists(MARKDOWN) and self.files.exists(JSON)
        return not is_there or (with_words and not self.stored.manifest.is_derived(WORDS.file))

    async def _write_document(self, material: Material, info: DocumentInfo, version: str) -> None:
        async def words_of(page: PageResult) -> Sequence[WordBox] | None:
            return (await material.layout(page)).words if material.with_words else None

        async with self.plan.with_input():
            survey = await material.survey()
        async with (
            in_thread(self.stored.manifest.rewriting([MARKDOWN, JSON])),
            in_thread(writing_document(self.files, info, survey)) as add,
        ):
            async for page, words in material.each(words_of):
                add(page, words)
        await asyncio.to_thread(self.stored.remove_stale)
        if material.with_words and not material.faults:
            await asyncio.to_thread(self.stored.manifest.note_derived, WORDS.file)
        await asyncio.to_thread(self.stored.end_change, version)

    async def _write_format(self, kind: Format, order: Order) -> None:
        """Write a format's file unless it is up to date. A failure is reported, not raised."""
        manifest = self.stored.manifest
        if not kind.write or await asyncio.to_thread(self._is_up_to_date, kind, order.options):
            return
        try:
            if kind.lack:
                raise WorkerError(kind.lack)
            async with in_thread(self._replacing(kind)) as file:
                await kind.write(order, file)
        except (OSError, StoreError):
            raise
        except Exception as error:
            if not isinstance(error, WorkerError):
                logger.exception("Writing %s failed.", kind.file)
            is_there = await asyncio.to_thread(self.files.exists, kind.file)
            old = " The one in its folder is out of date." * is_there
            return self.outcome.add_problem(f"{kind.file} could not be made. {error}{old}")
        if kind is PDF:
            manifest.hidden_text = await order.material.pages_with_hidden_text()
        is_whole = not order.material.faults
        await asyncio.to_thread(manifest.note_derived, kind.file, order.options, is_whole)

    def _is_up_to_date(self, kind: Format, options: str) -> bool:
        """Whether a format needs no writing. A deleted part comes back only if it is asked for."""
        is_asked = kind.parts and kind in self.plan.formats
        if is_asked and self._written_in(kind.folder) - {kind.file, *kind.parts_in(self.files)}:
            return False
        return self.stored.manifest.is_derived(kind.file, options)

    @contextmanager
    def _replacing(self, kind: Format) -> Iterator[BinaryIO]:
        """Open the file for a format's writer, whose content then replaces the format's files."""
        if kind.parts:
            yield (archive := BytesIO())
            self._unpack(kind, ZipFile(archive))
        else:
            with (
                self.stored.manifest.rewriting([kind.file]),
                self.files.replacing(kind.file) as file,
            ):
                yield file

    def _unpack(self, kind: Format, archive: ZipFile) -> None:
        """Write a format's files that have changed, and delete those that it no longer has."""
        manifest, old = self.stored.manifest, set(kind.parts_in(self.files))
        new = {f"{kind.folder}/{name}": archive.read(name) for name in archive.namelist()}
        same = {
            name
            for name in old & new.keys()
            if manifest.written.get(name) == sha256(new[name]).hexdigest()
        }
        changed, stale = [name for name in new if name not in same], sorted(old - new.keys())
        (self.files / kind.folder).create()
        with manifest.rewriting([*changed, *stale]):
            for name in self._written_in(kind.folder) - same:
                del manifest.written[name]
            manifest.save()  # So that, after a crash, no file is taken for unchanged.
            for name in changed:
                self.files.write(name, new[name])
            for name in stale:
                self.files.delete(name)

    def _written_in(self, folder: str) -> set[str]:
        return {name for name in self.stored.manifest.written if name.startswith(f"{folder}/")}

    def _report(self, material: Material) -> None:
        outcome = self.outcome
        for number, cause in sorted(material.faults.items()):
            problem = f"Page {number} could not be rendered for the other formats."
            outcome.add_problem(f"{problem} {cause}")
        if self.stored.manifest.hidden_text and self.files.exists(PDF.file):
            outcome.notes.append(hidden_text_note(self.stored.manifest.hidden_text))
        outcome.has_review = self.files.exists(REVIEW.file)
        outcome.note_corrections(material.corrections, material.unfit())
