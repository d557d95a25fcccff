"""--as-one-document, and what happens when its files change."""

import json
import shutil
from contextlib import suppress
from itertools import count

import pytest

from testkit.command import pages_in, report_in
from testkit.data import ROOT
from testkit.outputs import block
from testkit.pdfs import page_text, scan, write_pdf
from testkit.stand_in import honest
from tests.support.correcting import change, entry, saver
from vllm_deepseek_ocr.documents.storage.directory import Directory

HEADING = "Minutes of the rneeting"


def reading(seen):
    """Every page has the same heading, so only its place tells whose correction is whose."""
    heading = block("text", HEADING, (60, 10, 500, 30))
    text = block("text", page_text(seen.mark, 2), (60, 70, 900, 130))
    return heading + text + block("image", "", (60, 30, 120, 50))


@pytest.fixture
def run(in_virtual_time, memory_engine):
    def run(files, **settings):
        memory_engine.seen = []
        return in_virtual_time(files, as_one_document=True, check=False, **settings)[0]

    memory_engine.answer = reading
    return run


@pytest.fixture
def book(tmp_path):
    return tmp_path / "in/book"


@pytest.fixture
def put(book):
    return lambda name, *marks: write_pdf(book / f"{name}.pdf", marks, lines=2)


@pytest.fixture
def corrected(run, put, book, out):
    """Three pages, of which the second is corrected."""
    put("b", 2)
    put("c", 3, 4)
    run(book)
    (save := saver(out / "book"))(change(2, "Mine.", was=HEADING, file="c.pdf"))
    run(book)
    return save


@pytest.fixture
def released(book, out, tmp_path):
    """The same, as release bb794c8 left it."""
    shutil.copytree(ROOT / "tests/fixtures/release-bb794c8-book", tmp_path, dirs_exist_ok=True)
    source = out / "book/.pages/source.json"
    source.write_text(json.dumps(json.loads(source.read_text()) | {"path": str(book)}))
    return saver(out / "book")


def headings(document):
    return [page.blocks[0].text if page.blocks else HEADING for page in document.pages]


def as_read(folder):
    """All of a document but its corrections."""
    pages = [json.loads(one.read_text())["page"] for one in sorted(folder.glob(".pages/[0-9]*"))]
    return pages, {one.name: one.read_bytes() for one in folder.glob("figures/*")}


