"""The passes that turn pages into one document, in their order."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Outline, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.spans import without_links
from vllm_deepseek_ocr.documents.assembly.continuations import Vocabulary, split_references
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, Place, elements_of
from vllm_deepseek_ocr.documents.assembly.headings import find_title, stated_title, with_levels
from vllm_deepseek_ocr.documents.assembly.long_tables import merge_tables
from vllm_deepseek_ocr.documents.assembly.paragraphs import join_paragraphs, mark_asides
from vllm_deepseek_ocr.documents.assembly.running_headers import mark_running


@dataclass(frozen=True)
class WholeDocument:
    title: str | None  # The text of its only heading of level 1, if it has one.
    elements: list[Element]
    running: list[Element]  # Headers, footers and page numbers.
    sizes: dict[int, Size]  # Of its pages, by number.


def assemble(pages: Iterable[tuple[PageResult, PageLayout]], outline: Outline) -> WholeDocument:
    by_page, sizes, failed = {}, {}, set()
    for page, layout in pages:
        by_page[page.number] = list(elements_of(page, layout))
        sizes[page.number] = page.width, page.height
        if page.status == "failed":
            failed.add(page.number)
    by_page = {number: mark_asides(own) for number, own in mark_running(by_page).items()}
    vocabulary = Vocabulary(one.words for own in by_page.values() for one in own)
    elements = []
    for stretch in _stretches(by_page, failed):
        body = [
            part for one in stretch if one.type not in RUNNING for part in split_references(one)
        ]
        elements += join_paragraphs(merge_tables(body, vocabulary), vocabulary)
    running = [one for own in by_page.values() for one in own if one.type in RUNNING]

    stated = stated_title(without_links(outline.title))
    index = find_title(elements, stated)
    if index is None and stated and sizes:
        place = Place(number := min(sizes), sizes[number])
        elements, index = [Element("heading", text=stated, places=(place,)), *elements], 0
    title = None if index is None else elements[index].words
    return WholeDocument(title, with_levels(elements, outline.bookmarks, index), running, sizes)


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


def assemble_pages(pages: Path, outline: Outline) -> Assembled:
    """Assemble a file of pickled pairs, each of a page and its layout."""
    document = assemble(unpickled(pages), outline)
    figures = tuple(name for element in document.elements for name in element.images)
    return Assembled(document.title, figures, pickle.dumps(document))
