"""A table as Word's, with its merged cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vllm_deepseek_ocr.core.text.tables import (
    Cell,
    Placed,
    Table,
    column_count,
    header_rows,
    placed,
)
from vllm_deepseek_ocr.documents.formats.runs import runs_of
from vllm_deepseek_ocr.documents.formats.word.text import TextWriter
from vllm_deepseek_ocr.documents.formats.word.xml import node

_MOST_COLUMNS = 63  # Word's limit.


def word_tables(table: Table, writer: TextWriter, width: int) -> Iterator[Any]:
    """Several for one that is too wide for Word. `width` is in twentieths of a point."""
    cells = placed(table)
    grid: list[dict[int, Placed]] = [{} for _ in table]
    for one in cells:
        for row in grid[one.row : one.row + one.cell.rows]:
            row[one.column] = one
    total = column_count(cells)
    for first in range(0, total, _MOST_COLUMNS):
        columns = range(first, min(first + _MOST_COLUMNS, total))
        properties = node(
            "w:tblPr", node("w:tblStyle", val="TableGrid"), node("w:tblW", w=5000, type="pct")
        )
        widths = node("w:tblGrid", *(node("w:gridCol", w=width // len(columns)) for _ in columns))
        rows = [_row(index, row, columns, writer) for index, row in enumerate(grid)]
        for row in rows[: header_rows(table)]:
            row.insert(0, node("w:trPr", node("w:tblHeader")))
        yield node("w:tbl", properties, widths, *rows)
        yield node("w:p")  # Or Word would run two tables together.


def _row(index: int, cells: dict[int, Placed], columns: range, writer: TextWriter) -> Any:
    row, column = node("w:tr"), columns.start
    while column < columns.stop:
        top, _, cell = cells.get(column, Placed(index, column, Cell("")))
        span = min(cell.columns, columns.stop - column)
        properties = [node("w:gridSpan", val=span)] * (span > 1)
        if cell.rows > 1:
            properties.append(node("w:vMerge", val="restart" if top == index else "continue"))
        runs = runs_of(cell.text) if top == index else []
        if cell.is_header:
            runs = [replace(run, styles=run.styles | {"b"}) for run in runs]
        row.append(node("w:tc", node("w:tcPr", *properties), writer.paragraph(runs)))
        column += span
    return row
