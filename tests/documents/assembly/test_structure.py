"""The title and heading levels."""

import pytest

from testkit.pdfs import page_text
from tests.support.assembling import at, page_of, whole
from vllm_deepseek_ocr.core.schema import Bookmark


def body(number):
    return at(300, page_text(number, 2))


def levels(*headings, **outline):
    """Each is a text, or a text and its height."""
    pairs = (one if isinstance(one, tuple) else (one, 20) for one in headings)
    pages = (
        [at(250, text, "heading", height, level=2), body(n)]
        for n, (text, height) in enumerate(pairs)
    )
    return [one.level for one in whole(*pages, **outline).elements if one.level]


@pytest.mark.parametrize(
    ("headings", "expected"),
    [
        (["1 Rain", "1.1 Ridge", "1.1.1 North", "2 Snow", "References"], [2, 3, 4, 2, 2]),
        (["3.2 Ridge", "4 Snow", "4.1 Mill"], [3, 2, 3]),
        (["I. Rain", "H. Hail", "I. Ice", "II. Snow", "A. Ash"], [2, 3, 3, 2, 3]),
        (["1. Rain", "A. Ridge", "B. Mill", "2. Snow", "A. Ridge"], [2, 3, 3, 2, 3]),
        (["1 Rain", "2 Snow", "A. Tables", "A.1 Totals", "B. Maps"], [2, 2, 2, 3, 2]),
        (["1. Terms", "1.1 Rent", "2. Notice", "Schedule 1"], [2, 3, 2, 2]),
        (["Part I", "Chapter 1", "1.1 Rain", "Chapter 2"], [2, 3, 4, 3]),
        (["第一章 雨", "第一节 山", "第二章 雪"], [2, 3, 2]),
        (
            [("Weather", 50), ("Rain", 30), ("Ridge", 20), ("Snow", 31), ("Mill", 21)],
            [1, 2, 3, 2, 3],
        ),
    ],
)
def test_levels_follow_numbering_and_size(headings, expected):
    assert levels(*headings) == expected


def test_bookmarks_come_first_and_make_headings_of_plain_lines():
    marks = Bookmark("Rain", 0, 1), Bookmark("Ridge", 1, 2), Bookmark("Snow", 0, 3)
    assert levels("1 Rain", "Ridge", "Snow", bookmarks=marks) == [2, 3, 2]
    assert whole([body(1), at(500, "Rain")], bookmarks=marks).elements[1].level == 2


def test_the_title_of_a_pdfs_properties_heads_a_document_that_prints_none():
    pages = [[at(250, "1 Rain", "heading"), body(1)]]
    document = whole(*pages, title="Rain in 2020")
    assert document.title == document.citation.title == "Rain in 2020"
    assert [one.text for one in document.elements if one.level == 1] == ["Rain in 2020"]
    assert whole(*pages).title is None


@pytest.mark.parametrize(("number", "caption"), [(2, "Figure 1: Rain"), (7, "")])
def test_a_caption_reaches_no_figure_across_pages_that_were_not_read(number, caption):
    document = whole(
        [at(800, "Figure 1: Rain", "caption")], page_of(number, [at(200, "", "figure")])
    )
    assert document.elements[-1].caption == caption
