"""Which values a page supports, and where."""

import json

import pytest

from testkit.typesetting import Typesetter
from tests.support.assembling import at, page_of, table_at
from vllm_deepseek_ocr.core.schema import PageLayout, PageResult, with_ids
from vllm_deepseek_ocr.documents.extraction import locating
from vllm_deepseek_ocr.documents.extraction.evidence import checked_answer, with_evidence
from vllm_deepseek_ocr.documents.extraction.printed import Printed
from vllm_deepseek_ocr.reading.rendering.sources import inspect


def found(value, *blocks):
    printed = Printed([page_of(1, [at(100, b) if isinstance(b, str) else b for b in blocks])])
    return [printed.text[start:end] for start, end in printed.places_of(value)]


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (1234.5, "Total: $1,234.50", "1,234.50"),
        (1234.5, "Summe 1.234,50 €", "1.234,50"),
        (1234.5, "Total 1 234,50", "1 234,50"),
        ("1234.50", "CHF 1'234.50", "1'234.50"),
        (1234567, "Rs 12,34,567", "12,34,567"),
        (1234, "1.234 Stück zu 2,50", "1.234"),
        (150, "2 150 each", "150"),
        (-49, "Refund -$49.00", "-$49.00"),
        (-49, "Loss (49.00)", "49.00"),
        (-49, "Credit 49.00- due", "49.00-"),
        (49, "Fee - 49.00", "49.00"),
        (2019, "For 2015-2019", "2019"),
        (0.19, "VAT 19%", "19"),
        (12, "合计１２元", "12"),
        (3.5, r"a mass of \(3.5\) kg", "3.5"),
        ("2016-01-25", "Dated January 25, 2016.", "January 25, 2016"),
        ("2016-01-25T00:00:00Z", "am 25.01.2016", "25.01.2016"),
        ("2016-03-04", "On 04/03/16", "04/03/16"),
        ("25 January 2016", "2016年1月25日", "2016年1月25日"),
        ("Sliced Invoices, Inc.", "From **SLICED\nINVOICES** Inc", "SLICED\nINVOICES Inc"),
        ("DE89370400440532", "IBAN DE89 3704 0044 0532", "DE89 3704 0044 0532"),
        ("00742", "Code 00742", "00742"),
        ("北京大学", "单位为北京大学医学部", "北京大学"),
        ("$93.50", "Due $93.50", "93.50"),
        ("1234.50 EUR", "1.234,50 EUR", "1.234,50 EUR"),
        (-342.79, "损失-342.79", "-342.79"),
        (-0.5, r"\(x = - 0.5\)", "-0.5"),
        (3, r"\(\{0,1,3,5\}\)", "3"),
        (0.1, "10-15%", "10"),
        (1e-5, "a rate of 1e-5", "1e-5"),
        (5, "5- or 6-year", "5"),
        (5, "\u0665", "5"),
        ("2016-01", "January 2016", "January 2016"),
        ("2016-01-25", "日期2016年1月25日", "2016年1月25日"),
        ("2016-01-25", "01/01/2016-01/25/2016", "01/25/2016"),
        ("2016-01-25", "25-Jan-16", "25-Jan-16"),
        ("1982-10-25", "25.10.82", "25.10.82"),
        ("2016-01-25T22:30:00", "25 Jan 2016 at 10:30 pm", "25 Jan 2016"),
        ("+1 6465550111", "+1 (646) 555-0111", "1 (646) 555-0111"),
        ("#12345", "No. #12345", "12345"),
        ("İstanbul", "İSTANBUL", "İSTANBUL"),
    ],
)
def test_a_value_is_found_in_any_spelling(value, text, expected):
    assert found(value, text) == [expected]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (49, "Total 149.00, or 49.50, or 1,049"),
        (49, "Refund -49.00"),
        (-49, "Total 49.00"),
        (1234, "1.234 kg at 2.50"),
        (25, "January 25, 2016"),
        (102, "10<sup>2</sup> or 10²"),
        ("2016-01-26", "January 25, 2016, and 26 more"),
        ("742", "Code 10742"),
        ("00742", "Code 742"),
        ("Ann", "Annual report"),
        ("4.90 EUR", "49.0 EUR"),
        ("49 EUR", "1.49 EUR"),
        ("$93", "Due $93.50"),
        ("A+", "Blood group A-"),
        ("C", "Written in C++"),
        (True, "True"),
        ("-$49.00", "$49.00"),
        ("49 EUR", "-49 EUR"),
        ("€49", "$49"),
        ("<5 mg", ">5 mg"),
        ("49%", "49 kg"),
        ("490 EUR", "4.90 EUR"),
        ("5 mg", "take .5 mg"),
        ("1/12", "11/2"),
        ("1234", "Code 01234"),
        (342.79, "损失-342.79"),
        (7.778, "7,778 and " * 10),
        (2, "H<sub>2</sub>O"),
        (12, r"\(\frac{1}{2}\)"),
        (11, "1½"),
        (30, "at 10:30"),
        ("काल", "कील"),
        ("03/04/2020", "04/03/2020"),
        ("2016-01-25T11:30:00", "2016-01-25T10:30:00"),
    ],
)
def test_another_value_is_not(value, text):
    assert found(value, text) == []


