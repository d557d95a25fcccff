"""Pages that an earlier release stored are checked again, once and without an engine."""

import json
import shutil

import pytest

from testkit.command import pages_in, report_in
from testkit.data import A4, ROOT
from testkit.outputs import block, grounded
from testkit.pdfs import page_text, scan, sentences, write_lines, write_pdf
from testkit.stand_in import Answer
from testkit.typesetting import Typesetter
from tests.support.checking import NOTE, RAIN, RIVER, changed
from vllm_deepseek_ocr import EngineError
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

SECRETS = ("7391552", "Quillon", "zebrafinch", "marzipan")
FEE = "The fee was paid from account 8460 at the bank in Millbrook."


@pytest.fixture
def release(tmp_path, out):
    """Copies a release's inputs and results, and gives the input and its folder."""

    def release(name="bb794c8"):
        shutil.copytree(ROOT / f"tests/fixtures/release-{name}", tmp_path, dirs_exist_ok=True)
        return tmp_path / "in/ledger.pdf", out / "ledger.pdf"

    return release


@pytest.fixture
def offline(in_virtual_time, memory_engine, monkeypatch):
    """Runs `convert` with an engine that must be neither started nor asked."""

    def offline(path, **settings):
        asked = len(memory_engine.seen)
        with monkeypatch.context() as patch:
            patch.setattr(memory_engine, "start", lambda drafts: pytest.fail("It was started."))
            [document] = in_virtual_time(path, **settings)
        assert len(memory_engine.seen) == asked
        return document

    return offline


def leaks(out):
    """Only the person's own file may still hold what an earlier release let out."""
    own = out / "ledger.pdf/corrections.json"
    files = [path for path in out.rglob("*") if path.is_file() and path != own]
    return [(p.name, one) for p in files for one in SECRETS if one.encode() in p.read_bytes()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["bb794c8", "6c07342-filled"])
def test_no_hidden_text_is_left_in_any_file(offline, release, out, name):
    path, folder = release(name)
    assert leaks(out)
    offline(path)
    assert leaks(out) == []
    assert sentences(4, 5)[4] in (folder / "document.md").read_text()


@pytest.mark.parametrize(("name", "count"), [("bb794c8", 4), ("6c07342-filled", 1)])
def test_it_happens_once_and_keeps_no_copy_of_our_files(offline, release, out, name, count):
    path, folder = release(name)
    assert offline(path).problems == ()
    assert (report_in(out)["rechecked"], (folder / "earlier").exists()) == (count, False)
    before = contents(folder)
    offline(path)
    assert (report_in(out)["rechecked"], contents(folder)) == (0, before)


@pytest.mark.parametrize("name", ["bb794c8", "6c07342-filled"])
def test_an_edited_file_is_kept(offline, release, name):
    path, folder = release(name)
    with (folder / "document.md").open("a") as file:
        file.write("Mine.")
    offline(path)
    assert [one.name for one in folder.glob("earlier/*/*")] == ["document.md"]


def test_corrections_are_kept_without_the_hidden_text(offline, release, out):
    path, folder = release()
    first, second, third, *_ = offline(path).pages
    assert (first.blocks[2].id, first.blocks[2].text) == ("p1-b3", FEE)
    assert first.blocks[2].corrected_from == FEE.replace("brook", "brok")
    assert (folder / first.blocks[3].images[0]).exists()
    assert second.blocks[0].text == page_text(2, 5)
    corrections = report_in(out)["documents"][0]["corrections"]
    assert [(one["was"], one["text"]) for one in corrections["unfit"]] == [("", "Ask the clerk.")]
    assert [link.url for link in third.links] == ["https://example.org/tables"]
    assert FEE in (folder / "joined.md").read_text()


def test_a_later_correction_outlasts_the_old_file(offline, release):
    path, folder = release()
    was = offline(path).pages[0].blocks[2].corrected_from
    later = {"page": 1, "block": "p1-b3", "was": was, "text": "Paid."}
    (folder / "corrections (1).json").write_text(json.dumps({"corrections": [later]}))
    assert offline(path).pages[0].blocks[2].text == "Paid."


def test_pages_that_were_not_asked_for_are_checked_too(offline, release, out):
    offline(release()[0], pages=5)
    assert report_in(out)["rechecked"] == 4


def test_the_files_are_rewritten_before_an_engine_can_fail(
    in_virtual_time, memory_engine, release, monkeypatch
):
    def start(drafts):
        raise EngineError("There is no GPU.")

    path, folder = release()
    (folder / "document.md").unlink()
    monkeypatch.setattr(memory_engine, "start", start)
    with pytest.raises(EngineError):
        in_virtual_time(path, redo=5)
    assert "Millbrook" in (folder / "document.md").read_text()


