"""Tables as CSV and XLSX, read back by the csv module and by openpyxl."""

import csv
import io
import json
import zipfile

import openpyxl
import pytest

from testkit.outputs import block, table
from testkit.pdfs import write_pdf
from tests.support.assembling import at, page_of, table_at, whole
from vllm_deepseek_ocr.apps.server.upload_page.downloads import menu
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.core.text.tables import Cell
from vllm_deepseek_ocr.documents.formats.sheets import workbook as writer
from vllm_deepseek_ocr.documents.formats.sheets.amounts import marks_of_prose
from vllm_deepseek_ocr.documents.formats.sheets.csv_files import csv_archive

ENGLISH, GERMAN = "It rose by 3.5 points.", "Es stieg um 3,5 Punkte."


def book_of(document):
    return openpyxl.load_workbook(io.BytesIO(writer.workbook(document)))


def values(sheet):
    return [list(row) for row in sheet.values]


def rows_in(content):
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def files_of(document):
    archive = zipfile.ZipFile(io.BytesIO(csv_archive(document)))
    index = json.loads(archive.read("index.json"))
    return index, [rows_in(archive.read(one["file"])) for one in index["tables"]]


def listing(texts, name="Amount", prose="Figures follow."):
    rows = [["What", name, "Remark"], *(["Row", text, "none"] for text in texts)]
    return whole([at(200, prose), table_at(400, rows)])


def column(*arguments, **options):
    return book_of(listing(*arguments, **options)).active["B"][1:]


@pytest.mark.parametrize(
    ("prose", "texts", "expected"),
    [
        (ENGLISH, ["1,234", "1.234", "n/a", "7"], [1234, 1.234, "n/a", 7]),
        (GERMAN, ["1,234", "1.234"], [1.234, 1234]),
        (f"{GERMAN} Siehe Abschnitt 2.1.", ["1.234"], [1234]),
        ("Siehe Abschnitt 2.1 und [1,2].", ["1,234", "1.234", "12"], ["1,234", "1.234", 12]),
        (f"{ENGLISH} {GERMAN}", ["1,234", "1.234"], ["1,234", "1.234"]),
        (f"{ENGLISH} {GERMAN}", ["1.234", "0,5"], [1234, 0.5]),
        (ENGLISH, ["1.234", "0,5", "1,234.5"], ["1.234", 0.5, 1234.5]),
        ("No decimals.", ["$ 34,155", "8,038"], [34155, 8038]),
        (ENGLISH, ["007", "12", "1234567890123456"], ["007", 12, "1234567890123456"]),
        (ENGLISH, ["02134", "90210"], None),
        (ENGLISH, ["5551234567", "2125550100"], None),
        (ENGLISH, ["1411778724", "83240525"], [1411778724, 83240525]),
        (ENGLISH, ["+442079460958", "555-0100", "12.05.2020", "(2020)", "(5", "5 kg"], None),
        (ENGLISH, ["1.9", "1.10"], None),
        (ENGLISH, ["1.90", "1.10"], [1.9, 1.1]),
        (ENGLISH, ["(1)", "(2)"], None),
        (ENGLISH, ["-0.31", "(0.05)"], [-0.31, "(0.05)"]),
        (ENGLISH, ["10<sup>2</sup>", "<s>5</s>", "**6**"], ["10²", "~~5~~", 6]),
        (ENGLISH, [r"\(\mathbf{-0.5}\)", r"\(1 \pm x_2\)"], [-0.5, "1±x₂"]),
        (ENGLISH, [r"\(5²\)", r"\(1½\)", "5<sup>1, 2</sup>"], ["5²", "1½", "5¹, ²"]),
        (ENGLISH, ["030 123 456", "555 123 456"], None),
        (ENGLISH, ["12.05", "01.06", "31.12"], None),
        (ENGLISH, ["250", "13.50", "12.05.20"], [250, 13.5, "12.05.20"]),
        (ENGLISH, ["100000000", "250000000"], [100000000, 250000000]),
        (ENGLISH, ["(5)", "-3%"], [-5, -0.03]),
        (ENGLISH, [r"\(\frac{1}{2}\)"], [r"$\frac{1}{2}$"]),
    ],
)
def test_a_number_is_one_only_if_it_has_one_meaning(prose, texts, expected):
    assert [cell.value for cell in column(texts, prose=prose)] == (expected or texts)


def test_a_label_tells_identifiers_from_amounts():
    names = ["Account", "Order No.", "Version", "Number of staff", "Accounts due", "No"]
    names += ["Paid to date", "Reference (mg)"]
    form = table_at(750, [["Name", "Roe"], ["Postal code", 90210], ["Paid", 12]], height=100)
    book = book_of(whole([table_at(200, [names, [12] * 8]), at(600, "Details follow."), form]))
    assert values(book.worksheets[0])[1] == ["12", "12", "12", 12, 12, 12, 12, 12]
    assert [row[1] for row in values(book.worksheets[1])] == ["Roe", "90210", 12]