def test_no_number_runs_from_one_cell_into_the_next():
    assert found(2150, table_at(100, [["Qty", "Price"], [2, 150]])) == []


def test_an_answer_may_be_in_a_code_fence():
    assert checked_answer('```json\n{"a": "```"}\n```\n', {}) == {"a": "```"}


@pytest.mark.parametrize(
    ("depth", "schema", "cause"),
    [
        (500, {}, "too deeply"),
        (100_000, {}, "not JSON"),
        (1, {"$ref": "#/$defs/absent"}, "cannot be applied"),
    ],
)
def test_an_odd_answer_or_schema_is_refused_in_words(depth, schema, cause):
    with pytest.raises(ValueError, match=cause):
        checked_answer("[" * depth + "]" * depth, schema)


def test_a_common_value_is_found_in_its_own_row(tmp_path, monkeypatch):
    monkeypatch.setattr(locating, "measure", lambda *_: PageLayout())
    pages = [page_of(1, [at(100, "1 or " * 2100), at(200, "Plums: 1")])]
    answer = json.dumps([{"name": "Plums", "count": 1}])
    source = inspect(Typesetter(tmp_path / "a.pdf").save(), None)
    assert with_evidence(answer, {}, pages, source).evidence["/0/count"]["block"] == "p1-b2"


def test_each_value_gets_the_box_of_its_own_words(tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.table([["Item", "Price"], ["Pears", "49.00"], ["Plums", "49.00"]])
    page.paragraph("A deposit of 49.00 was paid before. The total due is 49.00 by Friday.")
    pages = [with_ids(PageResult(1, 1191, 1684, "ok", blocks=tuple(page.blocks)))]
    items = [{"name": "Plums", "price": 49}, {"name": "Pears", "price": 49}]
    data = {"totalDue": 49, "items": items, "a/b~": "Monday", "paid": False, "note": None}
    result = with_evidence(json.dumps(data), {"type": "object"}, pages, inspect(page.save(), None))
    assert result.unsupported == ["/a~1b~0", "/paid"]
    boxes = {pointer: one["box"] for pointer, one in result.evidence.items()}
    for index in (0, 1):
        name, price = (boxes[f"/items/{index}/{key}"] for key in ("name", "price"))
        assert (abs(name[1] - price[1]) < 8, price[0] > 590) == (True, True)
    left, _, right, _ = boxes["/totalDue"]
    assert (result.evidence["/totalDue"]["block"], right - left < 60, left > 480) == (
        "p1-b2",
        True,
        True,
    )
