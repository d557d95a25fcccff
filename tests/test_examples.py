import subprocess
import sys

import pytest

from testkit.data import ROOT
from testkit.language_models import stand_in_model
from testkit.outputs import REPORT
from testkit.pdfs import write_pdf, write_report_pdf
from testkit.stand_in import honest
from vllm_deepseek_ocr import convert

EXAMPLES = ROOT / "examples"
MARKDOWN = "<|grounding|>Convert the document to markdown."


def run(script, *args):
    command = [sys.executable, EXAMPLES / script, *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode()


def test_client(server):
    page = EXAMPLES / "page.png"
    expected = server.chat(page.read_bytes(), MARKDOWN)
    printed = run("client.py", page, f"--url={server.url}/v1", "--max-tokens=16")
    assert printed == expected.choices[0].message.content + "\n"


@pytest.mark.full
def test_offline(checkpoints):
    page = EXAMPLES / "page.png"
    printed = run("offline.py", page, f"--model={checkpoints[2]}", "--max-tokens=4")
    assert "Serving DeepSeek-OCR-2 with vllm-deepseek-ocr" in printed


@pytest.mark.full
def test_demo_converts_the_sample(tmp_path):
    printed = run("demo.py", tmp_path)
    for words in ("# Rainfall in the Upper Valley", "Three gauges were read", "page 2: ok"):
        assert words in printed
    assert "Tokens a decoding step" in printed
    assert (tmp_path / "sample.pdf/review.html").exists()


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
def test_tables_are_loaded_with_their_captions_and_summed(memory_engine, tmp_path, out):
    report = REPORT.replace(">112<", ">1.112,5<")
    report = report.replace(">March<", ">01.03.2020<").replace(">April<", ">01.04.2020<")
    memory_engine.answer = lambda seen: report
    convert(write_pdf(tmp_path / "a.pdf", [1]), out, format="csv", check=False)
    printed = run("tables.py", out, "--caption=totals").strip().splitlines()
    assert printed[0] == "a.pdf, pages [1]: Table 1. Totals in mm."
    assert printed[-1] == "Sums: {'Ridge': 1196.5}"


@pytest.mark.usefixtures("inline_workers")
def test_search_cites_the_page_and_box(memory_engine, tmp_path, out):
    memory_engine.answer = lambda seen: REPORT if seen.mark == 2 else honest(seen)
    convert(write_pdf(tmp_path / "a.pdf", [1, 2]), out, format="chunks", chunk_size=50, check=False)
    printed = run("search.py", out, 'kept" gauges (', "--hits=1").splitlines()
    assert printed[:2] == [
        "a.pdf > Rainfall in the Upper Valley",
        "  page 2, box [72, 152, 1121, 219]",
    ]


@pytest.mark.full
def test_fields_says_where_each_is_printed(stand_in, tmp_path, out):
    stand_in.answer = lambda seen: REPORT
    with stand_in_model() as model:
        model.answer = {"seller": "Nile Ltd", "number": None, "date": None, "total": 112}
        servers = f"--server={stand_in.url}", f"--extract-server={model.url}"
        printed = run("fields.py", write_report_pdf(tmp_path / "a.pdf"), out, *servers)
    assert "seller: 'Nile Ltd', which no page supports\n  total: 112, on page 1 at [" in printed