def test_only_a_quantity_in_prose_shows_a_decimal_mark():
    others = [
        "um 10.30 begann es, siehe 2.1 und 2.2, ab 1.7. oder 05.2020, Tel. 030.1234",
        "doi:10.1016/j.x and arXiv:2401.12345 at http://a.de/v/1.5/x or 192.168.100.200",
        "as shown<sup>1,2</sup> by Roe1,2 in items 1,2 and 3 of 2019,2020, see pp. 12,15",
        "Figures 3,4 show f(0,1) at (1,2) for 2,4-dinitrophenol",
    ]
    assert [marks_of_prose([text]) for text in others] == [set()] * 4
    english = ["by 3.5 km", "p<0.05", "of 1,234.56.", "of 1,234,567.", "at $4.20.", "by 10.25%"]
    german = ["um 3,5 km", "p = 0,05", "von 1.234,56.", "von 1.234.567.", "zu 4,20 €"]
    assert [marks_of_prose([text]) for text in english + german] == [{"."}] * 6 + [{","}] * 5


def test_a_column_that_contradicts_the_prose_speaks_only_for_itself():
    rows = [["Was", "Python", "Nutzer"], ["Alt", "3.10", "1.234"]]
    document = whole([at(200, GERMAN), table_at(400, rows)])
    assert book_of(document).active["C2"].value == "1.234"
    assert files_of(document)[0]["tables"][0]["decimal_mark"] is None


def test_dates_codes_and_statistics_stay_text_under_their_labels():
    texts = {"Date": "31.12", "Month": "2020.10", "Ver.": "1.10", "CustomerID": "12", "SE": "(0.5)"}
    texts |= {"Phone (work)": "+1.5551234567", "Area code": "(212)", "%": "(40.0)"}
    rows = [[*texts, "Mobile", "Reference"], [*texts.values(), "1200", "1,200.50"]]
    assert values(book_of(whole([table_at(400, rows)])).active)[1] == [
        *texts.values(),
        1200,
        1200.5,
    ]
    rows = [["", "A", "B"], ["s.e.", "(7)", "(3)"], ["", "(4)", "[2]"], ["Loss", "(5)", "(6)"]]
    assert [row[1] for row in book_of(whole([table_at(400, rows)])).active.values] == [
        *("A", "(7)", "(4)", -5)
    ]


def test_data_below_a_spanning_header_is_no_header():
    rows = [["Name", Cell("Address", columns=2)], ["Ann", "Mill", "Leeds"], ["Bo", "Rise", "York"]]
    assert files_of(whole([table_at(400, rows)]))[0]["tables"][0]["header_rows"] == 1


def test_no_text_chooses_the_separator():
    assert files_of(whole([table_at(400, [["sep=x"], ["ax=1+1"]])]))[1][0][0] == ["'sep=x"]


def test_a_rows_number_shows_no_decimal_mark():
    sheet = book_of(whole([table_at(400, [["Was", "Betrag"], ["2.1", "1.234"]])])).active
    assert (sheet["B2"].value, sheet["B2"].fill.fgColor.rgb) == ("1.234", "FFFFF2CC")
    assert "yellow" in sheet["A1"].comment.text


def test_a_number_looks_as_it_is_printed():
    cells = column(["(1,234.50)", "12.5%", "$ (7)", "3.10 €", "2020", "+4", "0.45**"])
    assert [(cell.value, cell.number_format) for cell in cells] == [
        (-1234.5, '#,##0.00;"("#,##0.00")"'),
        (0.125, "0.0%"),
        (-7, '"$ "0;"$ ("0")"'),
        (3.1, '0.00" €"'),
        (2020, "0"),
        (4, '"+"0;-0'),
        (0.45, '0.00"**"'),
    ]


