"""Checking a stored page again, from the answers that it records and without an engine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.drafts import Draft
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Attempt, Block, PageResult
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES, guess_family
from vllm_deepseek_ocr.reading.families.family import Family, Task
from vllm_deepseek_ocr.reading.pipeline.attempts import (
    PageReading,
    Reading,
    Sender,
    parts_of,
    read_with_retries,
)
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector, is_loop
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput, blank_output, output_of
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

# Stored pages record these facts only in their reasons, so keep the words if status.py's change.
_NOT_READ_WHOLE = ("This is the PDF's own text.", "This is the part that was read.")
_CELLS_FILLED = "The PDF's text gave them."
_FAULT = re.compile(r"The engine gave no answer: .*?\.(?= This is |$)")

_BETWEEN_PARTS = "\n\n"
_SAME_GAP = 0.5  # Two boxes that share this much of the larger one are the same gap.


@dataclass(frozen=True)
class Rechecked:
    """A stored page after the new check."""

    output: PageOutput
    shown: str  # The PDF's text that the page shows.


def needs_recheck(page: PageResult) -> bool:
    """Whether anything in a stored page may come from an earlier checker or from the PDF's text."""
    return bool(page.links) or _was_judged(page)


def _was_judged(page: PageResult) -> bool:
    """Whether a page has findings, or text that came from the PDF and not from the model."""
    is_filled = any(block.label == PDF_TEXT for block in page.blocks)
    return bool(page.findings) or is_filled or _CELLS_FILLED in (page.reason or "")


async def recheck(config: PipelineConfig, source: Source, stored: PageResult) -> Rechecked:
    """Judge the model's recorded answers as if it had just given them. Raises WorkerError."""
    number, was_judged = stored.number, _was_judged(stored)
    file, to_check = source.file_of(number), was_judged and config.checks
    page = await config.workers.run(render, file, number, bool(stored.rotation), to_check)
    if (page.size, page.rotation) != ((stored.width, stored.height), stored.rotation):
        raise WorkerError(f"It is now drawn in another way. Read it again (--redo {number}).")
    if not was_judged:
        return Rechecked(PageOutput(replace(stored, links=page.links)), page.reference.text)
    if stored.raw or stored.attempts or page.byte_count:
        reading, gaps = await _stored_reading(config, page, stored)
        output = await output_of(_Replay(config, unused=gaps), number, page, reading)
    else:
        output = blank_output(number, page)
    result = replace(output.result, attempts=stored.attempts, file=stored.file, model=stored.model)
    return Rechecked(replace(output, result=result), page.reference.text)


def as_it_was_read(config: PipelineConfig, stored: PageResult) -> PipelineConfig:
    """Find the family and task of a page that other settings read, by what they make of `raw`."""
    named = guess_family(stored.model or "")
    if named and named.needs_replay:
        return replace(config, family=named, task=named.task())

    def likeness(way: tuple[Family, str]) -> float:
        blocks = way[0].parse(stored.raw, (stored.width, stored.height), way[1])
        alike = {(b.label, b.boxes) for b in blocks} & {(b.label, b.boxes) for b in stored.blocks}
        return len(alike) + fuzz.ratio(_text(blocks), _text(stored.blocks))

    families = (f for f in (named, config.family, *FAMILIES.values()) if f and not f.needs_replay)
    ways = [(family, task) for family in families for task in ("markdown", "text", "lines")]
    family, task = max(ways, key=likeness)
    return replace(config, family=family, task=Task(task, ""))


@dataclass
class _Replay(Sender):
    """A sender that answers from a page's stored attempts."""

    unused: list[Attempt] = field(default_factory=list)

    async def send(self, region: Region, task: Task, draft: Draft, guarded: bool) -> Reading:
        box, part = region
        if not self.unused or (self.unused[0].box, self.unused[0].stronger_guard) != (box, guarded):
            raise PageRefusedError("none is stored")
        self.attempts.append(attempt := self.unused.pop(0))
        text = _before_loop(attempt, part.reference.most_letters)
        blocks = self.config.family.parse(text, box.size, task.name)
        return Reading(tuple(blocks), attempt.raw, problem=attempt.problem)

    async def read_gap(self, region: Region, gap: Box, draft: Draft) -> tuple[Block, ...]:
        gap = gap.moved(region[0].left, region[0].top)
        same = (a for a in self.unused if not a.problem and a.box.overlap_share(gap) >= _SAME_GAP)
        return tuple(_blocks(self.config, found)) if (found := next(same, None)) else ()


