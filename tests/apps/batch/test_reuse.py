"""A file whose content has been read is not read again, and results without an input are named."""

import shutil
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from testkit.command import report_in
from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer, honest
from tests.apps.batch.test_checked_pages import MARK
from tests.apps.batch.test_one_document import Killed
from tests.apps.batch.test_rechecking import SECRETS, contents
from tests.support.correcting import change, correct, saver
from vllm_deepseek_ocr.apps.batch.inputs import Shard
from vllm_deepseek_ocr.apps.batch.reuse import Readings
from vllm_deepseek_ocr.apps.cli.main import main
from vllm_deepseek_ocr.documents import folder
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.holdings import Holding
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

REFUSAL = Answer("no", status=400)


@pytest.fixture
def inputs(tmp_path):
    write_pdf(tmp_path / "in/a.pdf", [1, 2])
    return tmp_path / "in"


@pytest.fixture
def run(in_virtual_time, memory_engine, inputs):
    """Gives the documents by name, and the marks of the pages that were read."""

    def run(paths=inputs, **settings):
        memory_engine.seen.clear()
        documents = in_virtual_time(paths, **{"check": False, "keep_orientation": True} | settings)
        return {one.source: one for one in documents}, memory_engine.marks

    return run


def with_figure(seen):
    return block("text", page_text(seen.mark)) + block("image", box=(100, 500, 200, 600))


def test_a_renamed_file_keeps_its_pages_figures_corrections_and_marks(
    run, inputs, out, memory_engine, monkeypatch
):
    memory_engine.answer = lambda seen: with_figure(seen) if seen.mark == 1 else REFUSAL
    run()
    saver(out / "a.pdf")(change(1, "Corrected."), MARK)
    old, before = run()[0]["a.pdf"], contents(out / "a.pdf")
    (inputs / "sub").mkdir()
    (inputs / "a.pdf").rename(inputs / "sub/b.pdf")
    monkeypatch.setattr(memory_engine, "start", lambda drafts: pytest.fail("It was started."))
    run(pages=1)  # The mark of page 2 must outlive this.
    report = report_in(out)
    assert (report["reused"], report["resumed"], report["gone"]) == (1, 0, ["a.pdf"])
    assert report["documents"][0]["reused_from"] == ["a.pdf"]
    assert f"starts with the corrections in {out / 'a.pdf'}" in report["documents"][0]["notes"][0]
    new = run()[0]["sub/b.pdf"]
    assert new.pages == old.pages
    assert (new.pages[0].blocks[0].text, new.pages[1].checked) == ("Corrected.", True)
    assert (new.folder / "figures/page-1-1.png").exists()
    assert contents(out / "a.pdf") == before


def test_copies_are_read_once_but_for_failed_pages_other_settings_and_redo(
    run, inputs, memory_engine
):
    shutil.copy(inputs / "a.pdf", inputs / "b.pdf")
    memory_engine.answer = lambda seen: honest(seen) if seen.mark == 1 else REFUSAL
    assert run()[1].count(1) == 1
    memory_engine.answer = honest
    documents, read = run()
    assert (read, documents["a.pdf"].pages) == ([2], documents["b.pdf"].pages)
    assert run(shutil.copy(inputs / "a.pdf", inputs / "c.pdf"), redo=2)[1] == [2]
    assert run(shutil.copy(inputs / "a.pdf", inputs / "d.pdf"), task="text", pages=1)[1] == [1]
    assert run(shutil.copy(inputs / "a.pdf", inputs / "e.pdf"), check=True, pages=1)[1] == [1]


def test_a_copy_starts_with_the_corrections_and_then_has_its_own(run, inputs, out):
    run(pages=1)
    correct(out / "a.pdf", 1, "First.")
    shutil.copy(inputs / "a.pdf", inputs / "b.pdf")
    assert [one.markdown for one in run(pages=1)[0].values()] == ["First.", "First."]
    correct(out / "b.pdf", 1, "Second.")
    shutil.rmtree(out / "b.pdf/.pages")
    documents, read = run(pages=1)
    assert ([one.markdown for one in documents.values()], read) == (["First.", "Second."], [])


def test_a_checked_page_that_was_not_asked_for_stays(run, inputs, out, memory_engine):
    copy = shutil.copy(inputs / "a.pdf", inputs / "b.pdf")
    memory_engine.answer = lambda seen: REFUSAL
    run(pages=2)
    saver(out / "b.pdf")(MARK)
    run(copy, pages=2)
    memory_engine.answer = honest
    run(inputs / "a.pdf")
    correct(out / "a.pdf", 1, "First.")
    assert run(copy, pages=1)[1] == []
    assert run(copy)[0]["b.pdf"].pages[1].checked


def test_an_added_block_finds_its_place_in_a_reused_reading(run, inputs, out, memory_engine):
    shutil.copy(inputs / "a.pdf", inputs / "b.pdf")
    run(pages=1)
    added = {"block": "p1-a1", "after": "p1-b1", "box": [150, 1600, 500, 1650]}
    for name in ("a.pdf", "b.pdf"):
        saver(out / name)(change(1, "Added.", was="") | added)
    run(pages=1)
    memory_engine.answer = lambda seen: block("text", "Head.", (100, 5, 500, 20)) + honest(seen)
    documents = run(pages=1, max_tiles=4)[0].values()
    assert [one.pages[0].blocks[-1].text for one in documents] == ["Added."] * 2


