"""Formats at their limits: a table's grid, a page's size, and the workers' time and memory."""

import io
import json

import docx
import pikepdf
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from testkit.command import pages_in, report_in
from testkit.outputs import REPORT, block, table
from testkit.pdfs import write_pdf, write_report_pdf
from tests.support.assembling import INFO, at, page_of, table_at, whole
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.tables import Cell
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections
from vllm_deepseek_ocr.documents.formats import material
from vllm_deepseek_ocr.documents.formats.chunks import chunk_lines
from vllm_deepseek_ocr.documents.formats.docling.writer import docling_json
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.documents.formats.review.page import block_html
from vllm_deepseek_ocr.documents.formats.searchable.pages import page_points
from vllm_deepseek_ocr.documents.formats.word.writer import word_document
from vllm_deepseek_ocr.reading.families import doctags
from vllm_deepseek_ocr.reading.families.markdown import read_markdown

SPANS = f"<table>{'<tr><td rowspan=999 colspan=999>ω</td></tr>' * 100}</table>"
RAGGED = [["ω"] * 300, *[["ω"]] * 300]
LONG_TEXT = tables.to_html([[Cell("ω " * 2000, 12, 12), Cell("ω")], *[[Cell("ω")]] * 11])


def grid_size(rows):
    """The places of a table's grid, and the characters in them."""
    cells = tables.placed(rows)
    repeated = sum(len(cell.text) * cell.rows * cell.columns for *_, cell in cells)
    return len(rows) * tables.column_count(cells), repeated


spans = st.sampled_from([1, 1, 1, 2, 7, 999])
cells = st.builds(Cell, st.sampled_from(["", "a", "b c", "d" * 3000]), spans, spans)
rows = st.builds(list.__mul__, st.lists(cells, min_size=1, max_size=3), st.sampled_from([1, 1, 90]))


@settings(max_examples=40)
@given(st.lists(rows, min_size=1, max_size=4), st.sampled_from([0, 60]))
def test_any_tables_grid_is_in_proportion_and_holds_all_its_text(written, short_rows):
    written = written + [[Cell("e")]] * short_rows
    read = tables.from_html(tables.to_html(written))
    (places, repeated), own = grid_size(read), [cell for row in read for cell in row]
    assert 200 * places + repeated <= 20 * sum(200 + len(cell.text) for cell in own)
    words = [[" ".join(c.text for c in row).split() for row in one] for one in (written, read)]
    assert words[0] == words[1]
    assert tables.from_html(tables.to_html(read)) == read


def test_a_table_loses_no_more_than_it_must():
    year = [[Cell("Year", columns=365)], [Cell("x")] * 365]
    chart = [[Cell("w")] * 52, *[[Cell("Task"), Cell("", columns=40), Cell("", columns=11)]] * 50]
    assert [tables.from_html(tables.to_html(one)) for one in (year, chart)] == [year, chart]
    body = [[Cell("Mill", rows=2), Cell("May")], [Cell("June")]]
    assert tables.bounded([[Cell("Rain", columns=999)], *body]) == [[Cell("Rain", 1, 2)], *body]
    good = [[Cell("1")] * 30] * 60
    assert tables.bounded([*good, [Cell("")] * 9000])[:-1] == good


@pytest.mark.parametrize(
    "markup", [SPANS, table(RAGGED), LONG_TEXT], ids=["spans", "ragged", "long"]
)
def test_docling_writes_a_stored_table_in_proportion(markup):
    content = docling_json(whole([at(100, markup, "table")]), INFO, None)
    [written] = json.loads(content)["tables"]
    assert sum(one["text"].count("ω") for one in written["data"]["table_cells"]) == markup.count(
        "ω"
    )
    assert len(content) < 2 * 20 * (200 * markup.count("<td") + len(markup))


def test_the_other_formats_write_a_stored_table_without_its_huge_spans():
    document = whole([stored := at(100, SPANS, "table")])
    [grid] = docx.Document(io.BytesIO(word_document(document, INFO, None))).tables
    assert [[cell.text for cell in row.cells] for row in grid.rows] == [["ω"]] * 100
    chunks = chunk_lines(document, "a", 2000).decode()
    for text in (joined_markdown(document).decode(), chunks, block_html(stored)):
        assert (text.count("ω"), "span" in text) == (100, False)


def test_no_reader_and_no_correction_gives_a_huge_grid():
    pipes = [f"|{'|'.join(row)}|" for row in (RAGGED[0], ["-"], *RAGGED[1:])]
    otsl = "<nl>".join("<fcel>ω" * len(row) for row in [*RAGGED, RAGGED[0]])
    page = page_of(1, [old := table_at(100, [["a"]])])
    corrected, _ = Corrections([Correction(1, "p1-b1", old.text, SPANS)]).applied(page)
    for [one], count in (
        (read_markdown(SPANS), 100),
        (read_markdown("\n".join(pipes)), 600),
        (doctags.parse(f"<otsl>{otsl}</otsl>", (1000, 1000)), 900),
        (corrected.blocks, 100),
    ):
        assert one.text.count("ω") == count
        assert one.text == tables.to_html(tables.from_html(one.text))