async def _stored_reading(
    config: PipelineConfig, page: RenderedPage, stored: PageResult
) -> tuple[PageReading, list[Attempt]]:
    """Rebuild what `read_with_retries` gave for a page, and list the gaps that were read again."""
    reason = stored.reason or ""
    is_read = bool(stored.raw.strip()) and not any(words in reason for words in _NOT_READ_WHOLE)
    fault = found[0] if (found := _FAULT.search(reason)) else None
    if config.family.needs_replay:
        replay = _Replay(config, unused=list(stored.attempts))
        reading = await read_with_retries(replay, page)
        if reading.best.raw != stored.raw or (is_read and reading.best.problem):
            raise _damaged(stored)
        return replace(reading, fault=fault if reading.best.problem else None), replay.unused

    attempts = list(stored.attempts) or _unrecorded_attempts(config, page, stored)
    kept = _kept_attempts(stored, is_read) if stored.attempts else attempts
    is_read = is_read and not any(one.problem for one in kept)
    parts, blocks = parts_of(page), []
    letters, counts = {box: part.reference.most_letters for box, part in parts}, [0] * len(parts)
    for attempt in kept:
        blocks += (own := _blocks(config, attempt, letters.get(attempt.box, 0)))
        shares = [box.intersection(attempt.box).area for box, _ in parts]
        counts[shares.index(max(shares))] += len(own)
    best = Reading(tuple(blocks), stored.raw, problem=None if is_read else "did not read it whole")
    # Gaps were read again only after a whole reading, and follow its attempts.
    end = attempts.index(kept[-1]) + 1 if is_read else len(attempts)
    reading = PageReading(best, tuple(attempts[:end]), None if is_read else fault, tuple(counts))
    return reading, attempts[end:]


def _unrecorded_attempts(
    config: PipelineConfig, page: RenderedPage, stored: PageResult
) -> list[Attempt]:
    """Work out the requests of a page that stores none, because each succeeded at once."""
    raws = _raw_of_each_part(config, page, stored) if page.parts else [stored.raw]
    between = config.family.between_answers
    return [
        Attempt(box, answer)
        for (box, _), raw in zip(parts_of(page), raws, strict=True)
        for answer in (between.split(raw) if between else [raw])
    ]


def _raw_of_each_part(config: PipelineConfig, page: RenderedPage, stored: PageResult) -> list[str]:
    """Share out the paragraphs of `raw` among the parts, in order, so that they fit best."""
    boxes = {box for block in stored.blocks for box in block.boxes}
    words = [set(part.reference.text.split()) for _, part in page.parts]

    def fit(paragraph: str, index: int) -> float:
        blocks = _blocks(config, Attempt(page.parts[index][0], paragraph))
        own = set(_text(blocks).split())
        in_place = sum(box in boxes for block in blocks for box in block.boxes)
        return in_place + len(own & words[index]) / max(1, len(own))

    # For each part: the best score and owners of the paragraphs so far, if the last is that part's.
    ways: list[tuple[float, tuple[int, ...]]] = [(0, ())] * len(page.parts)
    paragraphs = stored.raw.split(_BETWEEN_PARTS)
    for paragraph in paragraphs:
        best = ways[0]
        for index, way in enumerate(ways):
            best = max(best, way, key=lambda one: one[0])
            ways[index] = best[0] + fit(paragraph, index), (*best[1], index)
    owners, rest = max(ways, key=lambda one: one[0])[1], iter(paragraphs)
    return [_BETWEEN_PARTS.join(islice(rest, owners.count(index))) for index in range(len(ways))]


def _kept_attempts(stored: PageResult, is_read: bool) -> list[Attempt]:
    """Choose the attempts that a page's reading was made of."""
    sound = [one for one in stored.attempts if not (is_read and one.problem)]
    kept = _making_up(stored.raw, sound) or _making_up(stored.raw, stored.attempts)
    if kept is None:
        raise _damaged(stored)
    return kept


def _making_up(raw: str, attempts: Sequence[Attempt]) -> list[Attempt] | None:
    """Find the attempts whose answers, in their order, are a page's `raw`."""
    if not (raw := raw.strip()):
        return []
    for index, first in enumerate(attempts):
        if (answer := first.raw.strip()) and raw.startswith(answer):
            later = attempts[index + 1 :]
            beside = [one for one in later if one.box.intersection(first.box).area < one.box.area]
            if (rest := _making_up(raw.removeprefix(answer), beside)) is not None:
                return [first, *rest]
    return None


def _damaged(stored: PageResult) -> WorkerError:
    return WorkerError(f"Its record is damaged. Read it again (--redo {stored.number}).")


def _blocks(config: PipelineConfig, attempt: Attempt, known_letters: int = 0) -> list[Block]:
    """Parse an answer up to any loop, with its boxes on the page."""
    box, text = attempt.box, _before_loop(attempt, known_letters)
    blocks = config.family.parse(text, box.size, config.task.name)
    return [block.moved(box.left, box.top) for block in blocks]


def _before_loop(attempt: Attempt, known_letters: int) -> str:
    if is_loop(attempt.problem):
        for detector in (LoopDetector(known_letters), LoopDetector()):
            if detector.add(attempt.raw) and detector.loop:
                return detector.good_part
    return attempt.raw


def _text(blocks: Sequence[Block]) -> str:
    return " ".join(block.text for block in blocks)
