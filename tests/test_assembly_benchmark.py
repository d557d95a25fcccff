"""The truth that the assembly benchmark takes from a manual's HTML, and how it judges by it."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from reportlab.pdfgen.canvas import Canvas

from benchmarks.assembly import manuals
from benchmarks.assembly.scores import grid_of, is_miss, judge
from testkit.books import rows_of
from vllm_deepseek_ocr.core.text.tables import from_html, to_html
from vllm_deepseek_ocr.documents.assembly.elements import Element, Place

pytestmark = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")

HTML = """<h2>1.1 Gauges</h2>
<p>The gauges are read each morning<a href="#ftn.a">[7]</a> by the miller.</p>
<table><tr><th>Station</th><th>Rain</th><th>Remarks</th></tr>
<tr><td>Ridge</td><td>12</td><td>Dry since the international survey</td></tr>
<tr><td>Mill</td><td></td><td>Moved</td></tr></table>
<table><tr><th>Station</th><th>Rain</th><th>Remarks</th></tr>
<tr><td>School</td><td>3</td><td>New</td></tr></table>
<p>Totals are sent to the office in the valley on Fridays.</p>
<div id="ftn.a"><p>[7] Except on Sundays.</p></div>"""
HEADER = ["Station", "Rain", "Remarks"]
# Each page's lines, by their distance from the top.
PRINT = [
    {
        100: ["1.1 Gauges"],
        130: ["The gauges are read each morning1 by the miller."],
        700: HEADER,
        720: ["Ridge", "12", "Dry since the inter-"],
        760: ["1 Except on Sundays."],
    },
    {100: ["", "", "national survey"], 120: ["Mill", "", "Moved"]},
    {100: HEADER, 120: ["School", "3", "New"], 760: ["Totals are sent to the office"]},
    {100: ["in the valley on Fridays."]},
]
MANUAL = manuals.Manual("rain", "tuning", "reportlab", "60-800", "1-4", "", "", "")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    path = MANUAL.file(folder := tmp_path_factory.mktemp("debian"))
    path.parent.mkdir(parents=True)
    path.with_name("0.html").write_text(HTML)
    canvas = Canvas(str(path))
    for lines in PRINT:
        for top, texts in {40: ["Rainfall"], **lines}.items():
            for column, text in enumerate(texts):
                canvas.drawString(70 + 120 * column, 842 - top, text)
        canvas.showPage()
    canvas.save()
    return manuals.samples(MANUAL, folder)


def blocks_of(sample, kind):
    return [block for page in sample.pages for block in page.blocks if block.type == kind]


def element(sample, *starts, **fields):
    """Make one element of the blocks that start with these words."""
    found = [
        (Place(page.number, (page.width, page.height), block.boxes), block)
        for words in starts
        for page in sample.pages
        for block in page.blocks
        if " ".join(filter(None, rows_of(block.text)[-1])).startswith(words)
    ]
    places, (first, *_) = zip(*found, strict=True)
    own = Element(first.type, text=first.text, places=places)
    return SimpleNamespace(**vars(own) | {"notes": ()} | fields)


def misses(sample, elements):
    verdicts = judge(sample, SimpleNamespace(elements=elements))
    return sorted((what, name[0]) for what, is_so, name in verdicts if is_miss(what, is_so))


def test_a_page_has_the_cells_that_are_printed_on_it(samples):
    printed, narrow = ([rows_of(b.text) for b in blocks_of(s, "table")] for s in samples.values())
    assert printed[:2] == [
        [HEADER, ["Ridge", "12", "Dry since the inter-"]],
        [["", "", "national survey"], ["Mill", "", "Moved"]],
    ]
    assert narrow == [printed[0], [["", "national survey"], ["Mill", "Moved"]], printed[2]]


def test_the_truth_is_that_of_the_html(samples):
    truth = samples["as printed"].truth
    assert {page: kind for (page, _), kind in truth.joins.items()} == {2: "table", 4: "paragraph"}
    assert (len(truth.running), len(truth.notes), [*truth.levels.values()]) == (4, 1, [1])


def test_a_cell_in_another_column_is_not_exact():
    rows = from_html("<tr><td>a-b</td><td>c</td></tr><tr><td>d</td><td></td></tr>")
    assert grid_of(rows) == grid_of([[replace(rows[0][0], text="a b"), rows[0][1]], rows[1]])
    assert grid_of(rows) != grid_of([rows[0], rows[1][::-1]])


def test_a_right_document_has_no_miss_and_each_fault_is_one(samples):
    sample = samples["as printed"]
    table = to_html(from_html(HTML[HTML.index("<table>") : HTML.index("</table>")]))
    notes = (SimpleNamespace(element=element(sample, "1 Except")),)
    right = [
        element(sample, "1.1", level=3),
        element(sample, "The gauges", notes=notes),
        element(sample, "Ridge", "Mill", text=table),
        element(sample, "School"),
        element(sample, "Totals", "in the valley"),
    ]
    assert misses(sample, right) == []
    wrong = [
        element(sample, "Rainfall", places=[Place(1, (0, 0), (min(sample.truth.running)[1],))]),
        element(sample, "The gauges"),
        element(sample, "Ridge"),
        element(sample, "Mill", "School"),
        element(sample, "Totals", "in the valley", notes=notes),
    ]
    assert misses(sample, wrong) == [
        ("blocks of the body lost", 1),
        ("footnotes on a wrong one", 1),
        ("heading levels right", 1),
        ("running headers left in", 1),
        ("tables exact", 1),
        ("tables exact", 3),
        ("true table joins made", 2),
        ("wrong table joins", 3),
    ]
