"""Asking the model for a page: sending and judging each request, and retrying bad answers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.drafts import NO_DRAFT, Draft
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Attempt, Block
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.core.text.spans import without_markup
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError, Request, ScoredText
from vllm_deepseek_ocr.reading.families.family import Task, read_whole
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector, is_loop
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

# An answer is too short if it has under this share of the letters, on a page with at least so many.
_LEAST_SHARE, _MANY_LETTERS = 0.1, 200
# A "figure" that covers this share of a page with so many letters is really text.
_FULL_PAGE, _FULL_PAGE_LETTERS = 0.7, 1000
# A page is cut into halves or columns, and each of those once more. A region is cut only once.
_MOST_SPLITS = 2
# A retry that ends well but has less than this share of what was read before has not helped.
_LEAST_RETRY_SHARE = 0.5
_NO_ANSWER, _NOTHING = "gave no answer", "wrote nothing"


@dataclass(frozen=True)
class Reading:
    """What the model made of a page or a region."""

    blocks: tuple[Block, ...] = ()
    raw: str = ""
    kept: ScoredText = field(default_factory=ScoredText)  # The part of `raw` before any loop.
    problem: str | None = None  # What the model did wrong, in words for the page's reason.


@dataclass
class Sender:
    """Sends requests for one page, and records them. Every region has its box on that page."""

    config: PipelineConfig
    attempts: list[Attempt] = field(default_factory=list)
    fault: str | None = None  # A failure of the engine or a worker, which another run may not have.
    prompt_tokens: int = 0
    output_tokens: int = 0

    async def send(self, region: Region, task: Task, draft: Draft, guarded: bool) -> Reading:
        """Send one request. The blocks' boxes are measured from the region's corner."""
        (box, part), config = region, self.config
        detector = LoopDetector(part.reference.most_letters)
        request = request_for(
            config, part, draft if config.options.drafts else NO_DRAFT, guarded, task
        )
        answer = await config.engine.read(request, detector)
        self.prompt_tokens += answer.prompt_tokens
        self.output_tokens += answer.output_tokens
        raw, good = answer.output.text, detector.good_part
        blocks, problem = tuple(config.family.parse(good, part.size, task.name)), None
        if detector.loop:
            problem = detector.loop.kind
        elif not answer.is_whole:
            problem = "was cut off at the token limit"
        elif task.transcribes:
            problem = await _what_is_missing(config, blocks, part)
        elif config.task.transcribes:  # This is one of a family's own steps, such as the layout.
            problem = None if blocks or part.is_sparse else _NOTHING
        elif task.name != "locate" and not raw.strip():
            problem = _NOTHING
        self.attempts.append(Attempt(box, raw, problem, guarded))
        return Reading(blocks, raw, answer.output.up_to(len(good)), problem)

    async def read_gap(self, region: Region, gap: Box, draft: Draft) -> tuple[Block, ...]:
        """Read a box of a region once. Return no blocks if it fails. Their boxes mean nothing."""
        box, part = region
        with self.noting_faults():
            alone = await self.config.workers.run(regions.alone, part, gap)
            on_page = gap.moved(box.left, box.top), alone
            reading = await self.send(on_page, self.config.task, draft, guarded=False)
            return () if reading.problem else reading.blocks
        return ()

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Catch a failure of the engine or of a worker, and keep it as `fault`."""
        try:
            yield
        except PageRefusedError as error:
            self.fault = f"The engine gave no answer: {str(error).rstrip('.')}."
        except WorkerError as error:
            self.fault = str(error)


def request_for(
    config: PipelineConfig,
    page: RenderedPage,
    draft: Draft,
    guarded: bool = False,
    task: Task | None = None,
) -> Request:
    """Build a page's request. `guarded` asks for the family's stronger repeat guard."""
    return Request(
        page.pixels,
        (task or config.task).prompt,
        options=config.options.processor_options,
        extra_args=config.family.stronger_guard if guarded else {},
        draft=draft,
        embeddings=page.embeddings,
        end_tokens=config.family.end_tokens,
        template_options=config.family.template_options,
        logprobs=config.logprobs,
    )


async def _what_is_missing(
    config: PipelineConfig, blocks: Sequence[Block], page: RenderedPage
) -> str | None:
    """Say how a transcription plainly falls short of the page, if it does."""
    figures = [box for block in blocks if block.type == "figure" for box in block.boxes]
    if not figures and not any(block.text.strip() for block in blocks):
        return None if page.is_sparse else _NOTHING
    if any(block.type == "table" and not block.text for block in blocks):
        return "left a table empty"
    most_letters = max(letters_in(blocks) / _LEAST_SHARE, _MANY_LETTERS)
    if page.letters <= most_letters:
        return None
    area = sum(box.area for box in figures)
    if area > _FULL_PAGE * math.prod(page.size) and page.letters > _FULL_PAGE_LETTERS:
        figures = []
    # A text layer may be invisible, and a chart's labels need not be read, so count the pixels.
    seen = await config.workers.run(regions.letters_outside, page, figures)
    return "wrote far less than the page holds" if seen > most_letters else None


