"""Tables that a page or a column has cut."""

import random
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from benchmarks.assembly import corpus
from testkit.books import rows_of
from tests.support.assembling import at, page_of, table_at, whole
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Outline, PageLayout
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.tables import Cell
from vllm_deepseek_ocr.documents.assembly import grids
from vllm_deepseek_ocr.documents.assembly.whole import assemble

HEAD = ["Station", "Rain", "Remarks"]
FARES = [
    ["Route", "Fares", "Costs", "Surplus"],
    ["North", "15,081.00", "10,747.50", "4,333.50"],
    ["South", "16,452.00", "11,724.50", "4,727.50"],
    ["East", "17,823.00", "12,701.50", "5,121.50"],
]
STAFF = [["Name", "Body", "City"], ["Ann Lee", "Tea Board", "York"], ["Jo Ek", "Salt Fund", "Hull"]]
THREE, FOUR = (100, 300, 600, 900), (100, 300, 500, 700, 900)  # Where the rules are.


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


def ruled(top, rows, rules, full=(), empty=(), height=300):
    """A page with a table, and its columns. Those in `full` end in a full line."""
    block = replace(table_at(top, rows, height), boxes=((rules[0], top, rules[-1], top + height),))
    columns = []
    for index, (left, right) in enumerate(pairwise(rules)):
        bottom, end = top + height * (index not in empty), right - 5 if index in full else left + 30
        columns += Box(left, top, right, bottom), Box(left + 5, bottom - 9, end, bottom)
    return [block], tuple(columns)


def measured(*pages):
    pairs = ((page_of(n, blocks), columns) for n, (blocks, columns) in enumerate(pages, 1))
    return assemble(((p, PageLayout(columns={p.blocks[0].id: c})) for p, c in pairs), Outline())


def cut(first, rest):
    return whole([table_at(600, first)], [table_at(100, rest)])


def grid_in(document):
    """The only table, with each cell's text at every position that it spans."""
    [table] = (tables.from_html(one.text) for one in document.elements if one.type == "table")
    cells = tables.placed(table)
    grid = [[None] * tables.column_count(cells) for _ in table]
    for top, left, cell in cells:
        for row in grid[top : top + cell.rows]:
            row[left : left + cell.columns] = [cell.text] * cell.columns
    return grid


@pytest.mark.parametrize("shift", [0, 40])
@pytest.mark.parametrize(
    ("row", "rules", "empty", "expected"),
    [
        (["Note", "None shut"], (100, 500, 900), (), ["Note", "Note", "None shut", "None shut"]),
        (["Note", "None shut"], (100, 300, 900), (), ["Note", *["None shut"] * 3]),
        (["None shut"], (100, 900), (), ["None shut"] * 4),
        (["West", "1.00", "2.00"], FOUR, (1,), ["West", "", "1.00", "2.00"]),
        (["West", "1.00", "2.00"], FOUR, (2,), ["West", "1.00", "", "2.00"]),
        (["West", "1.00", "2.00"], FOUR[:-1], (), ["West", "1.00", "2.00", ""]),
        (["West", "1.00", "", "2.00", "3.00"], FOUR, (), ["West", "1.00", "2.00", "3.00"]),
    ],
)
def test_a_rest_with_other_columns_goes_under_those_that_it_is_printed_under(
    row, rules, empty, expected, shift
):
    rest = ruled(100, [row], [x + shift for x in rules], empty=empty)
    assert grid_in(measured(ruled(600, FARES, FOUR), rest)) == [*FARES, expected]


@pytest.mark.parametrize(
    ("rows", "rules"),
    [
        ([["Chair", "Ann Lee"], ["Clerk", "Jo Ek"]], (100, 400, 900)),
        ([["Chair", "Ann", "Lee", "York"]], (100, 200, 400, 800, 900)),
        ([["Year", "Days"], ["Last", 1], ["This", 2]], (100, 500, 900)),
    ],
    ids=["fewer", "as many", "header"],
)
def test_a_table_with_other_rules_or_its_own_header_stays_apart(rows, rules):
    assert len(tables_in(measured(ruled(600, FARES, FOUR), ruled(100, rows, rules)))) == 2


