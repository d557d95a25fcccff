"""No later run destroys what an earlier one read, or what a person made of it."""

import errno
import json
import os
import resource
import shutil

import pytest

from testkit.command import pages_in, report_in, vllm_ocr
from testkit.outputs import REPORT, block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer, honest
from tests.apps.batch.test_stored import RELEASED
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.reading.rendering import rendering


@pytest.fixture
def run(in_virtual_time, memory_engine):
    return in_virtual_time


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_later_run_of_some_pages_adds_to_the_document(run, memory_engine, pdf, out):
    run(pdf, pages="1,3")
    assert [page.number for page in run(pdf, pages=2)[0].pages] == [2]
    before = contents(out / "a.pdf")
    assert [page["number"] for page in pages_in(out / "a.pdf")] == [1, 2, 3]
    run(pdf, pages=1)
    assert (contents(out / "a.pdf"), memory_engine.marks) == (before, [1, 2, 3])
    assert not (out / "a.pdf/earlier").exists()


def test_some_pages_with_other_settings_are_refused(run, pdf, out):
    run(pdf)
    before = contents(out / "a.pdf")
    assert "Leave out --pages" in run(pdf, pages=2, task="text")[0].error
    assert contents(out / "a.pdf") == before


@pytest.mark.parametrize("is_gone", [True, False])
def test_another_file_of_the_same_name_is_refused(run, pdf, out, tmp_path, is_gone):
    run(pdf)
    before = contents(out / "a.pdf")
    if is_gone:
        pdf.unlink()
    assert "another file" in run(write_pdf(tmp_path / "b/a.pdf", [7]))[0].error
    assert contents(out / "a.pdf") == before


def test_the_first_releases_results_are_kept_from_another_file_too(run, tmp_path, out):
    shutil.copytree(RELEASED / "out", out)
    assert "another file" in run(write_pdf(tmp_path / "finished.pdf"))[0].error


@pytest.mark.parametrize("settings", [{}, {"task": "text"}], ids=["content", "settings"])
def test_what_a_new_reading_replaces_is_kept(run, memory_engine, pdf, out, caplog, settings):
    memory_engine.answer = lambda seen: REPORT
    run(pdf, check=False, format="joined,review")
    kinds = ("document.*", "figures/*", ".pages/[0-9].json")  # All else is derived from these.
    paths = [path for kind in kinds for path in (out / "a.pdf").glob(kind)]
    before = {path.relative_to(out / "a.pdf"): path.read_bytes() for path in paths}
    memory_engine.answer = honest
    write_pdf(pdf, [1, 2, 3] if settings else [8])
    for _ in range(2):
        assert run(pdf, **settings)[0].pages[0].status == "ok"
    assert contents(out / "a.pdf/earlier") == {
        out / "a.pdf/earlier/1" / n: v for n, v in before.items()
    }
    assert "kept in earlier/1" in caplog.text


def test_going_back_and_forth_keeps_each_reading_once(run, pdf, out):
    for task in ("markdown", "text") * 3:
        run(pdf, task=task)
    assert sorted(os.listdir(out / "a.pdf/earlier")) == ["1", "2"]


def test_redo_keeps_the_figures_with_the_text(run, memory_engine, pdf, out):
    memory_engine.answer = lambda seen: REPORT
    run(pdf, check=False)
    figures = {path.name: content for path, content in contents(out / "a.pdf/figures").items()}
    memory_engine.answer = honest
    run(pdf, check=False, redo=2)
    kept = contents(out / "a.pdf/earlier/1/figures")
    assert ({path.name: content for path, content in kept.items()}, len(kept)) == (figures, 3)
    assert not (out / "a.pdf/figures/page-2-1.png").exists()
    run(pdf, check=False, redo=3)
    (out / "a.pdf/figures/page-1-1.png").write_bytes(b"Edited in place")
    first, second = (out / f"a.pdf/earlier/{number}/figures/page-1-1.png" for number in (1, 2))
    assert (first.read_bytes(), first.samefile(second)) == (figures[first.name], True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No room"), SystemExit()])
def test_a_copy_is_whole_or_is_made_again(run, pdf, out, monkeypatch, failure):
    def copy(files, name, *others, whole=Directory.copy):
        if name == "document.json":
            raise failure
        whole(files, name, *others)

    run(pdf)
    before = (out / "a.pdf/document.json").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "copy", copy)
        with pytest.raises(type(failure)):
            run(pdf, task="text")
    left = sorted(path.name for path in contents(out / "a.pdf/earlier"))
    assert left == ([] if isinstance(failure, OSError) else ["UNFINISHED", "document.md"])
    run(pdf, task="text")
    assert os.listdir(out / "a.pdf/earlier") == ["1"]
    assert (out / "a.pdf/earlier/1/document.json").read_bytes() == before
    assert not (out / "a.pdf/earlier/1/UNFINISHED").exists()


