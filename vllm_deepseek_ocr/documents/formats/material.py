"""What a document's files are made from: its stored pages, its corrections and its input."""

import asyncio
import json
import pickle
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from vllm_deepseek_ocr.core.schema import (
    Outline,
    PageLayout,
    PageResult,
    WordBox,
    digest,
    encoded,
    layout_from_json,
)
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.assembly.survey import FIRST_PAGES, Survey, survey
from vllm_deepseek_ocr.documents.assembly.whole import Assembled, assemble_pages
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections
from vllm_deepseek_ocr.documents.formats import measuring
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.formats.searchable.own_text import OwnText, judge_own_text
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import CACHE
from vllm_deepseek_ocr.documents.storage.pages import stored_page
from vllm_deepseek_ocr.reading.rendering import rendering
from vllm_deepseek_ocr.reading.rendering.sources import Source, read_outline
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

R = TypeVar("R")
_Make = Callable[[Source], Awaitable[bytes]]

_CACHE_VERSION = 5  # Raise it when measuring or previews change.
_AHEAD = 3  # Pages for each worker, so that a slow page leaves no other worker idle.


def corrected_pages(
    files: Directory, numbers: Iterable[int], corrections: Corrections
) -> Iterator[PageResult]:
    for number in numbers:
        corrected, _ = corrections.applied(page := stored_page(files, number))
        yield page if corrected == page else with_markdown(corrected)


