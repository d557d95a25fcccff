"""Pages that a person has marked as checked, blocks that they add, and blocks of another kind."""

import json

import pytest

from testkit.command import report_in
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer
from tests.support.correcting import change, saver

MARK = {"page": 2, "block": "p2-checked", "was": "", "text": "checked"}
ADDED = {"page": 1, "block": "p1-a1", "was": "", "text": "Above", "box": [100, 2, 900, 20]}


@pytest.fixture
def run(in_virtual_time, memory_engine):
    return lambda path, **settings: in_virtual_time(path, check=False, **settings)[0]


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2])


@pytest.fixture
def save(run, pdf):
    return saver(run(pdf).folder)


def test_a_checked_page_is_done_until_it_is_read_again(command, stand_in, inline_workers, pdf, out):
    def convert(*flags):
        stand_in.seen.clear()
        code, _ = command("convert", pdf, "-o", out, "--server", stand_in.url, "--no-check", *flags)
        report = report_in(out)["documents"][0]
        return code, len(report["doubtful"]), report["checked"], bool(stand_in.seen)

    honest = stand_in.answer
    stand_in.answer = lambda seen: honest(seen) if seen.mark == 1 else Answer("no", status=400)
    assert convert() == (1, 1, [], True)
    saver(out / "a.pdf")(MARK)
    assert convert("--format", "joined") == convert("--redo", "doubtful") == (0, 0, [2], False)
    texts = [(out / "a.pdf" / name).read_text() for name in ("document.md", "joined.md")]
    assert not any("Page 2" in text for text in texts)
    assert json.loads((out / "a.pdf" / "document.json").read_text())["pages"][1]["checked"]
    stand_in.answer = honest
    assert convert("--redo", "2") == (0, 0, [], True)
    assert convert() == (0, 0, [], False)


def test_the_same_reading_again_is_not_checked_either(run, pdf, save, out):
    save(MARK)
    assert run(pdf).pages[1].checked
    assert not run(pdf, redo=2).pages[1].checked
    assert not run(pdf).pages[1].checked


def test_a_mark_for_another_reading_does_nothing_and_is_no_problem(run, pdf, save, out):
    save(MARK | {"was": "0" * 16, "made_on": "0" * 16, "id": "a"})
    assert not run(pdf).pages[1].checked
    assert report_in(out)["documents"][0]["corrections"] == {
        "applied": 0,
        "unfit": [],
        "conflicts": [],
    }


def test_marks_and_added_blocks_move_with_their_pages(run, tmp_path):
    write_pdf(tmp_path / "in" / "b.pdf", [1, 2])
    saver(run(tmp_path / "in", as_one_document=True).folder)(MARK, ADDED | {"after": "p1-b1"})
    run(tmp_path / "in", as_one_document=True)
    write_pdf(tmp_path / "in" / "a.pdf", [3])
    pages = run(tmp_path / "in", as_one_document=True).pages
    assert [page.checked for page in pages] == [False, False, True]
    assert pages[1].markdown == f"{page_text(1)}\n\nAbove"


def test_an_added_block_stays_through_a_new_reading_and_is_not_doubled(
    run, pdf, save, memory_engine
):
    save(ADDED | {"type": "heading"})
    assert run(pdf, redo=1).pages[0].markdown == f"## Above\n\n{page_text(1)}"
    memory_engine.answer = lambda seen: (
        block("text", "Above", (80, 0, 800, 15)) + block("text", page_text(1))
    )
    assert run(pdf, redo=1).pages[0].markdown == f"Above\n\n{page_text(1)}"


def test_an_added_block_is_not_put_into_a_file_that_has_changed(run, pdf, save, out):
    save(ADDED)
    run(pdf)
    assert run(write_pdf(pdf, [3, 4])).pages[0].markdown == page_text(3)
    assert [one["text"] for one in report_in(out)["documents"][0]["corrections"]["unfit"]] == [
        "Above"
    ]


def test_a_change_of_kind_conflicts_with_one_of_text_that_was_made_without_it(run, pdf, save, out):
    save(change(1, page_text(1), type="heading"))
    assert run(pdf).pages[0].blocks[0].type == "heading"
    save(change(1, "Bob."))
    assert run(pdf).pages[0].markdown == f"## {page_text(1)}"
    assert [one["text"] for one in report_in(out)["documents"][0]["corrections"]["conflicts"]] == [
        "Bob."
    ]
    save(change(1, "Ann.", type="heading", made_on_type="heading"))
    assert run(pdf).pages[0].markdown == "## Ann."


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"type": "figure"}, '"type"'),
        ({"box": [1, 2, 3]}, '"box"'),
        ({"box": [1, 2, 3, "4"]}, '"box"'),
    ],
)
def test_a_wrong_field_is_named(run, pdf, save, fields, named):
    save(ADDED | fields)
    [problem] = run(pdf).problems
    assert named in problem


def test_an_added_block_keeps_its_place_when_a_new_reading_renumbers_the_others(
    run, pdf, save, memory_engine
):
    save(ADDED | {"text": "Below", "box": [100, 5000, 900, 5020], "after": "p1-b1"})
    assert run(pdf).pages[0].markdown == f"{page_text(1)}\n\nBelow"
    memory_engine.answer = lambda seen: (
        block("text", "New.", (80, 0, 800, 15)) + block("text", page_text(1))
    )
    assert run(pdf, redo=1).pages[0].markdown == f"New.\n\n{page_text(1)}\n\nBelow"


def test_a_box_at_the_top_of_a_second_column_follows_the_first(run, pdf, memory_engine):
    memory_engine.answer = lambda seen: (
        block("text", "Title", (50, 20, 950, 60))
        + block("text", page_text(1), (50, 100, 450, 900))
        + block("text", "Right", (550, 500, 950, 900))
    )
    document = run(pdf)
    left, top, right, _ = document.pages[0].blocks[2].boxes[0]
    saver(document.folder)(ADDED | {"box": [left, top - 100, right, top - 50]})
    assert run(pdf).pages[0].markdown == f"Title\n\n{page_text(1)}\n\nAbove\n\nRight"
