"""Checking a stored page again, from the answers that it records and without an engine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Attempt, Block, PageResult
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES, guess_family
from vllm_deepseek_ocr.reading.families.family import Family, Task
from vllm_deepseek_ocr.reading.pipeline.attempts import Reading
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput, blank_output, output_of
from vllm_deepseek_ocr.reading.pipeline.retries import History
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

# Stored pages tell these things only in words.
_LOOPS = ("repeated", "kept counting")
_NOT_READ_WHOLE = ("This is the PDF's own text.", "This is the part that was read.")
_CELLS_FILLED = "The PDF's text gave them."
_FAULT = re.compile(r"The engine gave no answer: .*?\.(?= This is |$)")

_BETWEEN_PARTS = "\n\n"
_BEFORE_WRAPPED_ANSWER = re.compile(r"\n\n(?=<think>|```(?:markdown|md) *\n)")
_SAME_REGION = 0.5  # Two boxes share this much of the larger one.


@dataclass(frozen=True)
class Rechecked:
    """A stored page after the new check."""

    output: PageOutput
    shown: str  # The PDF's text that the page shows.


def needs_recheck(page: PageResult) -> bool:
    """Whether anything in a stored page may come from an earlier checker or from the PDF's text."""
    return bool(page.links) or _has_more_than_the_models(page)


def _has_more_than_the_models(page: PageResult) -> bool:
    is_filled = any(block.label == PDF_TEXT for block in page.blocks)
    return bool(page.findings) or is_filled or _CELLS_FILLED in (page.reason or "")


async def recheck(config: PipelineConfig, source: Source, stored: PageResult) -> Rechecked:
    """Judge the model's recorded answers as if it had just given them. Raises WorkerError."""
    number, is_judged = stored.number, _has_more_than_the_models(stored)
    to_check = is_judged and config.checks
    file = source.file_of(number)
    page = await config.workers.run(render, file, number, bool(stored.rotation), to_check)
    if (page.size, page.rotation) != ((stored.width, stored.height), stored.rotation):
        raise WorkerError(f"It is now drawn in another way. Read it again with --redo {number}.")
    shown = page.reference.text
    if not is_judged:
        return Rechecked(PageOutput(replace(stored, links=page.links)), shown)
    if stored.raw or stored.attempts or page.byte_count:
        output = await output_of(config, number, page, *_recorded(config, page, stored))
    else:
        output = blank_output(number, page)
    result = replace(output.result, attempts=stored.attempts, file=stored.file, model=stored.model)
    return Rechecked(replace(output, result=result), shown)


def as_it_was_read(config: PipelineConfig, stored: PageResult) -> PipelineConfig:
    """Find the reader and task of a page that other settings read, by what they make of `raw`."""

    def likeness(way: tuple[Family, str]) -> float:
        blocks = way[0].parse(stored.raw, (stored.width, stored.height), way[1])
        alike = {(b.label, b.boxes) for b in blocks} & {(b.label, b.boxes) for b in stored.blocks}
        return len(alike) + fuzz.ratio(_text(blocks), _text(stored.blocks))

    readers = filter(None, (guess_family(stored.model or ""), config.family, *FAMILIES.values()))
    ways = [(reader, task) for reader in readers for task in ("markdown", "text", "lines")]
    reader, task = max(ways, key=likeness)
    return replace(config, family=reader, task=Task(task, ""))


def _text(blocks: Sequence[Block]) -> str:
    return " ".join(block.text for block in blocks)


def _recorded(
    config: PipelineConfig, page: RenderedPage, stored: PageResult
) -> tuple[Reading, History]:
    """Rebuild what `read_with_retries` gave for this page."""
    attempts = list(stored.attempts) or _only_attempts(config, page, stored)
    reason = stored.reason or ""
    is_read = bool(stored.raw.strip()) and not any(words in reason for words in _NOT_READ_WHOLE)
    kept = _kept_attempts(stored, is_read) if stored.attempts else attempts
    is_read = is_read and not any(one.problem for one in kept)
    # Regions were read again only after a whole reading, and follow its attempts.
    end = attempts.index(kept[-1]) + 1 if is_read else len(attempts)
    tries, regions = attempts[:end], attempts[end:]
    history = History(tries, planned=1 if any(one.problem for one in tries) else len(tries))
    history.fault = found[0] if (found := _FAULT.search(reason)) and not is_read else None
    history.recall = partial(_region, config, page, regions)
    history.blocks_of_parts = [0] * len(page.parts)
    blocks: list[Block] = []
    for attempt in kept:
        blocks += (own := _blocks(config, page, attempt))
        if page.parts:
            shares = [_shared(box, attempt.box) for box, _ in page.parts]
            history.blocks_of_parts[shares.index(max(shares))] += len(own)
    problem = None if is_read else "did not read it whole"
    return Reading(tuple(blocks), stored.raw, problem=problem), history


