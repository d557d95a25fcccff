"""No page is lost to a bad reading."""

import pytest

from testkit.command import report_in
from testkit.data import A4
from testkit.outputs import block
from testkit.pdfs import page_text, scan, sentences, write_lines, write_pdf
from testkit.stand_in import Answer

GOOD = block("text", page_text(5, 8))
LOOP = Answer(GOOD, "loop", block("text", "And again."))


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", lines=40)


@pytest.fixture
def png(pdf):
    scan(pdf).save(pdf.with_suffix(".png"))
    return pdf.with_suffix(".png")


@pytest.fixture
def run(in_virtual_time, memory_engine):
    return in_virtual_time


@pytest.fixture
def read(run, memory_engine):
    def read(file, answer, **settings):
        memory_engine.answer = answer if callable(answer) else lambda seen: answer
        [page] = run(file, **settings)[0].pages
        return page

    return read


def test_a_loop_is_aborted_and_read_again_with_a_stronger_guard(read, memory_engine, pdf, out):
    page = read(pdf, lambda seen: GOOD if seen.extra_args else LOOP, drafts=False, check=False)
    assert (page.status, page.raw, page.markdown) == ("recovered", GOOD, page_text(5, 8))
    assert "repeated itself" in page.reason
    assert [attempt.stronger_guard for attempt in page.attempts] == [False, True]
    first, second = memory_engine.seen
    assert (first.extra_args, second.extra_args) == ({}, {"ngram_size": 20, "window_size": 2048})
    assert (second.picture, second.request.prompt) == (first.picture, first.request.prompt)
    assert (first.was_aborted, second.was_aborted) == (True, False)
    assert (report_in(out)["retries"], report_in(out)["connection_failures"]) == (1, 0)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (LOOP, "repeated itself"),
        (Answer(GOOD, "length"), "cut off"),
        (Answer(""), "wrote nothing"),
        (Answer(block("image", box=(0, 0, 999, 999))), "far less"),
        (Answer(block("text", "Rain.")), "far less"),
        (Answer(GOOD + block("table", box=(0, 500, 999, 600))), "table empty"),
    ],
)
def test_a_bad_page_is_read_in_halves_and_its_boxes_are_mapped_back(
    read, memory_engine, pdf, bad, words
):
    def answer(seen):
        text = page_text(1 if seen.mark else 2, 8)
        return bad if seen.picture.size == A4 else block("text", text, (0, 0, 999, 999))

    page = read(pdf, answer, check=False)
    cut = memory_engine.seen[-2].picture.height
    assert (page.status, words in page.reason) == ("recovered", True)
    assert [(b.text, b.boxes) for b in page.blocks] == [
        (page_text(1, 8), ((0, 0, A4[0], cut),)),
        (page_text(2, 8), ((0, cut, *A4),)),
    ]
    assert {len(seen.request.options) for seen in memory_engine.seen} == {0}


@pytest.mark.full
def test_a_hopeless_scan_keeps_its_good_part(read, memory_engine, png, out):
    empty_loop = Answer("", "loop", "e" * 50)
    page = read(png, lambda seen: LOOP if seen.picture.size == A4 else empty_loop)
    assert page.status == "partial"
    assert page.markdown.startswith(page_text(5, 8))
    assert page.markdown.count("And again.") <= 1
    assert len(memory_engine.seen) == len(page.attempts) == 8
    assert "> **Page 1: partial.** The model repeated" in (out / "a.png/document.md").read_text()


@pytest.mark.full
def test_the_worst_page_is_read_eleven_times(read, memory_engine, png):
    cut_off = (1, 2, 7)  # The page and its halves. Each quarter loops, twice.
    page = read(
        png, lambda seen: Answer(GOOD, "length") if len(memory_engine.seen) in cut_off else LOOP
    )
    assert (page.status, len(page.attempts)) == ("partial", 11)


def test_a_hopeless_pdf_page_keeps_its_own_text(read, pdf):
    page = read(pdf, Answer("", "loop", "e" * 50))
    assert (page.status, page.markdown) == ("partial", "\n".join(sentences(1, 40)))
    assert "PDF's own text" in page.reason


def test_a_page_with_nothing_to_keep_fails_in_its_place(read, png, out):
    page = read(png, "")
    assert (page.status, page.reason, page.blocks) == ("failed", "The model wrote nothing.", ())
    assert (out / "a.png/document.md").read_text().startswith("<!-- page 1: failed -->")


def test_other_models_get_no_guard_options(read, memory_engine, pdf):
    read(pdf, Answer("", "loop", "e" * 50), reader="granite-docling")
    assert len(memory_engine.seen) > 1
    assert {"ngram_size" in seen.extra_args for seen in memory_engine.seen} == {False}


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (block("image", box=(0, 0, 700, 850)), {"check": False}),
        ("A page of text.", {"task": "describe"}),
        ("", {"find": "snow"}),
        ("Yes.", {"prompt": "Is this English?"}),
    ],
)
def test_a_short_answer_can_be_right(read, memory_engine, pdf, answer, settings):
    assert read(pdf, answer, **settings).status == "ok"
    assert len(memory_engine.seen) == 1


def test_blank_pages_skip_the_model_and_keep_their_place(run, memory_engine, tmp_path):
    [document] = run(write_pdf(tmp_path / "a.pdf", [None, 2, None]))
    assert [(p.number, p.status) for p in document.pages] == [(1, "blank"), (2, "ok"), (3, "blank")]
    assert memory_engine.marks == [2]


def test_a_page_with_only_a_punched_hole_is_blank_if_the_model_agrees(read, tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", draw=lambda canvas: canvas.circle(30, 400, 8, fill=1))
    assert read(pdf, "").status == "blank"


def test_separate_digits_are_not_blank_whatever_the_model_says(read, tmp_path):
    pdf = write_pdf(
        tmp_path / "a.pdf", draw=lambda c: write_lines(c, ["7     1     4"] * 9, 90, 700)
    )
    scan(pdf).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", "").status == "failed"


def test_a_retry_that_loses_most_of_the_text_does_not_replace_it(read, png):
    nearly_all = Answer(block("text", page_text(1, 38)), "length")
    figure = block("image", box=(0, 0, 800, 800))
    answers = {True: nearly_all, False: figure + GOOD[:200]}
    page = read(png, lambda seen: answers[seen.picture.size == A4], second_reader="none")
    assert (page.status, page.markdown) == ("partial", page_text(1, 38))


def test_a_single_line_is_not_cut_through_its_letters(read, memory_engine, tmp_path):
    line = "A perfectly ordinary line of large print"
    pdf = write_pdf(tmp_path / "a.pdf", draw=lambda c: write_lines(c, [line], 40, 500, size=30))
    page = read(pdf, Answer(block("text", line), "length"))
    assert (page.status, page.markdown, len(memory_engine.seen)) == ("partial", line, 1)


def test_what_a_loop_cut_short_is_completed_from_the_pdf_and_stays_partial(read, pdf):
    start = block("text", page_text(1, 8), (60, 80, 940, 220))
    page = read(pdf, lambda seen: Answer(start * (seen.picture.size == A4), "loop", "e" * 50))
    assert (page.status, page.markdown.split()) == ("partial", page_text(1, 40).split())
