"""One page from its file to its result. Whatever goes wrong, the page gets a result."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.drafts import NO_DRAFT, Draft
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import (
    PDF_TEXT,
    Block,
    PageResult,
    figure_path,
    was_left_unanswered,
    with_ids,
)
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pipeline.attempts import (
    PageReading,
    Reading,
    Sender,
    letters_in,
    read_with_retries,
)
from vllm_deepseek_ocr.reading.pipeline.drafts import draft_of
from vllm_deepseek_ocr.reading.pipeline.findings import (
    Checked,
    checked,
    stripped_tables,
    with_restored_cells,
)
from vllm_deepseek_ocr.reading.pipeline.loops import is_loop
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.status import LOST_CELLS, Kept, Outcome, status_of
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)

# The PDF's own text has no tables or boxes, so it must be this much longer to be preferred.
_REFERENCE_MARGIN = 1.25


@dataclass(frozen=True)
class PageOutput:
    """A page's result, with its figures and what a run's report and the service need to know."""

    result: PageResult  # Without its Markdown, which `formats` derives.
    figures: Mapping[str, bytes] = field(default_factory=dict)  # Their files, by path.
    is_final: bool = False  # Otherwise the fault was not the page's, and another run may do better.
    dpi: int = 0
    retries: int = 0
    loops: int = 0
    # The tokens of all its requests, with retries.
    prompt_tokens: int = 0
    output_tokens: int = 0
    # If logprobs were asked for: the answers that were kept, and their blocks before any repair.
    scores: ScoredText = field(default_factory=ScoredText)
    scored_blocks: tuple[Block, ...] = ()


async def read_page(
    config: PipelineConfig,
    source: Source,
    number: int,
    on_rendered: Callable[[int, bool], Awaitable[None]],
    place_in_engine: AbstractAsyncContextManager[None],
) -> PageOutput:
    """Render, read and check a page. `on_rendered` is told its bytes, and whether it is a scan."""
    try:
        file, may_turn = source.file_of(number), not config.options.keep_orientation
        page = await config.workers.run(render, file, number, may_turn, config.checks)
    except WorkerError as error:
        status, reason = status_of(Outcome("nothing", fault=str(error)))
        return PageOutput(PageResult(number, 0, 0, status, reason=reason))
    await on_rendered(page.byte_count, page.is_scan)
    if not page.byte_count:
        return blank_output(number, page)
    if page.is_scan and config.wants_drafts:
        page = await config.tesseract.read_ahead(config.workers, page)
    draft = await _draft(config, page)
    sender, gaps = Sender(config), Sender(config)
    async with place_in_engine:
        reading = await read_with_retries(sender, page, draft)
        output = await output_of(gaps, number, page, reading)
    return replace(
        output,
        prompt_tokens=sender.prompt_tokens + gaps.prompt_tokens,
        output_tokens=sender.output_tokens + gaps.output_tokens,
    )


async def _draft(config: PipelineConfig, page: RenderedPage) -> Draft:
    source = page.early_reading or page.reference
    if not (config.wants_drafts and source.text):
        return NO_DRAFT
    try:
        return await config.workers.run(draft_of, source.text, source.words, page.size)
    except WorkerError:  # The page can be read as well without its layout.
        return Draft.of(source.text)


def blank_output(number: int, page: RenderedPage) -> PageOutput:
    """Return the output of a page that has nothing for the model to read."""
    blocks = _with_lost_text((), page, page.losses)
    outcome = Outcome("blank", page.has_show_through, losses=page.losses, has_blocks=bool(blocks))
    status, reason = status_of(outcome)
    result = with_ids(PageResult(number, *page.size, status, blocks=blocks, reason=reason))
    return PageOutput(result, is_final=all(one.is_final for one in page.losses), dpi=page.dpi)


async def output_of(
    gaps: Sender, number: int, page: RenderedPage, reading: PageReading
) -> PageOutput:
    """Check and repair a reading, and crop its figures. `gaps` sends the check's requests."""
    config, raw = gaps.config, reading.best.raw
    kept, blocks = _what_to_keep(config, page, reading.best)
    # Its status is not known until the end. Its blocks get their ids now, before any are added.
    as_read = with_ids(PageResult(number, *page.size, "failed", raw=raw, blocks=blocks))
    blocks = await with_restored_cells(config, page, raw, as_read.blocks)
    losses = (*page.losses, *[LOST_CELLS] * bool(stripped_tables(config.family, raw, blocks)))
    try:
        done = await checked(gaps, page, blocks, reading)
    except WorkerError as error:
        logger.warning("Page %d could not be checked. %s", number, error)
        done = Checked(blocks)
    result = with_ids(replace(as_read, blocks=_with_lost_text(done.blocks, page, losses)))
    figures, figure_error = dict[str, bytes](), None
    try:
        result, figures = await _with_figures(config, page, result)
    except WorkerError as error:
        figure_error = str(error)

    outcome = Outcome(
        kept,
        attempts=reading.attempts,
        problem=reading.best.problem,
        fault=reading.fault,
        has_restored_cells=blocks != as_read.blocks,
        check_fault=gaps.fault if done.against else None,
        findings=done.findings,
        losses=losses,
        has_blocks=bool(result.blocks),
        figure_error=figure_error,
    )
    status, reason = status_of(outcome)
    attempts = (*reading.attempts, *gaps.attempts)
    # A page stores its attempts unless `raw` tells all that there is to know about them.
    is_eventful = reading.best.problem or len(attempts) > reading.planned
    result = replace(
        result,
        status=status,
        reason=reason,
        rotation=page.rotation,
        attempts=attempts if is_eventful or config.family.needs_replay else (),
        checked_against=done.against,
        findings=done.findings,
        links=page.links,
        margins=done.margins,
    )
    has_fault = reading.fault or gaps.fault or figure_error
    is_answered = bool(raw.strip()) and not was_left_unanswered(result)
    return PageOutput(
        result,
        figures,
        is_final=is_answered and not has_fault and all(one.is_final for one in losses),
        dpi=page.dpi,
        retries=max(0, len(attempts) - reading.planned),
        loops=sum(is_loop(one.problem) for one in attempts),
        scores=reading.best.kept if config.logprobs else ScoredText(),
        scored_blocks=as_read.blocks if config.logprobs else (),
    )


