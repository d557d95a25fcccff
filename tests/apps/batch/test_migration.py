"""A folder that a release wrote is migrated when it is opened."""

import json
import os
import shutil
from contextlib import suppress
from itertools import count

import pytest

from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import write_lines, write_pdf
from tests.apps.batch.test_one_document import HEADING, Killed
from tests.apps.batch.test_rechecking import contents
from tests.support.correcting import entry, saver
from tests.support.marks import slow
from vllm_deepseek_ocr.documents import migration
from vllm_deepseek_ocr.documents.storage.directory import Directory

RELEASES = {  # The input of each, and the settings that it was read with.
    "6c07342": ("finished.pdf", {}),
    "6c07342-filled": ("ledger.pdf", {}),
    "bb794c8": ("ledger.pdf", {}),
    "bb794c8-book": ("book", {"as_one_document": True, "check": False}),
}


@pytest.fixture
def release(in_virtual_time, memory_engine, tmp_path, out):
    """Copies a release's files, and gives their result folder and a function that converts."""

    def release(name):
        source, settings = RELEASES[name]
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(ROOT / f"tests/fixtures/release-{name}", tmp_path, dirs_exist_ok=True)
        return out / source, lambda: in_virtual_time(tmp_path / "in" / source, **settings)[0]

    return release


def form(folder):
    """Give the fields of the manifest, and those that all page records, pages and blocks have."""

    def common(items):
        return set.intersection(*map(set, items))

    records = [json.loads(one.read_text()) for one in folder.glob(".pages/[0-9]*.json")]
    pages = [record["page"] for record in records]
    optional = {"reason", "attempts", "links", "label", "level", "images"}
    return (
        list(json.loads((folder / ".pages/source.json").read_text())),
        {tuple(record) for record in records},
        common(pages) - optional,
        common(one for page in pages for one in page["blocks"]) - optional,
    )


@pytest.mark.parametrize("name", ["6c07342", "bb794c8-book"])
def test_it_happens_once_and_gives_the_form_of_a_new_folder(
    release, memory_engine, monkeypatch, name
):
    folder, run = release(name)
    old_form, document = form(folder), run()
    migrated, new_form = contents(folder), form(folder)
    with monkeypatch.context() as patch:
        patch.setattr(migration, "_completed_manifest", lambda *_: pytest.fail("It ran again."))
        assert (run(), contents(folder), memory_engine.seen) == (document, migrated, [])
    assert not (folder / ".pages/corrections.json").exists()
    shutil.rmtree(folder)
    run()
    assert form(folder) == new_form != old_form


@pytest.mark.parametrize("name", ["6c07342", "bb794c8"])
def test_a_dry_run_writes_nothing(release, command, tmp_path, out, name):
    folder, _ = release(name)
    before = contents(out)
    assert command("convert", tmp_path / "in" / folder.name, "-o", out, "--dry-run") == (0, "")
    assert contents(out) == before


def test_unchecked_pages_stay_valid_under_any_checks(
    release, in_virtual_time, memory_engine, tmp_path
):
    release("6c07342")
    for settings in ({"check": False}, {}, {"repair": False}):
        in_virtual_time(tmp_path / "in/finished.pdf", **settings)
    assert memory_engine.seen == []


@pytest.mark.parametrize("settings", [{"review": True}, {"redo": 1}])
def test_an_old_review_page_stays_until_it_is_asked_for_or_stale(
    release, in_virtual_time, tmp_path, settings
):
    folder, run = release("6c07342")
    (review := folder / "review.html").write_text("The release's.")
    run()
    assert (review.read_text(), (folder / "earlier").exists()) == ("The release's.", False)
    in_virtual_time(tmp_path / "in" / folder.name, **settings)
    assert 'id="page-3"' in review.read_text()


def test_a_review_page_that_may_show_hidden_text_is_replaced_without_a_copy(release):
    folder, run = release("6c07342-filled")
    (review := folder / "review.html").write_text("The release's.")
    run()
    assert ('id="page-1"' in review.read_text(), (folder / "earlier").exists()) == (True, False)


def test_pages_that_were_stored_without_links_get_them(
    in_virtual_time, memory_engine, tmp_path, out
):
    def draw(canvas):
        write_lines(canvas, ["See the tables"], 40, 700)
        canvas.linkURL("https://example.org/t", (35, 690, 150, 715))

    memory_engine.answer = lambda seen: block("text", "See the tables", (50, 140, 300, 190))
    in_virtual_time(pdf := write_pdf(tmp_path / "a.pdf", draw=draw), check=False)
    record = json.loads((file := out / "a.pdf/.pages/1.json").read_text())
    del record["checking"], record["checker"], record["page"]["links"]
    file.write_text(json.dumps(record))
    file.with_name("source.json").write_text(json.dumps({"format_version": 1, "path": str(pdf)}))
    in_virtual_time(pdf, format="joined")
    assert "[See the tables](https://example.org/t)" in (out / "a.pdf/joined.md").read_text()
    assert len(memory_engine.seen) == 1


def test_a_correction_that_the_release_had_replaced_does_not_come_back(release):
    folder, run = release("bb794c8-book")
    saver(folder)(entry(2, "Replaced.", HEADING, file="c.pdf"), name="corrections (1).json")
    os.utime(folder / "corrections (1).json", (0, 0))
    assert run().pages[1].blocks[0].text == "Minutes of the meeting"


@pytest.mark.parametrize("name", ["6c07342-filled", *slow("6c07342", "bb794c8", "bb794c8-book")])
def test_it_may_be_killed_at_any_write(release, memory_engine, monkeypatch, name):
    def dying(method):
        def call(files, name, *others, **settings):
            manifest = folder / ".pages/source.json"
            if json.loads(manifest.read_text()).get("folder_version") != 2 and next(calls) >= 0:
                raise Killed
            return method(files, name, *others, **settings)

        return call

    folder, run = release(name)
    expected = run(), contents(folder)
    for last in count():
        release(name)
        calls = count(-last)
        with monkeypatch.context() as patch, suppress(Killed):
            for method in ("replacing", "delete", "delete_folder"):
                patch.setattr(Directory, method, dying(getattr(Directory, method)))
            run()
            break
        assert (run(), contents(folder), memory_engine.seen) == (*expected, [])
    assert last > 3
