"""Chunks, Docling's JSON and Word, each read back by what people read it with."""

import io
import json
import re

import docx
import pytest
from docling_core.types.doc import DoclingDocument
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from testkit.data import blotches, saved
from testkit.pdfs import page_text
from tests.support.assembling import INFO, at, page_of, table_at, whole
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.core.text.tables import Cell
from vllm_deepseek_ocr.documents.formats.chunks import chunk_lines
from vllm_deepseek_ocr.documents.formats.docling.writer import docling_json
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.documents.formats.word.writer import word_document

URL = "https://example.org/"


def read(path):
    return saved(blotches(80, 40))


@pytest.fixture(scope="module")
def report():
    first = [
        at(60, "Weather", "heading", 50),
        at(210, "1 Rain", "heading", 20),
        at(250, "A **dry** day has \\(h_1 = 0\\), says the board."),
        at(320, "3. Read it\n   - twice\n4. Send it"),
        at(400, "\\frac{a}{\\sqrt{b}} < c", "formula"),
        at(480, "", "figure", images=("figures/page-1-1.png",)),
        at(560, "Figure 1. The ridge.", "caption"),
        at(800, "The totals were sent to"),
        at(950, "1", height=20),
    ]
    table = table_at(
        400, [[Cell("Site", rows=2), Cell("Rain", columns=2)], ["May", "June"], ["Mill", 3, 4]]
    )
    second = [at(210, "the mill."), at(300, "1.1 Totals", "heading", 20), table]
    link = Link(URL, (300, 260, 400, 280), "the board")
    return whole(
        page_of(1, first, links=(link,)),
        page_of(2, second, "partial", reason="A passage is missing."),
    )


def chunks_of(document, size):
    return [json.loads(line) for line in chunk_lines(document, "a.pdf", size).split(b"\n")[:-1]]


def test_chunks_follow_the_headings_and_say_where_they_are_from(report):
    rain, totals = chunks_of(report, 2000)
    assert (rain["headings"], totals["headings"]) == (
        ["Weather", "1 Rain"],
        ["Weather", "1 Rain", "1.1 Totals"],
    )
    assert (
        rain["pages"],
        "sent to the mill." in rain["text"],
        "Page 2: partial" in rain["text"],
    ) == ([1, 2], True, True)
    assert (totals["boxes"], totals["source"]) == (
        [{"page": 2, "box": [100, 400, 900, 700]}],
        "a.pdf",
    )


def test_a_long_table_is_cut_between_rows_and_each_piece_names_only_its_pages():
    pages = (
        [table_at(100, [["Site", "mm"], *([f"p{n}r{i}", i] for i in range(20))], 800)]
        for n in (1, 2, 3)
    )
    chunks = chunks_of(whole(*pages), 150)
    for chunk in chunks:
        assert chunk["text"].startswith("| Site | mm |\n")
        assert chunk["pages"] == sorted({int(n) for n in re.findall(r"p(\d)r", chunk["text"])})
    assert sum(chunk["text"].count("| p") for chunk in chunks) == 60


def test_no_cut_makes_a_list_of_prose():
    text = "It rained for days on end, all over the valley - and then more, until 1986. So it went."
    for size in range(50, 90):
        assert not any(
            re.match(r"- |\d+\. ", one["text"]) for one in chunks_of(whole([at(300, text)]), size)
        )


def test_aligned_formulas_keep_their_rows_and_bullets_are_a_list():
    blocks = [
        at(300, r"\begin{aligned} a&=b\\ c&=d \end{aligned}", "formula"),
        at(400, "\u2022 Dry"),
    ]
    word = docx.Document(io.BytesIO(word_document(whole(blocks), INFO, read)))
    assert (len(word.element.xpath("//m:mr")), word.paragraphs[-1].style.name) == (2, "List Bullet")


PIECES = [
    *"*_$<>&|#`\\[]-\n \0\x0b\ud800\ufffe",
    "1. ",
    "- ",
    "\\(x_1\\)",
    "<b>",
    "雨雨雨",
    page_text(1, 3),
]
any_text = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
KINDS = ("text", "heading", "list_item", "caption", "formula", "code", "footnote", "line", "table")


def of_kind(kind, text):
    return (
        table_at(300, [[Cell(text, 3, 2), "a"], [text]]) if kind == "table" else at(300, text, kind)
    )


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(KINDS), any_text), max_size=4), st.integers(50, 300))
def test_any_text_is_written_in_every_format_and_none_is_lost(blocks, size):
    document = whole([of_kind(kind, f"ω {text} ω") for kind, text in blocks])
    count = joined_markdown(document).decode().count("ω")
    chunks = chunks_of(document, size)
    assert all(0 < len(chunk["text"]) <= size for chunk in chunks)
    assert sum("".join([one["text"], *one["headings"]]).count("ω") for one in chunks) >= count
    word = docx.Document(io.BytesIO(word_document(document, INFO, read)))
    assert word.element.xml.count("ω") == count
    loaded = DoclingDocument.model_validate_json(docling_json(document, INFO, read))
    cells = [cell for table in loaded.tables for cell in table.data.table_cells]
    assert sum(item.text.count("ω") for item in (*loaded.texts, *cells)) == count


