"""Asking for formats, corrections, --redo and --as-one-document."""

import json
import shutil

import docx
import pytest

from testkit.command import pages_in, report_in
from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import page_text, scan, write_pdf
from testkit.stand_in import Answer, honest
from tests.support.assembling import at, page_of
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.assembly.corrections import Correction, Corrections
from vllm_deepseek_ocr.formats import catalog, jobs

pytestmark = pytest.mark.usefixtures("inline_workers")
TEXTS = ("document.md", "document.json", "joined.md", "chunks.jsonl", "docling.json", "review.html")
ALL = "joined,chunks,docx,docling,pdf,review"


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


@pytest.fixture
def folder(out):
    return out / "a.pdf"


def correct(folder, page, text, encoding="utf-8"):
    entry = {"page": page, "block": f"p{page}-b1", "was": page_text(page), "text": text}
    (folder / "corrections.json").write_text(json.dumps({"corrections": [entry]}), encoding)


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
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    refusals = {
        "--format=odt": "'odt' is no format",
        "--format=docx": "ocr[docx]",
        "--chunk-size=9": "at least 50",
    }
    for flag, words in (refusals | {"--redo=some": "not a page"}).items():
        code, errors = command("convert", pdf, "-o", out, "--server", stand_in.url, flag)
        assert (code, words in errors, out.exists()) == (2, True, False)


def test_a_format_that_fails_is_reported_and_stops_no_other(
    command, stand_in, pdf, folder, monkeypatch
):
    monkeypatch.setattr(jobs, "joined_markdown", lambda whole: 1 / 0)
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


def test_corrections_outlive_an_older_file_a_damaged_one_and_a_new_reading(run, pdf, folder):
    run(pdf)
    for page in (1, 2):
        correct(folder, page, f"Mine {page}.")
        run(pdf)
    (folder / "corrections.json").write_text('{"corrections": [{"page": "1"}]}')
    [document] = run(pdf, mode="base")
    assert [page.markdown for page in document.pages[:2]] == ["Mine 1.", "Mine 2."]
    assert 'Entry 1 of corrections.json needs a number as "page"' in document.problems[0]

    (folder / "corrections.json").unlink()
    assert run(pdf, mode="base")[0].pages[0].markdown == page_text(1)
    assert "Mine 2." in (folder / "earlier/2/corrections.json").read_text()


def test_a_second_download_counts_and_a_replaced_correction_is_kept(run, pdf, folder):
    run(pdf)
    correct(folder, 1, "First.")
    run(pdf)
    correct(folder, 1, "Second.")
    (folder / "corrections.json").rename(folder / "corrections (1).json")
    assert run(pdf)[0].pages[0].markdown == "Second."
    assert "First." in (folder / "earlier/1/corrections.json").read_text()


@pytest.mark.parametrize(
    ("correction", "is_unfit"),
    [
        (Correction(1, "p1-b1", "Yes", "Maybe"), False),
        (Correction(1, "p1-b3", "Yas", "No"), True),
        (Correction(1, "p1-b3", "Yes", "No", file="other.png"), True),
    ],
)
def test_a_correction_never_lands_on_another_block(correction, is_unfit):
    page = page_of(1, [at(100, text) for text in ("Maybe", "No", "Yes")], file="a.png")
    assert Corrections([correction]).applied(page) == (page, [correction] * is_unfit)


def test_a_correction_that_no_longer_fits_is_reported_at_every_run(run, stand_in, pdf, folder, out):
    run(pdf, review=True, check=False)
    correct(folder, 2, "Mine.")
    stand_in.answer = lambda seen: block("text", page_text(9))
    for settings in ({"redo": 2}, {}):
        assert run(pdf, check=False, **settings)[0].pages[1].markdown == page_text(9)
        [unfit] = report_in(out)["documents"][0]["corrections"]["unfit"]
        assert (unfit["page"], unfit["text"]) == (2, "Mine.")
    assert "Corrections that no longer fit: 1" in (folder / "review.html").read_text()
    assert "no longer fits" in (out / "index.html").read_text()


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


@pytest.mark.parametrize("as_files", [False, True])
def test_a_folder_is_one_document_in_natural_order(run, stand_in, tmp_path, out, as_files):
    (book := tmp_path / "book").mkdir()
    names = ["page 2.png", "Page 9.png", "page 10.png", "page 11.png"]
    for mark, name in enumerate(names, 1):
        scan(write_pdf(tmp_path / "x.pdf", [mark])).save(book / name)
    (book / names[1]).write_bytes(b"")
    [document] = run(
        sorted(book.iterdir()) if as_files else book, as_one_document=True, check=False
    )
    assert [page.markdown for page in document.pages] == [
        page_text(1),
        "",
        page_text(3),
        page_text(4),
    ]
    assert [page["file"] for page in pages_in(out / "book")] == names
    assert document.pages[1].reason == "Page 9.png: The file is empty."
    run(book, as_one_document=True, check=False)
    assert stand_in.marks == [1, 3, 4]
