"""A document's title, authors and date, and the masthead that a model leaves out."""

import json

import pytest
from reportlab.pdfgen.canvas import Canvas

from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.typesetting import Typesetter, font_with
from tests.support.assembling import at, page_of, typeset_whole, whole
from tests.support.checking import RAIN, RIVER, rendered
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.rendering.sources import inspect, read_outline


def citation(*lines, **outline):
    blocks = [at(250 + 40 * index, line, height=20) for index, line in enumerate(lines)]
    title = at(150, "Rain in the Valley", "heading", 60)
    return whole([title, *blocks, at(700, page_text(1, 3))], **outline).citation


@pytest.mark.parametrize(
    ("lines", "stated", "authors"),
    [
        (
            [r"Ann Roe \(^{1,2}\), B. van Dyke<sup>1</sup> and Li Wei*"],
            "",
            "Ann Roe;B. van Dyke;Li Wei",
        ),
        (["Ann Roe\nValley University\nNew Mill", "Li Wei\nli@example.org"], "", "Ann Roe;Li Wei"),
        (["By Ann Roe"], "", "Ann Roe"),
        (["张三、李四", "北京大学"], "", "张三;李四"),
        (["Ann Roe, Li Wei"], "Ann Roe", "Ann Roe;Li Wei"),
        (["Written at the mill, where Ann Roe works."], "Ann Roe", "Ann Roe"),
        (["Long Term Trends"], "", ""),
        (["Annual Report and Accounts", "Valley Water Ltd"], "", ""),
        (["Anonymous submission"], "Ann Roe", ""),
        (["Byron Roe, PhD", "Valley University"], "", "Byron Roe"),
        (["Ann Roe<sup>1</sup>", "Google Brain", "Mountain View"], "", "Ann Roe"),
        (["Wet Winters", "Ann Roe", "Valley University"], "", ""),
        (["Li Wei\n12 Mill Lane\nli@example.org"], "", ""),
        (["Li Wei", "St Mary Hospital"], "", ""),
        (["BY HAND DELIVERY"], "", ""),
        (["Made with Microsoft Office."], "Microsoft Office", ""),
        (["目录", "北京大学"], "", ""),
        (["تقرير سنوي جديد", "info@example.org"], "", ""),
    ],
)
def test_authors_are_named_only_if_they_are_printed(lines, stated, authors):
    assert ";".join(citation(*lines, author=stated).authors) == authors


@pytest.mark.parametrize(
    ("lines", "date"),
    [
        (["March 3, 2020"], "2020-03-03"),
        (["Berlin, den 3. März 2020"], "2020-03-03"),
        (["Sept. 2020"], "2020-09"),
        (["2020年3月3日"], "2020-03-03"),
        (["Due date: 1 May 2020", "Invoice date: 2020-04-01"], "2020-04-01"),
        (["Date: 25/03/2020"], "2020-03-25"),
        (["Date: 04/03/2020"], "2020"),
        (["Date of birth: 1 May 1970"], None),
        (["The flood came on 3 March 2020 at noon."], None),
        (["31 June 2020"], None),
        (["Date of birth", "1 May 1970"], None),
        (["Moved in:\n1 May 1970"], None),
        (["Date:\n1 May 1970"], "1970-05-01"),
        (["Ann Roe, 1 May 1970"], None),
        (["出生日期 1970年5月1日"], None),
        (["Your letter dated 1 May 2019", "3 June 2020"], "2020-06-03"),
        (["May 2018", "The flood.", "June 2019"], None),
    ],
)
def test_the_date_is_the_documents_own(lines, date):
    assert citation(*lines).date == date


@pytest.mark.parametrize(
    "header",
    [
        "Ann Roe DOB 05/21/1970 MRN 4432",
        "Ann Roe (21.05.1970)",
        "Form 12 Expires 12/31/2030",
        "Downloaded from example.org on March 3, 2021",
        "Statement for 1 May 2020 to 31 May 2020",
    ],
)
def test_the_date_of_something_else_in_a_header_is_not_the_documents(header):
    assert whole([at(30, header, "page_header", 20), at(300, RAIN)]).citation.date is None


