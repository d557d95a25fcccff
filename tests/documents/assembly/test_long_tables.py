"""Tables that a page or a column has cut."""

import pytest

from benchmarks.assembly import corpus
from testkit.books import rows_of
from tests.support.assembling import at, table_at, whole
from tests.support.real_data import real_data

HEAD = ["Station", "Rain", "Remarks"]


def tables_in(document):
    return [rows_of(one.text) for one in document.elements if one.type == "table"]


@pytest.mark.parametrize("repeated", [[HEAD], []])
def test_a_table_is_merged_and_its_split_row_mended(repeated):
    first = [
        at(500, "Table 1: Rain", "caption"),
        table_at(600, [HEAD, ["Ridge", 8, "Dry"], ["Mill", 12, "Read on"]]),
    ]
    rest = table_at(200, [*repeated, ["", "", "Monday"], ["School", 3, "Wet"]])
    [table] = tables_in(whole(first, [at(100, "Table 1 (continued)", "caption"), rest]))
    assert table == [
        HEAD,
        ["Ridge", "8", "Dry"],
        ["Mill", "12", "Read on Monday"],
        ["School", "3", "Wet"],
    ]


@pytest.mark.parametrize(
    ("top", "second"),
    [
        (600, [at(50, "Table 2: Snow", "caption"), table_at(150, [HEAD, ["Mill", 1, "x"]])]),
        (600, [table_at(100, [["Year", "Snow", "Days"], ["a", 1, "x"], ["b", 2, "y"]])]),
        (600, [table_at(100, [["Mill", 1], ["School", 2]])]),
        (100, [table_at(100, [HEAD, ["Mill", 1, "x"]])]),
    ],
    ids=["caption", "header", "columns", "room"],
)
def test_other_tables_stay_apart(top, second):
    first = [table_at(top, [HEAD, ["Ridge", 8, "Dry"], ["Bridge", 9, "Wet"]])]
    assert len(tables_in(whole(first, second))) == 2


@pytest.mark.parametrize(
    "row", [["van Dijk", "Manager", "Delft"], ["", "Dinner", "Hotel"], ["Names", "Role", "City"]]
)
def test_whole_rows_are_neither_fused_nor_dropped(row):
    first = [["Name", "Role", "City"], ["Ann Lee", "Chair", "York"], ["Jo Smith", "Clerk", "Leeds"]]
    assert tables_in(whole([table_at(600, first)], [table_at(100, [row])])) == [[*first, row]]


@pytest.mark.full
def test_the_real_gazette_has_one_table_for_each_minister():
    document = corpus.recorded(real_data("gazette")).assembled()
    assert [one.type for one in document.elements] == ["heading", "table"] * 7
    for table in tables_in(document):
        assert all(row[0][0].isdigit() for row in table[2:])
