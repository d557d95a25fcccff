"""Holding a page's result against the page itself, and repairing what can be."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, Evidence, Finding, PageResult
from vllm_deepseek_ocr.core.text.tables import plain
from vllm_deepseek_ocr.reading.checking.check import Verdict, check
from vllm_deepseek_ocr.reading.checking.repair import Proposal, repair, with_second_reading
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.pipeline.retries import History, read_region
from vllm_deepseek_ocr.reading.pipeline.status import with_findings
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)

_MOST_REGIONS = 6  # Read again, for one page.


@dataclass(frozen=True)
class _Checked:
    blocks: tuple[Block, ...]
    findings: tuple[Finding, ...]
    against: Evidence


async def with_second_reader(config: PipelineConfig, page: RenderedPage) -> RenderedPage:
    """Before the model reads a scan, so that Tesseract's text is its draft too."""
    if page.is_scan and config.tesseract.reads_first(config.engine.is_on_cpu):
        return await config.tesseract.read(config.workers, page)
    return page


async def checked(
    config: PipelineConfig, page: RenderedPage, result: PageResult, history: History
) -> PageResult:
    blocks, asked = result.blocks, len(history.attempts)
    has_edges = page.edges is not None or any(part.edges for _, part in page.parts)
    if not (has_edges and blocks) or any(block.label == PDF_TEXT for block in blocks):
        return result
    # After a bad reading, its parts have been tried already.
    regions = _MOST_REGIONS if result.is_whole else 0
    try:
        done = await (_parts if page.parts else _whole)(config, page, blocks, history, regions)
    except WorkerError as error:
        logger.warning("Page %d could not be checked. %s", result.number, error)
        return result
    result = replace(result, blocks=done.blocks, checked_against=done.against)
    if len(history.attempts) > asked:
        result = replace(result, attempts=tuple(history.attempts))
    if result.is_whole and history.fault:
        result = replace(result, reason=" ".join(filter(None, (result.reason, history.fault))))
    return with_findings(result, done.findings)


async def _whole(
    config: PipelineConfig,
    page: RenderedPage,
    blocks: Sequence[Block],
    history: History,
    regions: int,
) -> _Checked:
    """`regions` is how many may be read again."""
    verdict = await _verdict(config, page, blocks)
    proposals = list(verdict.proposals)
    if not config.options.repair:
        findings = tuple(proposal.finding for proposal in proposals)
        return _Checked(tuple(blocks), findings, verdict.checked_against)
    for index in [index for index, proposal in enumerate(proposals) if proposal.gap][:regions]:
        proposals[index] = await _read_again(config, page, blocks, proposals[index], history)
    return _Checked(*repair(blocks, proposals), verdict.checked_against)


async def _parts(
    config: PipelineConfig,
    page: RenderedPage,
    blocks: Sequence[Block],
    history: History,
    regions: int,
) -> _Checked:
    """Each as a page of its own, since only there can its print be seen."""
    rest = iter(blocks)
    kept: list[Block] = []
    findings: list[Finding] = []
    letters: Counter[Evidence] = Counter()
    for (box, part), count in zip(page.parts, history.blocks_of_parts, strict=True):
        if not (own := [block.moved(-box.left, -box.top) for block in islice(rest, count)]):
            continue
        asked = len(history.attempts)
        done = await _whole(config, part, own, history, regions)
        again = [
            replace(one, box=one.box.moved(box.left, box.top)) for one in history.attempts[asked:]
        ]
        history.attempts[asked:], regions = again, regions - len(again)
        kept += [block.moved(box.left, box.top) for block in done.blocks]
        findings += [replace(one, box=one.box.moved(box.left, box.top)) for one in done.findings]
        letters[done.against] += part.letters
    return _Checked(tuple(kept), tuple(findings), letters.most_common(1)[0][0])


async def _verdict(config: PipelineConfig, page: RenderedPage, blocks: Sequence[Block]) -> Verdict:
    """Tesseract reads every page whose own text accounts for too little of its print."""
    if not page.is_scan:  # Its pixels are not needed, and are slow to hand to a worker.
        verdict = await config.workers.run(check, blocks, replace(page, pixels=None))
        if verdict.checked_against != "ink":
            return verdict
    text = " ".join(plain(block.text) for block in blocks)
    page = await config.tesseract.read(config.workers, page, text)
    return await config.workers.run(check, blocks, page)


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