def test_docling_loads_its_document(report, tmp_path):
    (path := tmp_path / "docling.json").write_bytes(docling_json(report, INFO, read))
    document = DoclingDocument.load_from_json(path)
    assert document.validate_tree(document.body)
    assert json.loads(path.read_bytes()) == document.export_to_dict()
    markdown = document.export_to_markdown()
    for part in (
        "# Weather",
        "### 1.1 Totals",
        f"[the board]({URL})",
        "3. Read it\n    - twice\n4. Send it",
    ):
        assert part in markdown
    joined = next(item for item in document.texts if item.text.startswith("The totals"))
    assert [(one.page_no, one.bbox.t, one.charspan) for one in joined.prov] == [
        (1, 800, (0, 24)),
        (2, 210, (24, 33)),
    ]
    assert [cell.text for cell in document.tables[0].data.grid[1]] == ["Site", "May", "June"]
    assert document.pictures[0].caption_text(document) == "Figure 1. The ridge."
    assert [(t.text, t.label) for t in document.texts if t.content_layer == "furniture"] == [
        ("1", "page_footer")
    ]


def test_word_has_real_headings_lists_tables_figures_and_formulas(report):
    word = docx.Document(io.BytesIO(word_document(report, INFO, read)))
    styles = {one.text: one.style.name for one in word.paragraphs}
    expected = {
        "Weather": "Title",
        "1 Rain": "Heading 1",
        "1.1 Totals": "Heading 2",
        "twice": "List Bullet",
    }
    assert expected.items() <= styles.items()
    first, _, second = word.element.xpath("//w:numPr/w:numId/@w:val")
    starts = word.part.numbering_part.element.xpath(
        f"w:num[@w:numId={first}]//w:startOverride/@w:val"
    )
    assert (second, starts) == (first, ["3"])
    assert [[cell.text for cell in row.cells] for row in word.tables[0].rows[:2]] == [
        ["Site", "Rain", "Rain"],
        ["Site", "May", "June"],
    ]
    assert word.element.xpath("//m:oMathPara//m:f/m:den/m:rad//m:t/text()") == ["b"]
    assert word.element.xpath("//m:sSub/m:sub//m:t/text()") == ["1"]
    assert len(word.inline_shapes) == 1
    day = word.paragraphs[2]
    assert ([run.text for run in day.runs if run.bold], day.hyperlinks[0].url) == (["dry"], URL)


def test_the_note_of_a_partial_page_is_a_quotation():
    blocks = [at(100, "> 5 mm fell."), at(300, "It stopped.")]
    document = whole([at(100, "Rain.")], page_of(2, blocks, "partial", reason="A line is missing."))
    text = "Rain.\n\n> **Page 2: partial. A line is missing.**\n\n\\> 5 mm fell.\n\nIt stopped."
    assert joined_markdown(document).decode().strip() == text
    assert json.loads(chunk_lines(document, "a.pdf", 2000))["text"] == text
    notes = [docx.Document(io.BytesIO(word_document(document, INFO, read))).paragraphs[1].text]
    notes += [json.loads(docling_json(document, INFO, read))["texts"][1]["text"]]
    assert notes == ["Page 2: partial. A line is missing."] * 2


def test_pictures_have_their_captions_as_alt_text_and_docling_its_origin(report):
    assert b"![Figure 1. The ridge.](figures/page-1-1.png)" in joined_markdown(report)
    word = docx.Document(io.BytesIO(word_document(report, INFO, read)))
    assert word.element.xpath("//wp:docPr/@descr") == ["Figure 1. The ridge."]
    origin = DoclingDocument.model_validate_json(docling_json(report, INFO, read)).origin
    assert (origin.filename, origin.mimetype) == ("a.pdf", "application/pdf")


def test_a_caption_cannot_leave_its_pictures_alt_text():
    figure = at(300, "", "figure", images=("figures/page-1-1.png",))
    document = whole([figure, at(400, "Figure 1. a](//example.org) <img src=x> \\", "caption")])
    html = MarkdownIt().render(joined_markdown(document).decode())
    assert re.findall('<img src="?([^ "]*)|<a ', html) == ["figures/page-1-1.png"]


@pytest.mark.parametrize("size", range(120, 400, 20))
def test_a_caption_is_in_the_chunk_of_its_figure_or_of_its_tables_start(size):
    rows = [["Site", "mm"], *([f"Mill {index}", index] for index in range(30))]
    blocks = [
        at(210, page_text(1, 2)),
        at(300, "", "figure", images=("figures/page-1-1.png",)),
        at(370, "Figure 1. The ridge.", "caption"),
        at(440, "Table 1. All the totals.", "caption"),
        table_at(510, rows),
    ]
    texts = [one["text"] for one in chunks_of(whole(blocks), size)]
    assert any("png)\n\nFigure 1. The ridge." in text for text in texts)
    assert any("All the totals.\n\n| Site" in text for text in texts)


@pytest.mark.parametrize(
    ("latex", "number"),
    [
        (r"a = b \quad (1)", "(1)"),
        (r"a = b, \qquad \text{(A.2)}", "(A.2)"),
        (r"a = b \tag{3a}", "(3a)"),
        (r"a = f(1)", ""),
    ],
)
def test_an_equations_number_stands_at_the_right_margin_in_word(latex, number):
    word = docx.Document(io.BytesIO(word_document(whole([at(300, latex, "formula")]), INFO, read)))
    assert word.paragraphs[0].text == f"\t\t{number}" * bool(number)
    assert ("(" in "".join(word.element.xpath("//m:t/text()"))) == (not number)
