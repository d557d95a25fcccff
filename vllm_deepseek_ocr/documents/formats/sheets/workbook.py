"""A workbook with a sheet for each table, and a last one for their captions, pages and notes.

Every table starts at A1 and has its sheet to itself, so that pandas and sorting need no options.
"""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.format import Format as Style
from xlsxwriter.utility import xl_rowcol_to_cell
from xlsxwriter.worksheet import Worksheet

from vllm_deepseek_ocr.core.text.letters import ems
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.sheets.content import Entry, Sheet, sheets_of, warnings_of

# Excel's limits. It counts a character beyond U+FFFF as two.
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _LONGEST_NAME, _MOST_LINKS = (
    2**20,
    2**14,
    32767,
    31,
    65530,
)
_LINK = re.compile(r"(?:https?://|ftp://|mailto:)[!-~]{1,2000}")
_NOT_IN_NAME = re.compile(r"[\[\]:*?/\\'\U00010000-\U0010ffff]")
_LONGEST_COMMENT = 1000
_NARROWEST, _WIDEST, _DIGITS_PER_EM = 8, 60, 2.2  # A column's width is counted in digits.
_LINE, _TALLEST = 15, 409  # Of a row, in points.
_DASHES = ("-", "\u2013", "\u2014")  # They stand for a missing number.
_GREY, _YELLOW, _RED, _BLUE = "#EDEDED", "#FFF2CC", "#C00000", "#0563C1"
_TWO_READINGS = (
    "The yellow cells are text: the document does not show whether their comma or point marks"
    " thousands or decimals."
)


def workbook(document: WholeDocument) -> bytes:
    with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        writer = _Writer(book)
        for number, sheet in enumerate(sheets_of(document), 1):
            writer.add_table(number, sheet)
        writer.add_contents([*warnings_of(document).values()])
    return content.getvalue()


class _Writer:
    """Writes every cell as a string or a number, since the library's `write` finds formulas."""

    def __init__(self, book: Workbook) -> None:
        self._book = book
        self._styles: dict[tuple[Any, ...], Style] = {}
        self._listed: list[tuple[str, Sheet, list[str]]] = []  # With each name and its notes.

    def add_table(self, number: int, sheet: Sheet) -> None:
        for part, entries in enumerate(_within_limits(sheet), 1):
            tab = self._book.add_worksheet(name := _name(number, part, sheet))
            header_rows = sheet.header_rows if part == 1 else 0
            notes = [*sheet.warnings, *[_TWO_READINGS] * sheet.has_doubt, *sheet.notes]
            about = "\n".join(filter(None, [sheet.caption, _pages(sheet), *notes]))
            tab.write_comment(0, 0, _cut(about, _LONGEST_COMMENT), {"x_scale": 3, "y_scale": 2})
            for entry in entries:
                notes += self._write(tab, entry, entry.rows.start < header_rows)
            _fit(tab, [(one.rows, one.columns, one.text) for one in entries])
            if 0 < header_rows < len(sheet.rows):
                tab.freeze_panes(header_rows, 0)
            if sheet.warnings:
                tab.set_tab_color(_RED)
            self._listed.append((name, sheet, notes))

    def _write(self, tab: Worksheet, entry: Entry, is_header: bool) -> list[str]:
        """Write a cell. Return notes with the rest of its text, if that is too long for it."""
        row, column = entry.rows.start, entry.columns.start
        has_link = bool(_LINK.fullmatch(entry.url or "")) and tab.hlink_count < _MOST_LINKS
        style = self._style(**_looks(entry, is_header, has_link))
        if len(entry.rows) * len(entry.columns) > 1:
            tab.merge_range(row, column, entry.rows[-1], entry.columns[-1], "", style)
        if has_link:
            tab.write_url(row, column, entry.url, style)
        first, *rest = _pieces(entry.text) or [""]
        if entry.value is not None:
            tab.write_number(row, column, float(entry.value), style)
        elif first:
            tab.write_string(row, column, first, style)
        else:
            tab.write_blank(row, column, None, style)
        return [f"The text of {xl_rowcol_to_cell(row, column)} goes on:", *rest] if rest else []

    def add_contents(self, warnings: Sequence[str]) -> None:
        tab = self._book.add_worksheet("Contents")
        style = self._style(text_wrap=True, quote_prefix=True)
        header = self._style(bold=True, bg_color=_GREY)
        for column, title in enumerate(("Sheet", "Caption", "Pages", "Notes")):
            tab.write_string(0, column, title, header)
        rows: list[Sequence[str]] = []
        for name, sheet, notes in self._listed:
            link = self._style(font_color=_BLUE, underline=True)
            tab.write_url(len(rows) + 1, 0, f"internal:'{name}'!A1", link, name)
            pieces = [piece for note in notes for piece in _pieces(note)]
            rows += zip_longest(_pieces(sheet.caption), [_span(sheet)], pieces, fillvalue="")
        general = [*warnings, *["No tables were found."] * (not self._listed)]
        rows += [("", "", piece) for note in general for piece in _pieces(note)]
        cells = [
            (range(row, row + 1), range(column, column + 1), text)
            for row, texts in enumerate(rows, 1)
            for column, text in enumerate(texts, 1)
            if text
        ]
        for (row,), (column,), text in cells:
            tab.write_string(row, column, text, style)
        tab.set_column(0, 0, _LONGEST_NAME + 2)
        _fit(tab, cells)

    def _style(self, **looks: Any) -> Style:
        if (key := tuple(looks.items())) not in self._styles:
            self._styles[key] = self._book.add_format({"valign": "top", **looks})
        return self._styles[key]


