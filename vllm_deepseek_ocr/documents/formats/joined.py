"""`joined.md`: the document as one text."""

import re
import textwrap
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from vllm_deepseek_ocr.core.text import spans
from vllm_deepseek_ocr.documents.assembly.elements import Element, Note
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.markdown import (
    block_markdown,
    is_html,
    join_blocks,
    linked_markdown,
    paragraphs,
)
from vllm_deepseek_ocr.documents.formats.runs import alt_text
from vllm_deepseek_ocr.documents.formats.writing import Format, from_document


def joined_markdown(document: WholeDocument) -> bytes:
    return f"{elements_markdown(for_markdown(document.elements))}\n".encode(errors="replace")


def for_markdown(elements: Iterable[Element]) -> Iterator[Element]:
    """Leave the notes of a table in HTML as paragraphs below it, since no mark works in there."""
    loose: set[str] = set()
    for element in elements:
        labels = spans.note_labels(element.text)
        if labels and is_html(element, block_markdown(element)):
            loose |= {note.label for note in element.notes}
            yield from with_loose_notes(element, labels)
        else:
            yield from with_loose_notes(element, loose) if labels else [element]


def with_loose_notes(element: Element, labels: Container[str]) -> Iterator[Element]:
    """Yield an element with these notes' marks as plain superscripts, and then those notes."""
    kept = tuple(note for note in element.notes if note.label not in labels)
    yield replace(element, text=spans.unlinked_notes(element.text, labels), notes=kept)
    yield from (note.as_paragraph() for note in element.notes if note.label in labels)


def elements_markdown(elements: Iterable[Element]) -> str:
    """Write elements as one text, with each section's footnotes at its end."""
    sections: list[list[Element]] = [[]]
    for element in elements:
        sections += [[]] * (element.type == "heading")
        sections[-1].append(element)
    return paragraphs(text for section in sections for text in _section(section))


def _section(elements: list[Element]) -> Iterator[str]:
    """Yield a section's texts. Warnings are block quotes, which a page's prose never is."""
    for is_warning, run in groupby(elements, key=lambda one: one.is_warning):
        written = [(element, element_markdown(element)) for element in run]
        yield from (text for _, text in written) if is_warning else [join_blocks(written)]
    yield from (_definition(note) for element in elements for note in element.notes)


def element_markdown(element: Element) -> str:
    if element.is_warning:
        return f"> **{escaped(element.text)}**"
    if element.type == "figure":
        alt = re.sub(r"[\\\[\]<>`*_$&~^]", _escaped_in_alt, alt_text(element))
        return paragraphs(f"![{alt}]({path})" for path in element.images)
    return linked_markdown(element, with_notes=True)


def _escaped_in_alt(mark: re.Match[str]) -> str:
    return f"&#{ord(mark[0])};" if mark[0] in "[]<>" else f"\\{mark[0]}"


def _definition(note: Note) -> str:
    return f"[^{note.label}]: " + textwrap.indent(element_markdown(note.element), "    ").lstrip()


JOINED = Format("joined", "joined.md", "Markdown, joined", from_document(joined_markdown))
