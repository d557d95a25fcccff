"""Tables whose tags a server has dropped, as llama.cpp does without --special."""

from contextlib import suppress
from dataclasses import replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.checking.repair import NewBlock
from vllm_deepseek_ocr.reading.families.family import Family
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_CAUSE = "The server dropped the model's special tokens, so a table's cells ran together."
_CURE = "Start llama.cpp with --special."
_ALIKE = 90  # Of 100.


def lost_cells(reader: Family, result: PageResult) -> list[Loss]:
    return [Loss(f"{_CAUSE} {_CURE}", is_final=False)] if _glued(reader, result) else []


async def with_cells(config: PipelineConfig, page: RenderedPage, result: PageResult) -> PageResult:
    """From the PDF's text, where that has a table of the same letters."""
    if not (config.options.repair and page.edges and (glued := _glued(config.family, result))):
        return result
    found: list[Block] = []
    with suppress(WorkerError):
        rest = [block for block in result.blocks if block not in glued]
        verdict = await config.workers.run(check, rest, replace(page, pixels=None))
        edits = (edit for proposal in verdict.proposals for edit in proposal.edits)
        found = [e.block for e in edits if isinstance(e, NewBlock) and e.block.type == "table"]

    def mended(block: Block) -> Block:
        alike = (one for one in found if fuzz.ratio(_letters(one), _letters(block)) >= _ALIKE)
        return replace(block, text=next(alike, block).text) if block in glued else block

    if (blocks := tuple(map(mended, result.blocks))) == result.blocks:
        return result
    reason = f"{result.reason or ''} {_CAUSE} The PDF's text gave them. {_CURE}".strip()
    status = "recovered" if result.is_whole else result.status
    return replace(result, blocks=blocks, status=status, reason=reason)


def _glued(reader: Family, result: PageResult) -> list[Block]:
    if not (reader.stripped_table and reader.stripped_table.search(result.raw)):
        return []
    return [b for b in result.blocks if b.type == "table" and b.text.count("</td>") == 1]


def _letters(table: Block) -> str:
    cells = (cell.text for row in tables.from_html(table.text) for cell in row)
    return "".join("".join(cells).split())
