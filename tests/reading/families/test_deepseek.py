import re

import pytest

from testkit.outputs import REPORT, REPORT_MARKDOWN, block, table
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.catalog import family_named

SIZE = (999, 999)
CELLS = "<table><tr><td>a</td><td>b</td></tr></table>"


def parse(raw, task="markdown", size=SIZE):
    return family_named("deepseek-ocr").parse(raw, size, task)


def kinds(raw, task="markdown"):
    return [(b.type, b.text) for b in parse(raw, task)]


def test_a_whole_page():
    blocks = parse(REPORT)
    types = ["heading", "text", "caption", "table", "figure", "caption", "formula"]
    assert [b.type for b in blocks] == types
    assert blocks[3].boxes == ((60, 180, 940, 300),)
    assert page_markdown(blocks) == REPORT_MARKDOWN.replace("![](figures/page-1-1.png)\n\n", "")


@pytest.mark.parametrize(
    ("written", "boxes"),
    [
        ("[[0, 0, 999, 999]]", [(0, 0, 1191, 1684)]),
        (
            "[[100, 200, 300, 400], [500,600,700,800]]",
            [(119, 337, 358, 674), (596, 1011, 835, 1349)],
        ),
        ("[100, 200, 300, 400]", [(119, 337, 358, 674)]),
        ("[[300, 400, 100, 200]]", [(119, 337, 358, 674)]),
        (f"[[-5, 0, 1500, {'9' * 5000}]]", [(0, 0, 1191, 1684)]),
        ("[[1, 2, 3], [100, 200, 300, 400]]", [(119, 337, 358, 674)]),
        ("[[350, 300, 978, 300]]", []),
        ("[[]]", []),
        ("", []),
    ],
)
def test_boxes_are_pixels_inside_the_page(written, boxes):
    raw = f"<|ref|>text<|/ref|><|det|>{written}<|/det|>\nWords"
    assert parse(raw, size=(1191, 1684)) == [Block("text", tuple(boxes), "Words", "text")]


def test_code_in_place_of_a_box_is_text(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    [only] = parse(f"<|ref|>text<|/ref|><|det|>{code}<|/det|>\nWords")
    assert (only.boxes, only.text) == ((), f"{code}\nWords")
    assert not (tmp_path / "ran").exists()


def test_output_that_stops_anywhere_leaves_no_tag_or_coordinate():
    for end in range(2, len(REPORT)):
        markdown = page_markdown(parse(REPORT[:end]))
        assert not re.search(r"<\||&lt;|\[\[|_caption|\b940\b", markdown), REPORT[:end]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("Left over.\n\n" + block("text", "Next."), [("text", "Left over."), ("text", "Next.")]),
        (block("figure_title", "Table 2"), [("caption", "Table 2")]),
        (block("sub_title", "No hashes"), [("heading", "No hashes")]),
        (block("sub_title", "##\xa0Title"), [("heading", "Title")]),
        (block("new_label", "Words"), [("text", "Words")]),
        (block("image", "Words"), [("figure", ""), ("text", "Words")]),
        (block("equation", r"\[ x^2"), [("formula", "x^2")]),
        (block("text", CELLS), [("table", CELLS)]),
        (block("table", "<table><tr><td>a<td>b"), [("table", CELLS)]),
        (block("table", "<tr><td>a</td><td>b</td></tr>"), [("table", CELLS)]),
        (block("table", f"{CELLS}</td></tr></table>"), [("table", CELLS)]),
        (block("table", CELLS.replace("<td>", '<td style="width:1.2em">')), [("table", CELLS)]),
        (block("table") + block("text", CELLS), [("table", CELLS)]),
        ("A <table> has <td> tags.", [("text", "A <table> has <td> tags.")]),
        (block("equation", "\\[a\n\nb\\]"), [("formula", "a\nb")]),
        (block("table", "Just words"), [("text", "Just words")]),
        (
            block("text", "[75]- [77], Q.- F. Li, straight- through gates, 1- through 5- day"),
            [("text", "[75]-[77], Q.-F. Li, straight-through gates, 1- through 5-day")],
        ),
        (
            block("text", "Multi- step, pre- and post- war"),
            [("text", "Multi-step, pre- and post-war")],
        ),
        (block("text", "Done<｜end▁of▁sentence｜>"), [("text", "Done")]),
        (f"\ufeff{block('text', 'One')}".replace("\n", "\r\n"), [("text", "One")]),
        ("title[[9, 9, 99, 99]]\nHi\n\nimage[[1, 2, 30, 40]]", [("heading", "Hi"), ("figure", "")]),
    ],
)
def test_quirks(raw, expected):
    assert kinds(raw) == expected


def test_a_late_table_gets_the_box_of_its_own_empty_block():
    raw = "".join(
        block("table", box=box) + block("table_caption", "Caption") + table([[name]]) + "\n\n"
        for name, box in (("one", (0, 0, 10, 10)), ("two", (0, 20, 10, 30)))
    )
    assert [(b.boxes, b.text) for b in parse(raw) if b.type == "table"] == [
        (((0, 0, 10, 10),), table([["one"]])),
        (((0, 20, 10, 30),), table([["two"]])),
    ]


@pytest.mark.parametrize("task", ["lines", "locate"])
@pytest.mark.parametrize("form", ["<|ref|>{}<|/ref|><|det|>{}<|/det|>\n", "{}{}\n"])
def test_a_ref_holds_the_text_even_if_it_is_a_label(task, form):
    raw = form.format("table", [[1, 2, 30, 40]]) + form.format("Sum: 5", [[1, 50, 30, 60]])
    assert parse(raw, task) == [
        Block("line", ((1, 2, 30, 40),), "table"),
        Block("line", ((1, 50, 30, 60),), "Sum: 5"),
    ]


@pytest.mark.parametrize("task", ["text", "figure", "describe"])
def test_output_without_layout(task):
    raw = (
        "# Rain\nIt fell.\n\nTotals\n| a | b |\n|:--|--:|\n| 1 | x \\| y |\n\n```c\na[i](b<c);\n```"
    )
    assert kinds(raw, task) == [
        ("heading", "Rain"),
        ("text", "It fell."),
        ("text", "Totals"),
        ("table", "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>x | y</td></tr></table>"),
        ("code", "a[i](b<c);"),
    ]


def test_every_real_output():
    files = [*real_data("outputs").glob("*.txt"), *real_data("drafts").glob("*.txt")]
    assert len(files) > 30
    for file in files:
        raw = file.read_text()
        blocks = parse(raw)
        markdown = page_markdown(blocks)
        found = [b for b in blocks if b.type == "table"]
        assert len(found) >= raw.count("<table>"), file.name
        assert all(b.text for b in found), file.name
        assert all(b.boxes for b in found) or "loop" in file.name, file.name
        assert not any("<t" in b.text for b in blocks if b.type != "table"), file.name
        assert not re.search(r"<\||center>|&lt;/?t|\\[()\[\]] |\[\[\d", markdown), file.name
        words = re.sub(
            r"(<\|ref\|>)?\w+(<\|/ref\|><\|det\|>)?\[\[.*?\]\]|</?[a-z|][^<>]*>", "", raw
        )
        kept = iter(markdown)
        assert all(letter in kept for letter in words if letter.isalnum()), file.name
