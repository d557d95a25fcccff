"""Reading a page again in ways that can help: with a stronger repeat guard, and in parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Attempt, Block
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError, ScoredText
from vllm_deepseek_ocr.reading.pipeline.attempts import Reading, letters_in, read_once
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

# Halves or columns, and then each of those once more.
_MOST_SPLITS = 2
# A retry that ends well but has less than this share of what was read before has not helped.
_LEAST_RETRY_SHARE = 0.5

_Offset = tuple[int, int]  # Of a region's top left corner on the page.


@dataclass
class History:
    """All that was tried for one page."""

    attempts: list[Attempt] = field(default_factory=list)
    planned: int = 1  # The requests that are no retries.
    loops: int = 0
    blocks_of_parts: list[int] = field(default_factory=list)  # How many each planned part gave.
    fault: str | None = None  # Not the model's own, so another run may do better.
    # For a stored page, this gives a region's recorded reading in place of a request.
    recall: Callable[[RenderedPage, Box], tuple[Block, ...]] | None = None

    @property
    def retries(self) -> int:
        return max(0, len(self.attempts) - self.planned)


async def read_with_retries(config: PipelineConfig, page: RenderedPage) -> tuple[Reading, History]:
    draft = page.reference.text if config.options.drafts and config.task.transcribes else ""
    retrier = _Retrier(config, draft)
    return await retrier.read(page), retrier.history


async def read_region(
    config: PipelineConfig, page: RenderedPage, box: Box, draft: str, history: History
) -> tuple[Block, ...]:
    """One request for one part. Nothing if it goes wrong. The blocks' boxes mean nothing."""
    if history.recall:
        return history.recall(page, box)
    with _noting_faults(history):
        region = await config.workers.run(regions.alone, page, box)
        reading = await read_once(
            config, region, draft if config.options.drafts else "", guarded=False
        )
        history.attempts.append(Attempt(box, reading.raw, reading.problem))
        history.loops += reading.has_looped
        return () if reading.problem else reading.blocks
    return ()


@dataclass
class _Retrier:
    config: PipelineConfig
    draft: str
    history: History = field(default_factory=History)

    async def read(self, page: RenderedPage) -> Reading:
        strips, transcribes = self.config.family.strips, self.config.task.transcribes
        if not (transcribes and (page.parts or (strips and page.letters > strips.letters))):
            splits = 0 if page.pixels is None else _MOST_SPLITS
            return await self._best(page, (0, 0), splits, guarded=False)
        with _noting_faults(self.history):
            parts = list(page.parts)
            if strips and not parts:
                parts = await self.config.workers.run(regions.strips, page, strips)
            self.history.planned = sum(part.pixels is not None for _, part in parts)
            readings = await self._each(parts, (0, 0), _MOST_SPLITS - 1, guarded=False)
            self.history.blocks_of_parts = [len(reading.blocks) for reading in readings]
            return _joined(readings)
        return Reading(problem="gave no answer")

    async def _best(self, page: RenderedPage, at: _Offset, splits: int, guarded: bool) -> Reading:
        best = Reading(problem="gave no answer")
        with _noting_faults(self.history):
            best = await self._attempt(page, at, guarded)
            if best.has_looped and not guarded and self.config.family.stronger_guard:
                with suppress(PageRefusedError):  # The server may not take the guard's options.
                    best = _better(best, await self._attempt(page, at, guarded=True), page)
                    guarded = True
            if best.problem and splits and self.config.task.transcribes:
                parts = await self.config.workers.run(regions.split, page)
                best = _better(
                    best, _joined(await self._each(parts, at, splits - 1, guarded)), page
                )
        return best

    async def _each(
        self, parts: Sequence[Region], at: _Offset, splits: int, guarded: bool
    ) -> list[Reading]:
        return [
            await self._best(part, (at[0] + box.left, at[1] + box.top), splits, guarded)
            for box, part in parts
            if part.pixels is not None
        ]

    async def _attempt(self, page: RenderedPage, at: _Offset, guarded: bool) -> Reading:
        reading = await read_once(self.config, page, self.draft, guarded)
        box = Box.whole(page.size).moved(*at)
        self.history.attempts.append(Attempt(box, reading.raw, reading.problem, guarded))
        self.history.loops += reading.has_looped
        return replace(reading, blocks=tuple(block.moved(*at) for block in reading.blocks))


@contextmanager
def _noting_faults(history: History) -> Iterator[None]:
    try:
        yield
    except PageRefusedError as error:
        history.fault = f"The engine gave no answer: {str(error).rstrip('.')}."
    except WorkerError as error:
        history.fault = str(error)


def _joined(readings: Sequence[Reading]) -> Reading:
    blocks = tuple(block for reading in readings for block in reading.blocks)
    problems = [reading.problem for reading in readings if reading.problem]
    problem = problems[0] if problems else None if blocks else "wrote nothing"
    raw = "\n\n".join(reading.raw for reading in readings)
    return Reading(blocks, raw, ScoredText.joined(one.kept for one in readings), problem)


def _better(first: Reading, retry: Reading, page: RenderedPage) -> Reading:
    before, after = letters_in(first.blocks), letters_in(retry.blocks)
    if retry.problem is None:
        return retry if after >= _LEAST_RETRY_SHARE * min(before, page.letters) else first
    return retry if (after, len(retry.blocks)) > (before, len(first.blocks)) else first
