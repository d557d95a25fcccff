"""Tables as rows of cells: read from a model's faulty HTML, and written as clean HTML."""

import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import NamedTuple

STYLES = "sub|sup|[bius]"  # The tags that a text may keep. Without attributes, they are harmless.
_TAG = re.compile(
    r"<(/?)(table|thead|tbody|tfoot|caption|tr|td|th|br)"
    r"((?:\s+\w+=(?:\"[^\"<>]*+\"|'[^'<>]*+'|[\w%]++))*+)\s*/?>",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{1,31});")
_ESCAPED_STYLE = re.compile(rf"&lt;(/?(?:{STYLES}))&gt;")
# These two are for the clean HTML that `to_html` writes.
_ROW = re.compile(r"<tr>(?:[^<]++|<(?!/?tr>))*+</tr>")
_CELL_OR_ROW_END = re.compile(r"<t[dh][^<>]*+>((?:[^<]++|<(?!/?t[dh]))*+)</t[dh]>|</tr>")
_MOST_GROWTH = 20  # A grid's size over that of its cells. In a real table it is under 2.
_PLACE = 200  # What a cell, or a place in the grid, adds to those sizes, in characters.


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
    """Place the cells on a grid, shortening spans that would overlap or reach below the table."""
    found: list[Placed] = []
    free_from: dict[int, int] = {}  # For each column, the first row that no cell has taken.
    for row, cells in enumerate(table):
        column = 0
        for cell in cells:
            while free_from.get(column, 0) > row:
                column += 1
            most, end = column + cell.columns, column
            while end < most and free_from.get(end, 0) <= row:
                end += 1
            cell = replace(cell, rows=min(cell.rows, len(table) - row), columns=end - column)
            free_from |= dict.fromkeys(range(column, end), row + cell.rows)
            found.append(Placed(row, column, cell))
    return found


def bounded(table: Table) -> Table:
    """Return a table whose grid is in proportion to its cells, with the same rows and all its text.

    The grid has a place for every row and column, and a cell's text at each place that it spans.
    A table with too large a grid loses its widest spans, then all of them, and then the last cells
    of its longest rows are joined.
    """
    if _is_in_proportion(table):
        return table
    longest = max(map(len, table))
    narrower = [[replace(c, columns=min(c.columns, longest)) for c in row] for row in table]
    if _is_in_proportion(narrower):
        return narrower
    table = [[replace(cell, rows=1, columns=1) for cell in row] for row in table]
    if _is_in_proportion(table):
        return table

    def is_too_wide(width: int) -> bool:
        return len(table) * width > _MOST_GROWTH * sum(min(len(row), width) for row in table)

    width = bisect_left(range(1, longest + 1), True, key=is_too_wide)
    return [_cut_to(width, row) for row in table]


def _is_in_proportion(table: Table) -> bool:
    """Compare the sizes of a table's grid and of its cells, without making the grid."""
    widening = [0] * (len(table) + 1)  # Of each row, over the one above it.
    own = repeated = 0
    for top, row in enumerate(table):
        for cell in row:
            below = min(top + cell.rows, len(table))
            widening[top] += cell.columns
            widening[below] -= cell.columns
            own += _PLACE + len(cell.text)
            repeated += len(cell.text) * (below - top) * cell.columns
    return _PLACE * len(table) * max(accumulate(widening)) + repeated <= _MOST_GROWTH * own


def _cut_to(width: int, row: list[Cell]) -> list[Cell]:
    """Join the cells of a row that lie beyond a width to its last one within it."""
    if len(row) <= width:
        return row
    last = row[width - 1 :]
    text = "\n".join(cell.text for cell in last if cell.text)
    return [*row[: width - 1], replace(last[0], text=text)]


def is_header(row: Iterable[Cell]) -> bool:
    return all(cell.is_header for cell in row)


def header_rows(table: Table) -> int:
    """Count the header rows. There is at least one, as in Markdown."""
    return max(1, len([*takewhile(is_header, table)]))


def column_count(cells: Iterable[Placed]) -> int:
    return max((one.column + one.cell.columns for one in cells), default=0)


def from_html(markup: str) -> Table:
    """Read a table, and bound its grid.

    Tags may be missing or unclosed. Text outside any cell gets a cell of its own.
    """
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
    return bounded([[_cell(*cell) for cell in row] for row in rows if row])


def _cell(name: str, attributes: str, pieces: list[str]) -> Cell:
    def span(kind: str) -> int:
        found = re.search(rf"{kind}span=[\"']?(\d{{1,3}})", attributes, re.IGNORECASE)
        return max(1, int(found[1])) if found else 1

    return Cell(unescaped("".join(pieces)).strip(), span("row"), span("col"), name == "th")


def unescaped(text: str) -> str:
    """Decode entities that have their semicolon. `html.unescape` would also rewrite "R&not"."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _escaped(text: str) -> str:
    return _ESCAPED_STYLE.sub(r"<\1>", html.escape(text, quote=False))


def cell_html(text: str) -> str:
    """Return a text as `to_html` writes it inside a cell."""
    return _escaped(text).replace("\n", "<br>")


def to_html(table: Table, render: Callable[[str], str] = _escaped) -> str:
    """Write a table on one line, with all text escaped. A table without rows gives no text."""
    return f"<table>{rows_html(table, render)}</table>" if table else ""


def rows_html(table: Table, render: Callable[[str], str] = _escaped) -> str:
    """Write rows as HTML, without a table around them."""
    rows = ("".join(_cell_html(cell, render(cell.text)) for cell in row) for row in table)
    return "".join(f"<tr>{row}</tr>" for row in rows)


def _cell_html(cell: Cell, content: str) -> str:
    name = "th" if cell.is_header else "td"
    spans = {"rowspan": cell.rows, "colspan": cell.columns}
    attributes = "".join(f' {kind}="{count}"' for kind, count in spans.items() if count > 1)
    return f"<{name}{attributes}>{'<br>'.join(content.splitlines())}</{name}>"


def find_rows(markup: str) -> list[tuple[int, int]]:
    """Return where each row starts and ends in a table that `to_html` wrote."""
    return [row.span() for row in _ROW.finditer(markup)]


def find_cells(markup: str) -> Iterator[tuple[int, int, int]]:
    """Yield each cell's row, and where its text starts and ends in what `to_html` wrote."""
    row = 0
    for found in _CELL_OR_ROW_END.finditer(markup):
        if found[1] is None:
            row += 1
        else:
            yield row, *found.span(1)


def plain(text: str) -> str:
    """Return a text on one line, with spaces for the tags of a table and for line breaks."""
    return " ".join(re.sub(r"</?t[dhr]\b[^<>]*>|</?table>|<br ?/?>", " ", text).split())
