"""The parts of a whole document. Each is one block of a page, or several that belong together."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.schema import Block, BlockType, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.letters import ems
from vllm_deepseek_ocr.core.text.spans import (
    as_note,
    disarm_links,
    letters_and_digits,
    without_links,
    without_notes,
)
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.documents.assembly.links import with_links

PrintedWords = Callable[[int], Words]  # Returns the words of a page of a PDF's own text.

RUNNING: tuple[BlockType, ...] = ("page_header", "page_footer")
SAME_TEXT = 94  # A `similarity` that allows for one misread letter in 17.
_BULLET = re.compile(r"^[\u2022\u2023\u25aa\u25cf\u25e6] *(?=\S)", re.MULTILINE)
_COLUMN_OVERLAP = 0.2  # Boxes are loose, so two columns may share this much of the narrower one.
_LEADING = 1.2  # The usual distance between lines, in font sizes.
# Limits of a font's size, in heights of its ink. Ink is highest with ascenders and descenders.
_LEAST_SIZE, _MOST_SIZE = 0.85, 1.6


@dataclass(frozen=True)
class Place:
    """Where a part of an element is printed."""

    page: int
    size: Size  # The page's size.
    boxes: tuple[Box, ...] = ()
    lines: tuple[Box, ...] = ()  # If they have been measured.
    start: int = 0  # Where this part starts: an offset in the element's text, or a table's row.
    starts_in_row: bool = False  # Whether that row begins in the previous place.
    columns: tuple[
        Box, ...
    ] = ()  # Of a table that has been measured: each column and its last line.

    @property
    def box(self) -> Box:
        return Box.around(self.boxes or [Box.whole(self.size)])

    @property
    def top(self) -> float:
        """The top edge as a share of the page's height. So is `bottom`."""
        return self.box.top / max(1, self.size[1])

    @property
    def bottom(self) -> float:
        return self.box.bottom / max(1, self.size[1])


@dataclass(frozen=True)
class Note:
    """A footnote that hangs on a mark."""

    label: str  # Unique in its document.
    mark: str  # As it is printed.
    element: "Element"  # Its text, without the mark.

    def as_paragraph(self) -> "Element":
        """Return it as it is printed, for where it cannot hang on its mark."""
        mark = without_links(as_note(self.mark, self.label))
        return replace(self.element, text=f"{mark} {self.element.text}")


@dataclass(frozen=True)
class Element(Block):
    """A block of the whole document. Its text holds links, as `spans.as_link` marks them."""

    places: tuple[Place, ...] = ()
    is_warning: bool = False  # Whether it is our own note that a page was not read whole.
    is_aside: bool = False  # Whether it is a line from the margin that stays in the text.
    page_label: str = ""  # The number or label that it gives its page.
    notes: tuple[Note, ...] = ()  # Those whose first mark is in its text.
    note_label: str | None = None  # Of a footnote whose mark has been found.
    caption: str = ""  # Of a figure or a table, in plain words.
    captions_next: bool | None = None  # Whether a caption's owner follows it, if it has one.

    @property
    def page(self) -> int:
        return self.places[0].page

    @property
    def is_left_out(self) -> bool:
        """Whether it is running text that the document's own text does without."""
        return self.type in RUNNING and not self.is_aside

    @property
    def is_note(self) -> bool:
        """Whether it is a printed footnote, and no warning or link of ours."""
        return self.type == "footnote" and not self.is_warning and self.label != "link"

    @cached_property
    def words(self) -> str:
        """The text on one line, without the marks of links and footnotes."""
        return " ".join(without_links(without_notes(self.text)).split())


def elements_of(page: PageResult, layout: PageLayout) -> Iterator[Element]:
    size = page.width, page.height
    if not page.is_whole:
        text = f"Page {page.number}: {page.status}. {' '.join((page.reason or '').split())}"
        yield Element("footnote", text=text, places=(Place(page.number, size),), is_warning=True)
    for block in with_margins(page, with_links(page)):
        if block.type == "text":
            block = replace(block, text=_BULLET.sub("- ", block.text))
        if block.text.strip() or block.type == "figure":
            lines, columns = (one.get(block.id or "", ()) for one in (layout.lines, layout.columns))
            place = Place(page.number, size, block.boxes, lines, columns=columns)
            own = {field.name: getattr(block, field.name) for field in fields(Block)}
            yield Element(**own, places=(place,))


def with_margins(page: PageResult, blocks: Sequence[Block]) -> list[Block]:
    """Put the headers and footers that only the PDF's text has around a page's blocks."""
    margins = [replace(block, text=disarm_links(block.text)) for block in page.margins]
    headers, footers = ([block for block in margins if block.type == kind] for kind in RUNNING)
    return [*headers, *blocks, *footers]


def is_at_break(before: Place, after: Place) -> bool:
    """Whether a page or a column ends between them."""
    if before.page != after.page:
        return True
    if not (before.boxes and after.boxes):
        return False
    one, other = before.boxes[-1], after.boxes[0]
    is_beside = one.intersection(other).width < _COLUMN_OVERLAP * min(one.width, other.width)
    return other.top < one.bottom and is_beside


def print_size(element: Element) -> float:
    """Estimate the font's size, as a share of the page's longer side. It is 0 without a box.

    The lines' width tells the size best, since their height depends on the letters in them.
    """
    place = element.places[0]
    if not (place.boxes and place.lines):
        return size_in_box(element)
    height = max(line.height for line in place.lines)
    size = sum(line.width for line in place.lines) / max(1, ems(element.words))
    return min(max(size, _LEAST_SIZE * height), _MOST_SIZE * height) / max(place.size)


def size_in_box(element: Element) -> float:
    """Like `print_size`, but more roughly, from the element's box alone."""
    place, length = element.places[0], max(1, ems(element.words))
    if not place.boxes:
        return 0
    box = place.boxes[0]
    return box.height / lines_to_fill(box, length) / _LEADING / max(place.size)


def lines_to_fill(box: Box, length: float) -> int:
    """Estimate in how many lines a text of `length` ems fills a box."""
    return max(1, round(math.sqrt(length * box.height / box.width / _LEADING)))


def similarity(one: str, other: str) -> float:
    """Score two texts' letters from 0 to 100. Texts with different digits, or empty, score 0."""
    one, other = letters_and_digits(one), letters_and_digits(other)
    has_same_digits = re.findall(r"\d", one) == re.findall(r"\d", other)
    return fuzz.ratio(one, other) if one and has_same_digits else 0
