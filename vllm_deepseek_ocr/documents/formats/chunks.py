"""`chunks.jsonl`: the document in pieces for search, each with where it comes from."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, BinaryIO

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.core.text import spans, tables
from vllm_deepseek_ocr.documents.assembly.elements import Element, Place
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.joined import (
    element_markdown,
    elements_markdown,
    for_markdown,
    with_loose_notes,
)
from vllm_deepseek_ocr.documents.formats.markdown import paragraphs
from vllm_deepseek_ocr.documents.formats.runs import plain, runs_of
from vllm_deepseek_ocr.documents.formats.writing import Format, Order

USUAL_CHUNK = 2000  # The most characters of a chunk, unless --chunk-size says otherwise.
Fits = Callable[[Element], bool]
_CUTS = [  # Where to cut a text, from the best place to the worst.
    re.compile(r"\n"),
    re.compile(r"[.!?][\"')\u201d]?\0* (?![a-z\d])|[\u3002\uff01\uff1f]\0*"),
    re.compile(r"[,;:]\0* |[\uff0c\u3001]\0*"),
    re.compile(r"\s"),
]
_MARKER = re.compile(rf"\s*{spans.LIST_MARKER}\s")
_INSIDE = "\0"  # In a masked text, a character before which there must be no cut.
_MOST_MARKUP = 30  # With its tags, a text is at most so many times as long as its Markdown.
_LONGEST_NOTE = 0.7  # A note longer than this share of a chunk leaves no room for its mark's text.
_SHRINK = 0.8  # A piece that grew too long as Markdown is tried again at this share of its length.


def chunk_lines(document: WholeDocument, source: str, size: int) -> bytes:
    """Write a line for each chunk, which has at most `size` characters, all of one section."""
    return b"".join(
        encoded(_chunk(elements, headings, document, source)) + b"\n"
        for headings, section in _sections(list(for_markdown(document.elements)))
        for elements in _packed(section, size)
    )


def _sections(elements: Sequence[Element]) -> Iterator[tuple[list[str], list[Element]]]:
    """Yield each section's headings and elements. An empty one gets its heading as its text."""
    above: list[tuple[Element, str]] = []
    section: list[Element] = []
    for element in (*elements, Element("heading", level=0)):
        if element.type != "heading":
            section += [element] * bool(element_markdown(element))
            continue
        outer = [pair for pair in above if (pair[0].level or 0) < (element.level or 0)]
        if section or len(outer) < len(above):
            yield [text for _, text in above], section or [above[-1][0]]
        text = " ".join(plain(runs_of(spans.without_notes(element.text))).split())
        # A heading with a footnote is text as well, so that the note has its mark.
        above, section = [*outer, (element, text)], [element] * bool(element.notes)


def _packed(section: Sequence[Element], size: int) -> Iterator[list[Element]]:
    chunk: list[Element] = []
    length = 0
    for group in _groups(section, size):
        added = sum(map(_length, group))
        if chunk and length + added > size:
            yield chunk
            chunk, length = [], 0
        chunk += group
        length += added
    if chunk:
        yield chunk


def _length(piece: Element) -> int:
    """Allow for a blank line, and for a backslash on each line of a list that is broken up."""
    return len(elements_markdown([piece])) + 3 + piece.text.count("\n")


def _groups(section: Sequence[Element], size: int) -> Iterator[list[Element]]:
    """Cut a section into pieces, and group each caption with the nearest pieces of its owner."""
    group: list[Element] = []
    for index, element in enumerate(section):
        before, after = section[max(0, index - 1) : index], section[index + 1 : index + 2]
        captions = [one for one in before if one.captions_next]
        is_bound = bool(captions) or element.captions_next is False
        is_bound |= any(one.caption == element.caption != "" for one in before)
        captions += [one for one in after if one.captions_next is False]
        reserved = sum(_length(one) + 3 for one in captions if element.type == "table")
        for piece in _with_notes(element, size - reserved * (2 * reserved < size)):
            if group and not (is_bound and sum(map(_length, [*group, piece])) <= size):
                yield group
                group = []
            group, is_bound = [*group, piece], False
    if group:
        yield group


def _with_notes(element: Element, size: int) -> Iterator[Element]:
    """Cut an element into pieces, each with its own footnotes. A long note follows as text."""

    def fits(piece: Element) -> bool:
        may_fit = len(piece.text) < _MOST_MARKUP * size + spans.LONGEST_LINK  # Saves writing it.
        return may_fit and len(elements_markdown([_with_own_notes(piece)])) <= size

    if fits(element):
        yield element
        return
    long = {one.label for one in element.notes if _length(one.element) > _LONGEST_NOTE * size}
    body, *loose = with_loose_notes(replace(element, caption=""), long)
    pieces = [_with_own_notes(piece) for piece in _pieces(body, size, fits)]
    lost = {note.label for note in body.notes} - {n.label for one in pieces for n in one.notes}
    yield from pieces
    for note in (*loose, *list(with_loose_notes(body, lost))[1:]):
        yield from _pieces(note, size, fits)


