"""`chunks.jsonl`: the document in pieces for search, each with where it comes from."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.elements import Element, Place
from vllm_deepseek_ocr.documents.assembly.links import LINK, without_links
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.joined import element_markdown, elements_markdown
from vllm_deepseek_ocr.documents.formats.runs import plain, runs_of
from vllm_deepseek_ocr.documents.formats.writing import Format, Order

USUAL_CHUNK = 2000  # The most characters of a chunk, unless --chunk-size says otherwise.
Fits = Callable[[Element], bool]
# From the best place to cut to the worst.
_CUTS = [
    re.compile(pattern)
    for pattern in (
        r"\n",
        r"[.!?][\"')\u201d]? (?![a-z\d])|[\u3002\uff01\uff1f]",
        r"[,;:] |[\uff0c\u3001]",
        r"\s",
    )
]
_KEPT_WHOLE = re.compile(rf"{LINK.pattern}|\\\((?:[^\\]|\\[^()])*+\\\)|\$[^$\n]*?[\\^_][^$\n]*+\$")
_MARKER = re.compile(r"\s*(?:[-+*]|\d{1,9}[.)])\s")
_SHRINK = 0.8


def pieces_of(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    """`size` is about the most characters that fit."""
    if fits(element):
        yield element
    elif element.type == "table":
        yield from _table_pieces(element, size, fits)
    elif element.type == "figure":
        yield from (replace(element, images=(path,)) for path in element.images)
    else:
        yield from _text_pieces(element, size, fits)


def _text_pieces(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    text, start = element.text, 0
    while start < len(text):
        room = size
        while True:
            end = start + _best_cut(text[start : start + room + 8200], room)
            piece = replace(
                element, text=text[start:end], places=_between(element.places, start, end)
            )
            if room == 1 or fits(piece):
                break
            if end - start > room:  # A link or a formula that is too long by itself.
                piece = replace(piece, text=without_links(piece.text))
                yield from _halves(piece, fits)
                piece = replace(piece, text="")
                break
            room = max(1, int(_SHRINK * (end - start)))
        if piece.text.strip():
            yield piece
        start = end


def _halves(element: Element, fits: Fits) -> Iterator[Element]:
    if len(element.text) < 2 or fits(element):
        yield element
        return
    middle = len(element.text) // 2
    for half in (element.text[:middle], element.text[middle:]):
        yield from _halves(replace(element, text=half), fits)


def _best_cut(text: str, room: int) -> int:
    """Beyond `room` only if the text starts with something that is kept whole."""
    if len(text) <= room:
        return len(text)
    for found in _KEPT_WHOLE.finditer(text):
        if found.start() < room < found.end():
            return found.start() or found.end()
        if found.start() >= room:
            break
    masked = _KEPT_WHOLE.sub(lambda found: "x" * len(found[0]), text[:room])
    for pattern in _CUTS:
        ends = [found.end() for found in pattern.finditer(masked, room // 3)]
        # In the middle of a line, a dash or a number starts no item.
        if ends := [end for end in ends if text[end - 1] == "\n" or not _MARKER.match(text, end)]:
            return ends[-1]
    return room


def _table_pieces(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    """Each has the table's header, unless that takes up half of it."""
    rows = tables.from_html(element.text)
    ends = _row_ends(rows)

    def piece(head: int, start: int, end: int) -> Element:
        own = [*rows[: min(head, start)], *rows[start:end]]
        return replace(
            element, text=tables.to_html(own), places=_between(element.places, start, end)
        )

    head = ends[bisect_left(ends, tables.header_rows(rows))]
    if head == len(rows) or not fits(replace(element, text=tables.to_html(rows[:head] * 2))):
        head = 0
    start = 0
    while start < len(rows):
        first = bisect_right(ends, max(start, head))
        options = ends[first : first + size // 4]
        count = bisect_left(options, True, key=lambda end: not fits(piece(head, start, end)))
        end = options[max(0, count - 1)]
        if count:
            yield piece(head, start, end)
        else:  # One row is too long for a chunk, and goes as text.
            lines = (cell.text for row in rows[start:end] for cell in row)
            own = replace(piece(0, start, end), type="text", text="\n\n".join(filter(None, lines)))
            yield from _text_pieces(replace(own, places=_at_start(own.places)), size, fits)
        start = end


def _row_ends(rows: tables.Table) -> list[int]:
    """Where a table can be cut without cutting a cell that spans rows."""
    ends, reach = [], 0
    for index, row in enumerate(rows):
        reach = min(max(reach, *(index + cell.rows for cell in row)), len(rows))
        ends += [reach] * (reach == index + 1)
    return ends


def _between(places: Sequence[Place], start: int, end: int) -> tuple[Place, ...]:
    first = max(0, bisect_right(places, start, key=lambda place: place.start) - 1)
    while first and places[first].start == start and places[first].starts_in_row:
        first -= 1
    return tuple(places[first : bisect_left(places, end, key=lambda place: place.start)])


def _at_start(places: Sequence[Place]) -> tuple[Place, ...]:
    return tuple(replace(place, start=0, starts_in_row=True) for place in places)


def chunk_lines(document: WholeDocument, source: str, size: int) -> bytes:
    """No chunk's text has more than `size` characters, and none runs over a heading."""
    return b"".join(
        encoded(_chunk(elements, headings, source)) + b"\n"
        for headings, section in _sections(document.elements)
        for elements in _packed(section, size)
    )


def _sections(elements: Sequence[Element]) -> Iterator[tuple[list[str], list[Element]]]:
    """A heading with nothing under it is its section's text, or it would be in no chunk."""
    above: list[tuple[Element, str]] = []
    section: list[Element] = []
    for element in (*elements, Element("heading", level=0)):
        if element.type != "heading":
            section += [element] * bool(element_markdown(element))
            continue
        outer = [pair for pair in above if (pair[0].level or 0) < (element.level or 0)]
        if section or len(outer) < len(above):
            yield [text for _, text in above], section or [above[-1][0]]
        above, section = [*outer, (element, " ".join(plain(runs_of(element.text)).split()))], []


def _packed(section: Sequence[Element], size: int) -> Iterator[list[Element]]:
    def fits(element: Element) -> bool:
        return len(element.text) < 30 * size + 9000 and len(elements_markdown([element])) <= size

    chunk: list[Element] = []
    length = 0
    for piece in (one for element in section for one in pieces_of(element, size, fits)):
        # With a blank line, and a backslash if a list is broken up.
        own = len(elements_markdown([piece])) + 3
        if chunk and length + own > size:
            yield chunk
            chunk, length = [], 0
        chunk.append(piece)
        length += own + piece.text.count("\n")
    if chunk:
        yield chunk


def _chunk(elements: Sequence[Element], headings: list[str], source: str) -> dict[str, Any]:
    places = [place for element in elements for place in element.places]
    boxes = {(place.page, box): None for place in places for box in place.boxes or [place.box]}
    return {
        "text": elements_markdown(elements).encode(errors="replace").decode(),
        "headings": headings,
        "pages": sorted({place.page for place in places}),
        "boxes": [{"page": page, "box": box} for page, box in boxes],
        "source": source,
        "format_version": FORMAT_VERSION,
    }


async def _write(order: Order, file: BinaryIO) -> None:
    await order.write(file, chunk_lines, order.info.source, int(order.options))


CHUNKS = Format("chunks", "chunks.jsonl", "Chunks", _write)
