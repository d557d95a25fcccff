"""The document's tables as sheets: cells with their text and value, a caption, pages and notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.spans import note_labels, prose_only, without_links
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.grids import MOST_HEADER_ROWS
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.runs import writable
from vllm_deepseek_ocr.documents.formats.sheets.amounts import (
    SECTION,
    Amount,
    are_counted,
    are_identifiers,
    is_identifier,
    marks_of_amounts,
    marks_of_prose,
)
from vllm_deepseek_ocr.documents.formats.sheets.cell_text import as_text, cell_runs

_LONGEST_LABEL = 60  # Characters. A longer cell is prose, and does not name its neighbours.


@dataclass(slots=True)
class Entry:
    """A cell at its place in a sheet."""

    rows: range
    columns: range
    text: str
    is_bold: bool
    url: str | None
    amount: Amount | None  # None for words and identifiers.
    value: Decimal | None = None  # None too for an amount that can be read in two ways.


@dataclass
class Sheet:
    rows: list[list[Entry]]  # Each entry is in the row where it starts.
    header_rows: int
    caption: str
    pages: list[int]
    notes: list[str]  # Its footnotes, each after its mark.
    warnings: list[str]  # About its pages, and those beside them, that were not read whole.
    decimal_mark: str | None = None  # If the document shows which it is.

    @property
    def entries(self) -> Iterator[Entry]:
        return (entry for row in self.rows for entry in row)

    @property
    def width(self) -> int:
        return max(entry.columns.stop for entry in self.entries)


def warnings_of(document: WholeDocument) -> dict[int, str]:
    """Return our notes on the pages that were not read whole, by page."""
    return {one.page: writable(one.text).strip() for one in document.elements if one.is_warning}


def sheets_of(document: WholeDocument) -> list[Sheet]:
    """Return the tables in their order. In a document of both decimal marks, each has its own."""
    notes = {note.label: note for one in document.elements for note in one.notes}
    warnings, sheets = warnings_of(document), []
    for element in document.elements:
        if element.type == "table" and (table := tables.from_html(element.text)):
            rows, pages = _entries(table), sorted({place.page for place in element.places})
            labels = dict.fromkeys(note_labels(element.text))
            own = [_text(notes[label].as_paragraph().text) for label in labels if label in notes]
            near = [warnings[n] for n in range(pages[0] - 1, pages[-1] + 2) if n in warnings]
            header_rows = _header_rows(table, rows)
            _drop_identifiers(rows, header_rows)
            _drop_other_brackets(rows)
            sheets.append(Sheet(rows, header_rows, _text(element.caption), pages, own, near))
    by_sheet = [marks_of_amounts(_sure_amounts(sheet)) for sheet in sheets]
    shown = marks_of_prose(_prose(document.elements)).union(*by_sheet)
    for sheet, own_marks in zip(sheets, by_sheet, strict=True):
        marks = own_marks or shown
        sheet.decimal_mark = min(marks) if len(marks) == 1 else None
        for entry in sheet.entries:
            entry.value = entry.amount.value(marks) if entry.amount else None
    return sheets


def _sure_amounts(sheet: Sheet) -> Iterator[Amount]:
    """Yield the amounts that show a decimal mark. A 2.1 that starts a row may be its label."""
    for row in sheet.rows:
        for entry in row:
            is_label = entry.columns.start == 0 and len(row) > 1 and SECTION.fullmatch(entry.text)
            if entry.amount and not is_label:
                yield entry.amount


def _text(markup: str) -> str:
    return as_text(cell_runs(markup))


def _prose(elements: Sequence[Element]) -> Iterator[str]:
    for element in elements:
        if element.type in ("text", "list_item", "caption") or element.is_note:
            yield without_links(prose_only(element))


def _entries(table: tables.Table) -> list[list[Entry]]:
    rows: list[list[Entry]] = [[] for _ in table]
    for top, left, cell in tables.placed(table):
        runs = cell_runs(cell.text)
        text, mark = as_text(runs), as_text(run for run in runs if run.note)
        amount = Amount.of(text.removesuffix(mark).rstrip(), mark) if text.endswith(mark) else None
        is_bold = bool(text) and all("b" in run.styles for run in runs if not run.note)
        url = next((run.url for run in runs if run.url), None)
        spans = range(top, top + cell.rows), range(left, left + cell.columns)
        rows[top].append(Entry(*spans, text, is_bold, url, amount))
    return rows


def _header_rows(table: tables.Table, rows: Sequence[Sequence[Entry]]) -> int:
    """Count the rows that are marked as a header, or else that look like one."""

    def has_amounts(row: Sequence[Entry]) -> bool:
        is_counted = are_counted(one.text for one in row)
        return not is_counted and any(one.amount and not one.amount.is_year for one in row)

    def is_tier(above: Sequence[Entry], row: Sequence[Entry]) -> bool:
        filled = [one for one in row if one.text]
        are_years = all(one.amount for one in filled)
        is_below_group = any(len(one.columns) > 1 for one in above)
        return len(filled) > 1 and (is_below_group or are_years) and not has_amounts(row)

    if has_amounts(rows[0]) and not tables.is_header(table[0]):
        return 0
    count = tables.header_rows(table)
    while count < min(len(rows) - 1, MOST_HEADER_ROWS) and is_tier(rows[count - 1], rows[count]):
        count += 1
    return count


def _drop_identifiers(rows: Sequence[Sequence[Entry]], header_rows: int) -> None:
    """Leave as text the numbers that name something, such as a header's years or an account."""
    names: dict[int, str] = {}
    columns: dict[int, list[Entry]] = defaultdict(list)
    for index, row in enumerate(rows):
        for entry in row:
            if index < header_rows and entry.text:
                names |= dict.fromkeys(entry.columns, entry.text)
                if entry.amount and entry.amount.is_year:
                    entry.amount = None
            elif entry.text:
                columns[entry.columns.start].append(entry)
        for at, entry in enumerate(row):
            # Only in a form does the cell on the left name a number. In a list it is data.
            left = row[at - 1].text if at else ""
            labels = names.get(entry.columns.start, ""), left * (len(row) == 2 or left[-1:] == ":")
            short = [label for label in labels if len(label) <= _LONGEST_LABEL]
            if entry.amount and is_identifier(entry.amount, short):
                entry.amount = None
    for index, column in columns.items():
        texts = [entry.text for entry in column]
        are_codes, is_counted = are_identifiers(texts, index == 0), are_counted(texts)
        for entry in column:
            one = entry.amount
            if one and ((are_codes and one.is_bare) or (is_counted and one.has_brackets)):
                entry.amount = None


def _drop_other_brackets(rows: Sequence[Sequence[Entry]]) -> None:
    """Leave as text the numbers whose brackets may be no minus, such as standard errors.

    Those are in a table that has minus signs, or they fill a row that has no label.
    """
    has_minus = any(one.amount and one.amount.has_minus for row in rows for one in row)
    for row in filter(None, rows):
        own = [one for one in row if one.amount and one.amount.has_brackets]
        has_label = row[0].columns.start == 0 and row[0].text
        is_aside = not has_label and len(own) == sum(bool(one.text) for one in row)
        if has_minus or is_aside or are_counted(one.text for one in own):
            for entry in own:
                entry.amount = None