def letters_in(blocks: Sequence[Block]) -> int:
    texts = (without_markup(b.text) if b.type == "table" else b.text for b in blocks)
    return sum(map(count_letters, texts))


@dataclass(frozen=True)
class PageReading:
    """The best reading of a page, and how it was obtained."""

    best: Reading
    attempts: tuple[Attempt, ...]
    fault: str | None
    blocks_of_parts: tuple[int, ...]  # How many blocks each part gave. See `parts_of`.
    planned: int = 1  # How many requests were not retries.


def parts_of(page: RenderedPage) -> Sequence[Region]:
    """Return the parts of an oversized page, or else the page as its only part."""
    return page.parts or [(Box.whole(page.size), page)]


async def read_with_retries(
    sender: Sender, page: RenderedPage, draft: Draft = NO_DRAFT
) -> PageReading:
    """Have the family read a page, or each part of an oversized one."""
    task, family = sender.config.task, sender.config.family
    parts = parts_of(page) if task.transcribes else [(Box.whole(page.size), page)]
    read = family.read if task.transcribes and page.pixels is not None else read_whole
    readings, planned = [], 0
    for box, part in parts:
        ask = _Asker(sender, (box, part), draft, part is page, sender.config.workers)
        reading = Reading(problem=_NO_ANSWER)
        with sender.noting_faults():
            own = await read(part, ask)
            blocks = tuple(block.moved(box.left, box.top) for block in own)
            reading = replace(_joined(ask.readings), blocks=blocks)
            # Every region may be read well, and yet their layout may miss most of the page.
            if family.needs_replay and read is not read_whole and not reading.problem:
                reading = replace(reading, problem=await _what_is_missing(sender.config, own, part))
        readings.append(reading if part.is_sparse else _unless_empty(reading, task))
        planned += len(ask.readings)
    best = _unless_empty(_joined(readings), task) if page.parts else readings[0]
    counts = tuple(len(reading.blocks) for reading in readings)
    return PageReading(best, tuple(sender.attempts), sender.fault, counts, planned)


@dataclass
class _Asker:
    """The `Ask` that a family gets for one page, or for one part of an oversized page."""

    sender: Sender
    part: Region
    draft: Draft
    is_page: bool
    workers: WorkerPool
    readings: list[Reading] = field(default_factory=list)  # The best one for each call.

    async def __call__(
        self, region: Region | None = None, task: Task | None = None
    ) -> Sequence[Block]:
        splits = _MOST_SPLITS if self.is_page and region is None else _MOST_SPLITS - 1
        region = region or (Box.whole(self.part[1].size), self.part[1])
        if not region[1].byte_count:
            return ()
        self.readings.append(await self._best(region, task or self.sender.config.task, splits))
        return self.readings[-1].blocks

    async def _best(
        self, region: Region, task: Task, splits: int, guarded: bool = False
    ) -> Reading:
        """Read a region, and retry in the ways that may cure what went wrong."""
        (box, picture), best = region, Reading(problem=_NO_ANSWER)
        with self.sender.noting_faults():
            best = await self._attempt(region, task, guarded)
            if is_loop(best.problem) and not guarded and self.sender.config.family.stronger_guard:
                with suppress(PageRefusedError):  # The server may not take the guard's options.
                    best = _better(best, await self._attempt(region, task, guarded=True), picture)
                    guarded = True
            if best.problem and splits and task.transcribes and picture.pixels is not None:
                halves = [
                    await self._best((at.moved(box.left, box.top), half), task, splits - 1, guarded)
                    for at, half in await self.workers.run(regions.split, picture)
                    if half.pixels is not None
                ]
                best = _better(best, _unless_empty(_joined(halves), task), picture)
        return best

    async def _attempt(self, region: Region, task: Task, guarded: bool) -> Reading:
        (box, picture), (corner, _) = region, self.part
        on_page = box.moved(corner.left, corner.top), picture
        reading = await self.sender.send(on_page, task, self.draft, guarded)
        return replace(reading, blocks=tuple(b.moved(box.left, box.top) for b in reading.blocks))


def _joined(readings: Sequence[Reading]) -> Reading:
    return Reading(
        tuple(block for reading in readings for block in reading.blocks),
        "\n\n".join(reading.raw for reading in readings),
        ScoredText.joined(reading.kept for reading in readings),
        next((reading.problem for reading in readings if reading.problem), None),
    )


def _unless_empty(reading: Reading, task: Task) -> Reading:
    """Give a problem to a transcription that has no blocks, though no single answer was bad."""
    is_empty = task.transcribes and not (reading.blocks or reading.problem)
    return replace(reading, problem=_NOTHING) if is_empty else reading


def _better(first: Reading, retry: Reading, page: RenderedPage) -> Reading:
    before, after = letters_in(first.blocks), letters_in(retry.blocks)
    if retry.problem is None:
        return retry if after >= _LEAST_RETRY_SHARE * min(before, page.letters) else first
    return retry if (after, len(retry.blocks)) > (before, len(first.blocks)) else first
