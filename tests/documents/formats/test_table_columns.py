"""Where a table's columns are printed, and what that does for a table that a page has cut."""

from itertools import pairwise

import pytest

from testkit.typesetting import HEIGHT, Typesetter
from vllm_deepseek_ocr.core.schema import Block, Outline, PageResult, with_ids
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.whole import assemble
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.rendering.sources import inspect

RULES = (60, 180, 300, 420, 540)
FARES = [
    ["Route", "Fares", "Costs", "Remarks"],
    ["North", "15,081.00", "10,747.50", "calm"],
    ["South", "16,452.00", "11,724.50", "rough"],
    ["East", "17,823.00", "12,701.50", "late on most of the summer"],
]


def printed(page, top, rows, rules, is_ruled, is_centred=False):
    """Print a table on a page of its own. A cell that is None is empty, and is not read."""
    for index, row in enumerate(rows):
        for text, (left, right) in zip(row, pairwise(rules), strict=True):
            room = right - left - page.canvas.stringWidth(text or "", page.font, 10)
            page.label(
                text or "", left + (room / 2 if is_centred else 4), top + 20 * index + 14, 10
            )
            if is_ruled:
                page.canvas.rect(left, HEIGHT - top - 20 * (index + 1), right - left, 20)
    page.canvas.showPage()
    cells = [[tables.Cell(text) for text in row if text is not None] for row in rows]
    box = (2 * rules[0], 2 * top, 2 * rules[-1], 2 * (top + 20 * len(rows)))
    return Block("table", (box,), tables.to_html(cells))


def merged(page, *blocks):
    source = inspect(page.save(), None)
    pages = (
        with_ids(PageResult(n, 1191, 1684, "ok", blocks=(b,))) for n, b in enumerate(blocks, 1)
    )
    [table] = assemble(((one, measure(source, one, False)) for one in pages), Outline()).elements
    return [[(cell.text, cell.columns) for cell in row] for row in tables.from_html(table.text)]


@pytest.mark.parametrize(("is_ruled", "count"), [(True, 1), (True, 4), (False, 4)])
def test_an_empty_column_is_put_back_although_the_margins_differ(tmp_path, is_ruled, count):
    page = Typesetter(tmp_path / "a.pdf")
    first = printed(page, 690, FARES, RULES, is_ruled)
    rows = [["West", None, "9.00", "Calm"]] * count
    rest = printed(page, 60, rows, [x - 25 for x in RULES], is_ruled)
    assert (
        merged(page, first, rest)[4:] == [[("West", 1), ("", 1), ("9.00", 1), ("Calm", 1)]] * count
    )


def test_a_lone_header_spans_the_columns_that_it_is_centred_over(tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    first = printed(page, 750, [["Route", "This year"]], (60, 180, 540), True, is_centred=True)
    rest = printed(page, 60, [["", *FARES[0][1:]], *FARES[1:]], RULES, True)
    assert merged(page, first, rest)[0] == [("Route", 1), ("This year", 3)]


@pytest.mark.parametrize(("end", "count"), [("late on most of the summer", 4), ("late", 5)])
def test_a_cell_goes_on_only_after_a_full_line(tmp_path, end, count):
    page = Typesetter(tmp_path / "a.pdf")
    first = printed(page, 690, [*FARES[:3], [*FARES[3][:3], end]], RULES, True)
    rest = printed(page, 60, [["", "", "", "days"]], RULES, True)
    assert len(merged(page, first, rest)) == count
