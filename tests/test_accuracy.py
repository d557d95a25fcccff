"""The accuracy benchmark gives right marks, since its figures are published."""

import json
import subprocess
import sys

import pytest

from benchmarks.checks import passes
from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import write_pdf
from testkit.stand_in import StandIn
from vllm_deepseek_ocr import PageResult
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.catalog import family_named

RAW = block("text", "The **north**\nridge\u2019s gauge. Then the mill.") + block(
    "table",
    '<table><tr><th rowspan="2">Gauge</th><th colspan="2">Rain</th></tr><tr><th>May</th>'
    "<th>June</th></tr><tr><td>Ridge</td><td>84</td><td>67</td></tr></table>",
)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"type": "present", "text": "north ridge's gauge"}, True),
        ({"type": "present", "text": "north ridge's gouge"}, False),
        ({"type": "present", "text": "north ridge's gouge", "max_diffs": 1}, True),
        ({"type": "absent", "text": "mill"}, False),
        ({"type": "absent", "text": "mill", "first_n": 9}, True),
        ({"type": "order", "before": "north", "after": "mill"}, True),
        ({"type": "order", "before": "mill", "after": "north"}, False),
        ({"type": "table", "cell": "67", "left": "84", "up": "June", "top_heading": "Rain"}, True),
        ({"type": "table", "cell": "67", "left_heading": "Ridge"}, True),
        ({"type": "table", "cell": "Gauge", "down": "Ridge"}, True),
        ({"type": "table", "cell": "67", "top_heading": "May"}, False),
        ({"type": "table", "cell": "67", "left": "Ridge"}, False),
    ],
)
def test_checks(check, expected):
    blocks = family_named(None).parse(RAW, (99, 99), "markdown")
    assert (
        passes(check, PageResult(1, 99, 99, "ok", page_markdown(blocks), RAW, blocks)) is expected
    )


@pytest.mark.full
def test_the_command(tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", lines=1)
    (tmp_path / "a.txt").write_text("Heavy\nrain")
    checks = [{"pdf": "a.pdf", "page": 1, "type": "present", "text": t} for t in ("Heavy", "rain")]
    (tmp_path / "checks.jsonl").write_text("\n".join(map(json.dumps, checks)))
    command = [sys.executable, "-m", "benchmarks.accuracy", "--json"]
    command += ["--checks", tmp_path / "checks.jsonl", "--text", pdf, tmp_path / "a.txt"]
    with StandIn(lambda seen: block("title", "# Heavy ruin")) as server:
        printed = subprocess.check_output([*command, "--server", server.url], cwd=ROOT, text=True)
    figures = json.loads(printed.splitlines()[-1])
    assert (figures["character_error_rate"], figures["present"]) == (0.1, {"passed": 1, "of": 2})
