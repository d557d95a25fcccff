"""Running headers, footers and page numbers: what goes, and what must stay."""

from dataclasses import replace

import pytest

from testkit.pdfs import page_text
from tests.support.assembling import at, page_of, texts, whole
from vllm_deepseek_ocr.core.schema import Block

SIX = range(1, 7)


def body(number):
    return at(300, page_text(number, 2))


def top(text, kind="text", **fields):
    return at(30, text, kind, 20, **fields)


def foot(text, kind="text", **fields):
    return at(950, text, kind, 20, **fields)


def beside_body(*pages, **outline):
    """Each page is one block or several, and gets a body. Gives the other texts that stay."""
    lists = (one if isinstance(one, list) else [one] for one in pages)
    document = whole(*([*own, body(n)] for n, own in enumerate(lists)), **outline)
    return [text for text in texts(document) if text not in map(page_text, range(99), [2] * 99)]


def test_page_numbers_go_and_what_repeats_stays_once():
    pages = [
        [
            top("Rainfall Report" if n % 2 else f"{n + 40} Upper Valley Board", "heading"),
            body(n),
            foot(f"Page {n} of 6"),
        ]
        for n in SIX
    ]
    document = whole(*pages)
    first, second, *rest = (page_text(n, 2) for n in SIX)
    assert texts(document) == ["Rainfall Report", first, "42 Upper Valley Board", second, *rest]
    assert len(document.running) == 10
    assert not any(one.level for one in document.elements)


@pytest.mark.parametrize("kind", ["text", "page_header"])
@pytest.mark.parametrize(
    "text",
    [
        lambda n: f"Order PO-{5119 + n}",
        lambda n: f"Purchase order {5119 + n}",
        lambda n: f"Delivery note {5119 + n}",
        lambda n: f"Patient ID {n}",
        lambda n: f"Invoice {1000 + 7 * n}",
        lambda n: f"Invoice No. {1000 + n}",
        lambda n: f"Question {n}",
        lambda n: f"Balance {'-' * (n % 2)}49.00",
        lambda n: f"Record {100 + n}, page 1 of 1",
        lambda n: f"订单号 {n}",
        lambda n: f"Prepared for Mrs J{'aeiouy'[n - 1]}n Featherstonehaugh",
    ],
)
def test_what_tells_pages_apart_stays_on_each(text, kind):
    assert beside_body(*(top(text(n), kind) for n in SIX)) == [text(n) for n in SIX]


@pytest.mark.parametrize(
    "block",
    [
        lambda n: at(90, f"Chapter {n}", "heading", 25),
        lambda n: top(f"Question {n}", "heading"),
        lambda n: at(890, ["42", "I", "75%", "$250", "7", "12"][n - 1], height=20),
        lambda n: at(890, f"{n} Ibid., p. 44.", height=20),
        lambda n: at(820, "Total due: EUR 450.00", height=20),
        lambda n: at(500, "Signed for the board", height=20),
        lambda n: at(900, "Ibid.", "footnote", 20),
    ],
)
def test_what_only_looks_like_running_text_stays(block):
    assert whole(*([block(n), body(n)] for n in SIX)).running == []


@pytest.mark.parametrize("kind", ["text", "page_footer"])
def test_a_line_comes_back_after_another_has_taken_its_place(kind):
    yes, no = (
        f"The patient is {word}allergic to penicillin or related drugs" for word in ("", "not ")
    )
    lines = [yes, yes, no, yes, yes, yes]
    assert beside_body(*(foot(line, kind) for line in lines)) == [yes, no, yes]
    names = ["Ann Roe"] * 3 + ["Bill Smith"] * 2 + ["Ann Roe"] * 3
    kept = beside_body(*(foot(name, kind) for name in names))
    assert [name for name, before in zip(kept, ["", *kept], strict=False) if name != before] == [
        "Ann Roe",
        "Bill Smith",
        "Ann Roe",
    ]


def test_a_slide_keeps_its_title_when_it_comes_back():
    titles = ["Results"] * 3 + ["Costs", "Results", "Costs", "Results"]
    assert beside_body(*(at(40, one, "heading") for one in titles)) == titles[2:]


def test_a_header_that_only_repeats_the_title_a_heading_or_the_byline_goes():
    first = [at(150, "Rain in the Upper Valley", "heading", 50), at(220, "Ann Roe, Bill Smith")]
    third = [top("1.2 Gauges"), at(150, "1.2 Gauges", "heading", 20)]
    pages = [
        first,
        top("A. Roe et al."),
        third,
        top("A. Roe et al."),
        top("Rain in the Upper Valley"),
    ]
    assert beside_body(*pages) == ["Rain in the Upper Valley", "Ann Roe, Bill Smith", "1.2 Gauges"]


