"""Each table as a CSV file with its cells as printed, and an index of their captions and pages."""

import csv
import io
import re
from zipfile import ZipFile

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.sheets.amounts import SIGNED_NUMBER
from vllm_deepseek_ocr.documents.formats.sheets.content import Sheet, sheets_of, warnings_of

_STARTS_FORMULA = "[-=+@\uff1d\uff0b\uff0d\uff20]"
# A spreadsheet that expects semicolons or tabs starts a new cell at these places, despite quotes.
_INNER_FORMULA = re.compile(rf'(?<=[;\t\r\n])(?="*+{_STARTS_FORMULA})')
# Such a spreadsheet also takes the comma after a row's first number for a decimal mark.
_JOINED_FORMULA = re.compile(r"[-+]\d*,\d*+(?![\d.,%]*\Z)\s*[-+*/^&%<>=]")
# Excel takes what follows "sep=" in a file's first line for the separator of its cells.
_NEEDS_PREFIX = re.compile(rf"{_STARTS_FORMULA}|sep=", re.IGNORECASE)
_LONE_SIGN = re.compile(r"-+|\+")


def csv_archive(document: WholeDocument) -> bytes:
    """Return a zip of the files."""
    index, content = [], io.BytesIO()
    with ZipFile(content, "w") as archive:
        for number, sheet in enumerate(sheets_of(document), 1):
            archive.writestr(name := f"table-{number}.csv", _csv(sheet))
            keys = "caption", "pages", "header_rows", "decimal_mark", "notes", "warnings"
            index.append({"file": name} | {key: getattr(sheet, key) for key in keys})
        warnings = [*warnings_of(document).values()]
        record = {"format_version": FORMAT_VERSION, "tables": index, "warnings": warnings}
        archive.writestr("index.json", encoded(record, indent=1) + b"\n")
    return content.getvalue()


def _csv(sheet: Sheet) -> bytes:
    """A header is repeated over its span, and a label down its rows. An amount is written once."""
    width = sheet.width
    grid = [[""] * width for _ in sheet.rows]
    for entry in sheet.entries:
        is_header, text = entry.rows.start < sheet.header_rows, _disarmed(entry.text)
        for row in entry.rows[:1] if entry.amount else entry.rows:
            for column in entry.columns if is_header else entry.columns[:1]:
                grid[row][column] = text
    for cells in grid if width > 1 else ():
        if _JOINED_FORMULA.match(f"{cells[0]},{cells[1]}"):
            cells[0] = f" {cells[0]}"
    csv.writer(content := io.StringIO()).writerows(grid)
    return content.getvalue().encode("utf-8-sig")  # Without its mark, Excel takes UTF-8 for ANSI.


def _disarmed(text: str) -> str:
    """Keep a spreadsheet from taking a text for a formula."""
    if SIGNED_NUMBER.fullmatch(text) or _LONE_SIGN.fullmatch(text):
        return text
    return "'" * bool(_NEEDS_PREFIX.match(text)) + _INNER_FORMULA.sub(" ", text)
