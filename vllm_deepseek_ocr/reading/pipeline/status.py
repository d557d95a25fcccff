"""From a page's best reading to its result, with a status and a reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, Finding, Kind, PageResult
from vllm_deepseek_ocr.reading.checking.repair import is_passage
from vllm_deepseek_ocr.reading.families.family import Task
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pipeline.attempts import Reading, letters_in
from vllm_deepseek_ocr.reading.pipeline.retries import History
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

# The PDF's own text has no tables or boxes, so it must be clearly longer to be preferred.
_REFERENCE_MARGIN = 1.25
_VERBS = ("is", "was"), ("are", "were")
_REASONS: dict[tuple[Kind, bool], str] = {
    ("omitted", False): "{0} of the page {1} missing.",
    ("unreadable", False): "{0} of the page could not be read.",
    ("invented", False): "{0} of the model's {1} not on the page.",
    ("omitted", True): "{0} that the model left out {2} put back.",
    ("unreadable", True): "{0} {2} read only at a second try.",
    ("invented", True): "{0} that the page does not have {2} taken out.",
}


def from_reference(blocks: Sequence[Block], page: RenderedPage) -> tuple[Block, ...] | None:
    """The PDF's own text and the model's figures, if that is clearly more than the model read."""
    reference, read = page.reference, letters_in(blocks)
    if reference.source != "pdf_text" or reference.letters <= read * _REFERENCE_MARGIN:
        return None
    if page.edges is not None and read:  # The check will keep its words, and add what is sure.
        return None
    own = Block("text", (Box.whole(page.size),), reference.text, label=PDF_TEXT)
    return own, *(block for block in blocks if block.type == "figure")


def result_of(
    number: int, page: RenderedPage, task: Task, reading: Reading, history: History
) -> PageResult:
    blocks, attempts = reading.blocks, history.attempts
    result = PageResult(
        number,
        *page.size,
        "ok",
        raw=reading.raw,
        blocks=blocks,
        rotation=page.rotation,
        links=page.links,
    )
    if reading.problem is None and len(attempts) == history.planned:
        return replace(result, status="blank") if task.transcribes and not blocks else result

    result = replace(result, attempts=tuple(attempts))
    problem = next((f"The model {one.problem}." for one in attempts if one.problem), "")
    if reading.problem is None:
        is_guarded = attempts[-1].stronger_guard and attempts[-1].box == attempts[0].box
        how = "With a stronger guard" if is_guarded else "In parts"
        return replace(result, status="recovered", reason=f"{problem} {how}, it read the page.")

    def reason(kept: str = "") -> str:
        return " ".join(filter(None, (problem, history.fault, kept)))

    if task.transcribes and (own := from_reference(blocks, page)):
        kept = reason("This is the PDF's own text.")
        return replace(result, status="partial", blocks=own, reason=kept)
    if letters_in(blocks) or any(block.type == "figure" for block in blocks):
        return replace(result, status="partial", reason=reason("This is the part that was read."))
    return replace(result, status="failed", blocks=(), reason=reason())


def with_findings(result: PageResult, findings: Sequence[Finding]) -> PageResult:
    """Corrected words leave its status as it is. Passages do not."""
    passages = Counter((one.kind, one.repaired) for one in findings if is_passage(one))
    result = replace(result, findings=tuple(findings))
    if not passages:
        return result
    reasons = [
        words.format("A passage" if count == 1 else f"{count} passages", *_VERBS[count > 1])
        for key, words in _REASONS.items()
        if (count := passages[key])
    ]
    is_whole = result.is_whole and all(is_repaired for _, is_repaired in passages)
    reason = " ".join(filter(None, (result.reason, *reasons)))
    return replace(result, status="recovered" if is_whole else "partial", reason=reason)


def with_losses(result: PageResult, losses: Sequence[Loss]) -> PageResult:
    if not losses:
        return result
    whole, blocks = (Box(0, 0, result.width, result.height),), list(result.blocks)
    for text in (loss.text for loss in losses if loss.text):
        if not any(text.partition("\n")[0] in block.text for block in blocks):
            blocks.append(Block("text", whole, text, label=PDF_TEXT))
    reason = " ".join(filter(None, (result.reason, *(loss.reason for loss in losses))))
    return replace(
        result, status="partial" if blocks else "failed", blocks=tuple(blocks), reason=reason
    )