CHANGES = {  # What is done, the marks that are then read, and where the corrected page ends up.
    "added at the front": (lambda put, book: put("a", 1), [1], 3),
    "added at the end": (lambda put, book: put("d", 5), [5], 2),
    "added, unreadable": (lambda put, book: (book / "a.pdf").write_bytes(b"%PDF-"), [], 3),
    "added twice": (lambda put, book: put("a", 2), [2], 3),
    "removed": (lambda put, book: (book / "b.pdf").unlink(), [], 1),
    "replaced": (lambda put, book: put("b", 6, 7), [6, 7], 3),
    "scanned again": (lambda put, book: put("c", 8, 9), [8, 9], 2),
    "renamed": (lambda put, book: (book / "c.pdf").rename(book / "e.pdf"), [], 2),
    "reordered": (lambda put, book: (book / "b.pdf").rename(book / "z.pdf"), [], 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_readings_and_corrections_follow_their_files(
    corrected, run, put, book, out, memory_engine, name
):
    alter, marks, place = CHANGES[name]
    before, _ = as_read(out / "book")
    alter(put, book)
    for read in (marks, []):
        texts = headings(run(book))
        assert memory_engine.marks == read
        assert texts == ["Mine." if n == place else HEADING for n in range(1, len(texts) + 1)]
    lost = {"removed": before[:1], "replaced": before[:1], "scanned again": before[1:]}
    assert as_read(out / "book/earlier/1")[0] == lost.get(name, [])
    moved = as_read(out / "book")
    shutil.rmtree(out)
    run(book)
    assert moved == as_read(out / "book")


def test_a_released_folder_takes_a_page_at_the_front(released, run, put, book, memory_engine):
    put("a", 1)
    assert headings(run(book)) == [HEADING, HEADING, "Minutes of the meeting", HEADING]
    assert memory_engine.marks == [1]
    released(entry(3, "Later.", HEADING, file="c.pdf"), name="corrections (1).json")
    assert headings(run(book))[2:] == ["Minutes of the meeting", "Later."]


def test_a_released_folder_may_be_numbered_anew(released, run, put, book, memory_engine):
    for old, new in ("cd", "bc"):
        (book / f"{old}.pdf").rename(book / f"{new}.pdf")
    put("b", 1)
    assert headings(run(book)) == [HEADING, HEADING, "Minutes of the meeting", HEADING]
    assert memory_engine.marks == [1]


def test_a_file_may_be_damaged_removed_and_put_back(corrected, run, book, memory_engine):
    content = (path := book / "b.pdf").read_bytes()
    for now in (b"%PDF-", None, b"%PDF-", content, None, content):
        path.write_bytes(now) if now else path.unlink()
        document = run(book)
        assert headings(document) == [HEADING] * bool(now) + ["Mine.", HEADING]
        assert [page.file for page in document.pages] == ["b.pdf"] * bool(now) + ["c.pdf"] * 2
        assert memory_engine.marks == [2] * (now == content)


def test_corrections_follow_their_files_after_starting_over(corrected, run, put, book, out):
    shutil.rmtree(out / "book/.pages")
    put("a", 1)
    assert headings(run(book)) == [HEADING, HEADING, "Mine.", HEADING]


def test_redo_with_other_settings_reads_only_its_pages_and_new_ones(
    corrected, run, put, book, memory_engine
):
    put("a", 1)
    for settings, marks in (({"redo": 2, "task": "text"}, [1, 2]), ({}, [])):
        run(book, **settings)
        assert memory_engine.marks == marks


def test_a_released_folder_that_loses_a_file_keeps_its_corrections(released, run, book):
    (book / "b.pdf").unlink()
    assert headings(run(book)) == ["Minutes of the meeting", HEADING]


@pytest.mark.parametrize("second", [change, entry])
@pytest.mark.parametrize("is_run_between", [True, False])
def test_what_the_release_applied_is_not_brought_back(
    released, run, book, out, second, is_run_between
):
    old = entry(2, "Minutes of the meeting", HEADING, file="c.pdf")
    seen = {"made_on": old["text"]} if second is change else {}
    released(second(2, "Newer.", was=HEADING, file="c.pdf", **seen))
    if is_run_between or second is entry:  # Two released saves at once count in their order.
        run(book)
    released(old, entry(3, "Bob.", HEADING, file="c.pdf"), name="corrections (1).json")
    assert headings(run(book)) == [HEADING, "Newer.", "Bob."]
    assert report_in(out)["documents"][0]["corrections"]["conflicts"] == []


def test_a_correction_waits_for_a_file_that_is_taken_out(corrected, run, put, book, out):
    (book / "c.pdf").unlink()
    put("d", 5)
    assert headings(run(book)) == [HEADING] * 2
    assert len(report_in(out)["documents"][0]["corrections"]["unfit"]) == 1
    put("e", 3, 4)
    assert headings(run(book)) == [HEADING, HEADING, "Mine.", HEADING]


class Killed(BaseException):
    pass


@pytest.mark.full
def test_a_run_may_be_killed_at_any_write(corrected, run, put, book, out, memory_engine, tmp_path):
    def dying(method):
        def call(*arguments, **settings):
            if next(calls) >= 0:
                raise Killed
            return method(*arguments, **settings)

        return call

    shutil.copytree(out, tmp_path / "before")
    (book / "b.pdf").rename(book / "z.pdf")
    run(book)
    expected = as_read(out / "book")
    for last in count():
        shutil.rmtree(out)
        shutil.copytree(tmp_path / "before", out)
        calls = count(-last)
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for name in ("replacing", "delete", "copy"):
                patch.setattr(Directory, name, dying(getattr(Directory, name)))
            run(book)
            break
        assert headings(run(book)) == ["Mine.", HEADING, HEADING]
        assert (memory_engine.marks, as_read(out / "book")) == ([], expected)
    assert last > 20


def test_each_selection_of_a_folder_has_its_own_results(run, put, book, out, memory_engine):
    for mark, name in enumerate(["contract-1", "contract-2", "invoice-1", "invoice-2"], 1):
        put(name, mark)
    kinds = ("contract", "invoice")
    assert [run(book.glob(f"{kind}-*")).source for kind in kinds] == ["book", "book-2"]
    put("invoice-0", 9)
    assert (run(book.glob("invoice-*")).source, memory_engine.marks) == ("book-2", [9])
    assert (run(book.glob("contract-*")).source, memory_engine.marks) == ("book", [])
    assert not list(out.glob("*/earlier"))
    (book / "contract-2.pdf").rename(book / "contract-3.pdf")
    assert (run(book.glob("contract-*")).source, memory_engine.marks) == ("book", [])
    shutil.rmtree(out / "book")
    assert (run(book.glob("invoice-*")).source, memory_engine.marks) == ("book-2", [])


@pytest.mark.parametrize("as_files", [False, True])
def test_a_folder_is_one_document_in_natural_order(run, memory_engine, tmp_path, out, as_files):
    memory_engine.answer = honest
    (book := tmp_path / "book").mkdir()
    names = ["page 2.png", "Page 9.png", "page 10.png", "page 11.png"]
    for mark, name in enumerate(names, 1):
        scan(write_pdf(tmp_path / "x.pdf", [mark])).save(book / name)
    (book / names[1]).write_bytes(b"")
    document = run(sorted(book.iterdir()) if as_files else book)
    assert [page.markdown for page in document.pages] == [
        page_text(1),
        "",
        page_text(3),
        page_text(4),
    ]
    assert [page["file"] for page in pages_in(out / "book")] == names
    assert document.pages[1].reason == "Page 9.png: The file is empty."
    assert memory_engine.marks == [1, 3, 4]
    run(book)
    assert memory_engine.marks == []
