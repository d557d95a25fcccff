"""One page through the engine: checked, retried in ways that can help, and never dropped."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_deepseek_ocr.documents import sheets
from vllm_deepseek_ocr.documents.loops import LoopWatch
from vllm_deepseek_ocr.documents.results import Attempt, PageResult, Status, figure_path
from vllm_deepseek_ocr.documents.sheets import Sheet, count_letters
from vllm_deepseek_ocr.documents.workers import WorkError, Workers
from vllm_deepseek_ocr.engines.engine import Engine, PageRefusedError, Request
from vllm_deepseek_ocr.readers.blocks import Block, Box
from vllm_deepseek_ocr.readers.markdown import page_markdown
from vllm_deepseek_ocr.readers.reader import Reader, Task

# Halves, and then quarters: with the retries for loops, at most eleven readings of a page.
_MOST_SPLITS = 2
# A reading is implausibly empty with less than this share of at least that many letters.
_LEAST_SHARE, _MANY_LETTERS = 0.1, 200
# Text that fills a page is not a figure, whatever the model says.
_FULL_PAGE, _FULL_PAGE_LETTERS = 0.7, 1000
# A retry that ends well but has less than this share of what was read before has not helped.
_LEAST_RETRY_SHARE = 0.5
# The PDF's own text has no tables or boxes, so it must be clearly longer to be preferred.
_TEXT_LAYER_MARGIN = 1.25


@dataclass(frozen=True)
class Method:
    """How every page of a run is read."""

    engine: Engine
    workers: Workers
    reader: Reader
    task: Task
    options: Mapping[str, Any]
    drafts: bool
    may_turn: bool = True

    @property
    def wants_drafts(self) -> bool:
        """For an engine of our own. Scans get them too, from the output's history."""
        return self.drafts and self.task.transcribes and self.reader.suits_drafts


@dataclass(frozen=True)
class _Reading:
    blocks: tuple[Block, ...] = ()
    raw: str = ""
    problem: str | None = None
    has_looped: bool = False


