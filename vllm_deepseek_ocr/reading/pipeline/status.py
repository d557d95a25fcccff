"""A page's status and reason, derived in one function from a record of what happened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vllm_deepseek_ocr.core.schema import Attempt, Finding, Kind, Status
from vllm_deepseek_ocr.reading.checking.repair import is_passage
from vllm_deepseek_ocr.reading.pdf.reference import Loss

# What a page keeps of the model's reading. With "loop", a loop was found and could not be cut out.
Kept = Literal["all", "blank", "part", "loop", "pdf_text", "nothing"]
_KEPT: dict[Kept, tuple[Status, str]] = {
    "all": ("ok", ""),
    "blank": ("blank", ""),
    "part": ("partial", "This is the part that was read."),
    "loop": ("partial", ""),
    "pdf_text": ("partial", "This is the PDF's own text."),
    "nothing": ("failed", ""),
}
# By a finding's kind, and whether it was repaired.
_PASSAGES: dict[tuple[Kind, bool], str] = {
    ("omitted", False): "{passages} of the page {are} missing.",
    ("unreadable", False): "{passages} of the page could not be read.",
    ("invented", False): "{passages} of the model's {are} not on the page.",
    ("omitted", True): "{passages} that the model left out {were} put back.",
    ("unreadable", True): "{passages} {were} read only at a second try.",
    ("invented", True): "{passages} that the page does not have {were} taken out.",
}
_SHOW_THROUGH = "Its pale marks were taken for the other side's print, and were not read."
_CELLS = "The server dropped the model's special tokens, so a table's cells ran together."
_CELLS_CURE = "Start llama.cpp with --special."
LOST_CELLS = Loss(f"{_CELLS} {_CELLS_CURE}", is_final=False)


@dataclass(frozen=True)
class Outcome:
    """What happened to a page, in the order in which it happened."""

    kept: Kept
    has_show_through: bool = False
    attempts: Sequence[Attempt] = ()  # Those of the reading, without those of the check.
    problem: str | None = None  # What is wrong with the reading that is kept, if anything.
    fault: str | None = None  # A failure of the engine or a worker during the reading.
    has_restored_cells: bool = False
    check_fault: str | None = None  # Such a failure while the check had a gap read again.
    findings: Sequence[Finding] = ()
    losses: Sequence[Loss] = ()
    has_blocks: bool = False  # In the end.
    figure_error: str | None = None


def status_of(outcome: Outcome) -> tuple[Status, str | None]:
    """Return a page's status, and the reason for it if there is anything to tell."""
    if outcome.figure_error is not None:
        return "partial", f"Its figures are missing. {outcome.figure_error}"
    attempts, (status, what_is_kept) = outcome.attempts, _KEPT[outcome.kept]
    is_whole = status in ("ok", "blank")
    failed = [one for one in attempts if one.problem]
    problem = failed[0].problem if failed else None if outcome.fault else outcome.problem
    cause = problem and f"The model {problem}."
    reasons = [_SHOW_THROUGH * outcome.has_show_through, cause, outcome.fault, what_is_kept]
    if is_whole and failed:
        guarded = [one.box for one in attempts if one.stronger_guard]
        cure = "With a stronger guard" if guarded[-1:] == [failed[-1].box] else "In parts"
        status = "recovered"
        reasons.append(f"{cure}, it read the page.")
    if outcome.has_restored_cells:
        status = "recovered" if is_whole else status
        reasons.append(f"{_CELLS} The PDF's text gave them. {_CELLS_CURE}")
    reasons.append(outcome.check_fault)
    # Corrected words leave the status as it is. Whole passages do not.
    if passages := Counter((f.kind, f.repaired) for f in outcome.findings if is_passage(f)):
        status = "recovered" if is_whole and all(fixed for _, fixed in passages) else "partial"
        reasons += [_filled(_PASSAGES[key], passages[key]) for key in _PASSAGES if key in passages]
    if outcome.losses:
        status = "partial" if outcome.has_blocks else "failed"
        reasons += [loss.reason for loss in outcome.losses]
    return status, " ".join(filter(None, reasons)) or None


def _filled(sentence: str, count: int) -> str:
    if count == 1:
        return sentence.format(passages="A passage", are="is", were="was")
    return sentence.format(passages=f"{count} passages", are="are", were="were")