def test_a_page_that_cannot_be_drawn_is_reported_and_tried_again(
    offline, release, out, monkeypatch
):
    async def fail(*_):
        raise WorkerError("It took too long.")

    path, _ = release("6c07342-filled")
    with monkeypatch.context() as patch:
        patch.setattr("vllm_deepseek_ocr.documents.folder.recheck", fail)
        [problem] = offline(path).problems
    assert "may hold hidden text" in problem
    assert (offline(path).problems, report_in(out)["rechecked"]) == ((), 1)


@pytest.fixture
def page(tmp_path):
    page = Typesetter(tmp_path / "a.pdf", size=12)
    page.y = 200
    for text in (RAIN, RIVER, NOTE):
        page.paragraph(text)
    page.save()
    return page


@pytest.fixture
def comes_back(offline, out):
    """Spoils a stored page as an earlier checker might have, and expects today's result again."""

    def comes_back(path, **settings):
        [expected] = pages_in(out / path.name)
        record = json.loads((file := out / path.name / ".pages/1.json").read_text())
        del record["checker"]
        finding = {"kind": "omitted", "box": [0, 0, 9, 9], "reference_text": "The logo"}
        record["page"] |= {"status": "partial", "findings": [*expected["findings"], finding]}
        record["page"]["blocks"][0]["text"] += " 2024--11--19"
        file.write_text(json.dumps(record))
        offline(path, **settings)
        assert (report_in(out)["rechecked"], pages_in(out / path.name)) == (1, [expected])
        return expected

    return comes_back


@pytest.mark.parametrize("repair", [True, False])
def test_the_folders_flags_hold(in_virtual_time, memory_engine, page, comes_back, repair):
    memory_engine.answer = lambda seen: grounded(changed(page.blocks, "morning", "moming"))
    in_virtual_time(page.path, repair=repair)
    assert ("moming" in comes_back(page.path, repair=repair)["markdown"]) != repair
    comes_back(page.path, repair=not repair, redo=9, reader="chat")


def test_of_a_loop_only_the_good_part_counts(in_virtual_time, memory_engine, page, comes_back):
    loop = Answer(grounded(page.blocks), "loop", "and so it went on ")
    memory_engine.answer = lambda seen: loop if seen.picture.size == A4 else Answer(".", "length")
    in_virtual_time(page.path)
    result = comes_back(page.path)
    assert result["status"] == "partial"
    assert len(result["markdown"]) < len(result["raw"]) / 2


def test_halves_keep_their_places(in_virtual_time, memory_engine, page, comes_back):
    halves = iter([block("text", RAIN), block("text", f"{RIVER} {NOTE}")])
    cut = Answer(block("text", RAIN), "length")
    memory_engine.answer = lambda seen: cut if seen.picture.size == A4 else next(halves, NOTE)
    in_virtual_time(page.path, repair=False)
    assert "In parts" in comes_back(page.path, repair=False)["reason"]


def test_a_second_reading_of_a_region_is_used(in_virtual_time, memory_engine, page, comes_back):
    scan(page.path).save(path := page.path.with_suffix(".png"))
    first = grounded(page.blocks[::2])
    memory_engine.answer = lambda seen: first if seen.picture.size == A4 else RIVER
    in_virtual_time(path, second_reader="none")
    assert RIVER in comes_back(path, second_reader="none")["markdown"]


@pytest.mark.parametrize("reader", ["deepseek-ocr", "chat"])
def test_a_long_strip_is_shared_out(in_virtual_time, memory_engine, tmp_path, comes_back, reader):
    def draw(canvas):
        for top, text in zip((1150, 100), texts, strict=True):
            write_lines(canvas, [text], 10, top)

    texts = ["Gate four is shut", "Mind that step"]
    answers = iter(texts if reader == "chat" else [block("text", text) for text in texts])
    memory_engine.answer = lambda seen: next(answers)
    in_virtual_time(
        path := write_pdf(tmp_path / "a.pdf", size=(150, 1200), draw=draw), reader=reader
    )
    assert "attempts" not in comes_back(path, reader=reader)


def test_a_page_of_another_model_has_its_reader(in_virtual_time, memory_engine, page, comes_back):
    memory_engine.answer = lambda seen: grounded(page.blocks)
    in_virtual_time(page.path)
    memory_engine.answer = lambda seen: f"<think>Well.</think>{RAIN}\n\n{RIVER}\n\n{NOTE}"
    in_virtual_time(page.path, redo=1, reader="chat")
    assert "Well" not in comes_back(page.path)["markdown"]


def test_a_folder_that_is_one_document(in_virtual_time, memory_engine, page, tmp_path, comes_back):
    (folder := tmp_path / "book").mkdir()
    shutil.copy(page.path, folder)
    memory_engine.answer = lambda seen: grounded(page.blocks)
    in_virtual_time(folder, as_one_document=True)
    assert comes_back(folder, as_one_document=True)["file"] == "a.pdf"