@dataclass
class Material:
    """A document's corrected pages, and what the workers measure or draw for its formats."""

    files: Directory
    source: Source
    numbers: Sequence[int]
    corrections: Corrections
    workers: WorkerPool
    with_words: bool = False
    faults: dict[int, str] = field(default_factory=dict)  # Why pages could not be rendered.
    _stated: Outline | None = None
    _whole: asyncio.Future[Assembled] | None = None
    _hidden_letters: dict[int, int] = field(default_factory=dict)  # Of the pages judged so far.

    def pages(self) -> Iterator[PageResult]:
        return corrected_pages(self.files, self.numbers, self.corrections)

    def unfit(self) -> list[Correction]:
        """List the corrections that fit no block, including those for a missing page."""
        by_page, numbers = self.corrections.by_page, set(self.numbers)
        unfit = [one for number, own in by_page.items() if number not in numbers for one in own]
        for number in sorted(numbers & by_page.keys()):
            unfit += self.corrections.applied(stored_page(self.files, number))[1]
        return unfit

    async def each(
        self, work: Callable[[PageResult], Awaitable[R]]
    ) -> AsyncIterator[tuple[PageResult, R]]:
        """Yield each page in order with the result of `work`, which runs a few pages ahead."""
        ahead: deque[tuple[PageResult, asyncio.Future[R]]] = deque()
        pages = self.pages()
        try:
            while page := await asyncio.to_thread(next, pages, None):
                ahead.append((page, asyncio.ensure_future(work(page))))
                if len(ahead) > _AHEAD * self.workers.count:
                    yield ahead[0][0], await ahead.popleft()[1]
            while ahead:
                yield ahead[0][0], await ahead.popleft()[1]
        finally:
            for _, task in ahead:
                task.cancel()

    async def survey(self) -> Survey:
        return await asyncio.to_thread(survey, self.pages(), await self._outline())

    async def whole(self) -> Assembled:
        """Have a worker assemble the pages. That is tried once, however many formats need it."""
        self._whole = self._whole or asyncio.ensure_future(self._assembled())
        return await self._whole

    async def _assembled(self) -> Assembled:
        async def lines_of(page: PageResult) -> PageLayout:
            return layout_from_json(await self._measured(page) | {"words": ()})

        rotations: dict[int, int] = {}
        printed = partial(rendering.printed_words, self.source, rotations)
        with tempfile.NamedTemporaryFile() as file:
            async for page, lines in self.each(lines_of):
                pickle.dump((page, lines), file)
                rotations[page.number] = page.rotation
            file.flush()
            workers = self.workers.for_whole_document(len(self.numbers))
            return await workers.run(
                assemble_pages, Path(file.name), await self._outline(), printed
            )

    async def layout(self, page: PageResult) -> PageLayout:
        return layout_from_json(await self._measured(page))

    async def _measured(self, page: PageResult) -> dict[str, Any]:
        async def measure(file: Source) -> bytes:
            layout = await self.workers.run(measuring.measure, file, page, self.with_words)
            return encoded(vars(layout))

        blocks = [(one.id, one.type, one.boxes, one.text) for one in page.blocks]
        content = blocks and await self._cached("layout", page, [blocks, self.with_words], measure)
        return json.loads(content) if content else vars(PageLayout())

    async def preview(self, page: PageResult) -> bytes:
        def render(file: Source) -> Awaitable[bytes]:
            return self.workers.run(rendering.preview, file, page.number, page.rotation)

        return await self._cached("preview", page, None, render)

    async def unsearchable_words(self, page: PageResult) -> tuple[WordBox, ...]:
        """Return those of a page's words that a search does not find in the file's own text."""
        words = (await self.layout(page)).words
        if not (words and self.source.file_of(page.number).is_pdf):
            return words
        found = set((await self._own_text(page, words)).found)
        return tuple(word for index, word in enumerate(words) if index not in found)

    async def pages_with_hidden_text(self) -> list[int]:
        """List the pages of a searchable PDF that hold text which they do not show."""
        source, judged = self.source, self._hidden_letters

        async def look(number: int) -> None:
            if source.file_of(number).is_pdf and number not in judged:
                await self._own_text(PageResult(number, 1, 1, "ok"), ())  # Only its number is used.

        # A PDF keeps all its pages, even those that were not read.
        numbers = range(1, source.page_count + 1) if source.is_pdf else self.numbers
        await for_each(numbers, look, self.workers.count)
        return sorted(number for number, letters in judged.items() if letters)

    async def _own_text(self, page: PageResult, read: Sequence[WordBox]) -> OwnText:
        async def judge(file: Source) -> bytes:
            try:
                return encoded(await self.workers.run(judge_own_text, file, page, read))
            except WorkerError:
                if read:
                    raise
                return encoded(OwnText())  # Such a page has failed already, or was not asked for.

        inputs = [read, [block.corrected_from for block in page.blocks]]
        own = OwnText(*json.loads(await self._cached("hidden", page, inputs, judge) or "[]"))
        self._hidden_letters[page.number] = own.hidden_letters
        return own

    async def _cached(self, kind: str, page: PageResult, inputs: object, make: _Make) -> bytes:
        """Return what `make` gives for a page, from the cache if possible.

        The result is empty if the page has no picture. A cache file's first line is a digest of all
        that the rest was made from.
        """
        file = self.source.file_of(page.number)
        if file.origin or not page.width:
            return b""
        key = digest(_CACHE_VERSION, file.sha256, file.pages_before, page.rotation, inputs).encode()
        cache, name = self.files / CACHE, f"{kind}-{page.number}"
        with suppress(FileNotFoundError):
            stored_key, _, content = (await asyncio.to_thread(cache.read, name)).partition(b"\n")
            if stored_key == key:
                return content
        try:
            content = await make(file)
        except WorkerError as error:
            self.faults[page.number] = str(error)
            return b""
        cache.create()
        await asyncio.to_thread(cache.write, name, key + b"\n" + content)
        return content

    async def _outline(self) -> Outline:
        def first_pages() -> str:
            return " ".join(page.markdown for page in islice(self.pages(), FIRST_PAGES))

        if self._stated is None:
            self._stated = Outline()
            with suppress(WorkerError):  # Headings can still be ranked by numbering and size.
                if self.source.is_pdf:
                    read = await asyncio.to_thread(first_pages)
                    self._stated = await self.workers.run(read_outline, self.source, read)
        return self._stated