def test_a_later_page_that_is_read_alone_gives_no_date():
    assert whole(page_of(7, [at(200, "3 March 2020"), at(300, RAIN)])).citation.date is None


@pytest.mark.parametrize(
    ("stated", "title"),
    [("Rain  in 2020", "Rain in 2020"), ("Microsoft Word - a.doc", ""), ("untitled", "")],
)
def test_a_placeholder_is_no_title(tmp_path, stated, title):
    canvas = Canvas(str(path := tmp_path / "a.pdf"))
    canvas.setTitle(stated)
    canvas.showPage()
    canvas.save()
    assert read_outline(inspect(path, None)).title == title


def test_margins_have_only_what_shows_and_is_vouched_for(tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.label("The Valley Gazette", 60, 30, 10)
    page.label(
        "xqzv wkkj", 300, 30, 10, font_with("Odd", dict(zip("xqzvwkj", "RAINFEL", strict=True)))
    )
    page.label("Secret", 450, 30, 10)
    page.canvas.rect(445, 805, 60, 18, fill=1)
    page.label("12", 300, 820, 10)
    page.paragraph(RAIN)
    page.paragraph(RIVER)
    margins = check(page.blocks, rendered(page)).margins
    assert [(one.type, one.text) for one in margins] == [
        *(("page_header", "The Valley Gazette"), ("page_footer", "12"))
    ]


def test_a_masthead_that_the_model_left_out_is_in_the_json_and_the_chunks(
    tmp_path, run, stand_in, inline_workers
):
    masthead = "The Valley Gazette, 22 July 2022"

    def draw(canvas):
        canvas.setFont("Times-Roman", 10)
        canvas.drawString(60, 815, masthead)
        canvas.drawString(300, 20, str(40 + canvas.getPageNumber()))
        canvas.drawString(60, 600, RAIN[:60])

    stand_in.answer = lambda seen: block("text", RAIN[:60], (90, 270, 600, 295))
    [document] = run([write_pdf(tmp_path / "a.pdf", (1, 2), draw=draw)], format="chunks")
    stored = json.loads((document.folder / "document.json").read_text())
    assert [(page["label"], page["header"], page["footer"]) for page in stored["pages"]] == [
        *(("41", masthead, "41"), ("42", masthead, "42"))
    ]
    assert (stored["title"], stored["authors"], stored["date"]) == (None, [], "2022-07-22")
    chunk = json.loads((document.folder / "chunks.jsonl").read_text())
    assert (chunk["page_labels"], chunk["date"]) == (["41", "42"], "2022-07-22")
    assert (chunk["text"].count(masthead), masthead in document.markdown) == (1, False)


@pytest.mark.parametrize(
    ("elsewhere", "expected"),
    [
        ("A cold-start is slow.", "coldstart:0 cold-start:2"),
        ("A start is slow.", "coldstart:1 cold-start:0"),
        ("A cold-start is slow, and so is a coldstart.", "coldstart:2 cold-start:1"),
    ],
)
def test_a_compound_gets_back_the_hyphen_that_ended_its_line(tmp_path, elsewhere, expected):
    page = Typesetter(tmp_path / "a.pdf")
    page.width, page.hyphenates = 150, True
    page.paragraph("The pump on the ridge has a coldstart every day.")
    first, page.blocks, page.width = page.blocks, [], 400
    page.canvas.showPage()
    page.paragraph(elsewhere)
    text = " ".join(one.text for one in typeset_whole(page.save(), first, page.blocks).elements)
    assert (
        " ".join(f"{word}:{text.count(word)}" for word in ("coldstart", "cold-start")) == expected
    )
