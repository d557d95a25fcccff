"""Running headers, the title and heading levels."""

import pytest

from testkit.pdfs import page_text
from tests.support.assembling import at, texts, whole
from vllm_deepseek_ocr.core.schema import Block, Bookmark


def body(number):
    return at(300, page_text(number, 2))


def test_running_headers_and_page_numbers_are_taken_out():
    pages = [
        [
            at(30, "Rainfall Report" if n % 2 else f"{n + 40} Upper Valley Board", "heading", 20),
            body(n),
            at(950, f"Page {n} of 6", height=20),
        ]
        for n in range(1, 7)
    ]
    document = whole(*pages)
    assert texts(document) == [page_text(n, 2) for n in range(1, 7)]
    assert [one.type for one in document.running] == ["page_header", "page_footer"] * 6


@pytest.mark.parametrize(
    "block",
    [
        lambda n: at(90, f"Chapter {n}", "heading", 25),
        lambda n: at(30, f"Invoice {1000 + 7 * n}", height=20),
        lambda n: at(30, f"Invoice No. {1000 + n}", height=20),
        lambda n: at(30, f"Question {n}", "heading", 20),
        lambda n: at(890, ["42", "I", "75%", "$250", "7", "12"][n - 1], height=20),
        lambda n: at(890, f"{n} Ibid., p. 44.", height=20),
        lambda n: at(820, "Total due: EUR 450.00", height=20),
        lambda n: at(500, "Signed for the board", height=20),
        lambda n: at(900, "Ibid.", "footnote", 20),
    ],
)
def test_what_only_looks_like_them_stays(block):
    assert whole(*([block(n), body(n)] for n in range(1, 7))).running == []


def test_a_page_is_never_emptied_and_a_repeated_title_stays_once():
    assert len(whole(*[[at(30, "Sorry, we are closed.", height=20)]] * 4).elements) == 4
    document = whole(*([at(100, "Results", "heading", 30), body(n)] for n in range(4)))
    assert texts(document).count("Results") == 1


def test_page_numbers_are_found_without_boxes():
    pages = (
        [Block("text", text=page_text(n, 2)), Block("text", text=f"- {n} -")] for n in (1, 2, 3)
    )
    assert len(whole(*pages).running) == 3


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


@pytest.mark.parametrize(
    ("stated", "title"),
    [
        ("Rain in 2020", "Rain in 2020"),
        ("Microsoft Word - a.doc", None),
        ("untitled", None),
        ("", None),
    ],
)
def test_the_title_of_a_pdfs_properties(stated, title):
    document = whole([at(250, "1 Rain", "heading"), body(1)], title=stated)
    assert document.title == title
    assert [one.text for one in document.elements if one.level == 1] == [title] * bool(title)