@pytest.mark.parametrize("footer", [lambda n: f"ABC-{100 + n}", lambda n: "Confidential"])
def test_a_line_that_stays_cuts_no_paragraph(footer):
    start, rest = "The gauge on the ridge was read at noon, and the", "water had risen by a foot."
    document = whole([at(700, start), foot(footer(1))], [at(200, rest), foot(footer(2))])
    assert texts(document)[:2] == [f"{start} {rest}", footer(1)]


def test_a_page_is_never_emptied():
    assert len(whole(*[[top("Sorry, we are closed.")]] * 4).elements) == 4


def test_page_numbers_are_found_without_boxes():
    pages = (
        [Block("text", text=page_text(n, 2)), Block("text", text=f"- {n} -")] for n in (1, 2, 3)
    )
    assert len(whole(*pages).running) == 3


def test_two_pages_on_a_sheet_lose_both_numbers():
    def sheet(n):
        numbers = foot(str(8 + 2 * n), right=130), foot(str(9 + 2 * n), left=870)
        return replace(page_of(n, [body(n), *numbers]), width=1400)

    document = whole(*map(sheet, (1, 2, 3)))
    assert texts(document) == [page_text(n, 2) for n in (1, 2, 3)]
    assert document.labels == {1: "10-11", 2: "12-13", 3: "14-15"}


@pytest.mark.parametrize(
    ("printed", "labels"),
    [
        (["- 7 -", "- 8 -", "- 9 -"], ["7", "8", "9"]),
        (["ix", "x", "xi"], ["ix", "x", "xi"]),
        (["41A", "42A", "43A"], ["41A", "42A", "43A"]),
        (["3-1", "3-2", "3-3"], ["3-1", "3-2", "3-3"]),
        ([f"Rain Board | {n}" for n in (70, 71, 72)], ["70", "71", "72"]),
        ([f"第 {n} 页 共 9 页" for n in (4, 5, 6)], ["4", "5", "6"]),
        (["Draft"] * 3, ["i", "ii", None]),
    ],
)
def test_a_pages_label_is_the_printed_one_or_else_the_pdfs(printed, labels):
    document = whole(*([body(1), foot(one)] for one in printed), labels={1: "i", 2: "ii"})
    assert [document.labels.get(number) for number in (1, 2, 3)] == labels


def test_headers_that_only_the_pdfs_text_has_follow_the_same_rules():
    def page(n):
        margins = top(f"Order PO-{n}", "page_header"), foot("The Valley Gazette", "page_footer")
        return page_of(n, [body(n)], margins=margins)

    kept = [text for text in texts(whole(*map(page, (1, 2, 3)))) if len(text) < 30]
    assert kept == ["Order PO-1", "The Valley Gazette", "Order PO-2", "Order PO-3"]


@pytest.mark.parametrize("kind", ["text", "page_header"])
@pytest.mark.parametrize(
    "text",
    [
        lambda n: f"{2017 + n}",
        lambda n: f"{100 + n:04}",
        lambda n: f"{n}/2020",
        lambda n: f"{19 - 2 * n}/20",
        lambda n: f"{130 - 3 * n}/80",
        lambda n: f"{10 + n} March 2020",
        lambda n: f"{10 + n} High Street",
        lambda n: f"Trial Exhibit {n}",
        lambda n: f"See page {7 * n} for the terms",
        lambda n: f"Balance 49.00{'-' * (n % 2)}",
    ],
)
def test_a_number_that_is_not_the_pages_stays_and_is_no_label(text, kind):
    assert beside_body(*(top(text(n), kind) for n in SIX)) == [text(n) for n in SIX]
    assert whole(*([top(text(n), kind), body(n)] for n in SIX)).labels == {}


def test_of_two_numbers_that_count_on_only_the_pages_goes():
    pages = ([top(str(5119 + n)), foot(f"{n}/6")] for n in SIX)
    assert beside_body(*pages) == [str(5119 + n) for n in SIX]


@pytest.mark.parametrize(
    ("first", "kind", "header"),
    [
        ("She is not allergic to penicillin", "text", "Allergic to penicillin"),
        ("Ward 3, A. Smith", "text", "B. Smith"),
        ("Blood group A+", "heading", "Blood group A-"),
        ("2019 Results", "heading", "2020 Results"),
    ],
)
def test_a_header_that_is_only_like_the_first_page_stays(first, kind, header):
    assert beside_body(at(220, first, kind), top(header), top(header)) == [first, header]


@pytest.mark.parametrize("text", ["\u0131", "Page " + "9" * 5000], ids=["dotless i", "long"])
def test_an_odd_footer_is_no_label(text):
    assert whole(*[[body(1), foot(text, "page_footer")]] * 2).labels == {}


@pytest.mark.parametrize(
    ("title", "again"),
    [
        ("Table 3: Rain", "Table 3 continued"),
        ("Table 3", "Table 3 (concluded)"),
        ("表3 雨量", "续表3"),
    ],
)
def test_a_title_that_only_says_it_goes_on_is_left_out(title, again):
    assert beside_body(at(220, title, "caption"), at(220, again, "caption")) == [title]