def _only_attempts(config: PipelineConfig, page: RenderedPage, stored: PageResult) -> list[Attempt]:
    """Work out the requests of a page that records none, since each succeeded at once."""
    if not page.parts:
        raws = _BEFORE_WRAPPED_ANSWER.split(stored.raw) if config.family.strips else [stored.raw]
        return [Attempt(Box.whole(page.size), raw) for raw in raws]
    boxes = {box for block in stored.blocks for box in block.boxes}
    words = [set(part.reference.text.split()) for _, part in page.parts]

    def fit(paragraph: str, index: int) -> float:
        blocks = _blocks(config, page, Attempt(page.parts[index][0], paragraph))
        own = set(_text(blocks).split())
        in_place = sum(box in boxes for block in blocks for box in block.boxes)
        return in_place + len(own & words[index]) / max(1, len(own))

    # For each part, the best way to share out the paragraphs so far that ends in it.
    ways: list[tuple[float, tuple[int, ...]]] = [(0, ())] * len(page.parts)
    paragraphs = stored.raw.split(_BETWEEN_PARTS)
    for paragraph in paragraphs:
        best = ways[0]
        for index, way in enumerate(ways):
            best = max(best, way, key=lambda one: one[0])
            ways[index] = best[0] + fit(paragraph, index), (*best[1], index)
    owners, rest = max(ways, key=lambda one: one[0])[1], iter(paragraphs)
    return [
        Attempt(box, _BETWEEN_PARTS.join(islice(rest, owners.count(index))))
        for index, (box, _) in enumerate(page.parts)
    ]


def _kept_attempts(stored: PageResult, is_read: bool) -> list[Attempt]:
    """Choose the attempts that a page's reading was made of."""
    sound = [one for one in stored.attempts if not (is_read and one.problem)]
    kept = _making_up(stored.raw, sound) or _making_up(stored.raw, stored.attempts)
    if kept is None:
        raise WorkerError(f"Its record is damaged. Read it again with --redo {stored.number}.")
    return kept


def _making_up(raw: str, attempts: Sequence[Attempt]) -> list[Attempt] | None:
    """Find the attempts whose answers, in their order, are a page's `raw`."""
    if not (raw := raw.strip()):
        return []
    for index, first in enumerate(attempts):
        if (answer := first.raw.strip()) and raw.startswith(answer):
            later = attempts[index + 1 :]
            beside = [one for one in later if _shared(one.box, first.box) < one.box.area]
            if (rest := _making_up(raw.removeprefix(answer), beside)) is not None:
                return [first, *rest]
    return None


def _blocks(config: PipelineConfig, page: RenderedPage, attempt: Attempt) -> list[Block]:
    """Parse an answer up to any loop, with boxes on the page."""
    box, text = attempt.box, attempt.raw
    if (attempt.problem or "").startswith(_LOOPS):
        sent = dict([(Box.whole(page.size), page), *page.parts]).get(box)
        for letters in (sent.reference.most_letters if sent else 0, 0):
            detector = LoopDetector(letters)
            if detector.add(text) and detector.loop:
                text = detector.good_part
                break
    blocks = config.family.parse(text, (box.width, box.height), config.task.name)
    return [block.moved(box.left, box.top) for block in blocks]


def _region(
    config: PipelineConfig,
    page: RenderedPage,
    regions: Sequence[Attempt],
    part: RenderedPage,
    box: Box,
) -> tuple[Block, ...]:
    """Give the model's second reading of about this box of the page or of one of its parts."""
    corners = (at[:2] for at, one in page.parts if one.pixels is part.pixels)
    box = box.moved(*next(corners, (0, 0)))
    for one in regions:
        is_there = _shared(one.box, box) >= _SAME_REGION * max(one.box.area, box.area)
        if is_there and not one.problem:
            return tuple(_blocks(config, page, one))
    return ()


def _shared(one: Box, other: Box) -> int:
    if not one.overlaps(other):
        return 0
    return Box(*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:])).area