def test_a_right_to_left_rest_is_not_put_under_the_mirrored_columns():
    first = [["שם", "חובה", "זכות", "יתרה"], ["צפון", 1, 2, 3], ["דרום", 4, 5, 6]]
    rest = ruled(100, [["מערב", 7, 8]], FOUR, empty=(1,))
    assert tables_in(measured(ruled(600, first, FOUR), rest))[1:] == [[["מערב", "7", "8"]]]


def test_a_header_alone_does_not_go_on_with_words_in_fewer_columns():
    rest = ruled(100, [["Chair", "Ann Lee"]], (100, 500, 900))
    assert len(tables_in(measured(ruled(600, FARES[:1], FOUR), rest))) == 2


def test_a_rest_goes_on_with_the_spans_of_the_last_row():
    first = [*FARES, ["Chair", Cell("Ann Lee", columns=3)]]
    assert grid_in(cut(first, [["Clerk", "Jo Ek"]]))[-1] == ["Clerk", *["Jo Ek"] * 3]


def test_the_print_overrules_the_spans_of_the_last_row():
    first = ruled(600, [*FARES, [Cell("Others", columns=2), 1, 2]], FOUR)
    rest = ruled(100, [["West", 3, 4]], FOUR, empty=(2,))
    assert grid_in(measured(first, rest))[-1] == ["West", "3", "", "4"]


def test_a_rest_that_repeats_the_header_may_lack_an_empty_column():
    first = [[*row[:2], "", *row[2:]] for row in FARES]
    assert grid_in(cut(first, [FARES[0], ["West", 1, 2, 3]]))[-1] == ["West", "1", "", "2", "3"]


def test_a_form_goes_on_with_a_section_of_other_columns():
    form = [*FARES, FARES[1], [Cell("Notes", columns=4)], ["a", "b", Cell("c", columns=2)]]
    rest = ruled(100, [["Chair", "Ann Lee"]], (100, 400, 900))
    assert grid_in(measured(ruled(600, form, FOUR), rest))[-1] == ["Chair", *["Ann Lee"] * 3]


def test_a_header_that_is_cut_is_mended():
    header = ["Route", "Fares taken", "Costs of fuel", "Surplus"]
    document = cut([header], [["", "On Board", "And Crew", ""], *FARES[1:]])
    mended = ["Route", "Fares taken On Board", "Costs of fuel And Crew", "Surplus"]
    assert grid_in(document) == [mended, *FARES[1:]]
    assert len(tables_in(cut([header], [["Pier", "Boats", "Crews", "Days"], *FARES[1:]]))) == 2


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_header_is_mended_between_its_tiers(is_repeated):
    top, tier = [Cell("项目", rows=2), Cell("期末余额", columns=3)], ["原值", "准备", "净值"]
    rest = ruled(100, [*([top, tier] if is_repeated else [["", *tier]]), *FARES[1:]], FOUR)
    document = measured(ruled(850, [["项目", "期末余额"]], (100, 300, 900), height=30), rest)
    assert grid_in(document) == [["项目", *["期末余额"] * 3], ["项目", *tier], *FARES[1:]]
    assert document.elements[0].text.count("<th") == 5


@pytest.mark.parametrize(
    ("usual", "end", "start", "is_one"),
    [
        ("15,081.00", "1,162,6", "08.00", True),
        ("15,081.00", "1,162,608.", "00", True),
        ("15,081.00", "1,162,608.0", "0", True),
        ("15,081.00", "1,162", ",608.00", True),
        ("15.081,00", "(1.162.6", "08,00)", True),
        ("2023-01-31", "2023-06-", "30", True),
        ("15,081.00", "1,162.00", "608.00", False),
        ("15,081.00", "12", "5.00", False),
        ("15,081.00", "-", "5.00", False),
        ("15,081.00", "1,162,6", "8.00", False),
        ("345", "120", "007", False),
        ("4,5", "828,9", "12", False),
    ],
)
def test_two_numbers_are_one_only_if_they_cannot_be_two(usual, end, start, is_one):
    first = [["Route", "Fares"], ["North", usual], ["South", usual], ["Total", end]]
    expected = [["Total", end + start]] if is_one else [["Total", end], ["", start]]
    assert grid_in(cut(first, [["", start]]))[3:] == expected


