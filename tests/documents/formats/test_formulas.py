"""Every reader of a block's text takes the same stretches of it for formulas."""

import json

import pytest

from tests.support.assembling import at, page_of, whole
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.core.text.spans import parts_of
from vllm_deepseek_ocr.documents.formats.chunks import chunk_lines
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.formats.runs import runs_of

URL = "https://example.org/"
# Each has the letter k between what might be a formula's marks.
CASES = pytest.mark.parametrize(
    ("text", "is_formula"),
    [
        ("$5 k-$x", False),
        ("$5-$x or k_1 at $6", False),
        ("$5 to k = $6", False),
        ("$a + k + b$", True),
        ("$$a + k + b$$", True),
        ("\\(a + k + b\\)", True),
        ("\\[a + k + b\\]", True),
    ],
)


@CASES
def test_checks_formats_and_links_agree(text, is_formula):
    [part] = parts_of(block := at(300, text))
    assert [span.kind for span in part.spans] == ["formula"] * is_formula
    assert any(run.is_formula for run in runs_of(text)) == is_formula
    page = page_of(1, [block], links=(Link(URL, (200, 310, 250, 330), "k"),))
    assert (f"[k]({URL})" in with_markdown(page).markdown) != is_formula


@CASES
def test_a_chunk_ends_between_prices_and_never_inside_a_formula(text, is_formula):
    words = "w" * (97 - text.index("k"))
    lines = chunk_lines(whole([at(300, f"{words} {text} and so on")]), "a", 100).splitlines()
    assert (json.loads(lines[0])["text"].strip() == words) == is_formula
