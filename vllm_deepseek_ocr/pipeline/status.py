"""From a page's best reading to its result, with a status and a reason."""

from dataclasses import replace

from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pipeline.attempts import Reading
from vllm_deepseek_ocr.pipeline.checks import letters_in
from vllm_deepseek_ocr.pipeline.repairs import from_reference
from vllm_deepseek_ocr.pipeline.retries import History
from vllm_deepseek_ocr.readers.reader import Task
from vllm_deepseek_ocr.schema.results import PageResult


def result_of(
    number: int, page: RenderedPage, task: Task, reading: Reading, history: History
) -> PageResult:
    blocks, attempts = reading.blocks, history.attempts
    result = PageResult(
        number, *page.size, "ok", raw=reading.output.text, blocks=blocks, rotation=page.rotation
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

    if task.transcribes and (own := from_reference(blocks, page.reference, page.size)):
        kept = reason("This is the PDF's own text.")
        return replace(result, status="partial", blocks=own, reason=kept)
    if letters_in(blocks) or any(block.type == "figure" for block in blocks):
        return replace(result, status="partial", reason=reason("This is the part that was read."))
    return replace(result, status="failed", blocks=(), reason=reason())
