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
    are_asides,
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
    def has_doubt(self) -> bool:
        """Whether any amount can be read in two ways."""
        return any(one.amount and one.value is None for one in self.entries)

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
            hung = [_text(notes[label].as_paragraph().text) for label in labels if label in notes]
            near = [warnings[n] for n in range(pages[0] - 1, pages[-1] + 2) if n in warnings]
            header_rows = _header_rows(table, rows)
            _drop_identifiers(rows, header_rows)
            _drop_other_brackets(rows, header_rows)
            sheets.append(Sheet(rows, header_rows, _text(element.caption), pages, hung, near))
    by_sheet = [_marks_by_column(sheet) for sheet in sheets]
    in_prose = marks_of_prose(_prose(document.elements))
    shown = in_prose.union(*(marks for columns in by_sheet for marks in columns.values()))
    for sheet, by_column in zip(sheets, by_sheet, strict=True):
        own = set[str]().union(*by_column.values()) or shown
        # A 3.10 in a German report may be a version. It speaks only for its own column.
        marks = own if own & in_prose else own | in_prose
        for entry in sheet.entries:
            if entry.amount:
                entry.value = entry.amount.value(by_column.get(entry.columns.start) or marks)
        sheet.decimal_mark = min(own) if len(own) == 1 and not sheet.has_doubt else None
    return sheets


def _marks_by_column(sheet: Sheet) -> dict[int, set[str]]:
    """Return the decimal marks that each column shows. A 2.1 that starts a row may be its label."""
    columns: dict[int, list[Amount]] = defaultdict(list)
    for row in sheet.rows:
        for entry in row:
            is_label = entry.columns.start == 0 and len(row) > 1 and SECTION.fullmatch(entry.text)
            if entry.amount and not is_label:
                columns[entry.columns.start].append(entry.amount)
    return {index: marks_of_amounts(amounts) for index, amounts in columns.items()}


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
        # A column that is named already has data below, as "Ann" is below "Name".
        named = {one.columns.start for one in above if one.text and len(one.columns) == 1}
        has_data = any(one.columns.start in named and one.text[0] not in "([" for one in filled)
        is_below_group = any(len(one.columns) > 1 for one in above) and not has_data
        return len(filled) > 1 and (is_below_group or are_years) and not has_amounts(row)

    if has_amounts(rows[0]) and not tables.is_header(table[0]):
        return 0
    count = tables.header_rows(table)
    while count < min(len(rows) - 1, MOST_HEADER_ROWS) and is_tier(rows[count - 1], rows[count]):
        count += 1
    return count


def _columns(
    rows: Sequence[Sequence[Entry]], header_rows: int
) -> tuple[dict[int, str], dict[int, list[Entry]]]:
    """Return each column's lowest header, and its filled cells below that."""
    names: dict[int, str] = defaultdict(str)
    columns: dict[int, list[Entry]] = defaultdict(list)
    for entry in (entry for row in rows for entry in row if entry.text):
        if entry.rows.start < header_rows:
            names |= dict.fromkeys(entry.columns, entry.text)
        else:
            columns[entry.columns.start].append(entry)
    return names, columns


def _drop_identifiers(rows: Sequence[Sequence[Entry]], header_rows: int) -> None:
    """Leave as text the numbers that name something, such as a header's years or an account."""
    names, columns = _columns(rows, header_rows)
    for index, row in enumerate(rows):
        for at, entry in enumerate(row):
            # Only in a form does the cell on the left name a number. In a list it is data.
            left = row[at - 1].text if at else ""
            labels = names[entry.columns.start], left * (len(row) == 2 or left[-1:] == ":")
            short = [label for label in labels if len(label) <= _LONGEST_LABEL]
            one = entry.amount
            if one and ((index < header_rows and one.is_year) or is_identifier(one, short)):
                entry.amount = None
    for index, column in columns.items():
        texts = [entry.text for entry in column]
        are_codes, is_counted = are_identifiers(texts, index == 0), are_counted(texts)
        for entry in column:
            one = entry.amount
            if one and ((are_codes and one.is_bare) or (is_counted and one.has_brackets)):
                entry.amount = None


def _drop_other_brackets(rows: Sequence[Sequence[Entry]], header_rows: int) -> None:
    """Leave as text the numbers whose brackets may be no minus, such as standard errors.

    Those are in a table that gives minus signs to their kind, or they fill a row or column whose
    label does not make them losses.
    """
    names, columns = _columns(rows, header_rows)
    lines = [(column, names[index]) for index, column in columns.items()]
    others = [one for column, name in lines if are_asides(_amounts(column), name) for one in column]
    signed = {one.is_percentage for row in rows for one in _amounts(row) if one.has_minus}
    for row in filter(None, rows):
        amounts, label = _amounts(row), row[0].text * (row[0].columns.start == 0)
        is_aside = are_asides(amounts, label) if label else all(one.has_brackets for one in amounts)
        if is_aside or are_counted(one.text for one in row):
            others += row
        others += [one for one in row if one.amount and one.amount.is_percentage in signed]
    for entry in others:
        if entry.amount and entry.amount.has_brackets:
            entry.amount = None


def _amounts(entries: Sequence[Entry]) -> list[Amount]:
    return [one.amount for one in entries if one.amount]