def test_a_row_with_a_name_of_its_own_is_not_the_rest_of_a_misread_number():
    first, rest = [*FARES, ["Total", "1,162,6", "", ""]], [["West", "08.00", "", ""]]
    assert grid_in(cut(first, rest)) == first + rest


@pytest.mark.parametrize(
    "rest",
    [
        [[Cell("", rows=2), "c", 3], ["d", 4], ["South", "e", 5]],
        [["", "c", 3], ["", "d", 4], ["South", "e", 5]],
        [["c", 3], ["d", 4], ["South", "e", 5]],
    ],
)
def test_a_cell_that_spans_rows_goes_on_over_the_empty_ones_below_it(rest):
    first = [HEAD, [Cell("North", rows=2), "a", 1], ["b", 2]]
    assert [row[0] for row in grid_in(cut(first, rest))] == ["Station", *["North"] * 4, "South"]


def test_a_name_that_is_cut_is_mended_in_a_cell_that_spans_rows():
    first = [HEAD, [Cell("North of", rows=2), "a", 1], ["b", 2]]
    assert {row[0] for row in grid_in(cut(first, [["Oslo", "c", 3]]))[1:]} == {"North of Oslo"}


def test_a_rest_may_lack_the_column_of_a_cell_that_spans_rows():
    first = ruled(600, [HEAD, [Cell("North", rows=2), "a", 1], ["b", 2]], THREE)
    rest = ruled(100, [["c", 3]], THREE, empty=(0,))
    assert grid_in(measured(first, rest))[-1] == ["North", "c", "3"]


@pytest.mark.parametrize(
    ("end", "start", "how", "joined"),
    [
        ("北京雨量计软", "件有限公司", {}, "北京雨量计软件有限公司"),
        ("北京雨量计软", "件有限公司", {"full": ()}, None),
        ("北京雨量计软", "件有限公司", {"empty": (1,)}, None),
        ("北京雨量计有限公司", "上海水文研究所", {}, None),
        ("Tea Research Institute", "Rubber Board", {}, None),
        ("Institute of", "Plantations", {"full": ()}, "Institute of Plantations"),
        ("Institute of", "Rubber Board", {"empty": (1,)}, None),
    ],
)
def test_a_lone_cell_is_fused_only_if_its_words_or_its_print_show_a_cut(end, start, how, joined):
    first = ruled(600, [*STAFF, ["Al Roe", end, "Bath"]], THREE, full=how.get("full", (1,)))
    rest = ruled(100, [["", start, ""]], THREE, empty=how.get("empty", (0, 2)))
    column = [row[1] for row in grid_in(measured(first, rest))[3:]]
    assert column == ([joined] if joined else [end, start])


def test_two_names_stay_two_in_a_row_that_is_cut():
    last = ["1. Planning the work of the estates and of", "Tea Research Institute"]
    document = cut([["Duties", "Bodies"], last], [["their factories.", "Rubber Board"]])
    assert grid_in(document)[1:] == [[f"{last[0]} their factories.", f"{last[1]}\nRubber Board"]]


def test_a_name_that_the_model_put_among_numbered_items_is_not_the_rest_of_one():
    first = [["Duties", "Bodies"], ["1. Issuing licences for tea and rubber", "Tea Board"]]
    rest = [["National Institute of Plantation Management", ""]]
    assert grid_in(cut(first, rest)) == first + rest


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FARES, [FARES[0], ["North", 1, 2, 3], ["South", 4, 5, 6]]),
        ([*FARES, ["合计", 1, 2, 3]], [FARES[0], ["West", 1, 2, 3], ["合计", 1, 2, 3]]),
        (FARES, [["", 2021, 2022, 2023], ["West", 1, 2, 3]]),
        (STAFF, [["Name", "Role", "City"], ["Al Roe", "Chair", "Bath"]]),
        (
            [[Cell("Route", rows=2), Cell("2023", columns=3)], *[FARES[0][1:]], *FARES[1:]],
            [[Cell("Route", rows=2), Cell("2023", columns=3)], ["A", "B", "C"], ["West", 1, 2, 3]],
        ),
    ],
    ids=["same rows", "two totals", "years", "like header", "other tier"],
)
def test_tables_that_look_alike_stay_apart(first, second):
    assert len(tables_in(cut(first, second))) == 2


PRICES = ["Product description and size", "Import price in EUR", "Retail price per unit (€)"]


