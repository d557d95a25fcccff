"""One page from its file to its result. Whatever goes wrong with it, it gets a result."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import (
    Block,
    PageResult,
    figure_path,
    was_left_unanswered,
    with_ids,
)
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.pipeline.attempts import Reading
from vllm_deepseek_ocr.reading.pipeline.findings import checked, with_second_reader
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.retries import History, read_with_retries
from vllm_deepseek_ocr.reading.pipeline.status import result_of, with_losses
from vllm_deepseek_ocr.reading.pipeline.stripped_tables import lost_cells, with_cells
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_SHOW_THROUGH = "Its pale marks were taken for the other side's print, and were not read."


async def crop_figures(
    config: PipelineConfig, page: RenderedPage, result: PageResult
) -> tuple[PageResult, dict[str, bytes]]:
    """The result with its figures named, and their files by name."""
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


@dataclass(frozen=True)
class PageOutput:
    result: PageResult  # Without its Markdown, which `formats` derives.
    figures: Mapping[str, bytes] = field(default_factory=dict)  # Their files, by path.
    is_final: bool = False  # Otherwise the fault was not the page's, and another run may do better.
    dpi: int = 0
    retries: int = 0
    loops: int = 0
    scores: ScoredText = field(
        default_factory=ScoredText
    )  # Of the text that was kept, if asked for.
    scored_blocks: tuple[Block, ...] = ()  # As that text has them, before any repair.


async def read_page(
    config: PipelineConfig,
    source: Source,
    number: int,
    on_rendered: Callable[[int], Awaitable[None]],
) -> PageOutput:
    """`on_rendered` is told how many bytes the page takes."""
    try:
        to_check = config.checks
        file = source.file_of(number)
        page = await config.workers.run(
            render, file, number, not config.options.keep_orientation, to_check
        )
    except WorkerError as error:
        return PageOutput(PageResult(number, 0, 0, "failed", reason=str(error)))
    page = await with_second_reader(config, page)
    await on_rendered(page.byte_count)
    if not page.byte_count:
        return blank_output(number, page)
    return await output_of(config, number, page, *await read_with_retries(config, page))


def blank_output(number: int, page: RenderedPage) -> PageOutput:
    """Give the result of a page that has nothing for the model to read."""
    reason = _SHOW_THROUGH if page.has_show_through else None
    result = PageResult(number, *page.size, "blank", reason=reason)
    result = with_ids(with_losses(result, page.losses))
    return PageOutput(result, is_final=all(one.is_final for one in page.losses), dpi=page.dpi)


async def output_of(
    config: PipelineConfig, number: int, page: RenderedPage, reading: Reading, history: History
) -> PageOutput:
    """Check and repair the model's reading of a page, and crop its figures."""
    as_read = result_of(number, page, config.task, reading, history)
    result = await with_cells(config, page, with_ids(as_read))
    losses = (*page.losses, *lost_cells(config.family, result))
    result = await checked(config, page, result, history)
    result = with_ids(with_losses(result, losses))
    try:
        result, figures = await crop_figures(config, page, result)
    except WorkerError as error:
        history.fault, figures = str(error), {}
        result = replace(result, status="partial", reason=f"Its figures are missing. {error}")
    is_answered = bool(result.raw.strip()) and not was_left_unanswered(result)
    return PageOutput(
        result,
        figures,
        is_final=history.fault is None and is_answered and all(one.is_final for one in losses),
        dpi=page.dpi,
        retries=history.retries,
        loops=history.loops,
        scores=reading.kept if config.logprobs else ScoredText(),
        scored_blocks=with_ids(as_read).blocks if config.logprobs else (),
    )