def _looks(entry: Entry, is_header: bool, has_link: bool) -> dict[str, Any]:
    looks: dict[str, Any] = {"bold": is_header or entry.is_bold}
    if entry.amount and entry.value is not None:
        looks["num_format"] = entry.amount.number_format(entry.value)
    elif entry.text:
        # With the prefix, a text stays one even after somebody edits its cell.
        looks |= {"text_wrap": True, "quote_prefix": not entry.text[0].isalpha()}
    if is_header:
        looks |= {"bg_color": _GREY, "align": "center" if entry.columns.start else "left"}
    elif entry.amount and entry.value is None:
        looks |= {"bg_color": _YELLOW, "align": "right"}
    elif entry.text in _DASHES:
        looks["align"] = "right"
    return looks | ({"font_color": _BLUE, "underline": True} if has_link else {})


def _within_limits(sheet: Sheet) -> Iterator[list[Entry]]:
    """Yield a table's cells, in several parts if it has too many rows or columns for one sheet."""
    parts: dict[tuple[int, int], list[Entry]] = defaultdict(list)
    for entry in sheet.entries:
        down, rows = _wrapped(entry.rows, _MOST_ROWS)
        across, columns = _wrapped(entry.columns, _MOST_COLUMNS)
        parts[down, across].append(replace(entry, rows=rows, columns=columns))
    yield from (parts[key] for key in sorted(parts))


def _wrapped(span: range, limit: int) -> tuple[int, range]:
    """Return the number of the part in which a span starts, and what it covers there."""
    part, start = divmod(span.start, limit)
    return part, range(start, min(start + len(span), limit))


def _pieces(text: str) -> list[str]:
    """Cut a text into pieces that each fit in a cell."""
    size = _LONGEST_TEXT if max(text, default="") <= "\uffff" else _LONGEST_TEXT // 2
    return [text[start : start + size] for start in range(0, len(text), size)]


def _fit(tab: Worksheet, cells: Sequence[tuple[range, range, str]]) -> None:
    """Size columns and rows to the texts that span them, which LibreOffice does not do itself."""
    widths: dict[int, float] = defaultdict(lambda: _NARROWEST)
    lengths = [[_length(line) for line in text.splitlines()] for _, _, text in cells]
    for (_, columns, _), lines in zip(cells, lengths, strict=True):
        width = min(max(lines, default=0) / len(columns), _WIDEST)
        widths |= {column: max(widths[column], width) for column in columns}
    heights: dict[int, float] = {}
    for (rows, columns, _), lines in zip(cells, lengths, strict=True):
        room = sum(widths[column] for column in columns)
        count = sum(math.ceil(round(length / room, 3)) for length in lines) / len(rows)
        heights |= {row: count for row in rows if count > heights.get(row, 1)}
    for column, width in widths.items():
        tab.set_column(column, column, width)
    for row, count in heights.items():
        tab.set_row(row, min(count * _LINE, _TALLEST))


def _length(line: str) -> float:
    """Return the width of a line with its margins, in digits."""
    return max(ems(line) * _DIGITS_PER_EM, len(line)) + 2


def _name(number: int, part: int, sheet: Sheet) -> str:
    """Name a sheet by its caption or its pages, after a number that makes the name unique."""
    words = _NOT_IN_NAME.sub(" ", sheet.caption).split() or [_pages(sheet)]
    return _cut(" ".join([f"{number}" + f".{part}" * (part > 1), *words]), _LONGEST_NAME)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def _span(sheet: Sheet) -> str:
    return "-".join(map(str, dict.fromkeys([sheet.pages[0], sheet.pages[-1]])))


def _pages(sheet: Sheet) -> str:
    return f"Page{'s' * (len(sheet.pages) > 1)} {_span(sheet)}"