@pytest.mark.parametrize("name", ["document.md", "document.json"])
def test_an_edit_stays_until_a_page_changes_and_is_then_kept(run, memory_engine, pdf, out, name):
    memory_engine.answer = lambda seen: Answer("No", status=500) if seen.mark == 2 else honest(seen)
    run(pdf)
    (out / "a.pdf" / name).write_text("My own words")
    run(pdf)
    assert (out / "a.pdf" / name).read_text() == "My own words"
    memory_engine.answer = honest
    run(pdf)
    assert contents(out / "a.pdf/earlier") == {out / "a.pdf/earlier/1" / name: b"My own words"}
    assert page_text(2) in (out / "a.pdf" / name).read_text()


@pytest.mark.parametrize("task", ["markdown", "describe"])
@pytest.mark.parametrize("empty", [Answer(""), Answer("\n"), Answer("", "length")])
def test_an_empty_answer_is_not_final(run, memory_engine, pdf, task, empty):
    memory_engine.answer = lambda seen: honest(seen) if seen.mark == 1 else empty
    assert [page.is_whole for page in run(pdf, task=task)[0].pages] == [True, False, False]
    memory_engine.answer, memory_engine.seen = honest, []
    assert [page.status for page in run(pdf, task=task)[0].pages] == ["ok"] * 3
    assert memory_engine.marks == [2, 3]


def test_an_empty_answer_that_was_stored_as_final_is_read_again(run, memory_engine, pdf, out):
    memory_engine.answer = lambda seen: ""
    run(pdf, pages=1)
    record = out / "a.pdf/.pages/1.json"
    old = json.loads(record.read_text()) | {"is_final": True}
    del old["checker"]
    record.write_text(json.dumps(old))
    (out / "a.pdf/.pages/source.json").unlink()  # Only a folder that is migrated can have one.
    memory_engine.answer = honest
    assert run(pdf, pages=1)[0].pages[0].status == "ok"


def test_a_review_without_its_pictures_is_made_again(run, pdf, out, monkeypatch):
    def fail(*_):
        raise ValueError("No")

    with monkeypatch.context() as patch:
        patch.setattr(rendering, "preview", fail)
        run(pdf, review=True)
    assert "<img" not in (out / "a.pdf/review.html").read_text()
    run(pdf, review=True)
    assert (out / "a.pdf/review.html").read_text().count("<img") == 3


def test_a_lone_surrogate_breaks_no_output(run, memory_engine, pdf, out):
    cells = "<table><tr><td>\udc80</td></tr></table>"
    memory_engine.answer = lambda seen: honest(seen) + block("text", f"\ud83d \\(\ud800\\) {cells}")
    assert run(pdf, review=True)[0].pages[0].markdown.startswith(page_text(1))
    assert page_text(3) in (out / "a.pdf/review.html").read_text()


def test_a_users_documents_in_the_output_folder_are_read(run, pdf, out, tmp_path):
    write_pdf(out / "b.pdf", [5])
    for _ in range(2):
        assert [document.source for document in run(tmp_path)] == ["a.pdf", "out/b.pdf"]
        assert report_in(out)["skipped"] == []


@pytest.mark.full
def test_a_low_limit_on_open_files_loses_nothing(stand_in, tmp_path, out):
    for number in range(80):
        write_pdf(tmp_path / f"in/{number}.pdf", [1], size=(520, 300), lines=2)
    stand_in.answer = lambda seen: stand_in.stopped.wait(0.2) or block("text", page_text(1, 2))
    done = vllm_ocr(
        *("convert", tmp_path / "in", "-o", out, "--server", stand_in.url, "--no-check"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert (done.returncode, report_in(out)["connection_failures"]) == (0, 0), done.stderr