@pytest.mark.parametrize(
    ("old", "new", "is_dropped"),
    [
        ("description", "descriptlon", True),
        ("EUR", "USD", False),
        ("Import", "Export", False),
        ("€", "£", False),
    ],
)
def test_a_header_is_dropped_only_if_it_says_the_same(old, new, is_dropped):
    header = [text.replace(old, new) for text in PRICES]
    found = tables_in(cut([PRICES, ["Bolt", 2, 3], ["Nut", 1, 2]], [header, ["Saw", 8, 9]]))
    assert (len(found), found[-1][0]) == ((1, PRICES) if is_dropped else (2, header))


@pytest.mark.parametrize(
    ("head", "one", "other"),
    [
        ([], ["Ice", "-1.5", "2"], ["Ice", "15", "2"]),
        (
            STAFF[:1],
            ["Maria Lee", "Institute of Plantation Management", "York"],
            ["Marie Lee", "Institute of Plantation Management", "York"],
        ),
    ],
)
def test_a_record_that_is_like_the_first_is_no_repeated_header(head, one, other):
    first = [*head, one, ["Jo Ek", *one[1:]]]
    assert grid_in(cut(first, [*head, other])) == [*first, other]


@pytest.mark.parametrize("mark", ["<sup>1</sup>", "*"])
@pytest.mark.parametrize("way", [1, -1])
def test_a_mark_in_only_one_of_the_headers_is_kept(mark, way):
    marked = [*FARES[0][:-1], f"Surplus{mark}"]
    one, other = [marked, FARES[0]][::way]
    assert grid_in(cut([one, *FARES[1:3]], [other, FARES[3]])) == [marked, *FARES[1:]]


def test_a_power_is_no_mark():
    length, area = ["Item", "Price per m"], ["Item", "Price per m<sup>2</sup>"]
    assert len(tables_in(cut([length, ["Rail", 2], ["Rope", 1]], [area, ["Tile", 9]]))) == 2


@pytest.mark.parametrize("total", [["Total due", "", ""], ["", "", "Total"], ["Summe", "", ""]])
def test_invoices_that_each_end_in_a_total_stay_apart(total):
    first, second = [*FARES, [*total, 9]], [FARES[0], ["West", 1, 2, 3], [*total, 3]]
    assert len(tables_in(cut(first, second))) == 2


def test_a_debit_and_a_credit_are_two_rows_and_a_rest_may_bring_the_amount():
    first = [["Date", "Details", "Debit", "Credit"], ["01/03", "Rent", "", "9.00"]]
    rest = [["", "interest paid", "", "2.00"]]
    debit, unfinished = ([*first, ["02/03", "Water works", paid, ""]] for paid in ("5.00", ""))
    assert grid_in(cut(debit, rest)) == debit + rest
    assert grid_in(cut(unfinished, rest))[2:] == [
        ["02/03", "Water works interest paid", "", "2.00"]
    ]


def test_one_small_letter_does_not_fuse_two_full_rows():
    first = [
        *STAFF,
        ["Maria Gonzalez Fernandez", "Institute of Plantations", "Newcastle upon Tyne, UK"],
    ]
    rest = [["van Dijk", "Tea Board", "Delft"]]
    assert grid_in(cut(first, rest)) == first + rest


def test_a_short_row_that_fits_where_it_is_does_not_move_under_a_group():
    first = [HEAD, [Cell("North", rows=2), 1, "Dry"], [2, "Wet"]]
    assert grid_in(cut(first, [["South", 3], ["East", 4, "Dry"]]))[3] == ["South", "3", ""]


def test_a_header_is_no_sign_of_a_rest_where_each_small_table_has_it():
    upper, lower, following = ([FARES[0], row] for row in FARES[1:])
    pages = [table_at(250, upper), table_at(600, lower)], [table_at(100, following)]
    assert len(tables_in(whole(*pages))) == 3


def test_a_word_for_a_missing_number_is_no_header():
    assert len(tables_in(cut(FARES, [["West", "不适用", "N/A", "-"]]))) == 1


