"""Comparing a reading with the page itself, and repairing what can be repaired."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.drafts import Draft
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, Evidence, Finding
from vllm_deepseek_ocr.core.text import spans, tables
from vllm_deepseek_ocr.reading.checking.check import Verdict, check
from vllm_deepseek_ocr.reading.checking.repair import NewBlock, repair, with_second_reading
from vllm_deepseek_ocr.reading.families.family import Family
from vllm_deepseek_ocr.reading.pipeline.attempts import PageReading, Sender, parts_of
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_MOST_GAPS = 6  # How many gaps are read again for one page.
_SAME_TABLE = 90  # Two tables whose letters are this alike, of 100, are the same one.


@dataclass(frozen=True)
class Checked:
    """A page's blocks after any repairs, and what the check found."""

    blocks: tuple[Block, ...]
    findings: tuple[Finding, ...] = ()
    against: Evidence | None = None  # None if they were not checked.
    margins: tuple[Block, ...] = ()


async def checked(
    sender: Sender, page: RenderedPage, blocks: tuple[Block, ...], reading: PageReading
) -> Checked:
    """Check a page's blocks. `sender` reads gaps again. Raises WorkerError."""
    has_edges = page.edges is not None or any(part.edges for _, part in page.parts)
    if not (has_edges and blocks) or any(block.label == PDF_TEXT for block in blocks):
        return Checked(blocks)
    gaps = 0 if reading.best.problem else _MOST_GAPS  # A bad reading was retried in parts already.
    rest = iter(blocks)
    repaired: list[Block] = []
    findings: list[Finding] = []
    margins: tuple[Block, ...] = ()
    letters: Counter[Evidence | None] = Counter()
    # Each part is checked as a page of its own, since only there can its print be seen.
    for (box, part), count in zip(parts_of(page), reading.blocks_of_parts, strict=True):
        if own := [block.moved(-box.left, -box.top) for block in islice(rest, count)]:
            done = await _checked_part(sender, (box, part), own, gaps - len(sender.attempts))
            repaired += [block.moved(box.left, box.top) for block in done.blocks]
            findings += [replace(f, box=f.box.moved(box.left, box.top)) for f in done.findings]
            letters[done.against] += part.letters
            margins = () if page.parts else done.margins  # A part's edges are not the page's.
    return Checked(tuple(repaired), tuple(findings), letters.most_common(1)[0][0], margins)


async def _checked_part(
    sender: Sender, part: Region, blocks: Sequence[Block], most_gaps: int
) -> Checked:
    config = sender.config
    verdict = await _verdict(config, part[1], blocks)
    proposals = list(verdict.proposals)
    if not config.options.repair:
        findings = tuple(one.finding for one in proposals)
        return Checked(tuple(blocks), findings, verdict.checked_against, verdict.margins)
    gaps = [(index, one, one.gap.box) for index, one in enumerate(proposals) if one.gap]
    for index, one, box in gaps[:most_gaps]:
        if again := await sender.read_gap(part, box, Draft.of(one.finding.reference_text)):
            with suppress(WorkerError):
                proposals[index] = await config.workers.run(with_second_reading, one, blocks, again)
    return Checked(*repair(blocks, proposals), verdict.checked_against, verdict.margins)


async def _verdict(config: PipelineConfig, page: RenderedPage, blocks: Sequence[Block]) -> Verdict:
    """Check against the PDF's text or, if that covers too little of the print, Tesseract's."""
    if not page.is_scan:  # Its pixels are not needed, and are slow to hand to a worker.
        verdict = await config.workers.run(check, blocks, replace(page, pixels=None))
        if verdict.checked_against != "ink":
            return verdict
    text = " ".join(tables.plain(block.text) for block in blocks)
    page = await config.tesseract.read(config.workers, page, text)
    return await config.workers.run(check, blocks, page)


def stripped_tables(family: Family, raw: str, blocks: Sequence[Block]) -> list[Block]:
    """Find tables whose cell tags a server has dropped, as llama.cpp does without --special."""
    if not (family.stripped_table and family.stripped_table.search(raw)):
        return []
    return [b for b in blocks if b.type == "table" and len([*tables.find_cells(b.text)]) == 1]


async def with_restored_cells(
    config: PipelineConfig, page: RenderedPage, raw: str, blocks: tuple[Block, ...]
) -> tuple[Block, ...]:
    """Replace each stripped table with a table of the same letters in the PDF's text, if any."""
    stripped = stripped_tables(config.family, raw, blocks)
    if not (stripped and config.options.repair and page.edges):
        return blocks
    found: list[Block] = []
    with suppress(WorkerError):
        rest = [block for block in blocks if block not in stripped]
        verdict = await config.workers.run(check, rest, replace(page, pixels=None))
        edits = (edit for proposal in verdict.proposals for edit in proposal.edits)
        found = [e.block for e in edits if isinstance(e, NewBlock) and e.block.type == "table"]

    def restored(block: Block) -> Block:
        same = (one for one in found if fuzz.ratio(_letters(one), _letters(block)) >= _SAME_TABLE)
        return replace(block, text=next(same, block).text) if block in stripped else block

    return tuple(map(restored, blocks))


def _letters(table: Block) -> str:
    return "".join(spans.without_markup(table.text).split())
