"""GLM-OCR's and chat models' answers, and the choice of a reader."""

import pytest

from testkit.outputs import table
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES


@pytest.mark.parametrize(
    ("reader", "task", "raw", "blocks"),
    [
        ("glm-ocr", "text", "## A\nB<|user|>", [("heading", "A"), ("text", "B")]),
        ("glm-ocr", "table", table([[1]]), [("table", table([[1]]))]),
        ("glm-ocr", "formula", "$$\nx^2\n$$", [("formula", "x^2")]),
        ("glm-ocr", "formula", r"a \\[2pt] \$", [("formula", r"a \\[2pt] \$")]),
        ("glm-ocr", "formula", "$x$", [("formula", "x")]),
        ("glm-ocr", "formula", r"\[ x \]", [("formula", "x")]),
        ("chat", "markdown", "Hmm.</think>```markdown\n# A\n```", [("heading", "A")]),
        ("chat", "markdown", "```markdown\nCut", [("text", "Cut")]),
        ("chat", "markdown", "```python\ngo()\n```", [("code", "go()")]),
        ("chat", "markdown", "Here:\n```markdown\n# A\n```", [("text", "Here:"), ("heading", "A")]),
        (
            "chat",
            "markdown",
            "# A\n```html\n<table><col><tr><td><em>1</em></td></tr></table>\n```",
            [("heading", "A"), ("table", table([["<i>1</i>"]]))],
        ),
        ("chat", "markdown", "A\n```html\n<p>\n```", [("text", "A"), ("code", "<p>")]),
        ("chat", "markdown", "<think>Hmm, so", []),
    ],
)
def test_an_answer(reader, task, raw, blocks):
    assert [(b.type, b.text) for b in FAMILIES[reader].parse(raw, (9, 9), task)] == blocks


def test_a_task_that_the_model_lacks_is_refused():
    for reader, task in (("glm-ocr", "lines"), ("deepseek-ocr", "table"), ("surya-ocr", "text")):
        with pytest.raises(ValueError, match=rf"^(No task '{task}'|{reader} has only).*markdown"):
            FAMILIES[reader].task(task, None, None)
