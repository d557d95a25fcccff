"""Checking in `convert`: statuses, second readings, options and what is stored."""

import json
import shutil

import pytest
from reportlab.pdfbase.pdfmetrics import stringWidth

from testkit.command import pages_in, report_in
from testkit.data import A4
from testkit.outputs import grounded
from testkit.pdfs import scan
from testkit.stand_in import Answer
from testkit.typesetting import Typesetter
from tests.support.checking import NOTE, RAIN, RIVER, changed
from vllm_deepseek_ocr.reading.rendering import tesseract

LOST = " Three fields were flooded, and the school stayed shut until the road had been mended."
needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="no tesseract")


@pytest.fixture
def page(tmp_path):
    page = Typesetter(tmp_path / "a.pdf", size=12)
    page.y = 200
    for text in (RAIN, RIVER, NOTE):
        page.paragraph(text)
    scan(page.save()).save(tmp_path / "a.png")
    return page


@pytest.fixture
def read(in_virtual_time, memory_engine, page):
    def read(name, blocks, again="", **settings):
        """The model writes `blocks` for the page, and `again` for any part of it."""
        memory_engine.answer = lambda seen: grounded(blocks) if seen.picture.size == A4 else again
        return in_virtual_time(page.path.with_name(name), **settings)[0].pages[0]

    return read


@pytest.fixture
def tesseract_runs(monkeypatch):
    def read(*arguments):
        runs.append(arguments)
        return real(*arguments)

    runs, real = [], tesseract.read
    monkeypatch.setattr(tesseract, "read", read)
    return runs


def test_a_corrected_word_leaves_the_page_ok(read, page, out):
    result = read("a.pdf", wrong := changed(page.blocks, "nine", "mine"))
    assert (result.status, result.reason, result.raw) == ("ok", None, grounded(wrong))
    assert result.markdown == f"{RAIN}\n\n{RIVER}\n\n{NOTE}"
    [stored] = pages_in(out / "a.pdf")
    [finding] = stored["findings"]
    left = 2 * (60 + stringWidth(RAIN[: RAIN.index("nine")], "Times-Roman", 12))
    assert finding.pop("box") == pytest.approx([left, 400, left + 47, 426], abs=3)
    expected = {"kind": "misread", "model_text": "mine", "reference_text": "nine", "repaired": True}
    assert (stored["checked_against"], finding) == ("pdf_text", expected)
    assert report_in(out)["findings"]["misread"] == {"found": 1, "repaired": 1}


def test_a_passage_put_back_makes_it_recovered_and_ids_stay(read, page, memory_engine):
    result = read("a.pdf", page.blocks[::2])
    assert (result.status, len(memory_engine.seen)) == ("recovered", 1)
    assert [(b.id, b.text) for b in result.blocks] == [
        ("p1-b1", RAIN),
        ("p1-b3", RIVER),
        ("p1-b2", NOTE),
    ]
    assert result.reason == "A passage that the model left out was put back."


def test_each_way_of_checking_has_its_own_results(read, page, memory_engine, out):
    for settings, status, against, count in (
        ({"repair": False}, "partial", "pdf_text", 2),
        ({"check": False}, "ok", None, 2),
        ({}, "recovered", "pdf_text", 3),
    ):
        for resumed in (0, 1):
            result = read("a.pdf", page.blocks[::2], **settings)
            assert (result.status, result.checked_against, len(result.blocks)) == (
                status,
                against,
                count,
            )
            assert [one.repaired for one in result.findings] == [count == 3] * bool(against)
            assert report_in(out)["resumed"] == resumed


def test_findings_are_in_the_summary_the_exit_code_and_the_review(
    command, in_virtual_time, memory_engine, page, out
):
    memory_engine.answer = lambda seen: grounded(changed(page.blocks[::2], "nine", "n<b>ine</b>s"))
    assert command("convert", page.path, "-o", out, "--no-repair", "--review")[0] == 1
    review = (out / "a.pdf/review.html").read_text()
    assert (": omitted.</b>" in review, f'dir="auto">{RIVER}</div>' in review) == (True, True)
    assert (
        "> **Page 1: partial.** A passage of the page is missing."
        in (out / "a.pdf/document.md").read_text()
    )
    [entry] = json.loads((out / "report.json").read_text())["documents"]
    assert entry["findings"]["omitted"] == {"found": 1, "repaired": 0}


def test_print_that_no_block_covers_is_read_again(read, page, memory_engine):
    result = read("a.png", page.blocks[::2], again=RIVER, second_reader="none")
    assert (result.status, result.checked_against) == ("recovered", "ink")
    assert (result.markdown, result.raw) == (
        f"{RAIN}\n\n{RIVER}\n\n{NOTE}",
        grounded(page.blocks[::2]),
    )
    assert result.attempts[1].box == pytest.approx(page.blocks[1].boxes[0], abs=10)
    assert result.blocks[1].boxes == (result.attempts[1].box,)


