"""Finding which rows of an HTML table are printed on which page, by following their letters."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from benchmarks.assembly.printed import Page, letters_of
from vllm_deepseek_ocr.core.text.tables import Cell, column_count, placed

_LEAD = 150  # The most letters above a table's rest, as in "Table 3, continued".
_FEWEST_LETTERS = 12  # A table with fewer could be found anywhere.
_MOST_HEADER_ROWS = 3
# A row may differ this much from its print, since references are worded differently there.
_ALIKE, _LEAST_INEXACT = 80, 20


@dataclass
class Part:
    """What one page has of a table."""

    page: Page
    start: int  # In the page's letters.
    end: int
    rows: list = field(default_factory=list)  # Each is the row's index, and its cells' texts here.
    inexact: int = 0  # The rows that are only much like their print.

    @property
    def words(self):
        starts = self.page.starts
        return self.page.body[bisect_right(starts, self.start) - 1 : bisect_left(starts, self.end)]


def locate(tables, pages):
    """Yield each table that is found whole, with its parts."""
    taken = {page.number: [] for page in pages}

    def is_free(part):
        return not any(a < part.end and part.start < b for a, b in taken[part.page.number])

    def letters(rows):
        return letters_of("".join(cell.text for row in rows for cell in row))

    # One table may begin as a longer one does.
    for table in sorted(tables, key=lambda one: -len(letters(one))):
        if len(letters(table)) < _FEWEST_LETTERS:
            continue
        first = re.compile(next(filter(None, (letters([row]) for row in table)))[:40])
        starts = ((page, found.start()) for page in pages for found in first.finditer(page.letters))
        tries = (_follow(table, pages, *start) for start in starts if start[1] in start[0].starts)
        whole = (one for one in tries if one and all(map(is_free, one)))
        if parts := min(whole, key=_doubt, default=None):
            for part in parts:
                taken[part.page.number].append((part.start, part.end))
            yield table, parts


def _doubt(parts):
    """A table with the same header, or nearly the same rows, can be taken for this one."""
    return sum(part.inexact for part in parts), len(parts)


def _follow(table, pages, page, start):
    parts = [Part(page, start, start)]
    for index, row in enumerate(table):
        part, texts = parts[-1], [cell.text for cell in row]
        if _take_row(part, index, texts):
            continue
        if later := _over_the_break(table, pages, part, index, texts):
            parts += later
        elif not _take_alike(part, index, texts):
            if not (later := _over_the_break(table, pages, part, index, texts, _take_alike)):
                return None
            parts += later
    return parts if 2 * sum(part.inexact for part in parts) < len(table) else None


def _take_row(part, index, texts):
    if is_here := part.page.letters.startswith(letters := letters_of("".join(texts)), part.end):
        part.rows.append((index, texts))
        part.end += len(letters)
    return is_here


def _take_alike(part, index, texts):
    letters, starts = letters_of("".join(texts)), part.page.starts
    ends = starts[
        bisect_right(starts, part.end) : bisect_right(starts, part.end + 2 * len(letters))
    ]
    scores = [(fuzz.ratio(letters, part.page.letters[part.end : end]), end) for end in ends]
    score, end = max(scores, default=(0, 0))
    if is_here := score >= _ALIKE and len(letters) >= _LEAST_INEXACT:
        part.rows.append((index, texts))
        part.end, part.inexact = end, part.inexact + 1
    return is_here


def _over_the_break(table, pages, part, index, texts, take=_take_row):
    """Return the next pages' parts, up to the end of a row that is not whole on this page."""
    heads, rests, end = _heads(part, texts)
    is_lone_header = index == 1 and len(part.page.letters) - end > _LEAD
    if part.page.number == len(pages) or not index or is_lone_header:
        return []
    for is_cut in (True, False) if end > part.end else (False,):
        for after in _resumptions(table[:index], pages[part.page.number]):
            own, later = rests if is_cut else texts, []
            if not take(after, index, own):
                fills_page = is_cut and _heads(after, own)[2] == len(after.page.letters)
                if not (fills_page and (later := _over_the_break(table, pages, after, index, own))):
                    continue
            if is_cut:
                part.rows.append((index, heads))
                part.end = end
            return [after, *later]
    return []


def _heads(part, texts):
    """Split each cell into what is printed next on this page, and its rest."""
    heads, rests, end, page = [], [], part.end, part.page
    for text in texts:
        letters = letters_of(text)
        count = Prefix.similarity(letters, page.letters[end:])
        if count < len(letters):
            count = max(0, page.starts[bisect_right(page.starts, end + count) - 1] - end)
        head, rest = _cut(text, count) if count < len(letters) else (text, "")
        heads, rests, end = [*heads, head], [*rests, rest], end + count
    return heads, rests, end


def _cut(text, count):
    """Cut a text after so many letters, and the punctuation that clings to them."""
    at = bisect_left(range(len(text)), count, key=lambda end: len(letters_of(text[:end])))
    at += len(re.match(r"[^\w\s]*", text[at:])[0]) if count else 0
    is_in_word = at and re.fullmatch("[a-zA-Z\xc0-\u052f]{2}", text[at - 1 : at + 1])
    return text[:at].strip() + "-" * bool(is_in_word), text[at:].strip()


def _resumptions(above, page):
    """Yield the parts with which a table may go on: under its header again, or without it."""
    for count in range(min(len(above), _MOST_HEADER_ROWS), 0, -1):
        rows = [(index, [cell.text for cell in row]) for index, row in enumerate(above[:count])]
        header = letters_of("".join(text for _, texts in rows for text in texts))
        if header and (start := page.letters.rfind(header, 0, _LEAD + len(header))) >= 0:
            yield Part(page, start, start + len(header), rows)
    yield Part(page, 0, 0)


def cells_of(table, part):
    """Return a part's rows. What a span from an earlier page covers is an empty cell."""
    texts, rows = dict(part.rows), {index: [] for index, _ in part.rows}
    own = {index: iter(row) for index, row in texts.items()}
    for top, _, cell in sorted(placed(table), key=lambda one: one.column):
        if here := [index for index in range(top, top + cell.rows) if index in rows]:
            text = next(own[top]) if top in own else ""
            rows[here[0]].append(Cell(text, len(here), cell.columns))
    return list(rows.values())


def without_empty_columns(rows):
    """Leave out the columns in which no text starts, since a model does not see them."""
    cells, kept = placed(rows), [[] for _ in rows]
    filled = {column for _, column, cell in cells if cell.text}
    if len(filled) == column_count(cells):
        return rows
    for row, column, cell in cells:
        if count := len(filled.intersection(range(column, column + cell.columns))):
            kept[row].append(replace(cell, columns=count))
    return kept
