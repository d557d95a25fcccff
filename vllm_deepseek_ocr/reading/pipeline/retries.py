"""Letting a family read a page, and retrying a bad answer with a stronger guard and in parts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Attempt, Block
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError, ScoredText
from vllm_deepseek_ocr.reading.families.family import P, R, Task, read_whole
from vllm_deepseek_ocr.reading.pipeline.attempts import Reading, Sender, letters_in
from vllm_deepseek_ocr.reading.pipeline.loops import is_loop
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

# A page is cut into halves or columns, and each of those once more. A region is cut only once.
_MOST_SPLITS = 2
# A retry that ends well but has less than this share of what was read before has not helped.
_LEAST_RETRY_SHARE = 0.5
_NO_ANSWER = "gave no answer"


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


async def read_with_retries(sender: Sender, page: RenderedPage) -> PageReading:
    """Have the family read a page, or each part of an oversized one."""
    task, family = sender.config.task, sender.config.family
    parts = parts_of(page) if task.transcribes else [(Box.whole(page.size), page)]
    draft = page.reference.text if task.transcribes else ""
    read = family.read if task.transcribes and page.pixels is not None else read_whole
    readings, planned = [], 0
    for box, part in parts:
        ask, reading = _Asker(sender, (box, part), draft, part is page), Reading(problem=_NO_ANSWER)
        with sender.noting_faults():
            blocks = tuple(block.moved(box.left, box.top) for block in await read(part, ask))
            reading = replace(_joined(ask.readings), blocks=blocks)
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
    draft: str
    is_page: bool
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

    async def in_worker(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return await self.sender.config.workers.run(function, *args, **kwargs)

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
                    for at, half in await self.in_worker(regions.split, picture)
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
    return replace(reading, problem="wrote nothing") if is_empty else reading


def _better(first: Reading, retry: Reading, page: RenderedPage) -> Reading:
    before, after = letters_in(first.blocks), letters_in(retry.blocks)
    if retry.problem is None:
        return retry if after >= _LEAST_RETRY_SHARE * min(before, page.letters) else first
    return retry if (after, len(retry.blocks)) > (before, len(first.blocks)) else first
