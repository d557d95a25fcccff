"""The passes that turn pages into one document, in their order."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Outline, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.spans import without_links
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.documents.assembly.captions import mark_captions, with_captions
from vllm_deepseek_ocr.documents.assembly.citation import Citation
from vllm_deepseek_ocr.documents.assembly.continuations import Vocabulary, split_references
from vllm_deepseek_ocr.documents.assembly.elements import (
    RUNNING,
    Element,
    Place,
    PrintedWords,
    elements_of,
)
from vllm_deepseek_ocr.documents.assembly.footnotes import join_footnotes, mark_footnotes
from vllm_deepseek_ocr.documents.assembly.headings import find_title, with_levels
from vllm_deepseek_ocr.documents.assembly.hyphens import with_hyphens
from vllm_deepseek_ocr.documents.assembly.long_tables import merge_tables
from vllm_deepseek_ocr.documents.assembly.note_marks import Footnotes
from vllm_deepseek_ocr.documents.assembly.paragraphs import join_paragraphs
from vllm_deepseek_ocr.documents.assembly.running_headers import mark_running
from vllm_deepseek_ocr.documents.assembly.survey import survey_of

_KEPT_PAGES = 256  # Several passes ask for a page's words, and drawing it is slow.


@dataclass(frozen=True)
class WholeDocument:
    title: str | None  # The text of its only heading of level 1, if it has one.
    elements: list[Element]
    running: list[Element]  # The headers, footers and page numbers that its text does without.
    sizes: dict[int, Size]  # Of its pages, by number.
    citation: Citation
    labels: dict[int, str]  # The printed labels of its pages, by number.


def assemble(
    pages: Iterable[tuple[PageResult, PageLayout]],
    outline: Outline,
    printed: PrintedWords = lambda number: Words(),
) -> WholeDocument:
    by_page, sizes, failed = {}, {}, set()
    for page, layout in pages:
        by_page[page.number] = list(elements_of(page, layout))
        sizes[page.number] = page.width, page.height
        if page.status == "failed":
            failed.add(page.number)
    printed = lru_cache(_KEPT_PAGES)(printed)
    by_page = mark_running(by_page, outline.title)
    survey = survey_of(by_page, outline)
    running = [one for own in by_page.values() for one in own if one.is_left_out]
    by_page = {n: mark_footnotes(mark_captions(own), printed) for n, own in by_page.items()}
    vocabulary = Vocabulary(one.words for own in by_page.values() for one in own)
    by_page = join_footnotes(with_hyphens(by_page, vocabulary, printed), vocabulary)
    notes = Footnotes(printed)
    by_page = {number: notes.with_marks(own) for number, own in by_page.items()}
    elements = []
    for stretch in _stretches(by_page, failed):
        body = [part for one in stretch if not one.is_left_out for part in split_references(one)]
        elements += join_paragraphs(merge_tables(body, vocabulary), vocabulary)
    elements = [replace(one, type="text") if one.type in RUNNING else one for one in elements]
    elements = _with_title(with_captions(notes.hung(elements)), outline, sizes)
    title = next((one.words for one in elements if one.level == 1 and one.type == "heading"), None)
    labels = {number: page.label for number, page in survey.pages.items() if page.label}
    return WholeDocument(title, elements, running, sizes, survey.citation, labels)


def _with_title(
    elements: Sequence[Element], outline: Outline, sizes: Mapping[int, Size]
) -> list[Element]:
    """Give the headings their levels, under the PDF's own title if no page prints one."""
    index = find_title(elements, stated := without_links(outline.title))
    if index is None and stated and sizes:
        place = Place(number := min(sizes), sizes[number])
        elements, index = [Element("heading", text=stated, places=(place,)), *elements], 0
    return with_levels(elements, outline.bookmarks, index)


def _stretches(pages: Mapping[int, list[Element]], failed: set[int]) -> Iterator[list[Element]]:
    """Split the elements at each failed or missing page, so that nothing is joined across it."""
    stretch: list[Element] = []
    for number, elements in pages.items():
        if number in failed or number - 1 not in pages:
            yield stretch
            stretch = []
        stretch += elements
    yield stretch


@dataclass(frozen=True)
class Assembled:
    """A document that stays pickled between workers, and the fields that the main process needs."""

    title: str | None
    figures: tuple[str, ...]
    pickled: bytes

    def opened(self) -> WholeDocument:
        document: WholeDocument = pickle.loads(self.pickled)
        return document


def unpickled(path: Path) -> Iterator[Any]:
    """Yield the values that were pickled into a file, one after the other."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def assemble_pages(pages: Path, outline: Outline, printed: PrintedWords) -> Assembled:
    """Assemble a file of pickled pairs, each of a page and its layout."""
    document = assemble(unpickled(pages), outline, printed)
    figures = tuple(name for element in document.elements for name in element.images)
    return Assembled(document.title, figures, pickle.dumps(document))