def test_another_results_unreadable_corrections_do_not_fail_a_copy(run, inputs, out):
    run(pages=1)
    (out / "a.pdf/corrections.json").mkdir()
    documents, read = run(shutil.copy(inputs / "a.pdf", inputs / "b.pdf"), pages=1)
    assert (documents["b.pdf"].error, read) == (None, [1])


def test_a_file_waits_for_the_others_only_if_its_content_has_changed():
    readings = Readings([Holding("a.pdf", "/a.pdf", "old key", "same")])
    for content in ("same", "other"):
        plan = SimpleNamespace(key="new key", source=SimpleNamespace(sha256=content))
        assert readings.replaces_reading(plan, "a.pdf") == (content == "other")


def test_a_new_file_may_take_the_name_of_a_renamed_one(run, inputs):
    run()
    (inputs / "a.pdf").rename(inputs / "z.pdf")
    write_pdf(inputs / "a.pdf", [3])
    assert run()[1] == [3]


def test_a_dry_run_counts_reused_pages_as_done(run, inputs, out, command, capsys):
    run(pages=1)
    correct(out / "a.pdf", 1, "First.")
    shutil.copy((inputs / "a.pdf").rename(inputs / "b.pdf"), inputs / "c.pdf")
    before, flags = contents(out), ["--dry-run", "--no-check", "--keep-orientation"]
    assert main(["convert", str(inputs), "-o", str(out), *flags]) == 0
    shown = capsys.readouterr().out
    assert "Pages already done: 3.\nPages to read: 1." in shown
    assert shown.endswith("Results whose input is gone: 1.\n  a.pdf\n")
    assert contents(out) == before


def test_only_results_whose_input_no_longer_exists_are_gone(run, inputs, out, tmp_path):
    for name in ("b.pdf", "c.pdf"):
        shutil.copy(inputs / "a.pdf", inputs / name)
    run(pages=1)
    (inputs / "c.pdf").unlink()
    moved = inputs.rename(tmp_path / "moved")
    run(moved / "a.pdf", pages=1)
    assert report_in(out)["gone"] == ["c.pdf"]
    for number in (1, 2):
        run(moved, pages=1, shard=f"{number}/2")
        is_named = '"c.pdf"' in (out / f"report-{number}-of-2.json").read_text()
        assert is_named == Shard(number, 2).holds("c.pdf")


@pytest.fixture
def renamed_release(in_virtual_time, memory_engine, tmp_path, out):
    def convert(release, name, **settings):
        shutil.copytree(ROOT / f"tests/fixtures/release-{release}", tmp_path, dirs_exist_ok=True)
        before = contents(out / name)
        [new] = in_virtual_time((tmp_path / "in" / name).rename(tmp_path / "new"), **settings)
        assert contents(out / name) == before
        files = contents(new.folder)
        files.pop(new.folder / "corrections.json", None)
        assert not [one for one in SECRETS for data in files.values() if one.encode() in data]
        return new

    return convert


@pytest.mark.parametrize(
    ("release", "name", "settings"),
    [
        pytest.param("bb794c8", "ledger.pdf", {}, marks=pytest.mark.full),
        pytest.param("6c07342", "finished.pdf", {}, marks=pytest.mark.full),
        ("6c07342-filled", "ledger.pdf", {}),
        ("bb794c8-book", "book", {"as_one_document": True, "check": False}),
    ],
)
def test_an_earlier_releases_folder_lends_what_its_migration_would_give(
    renamed_release, in_virtual_time, memory_engine, tmp_path, release, name, settings
):
    new = renamed_release(release, name, **settings)
    [old] = in_virtual_time((tmp_path / "new").rename(tmp_path / "in" / name), **settings)
    assert (new.pages, memory_engine.seen) == (old.pages, [])


@pytest.mark.full
def test_an_old_page_that_cannot_be_checked_again_is_read(
    renamed_release, memory_engine, monkeypatch
):
    async def fail(*_):
        raise WorkerError("No.")

    monkeypatch.setattr(folder, "recheck", fail)
    renamed_release("6c07342-filled", "ledger.pdf")
    assert memory_engine.seen


@pytest.mark.full
def test_a_kill_at_any_write_loses_nothing(run, inputs, out, memory_engine, monkeypatch):
    memory_engine.answer = with_figure
    run()
    saver(out / "a.pdf")(change(1, "Corrected."), MARK)
    saver(out / "a.pdf")(change(2, "Too."), name="more corrections.json")
    old, write = run()[0]["a.pdf"], Directory.write
    (inputs / "a.pdf").rename(inputs / "b.pdf")
    for last in count():
        writes, documents = count(), None

        def dying(self, name, content, writes=writes, last=last):
            if next(writes) >= last:
                raise Killed
            write(self, name, content)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Directory, "write", dying)
            documents = run()
        new, read = run()
        assert (new["b.pdf"].pages, read) == (old.pages, [])
        if documents:
            break
        shutil.rmtree(out / "b.pdf")
    assert last > 10
