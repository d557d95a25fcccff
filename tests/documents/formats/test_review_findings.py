"""Where the review page shows a finding, and what taking its other version makes of the block."""

import pytest

from testkit.outputs import table
from vllm_deepseek_ocr.core.schema import Block, Finding, PageResult
from vllm_deepseek_ocr.core.words import Word, Words
from vllm_deepseek_ocr.documents.formats.review.findings import spot_of

WHOLE = (0, 0, 1000, 1000)


def printed(text):
    """Set each character in a cell of 10 by 20 pixels. The words in braces are the finding's."""
    words, own = [], []
    for row, line in enumerate(text.split("\n")):
        left = 0
        for word in line.split(" "):
            right = left + 10 * len(word.strip("{}"))
            box = left, 20 * row, right, 20 * row + 20
            words += [Word(word.strip("{}"), box)] if word else []
            own += [box] if "{" in word else []
            left = right + 10
    return Words.of(words), (*own[0][:2], *own[-1][2:]) if own else WHOLE


def spot(text, kind, read, reference="", page="", type="text"):
    words, box = printed(page)
    result = PageResult(1, 1000, 1000, "ok", blocks=(Block(type, (WHOLE,), text, id="p1-b1"),))
    return spot_of(Finding(kind, box, read, reference), result, lambda: words)


def taken(text, *finding, **more):
    """Return the block with the other version, or None if that is not offered."""
    own = spot(text, *finding, **more)
    assert not own.is_new
    if own.other is None:
        return None
    assert text[own.start :].startswith(own.now)
    return text[: own.start] + own.other + text[own.start + len(own.now) :]


def test_words_under_another_column_are_marked_and_not_replaced_by_the_note():
    words = "Provision of public services to rubber estate owners"
    text = table([["Duties", "Acts"], [words, ""]])
    own = spot(text, "misread", f"{words} (column 1)", f"{words} (column 2)", type="table")
    assert (own.now, own.other) == (words, None)


@pytest.mark.parametrize("kind", ["misread", "omitted"])
def test_a_text_that_only_the_ink_doubts_is_not_deleted(kind):
    own = spot("The river rose twice in May.", kind, "rose twice")
    assert (own.now, own.other) == ("rose twice", None)


@pytest.mark.parametrize(
    ("text", "read", "expected"),
    [
        ("It rose **very much** in May.", "very much", "It rose in May."),
        ("It rose **very much** in May.", "much in May", None),
        ("It rose <b>very much</b> in May.", "rose very", None),
        ("We know that $a + b = c$ holds.", "know that a", None),
        (r"We know \(a + b\) well here.", r"know \(a + b\) well", "We here."),
        ("It is very wet and very cold there.", "very", "It is very wet and cold there."),
    ],
)
def test_invented_words_go_only_if_the_rest_stays_whole(text, read, expected):
    assert taken(text, "invented", read, page="It is very wet and cold there.") == expected


def test_an_invented_table_goes_whole_and_an_invented_row_leaves_its_cells():
    text = table([["Site", "mm"], ["Mill", "2750"]])
    assert taken(text, "invented", "Site mm Mill 2750", type="table") == ""
    assert taken(text, "invented", "Mill 2750", type="table") == table([["Site", "mm"], ["", ""]])


@pytest.mark.parametrize(
    ("text", "read", "reference", "expected"),
    [
        ("x<sup>2</sup> is sup", "sup", "up", "x<sup>2</sup> is up"),
        (r"\(\sum x\) is the sum", "sum", "sun", r"\(\sum x\) is the sun"),
        ("שלומי אמר שלו", "שלו", "שלום", "שלומי אמר שלום"),
        ("如表3所示", "所示", "所列", "如表3所列"),
        (r"So \(x = 27\).", "27", "21", r"So \(x = 21\)."),
    ],
)
def test_only_a_whole_printed_word_is_replaced(text, read, reference, expected):
    assert taken(text, "misread", read, reference) == expected


def test_of_two_like_rows_the_one_at_the_box_is_changed():
    rows = [[site, "monthly total of rain", "84"] for site in ("Mill", "Ford")]
    page = "Mill    monthly total of rain    84\nFord    monthly total of rain    {34}"
    expected = table([rows[0], [*rows[1][:2], "34"]])
    assert taken(table(rows), "misread", "84", "34", page, "table") == expected


@pytest.mark.parametrize(
    ("page", "missing", "cell"),
    [
        ("Site    Height {above} {sea}", "above sea", "Height above sea"),
        ("Site    Height\n        {above} {sea}", "above sea", "Height above sea"),
        ("Site    Height    {Total}", "Total", None),
        ("Site    Height\n{Mill}    {2750}", "Mill 2750", None),
        ("Site      Height\n{Mill}", "Mill", None),
    ],
)
def test_missing_words_join_a_cell_only_if_they_are_printed_in_it(page, missing, cell):
    result = taken(table([["Site", "Height"]]), "omitted", "", missing, page, "table")
    assert result == (cell and table([["Site", cell]]))


def test_missing_words_go_after_a_formula_or_emphasis_and_never_into_one():
    page = "It rose twice {in} {May}"
    assert taken("It <b>rose twice</b>", "omitted", "", "in May", page).endswith("</b> in May")
    assert taken(r"It \(rose twice + x\)", "omitted", "", "in May", page) is None


def test_a_place_is_counted_as_a_browser_counts():
    assert spot("\U0001d465 is 27", "misread", "27", "21").start == 6