def test_no_text_becomes_a_formula():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", "{=A1}", "a;=A1", "a\n=A1", "-5", "-"]
    rows = [[Cell("=B1", columns=2)], *(["<r>x</r>", text] for text in texts)]
    caption = "=Table 1: [a/b]? It's #1, and far too long for a name"
    document = whole([at(370, caption, "caption", 20), table_at(400, rows)])
    book, (_, [own]) = book_of(document), files_of(document)
    assert {cell.data_type for sheet in book for row in sheet for cell in row} == {"s", "n"}
    assert values(book.active)[1] == ["<r>x</r>", "=1+1"]
    assert values(book["Contents"])[1][:2] == ["1 =Table 1 a b It s #1, and fa…", caption]
    assert [row[1] for row in own] == [
        *("'=B1", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'=A1", "{=A1}"),
        *("a; =A1", "a\n =A1", "-5", "-"),
    ]


def test_two_cells_make_no_formula_for_a_spreadsheet_that_expects_semicolons():
    _, [rows] = files_of(whole([table_at(400, [["-5", "0+A1"], ["-5", "0.5"]])]))
    assert rows == [[" -5", "0+A1"], ["-5", "0.5"]]


def test_a_table_over_two_pages_has_its_spans_caption_notes_and_warnings():
    header = [[Cell("Site", rows=2), Cell("Rain", columns=2)], [2020, 2021]]
    first = [
        at(520, "Table 1. Rain", "caption", 20),
        table_at(550, [*header, [Cell("Mühle", rows=2), 1, "2<sup>1</sup>"], [3, 4]]),
        at(870, "<sup>1</sup> A guess.", "footnote", 20),
    ]
    link = Link("https://example.org/", (100, 200, 200, 220), "Ridge")
    second = [table_at(100, [*header, ["Ridge", 5, 6], ["Both", Cell("7", columns=2)]])]
    document = whole(
        first, page_of(2, second, links=(link,)), page_of(3, [], "failed", reason="No answer.")
    )
    warning, note = "Page 3: failed. No answer.", "¹ A guess."
    book, (index, [rows]) = book_of(document), files_of(document)
    sheet, contents = book
    assert sorted(map(str, sheet.merged_cells.ranges)) == ["A1:A2", "A3:A4", "B1:C1", "B6:C6"]
    assert values(sheet)[1:3] == [[None, "2020", "2021"], ["Mühle", 1, 2]]
    assert (sheet["C3"].number_format, sheet["A5"].hyperlink.target) == ('0"¹"', link.url)
    assert values(contents)[1:] == [
        [sheet.title, "Table 1. Rain", "1-2", warning],
        [None, None, None, note],
        [None, None, None, warning],
    ]
    assert [",".join(row) for row in rows] == [
        *("Site,Rain,Rain", "Site,2020,2021", "Mühle,1,2¹", "Mühle,3,4", "Ridge,5,6", "Both,7,")
    ]
    about = {"caption": "Table 1. Rain", "pages": [1, 2], "header_rows": 2, "decimal_mark": None}
    about |= {"file": "table-1.csv", "notes": [note], "warnings": [warning]}
    assert index == {"format_version": 1, "tables": [about], "warnings": [warning]}


def test_a_document_without_tables_says_so():
    document = whole([at(200, "Only words.")])
    assert files_of(document)[0]["tables"] == []
    assert values(book_of(document).active)[1][3] == "No tables were found."


def test_what_exceeds_excels_limits_goes_on_elsewhere(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_ROWS", 2)
    monkeypatch.setattr(writer, "_MOST_COLUMNS", 2)
    long = "word " * 7000 + "end"
    rows = [["a", Cell("b", columns=2)], [long, "c", "d"], ["e", "f", "g"]]
    *sheets, contents = book_of(whole([table_at(400, rows)]))
    assert [values(sheet)[-1][-1] for sheet in sheets] == ["c", "d", "f", "g"]
    assert sheets[0].row_dimensions[2].height > 400
    assert contents["D2"].value == "The text of A2 goes on:"
    assert sheets[0]["A2"].value + contents["D3"].value == long


@pytest.mark.usefixtures("inline_workers")
def test_the_files_follow_corrections_and_no_edit_is_lost(run, stand_in, tmp_path, out):
    tables = [table([[name, "Rain"], ["May", 1]]) for name in ("Mill", "Ridge", "Lake")]
    stand_in.answer = lambda seen: "".join(
        block("text", f"Gauge {n} follows.", (60, 100 + 250 * n, 940, 130 + 250 * n))
        + block("table", one, (60, 150 + 250 * n, 940, 300 + 250 * n))
        for n, one in enumerate(tables)
    )
    pdf, folder = write_pdf(tmp_path / "a.pdf", [1]), out / "a.pdf"
    run(pdf, format="csv,xlsx", check=False)
    (folder / "tables/table-2.csv").unlink()
    run(pdf, check=False)
    assert not (folder / "tables/table-2.csv").exists()
    run(pdf, format="csv", check=False)
    assert rows_in((folder / "tables/table-2.csv").read_bytes())[0] == ["Ridge", "Rain"]
    assert not (folder / "earlier").exists()

    for name in ("table-1.csv", "table-3.csv", "mine.csv"):
        (folder / "tables" / name).write_text("Edited")
    removal = {"page": 1, "block": "p1-b4", "was": tables[1], "text": ""}
    (folder / "corrections.json").write_text(json.dumps({"corrections": [removal]}))
    run(pdf, check=False)
    now = {path.name: path.read_bytes() for path in folder.glob("tables/*.csv")}
    assert rows_in(now.pop("table-2.csv"))[0] == ["Lake", "Rain"]
    assert now == {"table-1.csv": b"Edited", "mine.csv": b"Edited"}
    [kept] = folder.glob("earlier/*/tables/*")
    assert (kept.name, kept.read_text()) == ("table-3.csv", "Edited")
    assert len(openpyxl.load_workbook(folder / "tables.xlsx").sheetnames) == 3
    offered = [path.name for path in menu()["csv"].paths_in(folder)]
    assert offered == ["index.json", "table-1.csv", "table-2.csv"]