@dataclass
class PageReading:
    method: Method
    attempts: list[Attempt] = field(default_factory=list)
    fault: str | None = None  # Not the reading's own, so another run may do better.
    planned: int = 1  # The requests that are no retries.
    loops: int = 0
    _draft: str = ""

    async def read(self, number: int, sheet: Sheet) -> tuple[PageResult, dict[str, bytes]]:
        """The result, and the files of its figures by path."""
        self._draft = sheet.text if self.method.drafts and self.method.task.transcribes else ""
        page, figures = await self._judged(number, sheet), {}
        blocks, boxes = _with_figures_named(page)
        try:
            if boxes and sheet.pixels is not None:
                crops = await self.method.workers.run(sheets.crop, sheet, list(boxes.values()))
                page, figures = replace(page, blocks=blocks), dict(zip(boxes, crops, strict=True))
        except WorkError as error:
            self.fault = str(error)
            page = replace(page, status="partial", reason=f"Its figures are missing. {error}")
        return replace(page, markdown=page_markdown(page.blocks)), figures

    async def _judged(self, number: int, sheet: Sheet) -> PageResult:
        page = PageResult(number, *sheet.size, "blank", rotation=sheet.rotation)
        if not sheet.byte_count:
            return page
        reading = await self._whole(sheet)
        page = replace(page, raw=reading.raw, blocks=reading.blocks)
        if reading.problem is None and len(self.attempts) == self.planned:
            is_blank = self.method.task.transcribes and not reading.blocks
            return replace(page, status="blank" if is_blank else "ok")
        page = replace(page, attempts=tuple(self.attempts))
        first = next((attempt for attempt in self.attempts if attempt.problem), None)
        reason = f"The model {first.problem}." if first else ""
        if reading.problem is None:
            is_guarded = (
                self.attempts[-1].stronger_guard and self.attempts[-1].box == self.attempts[0].box
            )
            how = "With a stronger guard" if is_guarded else "In parts"
            return replace(page, status="recovered", reason=f"{reason} {how}, it read the page.")
        status, blocks, kept = self._salvage(sheet, reading)
        reason = " ".join(filter(None, (reason, self.fault, kept)))
        return replace(page, status=status, blocks=blocks, reason=reason)

    def _salvage(self, sheet: Sheet, reading: _Reading) -> tuple[Status, tuple[Block, ...], str]:
        letters = _letters(reading.blocks)
        figures = tuple(block for block in reading.blocks if block.type == "figure")
        has_more = count_letters(sheet.text) > letters * _TEXT_LAYER_MARGIN
        if has_more and self.method.task.transcribes:
            own = Block("text", ((0, 0, *sheet.size),), sheet.text, label="pdf_text")
            return "partial", (own, *figures), "This is the PDF's own text."
        if letters or figures:
            return "partial", reading.blocks, "This is the part that was read."
        return "failed", (), ""

    async def _whole(self, sheet: Sheet) -> _Reading:
        strips = self.method.reader.strips
        if not (strips and sheet.letters > strips.letters and self.method.task.transcribes):
            splits = 0 if sheet.pixels is None else _MOST_SPLITS
            return await self._best(sheet, (0, 0), splits, guarded=False)
        with self._noting_faults():
            parts = await self.method.workers.run(sheets.strips, sheet, strips)
            self.planned = sum(part.pixels is not None for _, part in parts)
            return await self._in_parts(parts, (0, 0), _MOST_SPLITS - 1, guarded=False)
        return _Reading(problem="gave no answer")

    async def _best(
        self, sheet: Sheet, at: tuple[int, int], splits: int, guarded: bool
    ) -> _Reading:
        """The best reading of a sheet whose corner lies `at` that place on the page."""
        best = _Reading(problem="gave no answer")
        with self._noting_faults():
            best = await self._attempt(sheet, at, guarded)
            if best.has_looped and not guarded and self.method.reader.stronger_guard:
                with suppress(PageRefusedError):  # The server may not take the guard's options.
                    best = _better(best, await self._attempt(sheet, at, guarded=True), sheet)
                    guarded = True
            if best.problem and splits and self.method.task.transcribes:
                parts = await self.method.workers.run(sheets.split, sheet)
                best = _better(best, await self._in_parts(parts, at, splits - 1, guarded), sheet)
        return best

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except PageRefusedError as error:
            self.fault = f"The engine gave no answer: {str(error).rstrip('.')}."
        except WorkError as error:
            self.fault = str(error)

    async def _in_parts(
        self, parts: Sequence[tuple[Box, Sheet]], at: tuple[int, int], splits: int, guarded: bool
    ) -> _Reading:
        readings = [
            await self._best(part, (at[0] + box[0], at[1] + box[1]), splits, guarded)
            for box, part in parts
            if part.pixels is not None
        ]
        blocks = tuple(block for reading in readings for block in reading.blocks)
        problems = [reading.problem for reading in readings if reading.problem]
        problem = problems[0] if problems else None if blocks else "wrote nothing"
        return _Reading(blocks, "\n\n".join(reading.raw for reading in readings), problem)

    async def _attempt(self, sheet: Sheet, at: tuple[int, int], guarded: bool) -> _Reading:
        method, watch = self.method, LoopWatch(count_letters(sheet.text))
        guard = method.reader.stronger_guard if guarded else {}
        request = Request(
            sheet.pixels,
            method.task.prompt,
            options=method.options,
            extra_args=guard,
            draft=self._draft,
            embeddings=sheet.embeddings,
            end_tokens=method.reader.end_tokens,
            template_options=method.reader.template_options,
        )
        is_whole = await method.engine.read(request, watch)
        blocks = method.reader.parse(watch.good_part, sheet.size, method.task.name)
        problem: str | None
        if watch.loop:
            problem = watch.loop.kind
            self.loops += 1
        elif not is_whole:
            problem = "was cut off at the token limit"
        else:
            problem = await self._omission(sheet, blocks) if method.task.transcribes else None
        box = (*at, at[0] + sheet.size[0], at[1] + sheet.size[1])
        self.attempts.append(Attempt(box, watch.text, problem, guarded))
        moved = tuple(block.moved(*at) for block in blocks)
        return _Reading(moved, watch.text, problem, watch.loop is not None)

    async def _omission(self, sheet: Sheet, blocks: Sequence[Block]) -> str | None:
        figures = [box for block in blocks if block.type == "figure" for box in block.boxes]
        if not figures and not any(block.text.strip() for block in blocks):
            return None if sheet.is_sparse else "wrote nothing"
        if any(block.type == "table" and not block.text for block in blocks):
            return "left a table empty"
        area = sum((right - left) * (bottom - top) for left, top, right, bottom in figures)
        if area > _FULL_PAGE * math.prod(sheet.size) and sheet.letters > _FULL_PAGE_LETTERS:
            figures = []
        enough = max(_letters(blocks) / _LEAST_SHARE, _MANY_LETTERS)
        # A text layer may be invisible, and a chart's labels are not expected: ask the pixels.
        if sheet.letters > enough:
            seen = await self.method.workers.run(sheets.letters_outside, sheet, figures)
            if seen > enough:
                return "wrote far less than the page holds"
        return None


def _better(first: _Reading, retry: _Reading, sheet: Sheet) -> _Reading:
    before, after = _letters(first.blocks), _letters(retry.blocks)
    if retry.problem is None:
        return retry if after >= _LEAST_RETRY_SHARE * min(before, sheet.letters) else first
    return retry if (after, len(retry.blocks)) > (before, len(first.blocks)) else first


def _with_figures_named(page: PageResult) -> tuple[tuple[Block, ...], dict[str, Box]]:
    boxes: dict[str, Box] = {}
    blocks = []
    for block in page.blocks:
        if block.type == "figure":
            numbered = enumerate(block.boxes, len(boxes) + 1)
            named = {figure_path(page.number, index): box for index, box in numbered}
            boxes |= named
            block = replace(block, images=tuple(named))
        blocks.append(block)
    return tuple(blocks), boxes


def _letters(blocks: Sequence[Block]) -> int:
    texts = (re.sub("<[^<>]*>", "", b.text) if b.type == "table" else b.text for b in blocks)
    return sum(map(count_letters, texts))
