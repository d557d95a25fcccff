"""`chunks.jsonl`: the document in pieces for search, each with where it comes from."""

from collections.abc import Iterator, Sequence
from typing import Any

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.cutting import pieces_of
from vllm_deepseek_ocr.documents.formats.joined import element_markdown, elements_markdown
from vllm_deepseek_ocr.documents.formats.runs import plain, runs_of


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
