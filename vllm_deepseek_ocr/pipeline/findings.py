"""Holding a page's result against the page itself, and repairing what can be."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from vllm_deepseek_ocr.checking.check import Verdict, check
from vllm_deepseek_ocr.checking.repair import Proposal, is_passage, repair
from vllm_deepseek_ocr.checking.second_reading import with_second_reading
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pages.workers import WorkerError
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.pipeline.retries import History, read_region
from vllm_deepseek_ocr.pipeline.status import with_findings
from vllm_deepseek_ocr.schema.blocks import PDF_TEXT, Block
from vllm_deepseek_ocr.schema.results import PageResult

logger = logging.getLogger(__name__)

_MOST_REGIONS = 6  # Read again, for one page.


async def with_second_reader(config: PipelineConfig, page: RenderedPage) -> RenderedPage:
    """Before the model reads a scan, so that Tesseract's text is its draft too."""
    is_wanted = config.second_reader.reads_every_scan(config.engine.is_on_cpu)
    if is_wanted and page.is_scan:
        return await config.second_reader.read(config.workers, page)
    return page


async def checked(
    config: PipelineConfig, page: RenderedPage, result: PageResult, history: History
) -> PageResult:
    blocks = result.blocks
    if page.edges is None or not blocks or any(block.label == PDF_TEXT for block in blocks):
        return result
    try:
        verdict = await _verdict(config, page, blocks)
    except WorkerError as error:
        logger.warning("Page %d could not be checked. %s", result.number, error)
        return result
    result = replace(result, checked_against=verdict.checked_against)
    if not config.repairs:
        return with_findings(result, [proposal.finding for proposal in verdict.proposals])
    proposals = list(verdict.proposals)
    gaps = [index for index, proposal in enumerate(proposals) if proposal.gap]
    # After a bad reading, its parts have been tried already.
    for index in gaps[:_MOST_REGIONS] if result.is_whole else ():
        proposals[index] = await _read_again(config, page, blocks, proposals[index], history)
        result = replace(result, attempts=tuple(history.attempts))
    if result.is_whole and history.fault:
        result = replace(result, reason=" ".join(filter(None, (result.reason, history.fault))))
    blocks, findings = repair(blocks, proposals)
    return with_findings(replace(result, blocks=blocks), findings)


async def _verdict(config: PipelineConfig, page: RenderedPage, blocks: Sequence[Block]) -> Verdict:
    async def against(page: RenderedPage) -> Verdict:
        assert page.edges is not None
        return await config.workers.run(check, blocks, page.reference, page.edges, page.size)

    verdict, reader = await against(page), config.second_reader
    is_always = reader.reads_every_scan(config.engine.is_on_cpu)
    if verdict.checked_against != "ink" or (is_always and page.is_scan):
        return verdict
    if page.reference.source == "tesseract" or not (is_always or _has_doubts(verdict)):
        return verdict
    read = await reader.read(config.workers, page)
    return verdict if read is page else await against(read)


def _has_doubts(verdict: Verdict) -> bool:
    return any(is_passage(one.finding) and not one.edits for one in verdict.proposals)


async def _read_again(
    config: PipelineConfig,
    page: RenderedPage,
    blocks: Sequence[Block],
    proposal: Proposal,
    history: History,
) -> Proposal:
    assert proposal.gap is not None
    draft = proposal.finding.reference_text
    if reading := await read_region(config, page, proposal.gap.box, draft, history):
        with suppress(WorkerError):
            return await config.workers.run(with_second_reading, proposal, blocks, reading)
    return proposal
