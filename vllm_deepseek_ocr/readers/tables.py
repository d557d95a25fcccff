"""Tables as rows of cells: read from a model's faulty HTML, and written as clean HTML."""

import html
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

_TAG = re.compile(
    r"<(/?)(table|thead|tbody|tfoot|caption|tr|td|th|br)"
    r"((?:\s+\w+=(?:\"[^\"<>]*+\"|'[^'<>]*+'|[\w%]++))*+)\s*/?>",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{1,31});")
# Formatting that a cell may keep. Having no attributes, these can do nothing else.
_ESCAPED_FORMATTING = re.compile(r"&lt;(/?(?:sub|sup|b|i|u|s))&gt;")
_WIDEST_CELL = 60


@dataclass(frozen=True)
class Cell:
    text: str
    rows: int = 1
    columns: int = 1
    is_header: bool = False


Table = list[list[Cell]]


class Placed(NamedTuple):
    """A cell with the row and column of its top left corner."""

    row: int
    column: int
    cell: Cell


def placed(table: Table) -> list[Placed]:
    """No two overlap, and none reaches below the table."""
    found: list[Placed] = []
    free_from: dict[int, int] = {}  # For each column, the first row that no cell has taken.
    for row, cells in enumerate(table):
        column = 0
        for cell in cells:
            while free_from.get(column, 0) > row:
                column += 1
            most, end = column + min(cell.columns, _WIDEST_CELL), column
            while end < most and free_from.get(end, 0) <= row:
                end += 1
            cell = replace(cell, rows=min(cell.rows, len(table) - row), columns=end - column)
            free_from |= dict.fromkeys(range(column, end), row + cell.rows)
            found.append(Placed(row, column, cell))
    return found


def is_header(row: Iterable[Cell]) -> bool:
    return all(cell.is_header for cell in row)


def header_rows(table: Table) -> int:
    """At least one, as in Markdown."""
    return max(1, len([*takewhile(is_header, table)]))


def column_count(cells: Iterable[Placed]) -> int:
    return max((one.column + one.cell.columns for one in cells), default=0)


def from_html(markup: str) -> Table:
    """Tags may be missing or unclosed. Text outside any cell gets a cell of its own."""
    rows: list[list[tuple[str, str, list[str]]]] = [[]]
    pieces: list[str] | None = None
    parts = _TAG.split(markup)  # Text, and then each tag's three groups and the text after it.
    for slash, name, attributes, text in zip(*[iter(["", "br", "", *parts])] * 4, strict=True):
        name = name.lower()
        if name in ("td", "th") and not slash:
            rows[-1].append((name, attributes, pieces := []))
        elif name != "br":
            pieces = None
            if name not in ("td", "th"):
                rows.append([])
        elif pieces is not None:
            pieces.append("\n")
        if pieces is None and text.strip():
            rows[-1].append(("td", "", pieces := []))
        if pieces is not None:
            pieces.append(text)
    return [[_cell(*cell) for cell in row] for row in rows if row]


def _cell(name: str, attributes: str, pieces: list[str]) -> Cell:
    def span(kind: str) -> int:
        found = re.search(rf"{kind}span=[\"']?(\d{{1,3}})", attributes, re.IGNORECASE)
        return max(1, int(found[1])) if found else 1

    return Cell(unescaped("".join(pieces)).strip(), span("row"), span("col"), name == "th")


def unescaped(text: str) -> str:
    """Only entities with their semicolon: html.unescape would also rewrite "R&not" or "a&para"."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _escaped(text: str) -> str:
    return _ESCAPED_FORMATTING.sub(r"<\1>", html.escape(text, quote=False))


def cell_html(text: str) -> str:
    """Text as it stands inside a cell of `to_html`."""
    return _escaped(text).replace("\n", "<br>")


def to_html(table: Table, render: Callable[[str], str] = _escaped) -> str:
    """One line, with all text escaped. Empty for a table without cells."""
    rows = ("".join(_cell_html(cell, render(cell.text)) for cell in row) for row in table)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if table else ""


def _cell_html(cell: Cell, content: str) -> str:
    name = "th" if cell.is_header else "td"
    spans = {"rowspan": cell.rows, "colspan": cell.columns}
    attributes = "".join(f' {kind}="{count}"' for kind, count in spans.items() if count > 1)
    return f"<{name}{attributes}>{'<br>'.join(content.splitlines())}</{name}>"