def test_a_span_does_not_reach_into_the_next_pages_rows():
    head = ["Site", "mm"]
    pages = [[table_at(100, [head, [Cell(f"Mill {n}", rows=999), n]], 800)] for n in range(30)]
    [merged] = whole(*pages).elements
    assert grid_size(tables.from_html(merged.text))[0] == 31 * 2
    assert "span" not in merged.text


sides = st.integers(1, 12) | st.integers(1, 200_000)


@settings(max_examples=200)
@given(sides, sides, st.sampled_from([72, 100, 300, 10**6]) | st.integers(2, 5000))
@example(500, 20_010, 100)
def test_a_picture_of_any_size_has_a_page_of_its_shape(width, height, dpi):
    points = page_points((width, height), dpi)
    pikepdf.new().add_blank_page(page_size=points)
    if 1 / 4800 <= width / height <= 4800:
        assert points[0] / points[1] == pytest.approx(width / height)


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
def test_pages_at_and_beyond_pdfs_limits_are_written(run, stand_in, tmp_path, out):
    folder = write_pdf(tmp_path / "in/1.pdf", size=(600, 20_000)).parent
    write_pdf(folder / "2.pdf", size=(2, 2), draw=lambda canvas: canvas.circle(1, 1, 0.5, fill=1))
    for name, size, dpi in (("3.png", (500, 20_010), 100), ("4.png", (40, 20), 9600)):
        ImageDraw.Draw(picture := Image.new("L", size, 255)).text((2, 2), "Rain")
        picture.save(folder / name, dpi=(dpi, dpi))
    stand_in.answer = lambda seen: block("text", "Rain")
    run(folder, as_one_document=True, format="pdf", check=False)
    with pikepdf.open(out / "in/searchable.pdf") as pdf:
        sizes = [[round(side) for side in page.mediabox[2:]] for page in pdf.pages]
    assert sizes == [[600, 20_000], [2, 2], [360, 14_400], [6, 3]]


@pytest.mark.full
def test_a_format_beyond_the_workers_limits_is_reported_and_stops_no_other(
    command, stand_in, tmp_path, out
):
    stand_in.answer = lambda seen: REPORT
    words = "convert", write_report_pdf(tmp_path / "a.pdf"), "-o", out, "--server", stand_in.url
    assert command(*words, "--no-check")[0] == 0
    [page] = pages_in(folder := out / "a.pdf")
    old = next(one for one in page["blocks"] if one["type"] == "table")
    sparse = tables.to_html([[Cell("a", columns=19)] * 200] * 100)
    entry = {"page": 1, "block": old["id"], "was": old["text"], "text": sparse}
    (folder / "corrections.json").write_text(json.dumps({"corrections": [entry]}))
    assert (
        command(*words, "--no-check", "--format=docling,joined", "--render-memory-mb=400")[0] == 1
    )
    [problem] = report_in(out)["documents"][0]["problems"]
    assert problem.startswith("docling.json could not be made.")
    assert "404 MB of memory" in problem
    assert (folder / "joined.md").read_text().count(">a<") == 200 * 100


@pytest.mark.usefixtures("inline_workers")
def test_an_assembly_that_fails_is_tried_once_and_leaves_the_pdf(run, tmp_path, out, monkeypatch):
    def fail(*arguments):
        calls.append(arguments)
        raise ValueError("Too large.")

    calls = []
    monkeypatch.setattr(material, "assemble_pages", fail)
    run(write_pdf(tmp_path / "a.pdf", lines=1), format="joined,chunks,pdf", check=False)
    problems = [f"{name} could not be made. Too large." for name in ("joined.md", "chunks.jsonl")]
    assert (report_in(out)["documents"][0]["problems"], len(calls)) == (problems, 1)
    assert (out / "a.pdf/searchable.pdf").exists()


@pytest.mark.full
def test_real_workers_write_every_format_with_its_figures(run, stand_in, tmp_path, out):
    stand_in.answer = lambda seen: REPORT
    run(write_report_pdf(tmp_path / "a.pdf"), format="joined,chunks,docling,docx,pdf,review")
    assert report_in(out)["documents"][0]["problems"] == []
    assert len(docx.Document(out / "a.pdf/document.docx").inline_shapes) == 1
    [picture] = json.loads((out / "a.pdf/docling.json").read_text())["pictures"]
    size = Image.open(out / "a.pdf" / picture["image"]["uri"]).size
    assert tuple(picture["image"]["size"].values()) == size
