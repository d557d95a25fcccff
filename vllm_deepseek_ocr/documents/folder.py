"""A document's result folder. Open it, `resume`, `save` each page that is read, and `finish`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.core.schema import FIGURES, PageResult
from vllm_deepseek_ocr.core.tasks import for_each, in_thread
from vllm_deepseek_ocr.documents.corrections.ledger import CORRECTIONS, Save
from vllm_deepseek_ocr.documents.corrections.merging import note_replacements, replacements
from vllm_deepseek_ocr.documents.corrections.saves import (
    recorded_corrections,
    refuse_another_documents,
)
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.formats.material import corrected_pages
from vllm_deepseek_ocr.documents.migration import open_manifest
from vllm_deepseek_ocr.documents.outputs import Outputs
from vllm_deepseek_ocr.documents.plan import Outcome, Plan
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import LOCK, STATE
from vllm_deepseek_ocr.documents.storage.pages import StoredPages, stored_page
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.recheck import as_it_was_read, needs_recheck, recheck
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError


@asynccontextmanager
async def open_folder(
    files: Directory, plan: Plan, outcome: Outcome
) -> AsyncIterator["ResultFolder"]:
    """Create, lock and migrate a folder. Raises FolderConflictError if the plan may not use it."""
    for name in (STATE, FIGURES):
        await asyncio.to_thread((files / name).create)
    async with in_thread(files.locked(LOCK)):
        manifest = await open_manifest(files, plan)
        yield ResultFolder(await asyncio.to_thread(StoredPages, manifest, plan), plan, outcome)


def read_pages(files: Directory, numbers: Iterable[int]) -> Iterator[PageResult]:
    """Yield a folder's stored pages, with the corrections that it has taken. This blocks."""
    yield from corrected_pages(files, numbers, recorded_corrections(files))


@dataclass(frozen=True)
class ResultFolder:
    """An open result folder. It never calls an engine: its caller reads the pages."""

    stored: StoredPages
    plan: Plan
    outcome: Outcome

    async def unread(self, on_kept: Callable[[PageResult], None] = lambda page: None) -> list[int]:
        """List the planned pages that must be read, and pass each of the others to `on_kept`."""
        unread = []
        for number in self.plan.numbers:
            page = await asyncio.to_thread(self.stored.finished_page, number)
            if page and not self.plan.is_redone(page):
                on_kept(page)
            else:
                unread.append(number)
        return unread

    async def resume(
        self,
        on_kept: Callable[[PageResult], None] = lambda page: None,
        announce: Callable[[str], None] = lambda line: None,
    ) -> list[int]:
        """Run `recheck`, and then return what `unread` does."""
        has_changed = await self.recheck(announce)
        unread = await self.unread(on_kept)
        if unread and has_changed and await asyncio.to_thread(self.stored.has_every_page):
            # Rewrite the outputs now. Otherwise their hidden text would remain if the engine
            # failed, or be copied to `earlier/` by --redo. Only `finish` reports the problems.
            await Outputs(self.stored, self.plan, Outcome(self.outcome.source)).update()
        return unread

    async def recheck(self, announce: Callable[[str], None] = lambda line: None) -> bool:
        """Check again the pages that an older checker may have spoiled. Return whether any were."""
        outdated = (
            page.number for page in self.stored.from_older_checkers() if needs_recheck(page)
        )
        if numbers := await asyncio.to_thread(list, outdated):
            announce(f"{self.outcome.source}: checking {len(numbers)} stored page(s) again.")
            async with self.plan.with_input():
                await for_each(numbers, self._recheck_page, self.plan.config.workers.count)
        return bool(numbers)

    async def save(self, output: PageOutput) -> PageResult:
        """Store a page, unless its earlier reading is better. Return the page that is stored."""
        return await asyncio.to_thread(self._save, output)

    async def correct(self, save: Save, content: bytes) -> None:
        """Put a corrections file in the folder and apply it. Raises CorrectionsError."""
        refuse_another_documents(save, self.stored.versions)
        await asyncio.to_thread(self.stored.files.write, CORRECTIONS, content)
        await self.finish()

    async def finish(self) -> None:
        """Take any new corrections, and bring the output files up to date."""
        await Outputs(self.stored, self.plan, self.outcome).update()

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
        return page

    async def _recheck_page(self, number: int) -> None:
        files = self.stored.files
        old = await asyncio.to_thread(stored_page, files, number)
        try:
            done = await recheck(self._config_of(old), self.plan.source, old)
        except WorkerError as error:
            problem = f"Page {number} could not be checked again, and may hold hidden text."
            return self.outcome.add_problem(f"{problem} {error}")

        def save() -> None:
            page = with_markdown(done.output.result)
            note_replacements(files, number, replacements(old, page, done.shown))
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
