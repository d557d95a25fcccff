"""The layout that is sent with a page's text, from PDFs that list their words in several orders."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.pdfs import sentences, write_lines, write_pdf
from vllm_deepseek_ocr.core.drafts import MAX_DRAFT_CHARACTERS, MAX_LAYOUT_CHARACTERS, Draft
from vllm_deepseek_ocr.core.words import Word, Words
from vllm_deepseek_ocr.reading.pipeline.drafts import draft_of
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect

LINES = sentences(1, 8)
ROWS = [["Station", "Rain", "Level"], ["Ridge", "12", "3.5"], ["Mill", "", "4.1"]]


@pytest.fixture
def blocks(tmp_path):
    def blocks(*passages):
        """Each passage is its lines, its left and its top, in points from the page's foot."""

        def draw(canvas):
            for passage in passages:
                write_lines(canvas, *passage)

        page = render(inspect(write_pdf(tmp_path / "a.pdf", draw=draw), None), 1, may_turn=True)
        return draft_of(page.reference.text, page.reference.words, page.size).blocks()

    return blocks


def cells(rows, top):
    return [
        ([cell], 60 + 120 * column, top - 15 * index)
        for index, row in enumerate(rows)
        for column, cell in enumerate(row)
    ]


def test_paragraphs_headings_and_captions_have_their_boxes(blocks):
    found = blocks(
        (["The river"], 60, 780), (LINES[:3], 60, 740), (["Figure 1: The gauge."], 300, 400)
    )
    assert [(kind, rows) for kind, _, rows in found] == [
        ("heading", [["The river"]]),
        ("text", [[" ".join(LINES[:3])]]),
        ("caption", [["Figure 1: The gauge."]]),
    ]
    left, top, _, bottom = found[2].box
    assert left == pytest.approx(999 * 300 / 595, abs=2)
    assert top < 999 * (1 - 400 / 842) < bottom < top + 20


def test_a_table_keeps_its_empty_cell_and_ends_at_text_across_its_columns(blocks):
    table, after = blocks(*cells(ROWS, 700), (LINES[:1], 60, 650))
    assert (table.kind, table.rows) == ("table", ROWS)
    assert after.rows == [LINES[:1]]


def test_a_table_is_whole_though_its_title_and_columns_come_out_of_order(blocks):
    first, second = ["1. Ridge and", "its fields", "2. Mill"], ["1. Dry", "2. Windy"]
    title, table = blocks(
        *cells([["Station", "Notes"]], 700),
        (["Stations"], 60, 730),
        (first, 60, 680),
        (second, 180, 680),
    )
    assert title.rows == [["Stations"]]
    assert table.rows == [
        ["Station", "Notes"],
        ["1. Ridge and its fields", "1. Dry\n2. Windy"],
        ["2. Mill", ""],
    ]


def test_two_columns_of_prose_are_no_table(blocks):
    short = [line[:40].lower() for line in LINES]
    assert [block.kind for block in blocks((short, 40, 700), (short, 310, 700))] == ["text"] * 2


def test_a_word_that_is_hyphenated_over_two_lines_is_whole():
    words = Words.of([Word("thunder-", (0, 0, 80, 10)), Word("storms", (0, 12, 60, 22))])
    assert draft_of("text", words, (200, 200)).blocks()[0].rows == [["thunderstorms"]]


_EDGE = st.floats(-50, 300)
_WORD = st.builds(
    lambda text, x, y, width, height: Word(text, (x, y, x + width, y + height)),
    *(st.sampled_from(["a", "B.", "1.", "•"]), _EDGE, _EDGE, st.floats(0, 90), st.floats(0, 30)),
)


@given(st.lists(_WORD, max_size=25))
def test_any_words_are_each_laid_out_once(words):
    draft = draft_of("text", Words.of(words), (200, 200))
    found = [cell for block in draft.blocks() for row in block.rows for cell in row]
    assert sorted(" ".join(found).split()) == sorted(word.text for word in words)


def test_a_page_that_is_too_long_is_cut_to_what_a_request_may_hold():
    words = Words(["w" * MAX_LAYOUT_CHARACTERS], np.array([[0.0, 0, 9, 9]]), *np.zeros((2, 1), int))
    draft = draft_of(words.texts[0], words, (10, 10))
    assert Draft.read(draft.as_extra_args()) == Draft("w" * MAX_DRAFT_CHARACTERS)