def _with_own_notes(piece: Element) -> Element:
    if not piece.notes:
        return piece
    labels = spans.note_labels(piece.text)
    return replace(piece, notes=tuple(note for note in piece.notes if note.label in labels))


def _chunk(
    elements: Sequence[Element], headings: list[str], document: WholeDocument, source: str
) -> dict[str, Any]:
    notes = [note.element for element in elements for note in element.notes]
    places = [place for element in (*elements, *notes) for place in element.places]
    boxes = {(place.page, box): None for place in places for box in place.boxes or [place.box]}
    pages = sorted({place.page for place in places})
    return {
        "text": elements_markdown(elements).encode(errors="replace").decode(),
        "headings": headings,
        "pages": pages,
        "page_labels": [document.labels.get(page) for page in pages],
        "boxes": [{"page": page, "box": box} for page, box in boxes],
        "source": source,
        **asdict(document.citation),
        "format_version": FORMAT_VERSION,
    }


def _pieces(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    """Cut an element into pieces that fit in about `size` characters, each with its own places."""
    if fits(element):
        yield element
    elif element.type == "table":
        yield from _table_pieces(element, size, fits)
    elif element.type == "figure":
        yield from (replace(element, images=(path,)) for path in element.images)
    else:
        yield from _text_pieces(element, size, fits)


def _text_pieces(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    text, masked, start = element.text, _masked(element.text), 0
    while start < len(text):
        room = size
        while True:
            end = _best_cut(masked, start, room)
            places = _between(element.places, start, end)
            piece = replace(element, text=text[start:end], places=places)
            if room == 1 or fits(piece):
                break
            if end - start > room:  # A link or a formula that is too long by itself.
                piece = replace(piece, text=spans.without_links(piece.text))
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


def _masked(text: str) -> str:
    """Turn each formula and link into one long letter, so that no cut falls inside it."""
    letters = list(text)
    for start, end in [one[:2] for one in spans.find_formulas(text)] + spans.find_links(text):
        is_mark = start and spans.note_labels(text[start:end])  # It stays with its word.
        letters[start:end] = ("" if is_mark else "x").ljust(end - start, _INSIDE)
    return "".join(letters)


def _best_cut(masked: str, start: int, room: int) -> int:
    """Return where a piece should end. Only a formula or a link at its start exceeds `room`."""
    if (limit := start + room) >= len(masked):
        return len(masked)
    if masked[limit] == _INSIDE:
        before = start + len(masked[start:limit].rstrip(_INSIDE)) - 1
        if before <= start:
            return len(masked) - len(masked[limit:].lstrip(_INSIDE))
        limit = before
    for pattern in _CUTS:
        for found in reversed([*pattern.finditer(masked, start + room // 3, limit)]):
            # A dash or a number from the middle of a line would look like an item at a start.
            if found[0] == "\n" or not _MARKER.match(masked, found.end()):
                return found.end()
    return limit


def _table_pieces(element: Element, size: int, fits: Fits) -> Iterator[Element]:
    """Cut a table between rows. Each piece repeats the header, unless that would fill half."""
    rows = tables.from_html(element.text)
    ends = _row_ends(rows)

    def piece(head: int, start: int, end: int) -> Element:
        own = [*rows[: min(head, start)], *rows[start:end]]
        places = _between(element.places, start, end)
        return replace(element, text=tables.to_html(own), places=places)

    head = ends[bisect_left(ends, tables.header_rows(rows))]
    if head == len(rows) or not fits(replace(element, text=tables.to_html(rows[:head] * 2))):
        head = 0
    start = 0
    while start < len(rows):
        first = bisect_right(ends, max(start, head))
        options = ends[first : first + size // 4]  # A row takes at least four characters.
        count = bisect_left(options, True, key=lambda end: not fits(piece(head, start, end)))
        end = options[max(0, count - 1)]
        if count:
            yield piece(head, start, end)
        else:  # One row is too long for a chunk, so its cells are cut as text.
            lines = (cell.text for row in rows[start:end] for cell in row)
            places = _between(element.places, start, end)
            places = tuple(replace(place, start=0, starts_in_row=True) for place in places)
            own = replace(element, type="text", text=paragraphs(lines), places=places)
            yield from _text_pieces(own, size, fits)
        start = end


def _row_ends(rows: tables.Table) -> list[int]:
    """Return the rows before which a table can be cut without cutting a cell that spans rows."""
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


async def _write(order: Order, file: BinaryIO) -> None:
    await order.write(file, chunk_lines, order.info.source, int(order.options))


CHUNKS = Format("chunks", "chunks.jsonl", "Chunks", _write)