def test_a_block_far_too_short_is_read_again_whole(read, page):
    result = read(
        "a.png", changed(page.blocks, RIVER, "Below the old"), RIVER, second_reader="none"
    )
    assert (result.status, result.markdown) == ("recovered", f"{RAIN}\n\n{RIVER}\n\n{NOTE}")


@pytest.mark.parametrize("again", ["", "Rain.", RAIN, RIVER * 4, Answer(RIVER, "length")])
def test_a_second_reading_that_cannot_be_the_passage_is_not_used(read, page, again):
    result = read("a.png", page.blocks[::2], again, second_reader="none")
    assert (result.status, result.markdown) == ("partial", f"{RAIN}\n\n{NOTE}")
    assert [(one.kind, one.repaired) for one in result.findings] == [("omitted", False)]


def test_a_second_reading_that_the_engine_refuses_is_tried_in_the_next_run(read, page):
    assert (
        read("a.png", page.blocks[::2], Answer(status=500), second_reader="none").status
        == "partial"
    )
    assert read("a.png", page.blocks[::2], RIVER, second_reader="none").status == "recovered"


@needs_tesseract
def test_tesseract_reads_a_scan_once_for_the_draft_and_the_check(
    read, page, memory_engine, tesseract_runs
):
    spelled = RIVER.replace("school", "School")  # So that it cannot be Tesseract's.
    result = read("a.png", changed(page.blocks, LOST, ""), again=spelled)
    assert (result.status, result.checked_against) == ("recovered", "tesseract")
    assert result.markdown == f"{RAIN}\n\n{spelled}\n\n{NOTE}"
    assert memory_engine.seen[0].request.draft.text.split() == f"{RAIN} {RIVER} {NOTE}".split()
    assert (read("a.pdf", page.blocks).checked_against, len(tesseract_runs)) == ("pdf_text", 1)


@pytest.mark.full
@needs_tesseract
def test_without_drafts_it_reads_them_too_and_its_words_stay_out(read, page, out, tesseract_runs):
    sound = read("a.png", page.blocks, drafts=False)
    assert (sound.status, sound.checked_against, len(tesseract_runs)) == ("ok", "tesseract", 1)
    shutil.rmtree(out)
    result = read("a.png", wrong := changed(page.blocks[::2], "nine", "mine"))
    assert (result.status, result.checked_against) == ("partial", "tesseract")
    assert [block.text for block in result.blocks] == [block.text for block in wrong]
    assert [(one.kind, one.reference_text) for one in result.findings] == [("omitted", RIVER)]


@pytest.mark.full
@pytest.mark.parametrize("reader", [pytest.param("auto", marks=needs_tesseract), "none"])
@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (" It held more rain in April than in any month since the mill was built.", "", "omitted"),
        ("nine. ", "nine. Purple walruses seldom juggle frozen lanterns after dusk. ", "invented"),
    ],
)
def test_a_sentence_inside_a_scans_block_is_found(read, page, reader, old, new, kind):
    result = read("a.png", changed(page.blocks, old, new), second_reader=reader)
    assert (result.status, [one.kind for one in result.findings]) == ("partial", [kind])


@needs_tesseract
def test_a_second_reading_that_still_lacks_its_end_is_not_used(read, page):
    assert read("a.png", page.blocks[::2], again=RIVER[:-35]).status == "partial"


@needs_tesseract
def test_print_that_nobody_can_read(read, page, tmp_path):
    picture = scan(page.path)
    box = page.blocks[1].boxes[0]
    picture.paste(picture.crop(box).transpose(0), box)  # In mirror writing.
    picture.save(tmp_path / "a.png")
    result = read("a.png", page.blocks[::2])
    assert (result.status, [one.kind for one in result.findings]) == ("partial", ["unreadable"])


def test_without_tesseract_auto_says_so_once(
    in_virtual_time, memory_engine, page, monkeypatch, caplog
):
    monkeypatch.setenv("PATH", "")
    memory_engine.answer = lambda seen: grounded(page.blocks)
    shutil.copy(page.path.with_name("a.png"), page.path.with_name("b.png"))
    documents = in_virtual_time(sorted(page.path.parent.glob("*.png")), progress=False)
    assert [(d.pages[0].status, d.pages[0].checked_against) for d in documents] == [
        ("ok", "ink")
    ] * 2
    assert caplog.text.count("Tesseract is not installed") == 1
    with pytest.raises(ValueError, match="Tesseract is not installed"):
        in_virtual_time(page.path, second_reader="tesseract")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"second_reader": "yes"}, "auto, tesseract, none"),
        ({"tesseract_languages": "xx"}, "Tesseract"),
    ],
)
def test_wrong_options(in_virtual_time, memory_engine, page, settings, words):
    with pytest.raises(ValueError, match=words):
        in_virtual_time(page.path, **settings)
