"""A page's status and reason, from what happened to it."""

import pytest

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Attempt
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pipeline.status import Outcome, status_of

PAGE, HALF = Box(0, 0, 9, 8), Box(0, 0, 9, 4)
LOOP = Attempt(PAGE, "", "repeated itself")
LOSS = Loss("A font is missing.")


@pytest.mark.parametrize(
    ("outcome", "status", "reason"),
    [
        (Outcome("all", attempts=[Attempt(PAGE, "a")]), "ok", None),
        (Outcome("all", check_fault="No answer."), "ok", "No answer."),
        (
            Outcome("all", attempts=[LOOP, Attempt(PAGE, "a", stronger_guard=True)]),
            "recovered",
            "The model repeated itself. With a stronger guard, it read the page.",
        ),
        (
            Outcome("all", attempts=[LOOP, Attempt(HALF, "a", stronger_guard=True)]),
            "recovered",
            "The model repeated itself. In parts, it read the page.",
        ),
        (
            Outcome("part", attempts=[LOOP], fault="No answer."),
            "partial",
            "The model repeated itself. No answer. This is the part that was read.",
        ),
        (Outcome("blank", losses=[LOSS]), "failed", "A font is missing."),
        (Outcome("all", losses=[LOSS], has_blocks=True), "partial", "A font is missing."),
        (
            Outcome("all", figure_error="No memory."),
            "partial",
            "Its figures are missing. No memory.",
        ),
    ],
)
def test_status_and_reason(outcome, status, reason):
    assert status_of(outcome) == (status, reason)
