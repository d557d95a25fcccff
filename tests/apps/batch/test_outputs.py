"""Asking for formats, and --redo."""

import json
import shutil
from pathlib import Path

import docx
import pytest

from testkit.command import pages_in
from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer, honest
from tests.support.correcting import correct
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.documents.formats import joined, writing
from vllm_deepseek_ocr.documents.storage.bucket import location

pytestmark = pytest.mark.usefixtures("inline_workers")
TEXTS = ("document.md", "document.json", "joined.md", "chunks.jsonl", "docling.json", "review.html")
ALL = "joined,chunks,docx,docling,pdf,review"


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


@pytest.fixture
def folder(out):
    return out / "a.pdf"


def stamps(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("[!.]*.*")}


def test_every_format_is_made_from_the_first_releases_results_with_no_engine(
    memory_engine, tmp_path, out
):
    shutil.copytree(ROOT / "tests/fixtures/release-6c07342", tmp_path, dirs_exist_ok=True)
    memory_engine.start = None
    folder = out / "finished.pdf"
    before = (folder / "document.md").read_bytes()
    [document] = convert(tmp_path / "in/finished.pdf", out, format=ALL.split(","))
    assert (document.problems, (folder / "document.md").read_bytes()) == ((), before)
    assert all("Rainfall in the Upper Valley" in (folder / name).read_text() for name in TEXTS)
    assert len(docx.Document(folder / "document.docx").inline_shapes) == 1
    written = stamps(folder)
    convert(tmp_path / "in/finished.pdf", out, format=ALL)
    assert stamps(folder) == written


def test_wrong_formats_are_refused_before_any_work(command, stand_in, pdf, out, monkeypatch):
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    refusals = {
        "--format=odt": "'odt' is no format",
        "--format=docx": "[docx]'",
        "--chunk-size=9": "at least 50",
    }
    for flag, words in (refusals | {"--redo=some": "not a page"}).items():
        code, errors = command("convert", pdf, "-o", out, "--server", stand_in.url, flag)
        assert (code, words in errors, out.exists()) == (2, True, False)


@pytest.mark.parametrize("url", ["gs://b/out", "https://example.org/a", "S3A://b", "file:///tmp/a"])
def test_a_url_is_never_taken_for_a_folder(command, stand_in, pdf, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    words = f"{url.partition(':')[0]}:// is not supported"
    for line in (
        ["convert", pdf, "-o", url],
        ["encode", pdf, "-o", url],
        ["serve", "--data-dir", url],
    ):
        code, errors = command(*line)
        assert (code, words in errors) == (2, True)
    with pytest.raises(ValueError, match=words):
        convert(pdf, Path(url), server=stand_in.url)
    assert list(tmp_path.iterdir()) == [pdf]
    assert (location("S3://b/Out/"), location("./gs:/b")) == ("s3://b/Out", Path("gs:/b"))


def test_a_format_that_fails_is_reported_and_stops_no_other(
    command, stand_in, pdf, folder, monkeypatch
):
    monkeypatch.setattr(joined, "elements_markdown", lambda whole: 1 / 0)
    flags = ["--format", "joined", "--format", "chunks", "--chunk-size", "100"]
    code, errors = command("convert", pdf, "-o", folder.parent, "--server", stand_in.url, *flags)
    assert (code, "joined.md could not be made" in errors) == (1, True)
    assert max(len(json.loads(line)["text"]) for line in (folder / "chunks.jsonl").open()) <= 100


def test_the_next_run_applies_a_correction_to_every_format_without_any_flag(
    run, stand_in, pdf, folder
):
    run(pdf, format=ALL, chunk_size=100)
    correct(folder, 2, "Zürich <script>", "utf-16")
    [document] = run(pdf)
    assert (document.pages[1].markdown, stand_in.marks) == ("Zürich &lt;script>", [1, 2, 3])
    assert all("Zürich" in (folder / name).read_text() for name in TEXTS)
    assert docx.Document(folder / "document.docx").paragraphs[1].text == "Zürich <script>"
    second = pages_in(folder)[1]
    assert (second["words"][0]["text"], second["blocks"][0]["corrected_from"]) == (
        "Zürich",
        page_text(2),
    )
    assert len((folder / "chunks.jsonl").read_text().splitlines()) > 20
    assert not (folder / "earlier").exists()


def test_redo_reads_only_doubtful_pages_even_with_other_settings(run, stand_in, pdf, folder):
    stand_in.answer = lambda seen: block("text", page_text(7)) if seen.mark == 2 else honest(seen)
    assert run(pdf, repair=False)[0].pages[1].status == "partial"
    stand_in.answer, stand_in.seen = honest, []
    run(pdf, redo="doubtful", mode="large")
    run(pdf, repair=False)
    assert stand_in.marks == [2]
    assert [(page["status"], "model" in page) for page in pages_in(folder)] == [
        ("ok", n == 2) for n in (1, 2, 3)
    ]
    assert page_text(7) in (folder / "earlier/1/document.md").read_text()


def test_redo_during_an_outage_keeps_the_earlier_reading(run, stand_in, pdf):
    [first] = run(pdf)
    stand_in.answer = lambda seen: Answer("No.", status=400) if seen.mark else ""
    [second] = run(pdf, redo=[1])
    assert second.pages == first.pages
    assert "Page 1 keeps its earlier reading" in second.problems[0]


def test_a_change_of_the_checks_keeps_a_copy_too(run, stand_in, pdf, folder):
    run(pdf)
    assert "other settings" in run(pdf, check=False, pages=2)[0].error
    stand_in.answer = lambda seen: ""
    run(pdf, check=False)
    assert [page["status"] for page in pages_in(folder / "earlier/1")] == ["ok"] * 3