def _what_to_keep(
    config: PipelineConfig, page: RenderedPage, reading: Reading
) -> tuple[Kept, tuple[Block, ...]]:
    """Choose between the model's blocks and, after a bad reading, the PDF's own text."""
    blocks, reference, transcribes = reading.blocks, page.reference, config.task.transcribes
    if reading.problem is None:
        return "blank" if transcribes and not blocks else "all", blocks
    letters, figures = letters_in(blocks), [block for block in blocks if block.type == "figure"]
    has_more = reference.source == "pdf_text" and reference.letters > letters * _REFERENCE_MARGIN
    # A page that will be checked keeps the model's words, since the check adds what is missing.
    if transcribes and has_more and not (page.edges is not None and letters):
        return "pdf_text", (_own_text(page, reference.text), *figures)
    return ("part", blocks) if letters or figures else ("nothing", ())


def _with_lost_text(
    blocks: tuple[Block, ...], page: RenderedPage, losses: Sequence[Loss]
) -> tuple[Block, ...]:
    """Add the PDF's text for each loss, unless a block has its first line already."""
    for text in (loss.text for loss in losses if loss.text):
        if not any(text.partition("\n")[0] in block.text for block in blocks):
            blocks += (_own_text(page, text),)
    return blocks


def _own_text(page: RenderedPage, text: str) -> Block:
    return Block("text", (Box.whole(page.size),), text, label=PDF_TEXT)


async def _with_figures(
    config: PipelineConfig, page: RenderedPage, result: PageResult
) -> tuple[PageResult, dict[str, bytes]]:
    """Return the result with its figures named, and their files by name."""
    if page.pixels is None:
        return result, {}
    boxes: dict[str, Box] = {}
    blocks = []
    for block in result.blocks:
        if block.type == "figure":
            numbered = enumerate(block.boxes, len(boxes) + 1)
            named = {figure_path(result.number, index): box for index, box in numbered}
            boxes |= named
            block = replace(block, images=tuple(named))
        blocks.append(block)
    result = replace(result, blocks=tuple(blocks))
    if not (boxes and config.keeps_figures):
        return result, {}
    crops = await config.workers.run(regions.crop, page, list(boxes.values()))
    return result, dict(zip(boxes, crops, strict=True))
