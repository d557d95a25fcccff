"""Words of a table that the model put into another column."""

from dataclasses import replace

import pytest

from testkit.outputs import table
from testkit.typesetting import Typesetter
from tests.support.checking import checked

HEAD = ["Duties", "Bodies", "Laws"]
ROWS = [
    ["Issuing licences", "Tea Board", "Tea Control Act"],
    ["Planning estates", "Rubber Institute", "Replanting Act"],
    ["Selling salt", "", "Salt Ordinance"],
]


def findings_for(tmp_path, printed, read):
    page = Typesetter(tmp_path / "a.pdf")
    page.table(printed)
    blocks = [replace(page.blocks[0], text=table(read))]
    after, findings = checked(page, blocks)
    assert after == blocks
    return findings


def moved(text, read, printed):
    return "misread", f"{text} (column {read})", f"{text} (column {printed})", False


@pytest.mark.parametrize("head", [[HEAD], []])
def test_an_item_in_the_neighbouring_cell_is_reported(tmp_path, head):
    read = [["Issuing licences Tea Board", "", "Tea Control Act"], *ROWS[1:]]
    assert findings_for(tmp_path, head + ROWS, head + read) == [moved("Tea Board", 1, 2)]


def test_a_column_is_known_by_its_header_when_all_its_items_have_moved(tmp_path):
    read = [[duty, f"{body} {law}".strip(), ""] for duty, body, law in ROWS]
    assert findings_for(tmp_path, [HEAD, *ROWS], [HEAD, *read]) == [moved(r[2], 2, 3) for r in ROWS]


def test_a_right_reading_has_no_finding_whichever_side_its_rows_start_from(tmp_path):
    rows = [HEAD, *ROWS, ["Tea Board", "Tea Board", "Tea Board"]]
    assert findings_for(tmp_path, rows, rows) == []
    assert findings_for(tmp_path, rows, [row[::-1] for row in rows]) == []


def test_a_label_may_span_a_column_of_numbers_but_a_number_may_not(tmp_path):
    rows = [["Item", "Debit", "Credit"], ["Tea", "10.50", "1.25"], ["Salt", "20.50", "2.25"]]
    printed = [*rows, ["Rent", "", "500.00"], ["", "Total due", "503.50"]]
    read = [*rows, ["Rent", "500.00", ""], ["Total due", "", "503.50"]]
    assert findings_for(tmp_path, printed, read) == [moved("500.00", 2, 3)]