@pytest.mark.parametrize(
    ("below", "above", "count"),
    [
        ([at(910, "Ferries", "page_footer")], [at(10, "Ferries", "page_header")], 1),
        ([], [at(40, "1.2 Ferries", height=15)], 1),
        ([], [at(80, "Other boats", height=15)], 2),
        ([], [at(40, "These are the others:", height=15)], 2),
        ([], [at(40, "Other boats", "heading", height=15)], 2),
    ],
)
def test_what_may_stand_between_two_parts(below, above, count):
    document = whole([table_at(600, FARES), *below], [*above, table_at(100, [["West", 1, 2, 3]])])
    assert len(tables_in(document)) == count
    assert len([*document.elements, *document.running]) == count + len(below + above)


def test_units_that_are_said_again_above_the_rest_are_kept_once():
    units, rest = "单位\uff1a元", table_at(300, [FARES[0], ["West", 1, 2, 3]])
    first = [at(530, units), table_at(600, FARES)]
    assert [one.type for one in whole(first, [at(230, units), rest]).elements] == ["text", "table"]
    assert len(whole(first, [at(230, "单位\uff1a万元"), rest]).elements) == 4


@pytest.mark.parametrize(
    ("below", "remark", "count"),
    [([], "Dry", 2), ([], "Dry. " * 80, 1), ([at(700, "1 In mm.", "footnote", 200)], "Dry", 1)],
)
def test_a_table_may_end_higher_before_a_tall_row_or_above_footnotes(below, remark, count):
    first = [table_at(380, [HEAD, ["Ridge", 8, "Dry"]]), *below]
    rest = table_at(100, [["Mill", 1, remark], ["School", 2, "Wet"], ["Pier", 3, "Wet"]])
    assert len(tables_in(whole(first, [rest]))) == count


def random_part(chance, top, words):
    def cell():
        word = next(words)
        texts = ["", "", word, f"{word} of", word.title(), "1,162,6", "08.00", "5.00", "雨量", "-"]
        return Cell(chance.choice(texts), *chance.choices([1] * 6 + [2, 3], k=2))

    width, height = chance.randint(1, 4), chance.randint(1, 4)
    rows = [[cell() for _ in range(width)] for _ in range(height)]
    rules = [100, *sorted(chance.sample(FOUR[1:-1], chance.randint(0, 3))), 900]
    rows = [HEAD] * (chance.random() < 0.2) + rows
    return ruled(top, rows, rules, chance.sample(range(4), 2), chance.sample(range(9), 1), 800)


def test_no_text_is_ever_lost_or_doubled():
    def letters(blocks):
        texts = (text for block in blocks for row in rows_of(block.text) for text in row)
        return Counter(re.sub(r"\s", "", "".join(text for text in texts)))

    joins = 0
    for seed in range(150):
        chance, words = random.Random(seed), (f"w{chr(0x430 + i % 32)}{i}x" for i in range(999))
        pages = [random_part(chance, 100, words) for _ in range(4)]
        blocks, document = [own[0] for own, _ in pages], measured(*pages)
        expected = letters(blocks)
        for table in document.elements:
            first, *others = (rows_of(blocks[place.page - 1].text)[0] for place in table.places)
            for row in others:  # Only a repeated header may go.
                is_repeated = re.sub(r"\W", "", "".join(row)) == re.sub(r"\W", "", "".join(first))
                expected -= Counter("".join(row).replace(" ", "") * (is_repeated and any(row)))
        assert expected <= letters(document.elements) <= letters(blocks), seed
        joins += len(pages) - len(document.elements)
    assert joins > 100


def test_the_work_grows_as_the_table_does(monkeypatch):
    def cells_read(pages):
        calls.clear()
        rows = ([FARES[0], [f"Route {n}", 1, 2, 3], [f"Pier {n}", 4, 5, 6]] for n in range(pages))
        assert len(tables_in(whole(*([table_at(100, own, 800)] for own in rows)))) == 1
        return len(calls)

    calls = []
    monkeypatch.setattr(grids, "without_links", lambda text: calls.append(text) or text)
    assert cells_read(80) < 2.3 * cells_read(40)


@pytest.mark.full
def test_the_real_gazette_has_one_table_for_each_minister():
    document = corpus.recorded(real_data("gazette")).assembled()
    assert [one.type for one in document.elements] == ["heading", *["heading", "table"] * 7]
    for table in tables_in(document):
        assert all(row[0][0].isdigit() for row in table[2:])
