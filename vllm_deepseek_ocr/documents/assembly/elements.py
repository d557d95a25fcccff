"""The parts of a whole document. Each is one block of a page, or several that belong together."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.schema import Block, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.letters import ems
from vllm_deepseek_ocr.documents.assembly.links import with_links, without_links

RUNNING = ("page_header", "page_footer")
_BULLET = re.compile(r"^[\u2022\u2023\u25aa\u25cf\u25e6] *(?=\S)", re.MULTILINE)
_LEADING = 1.2


@dataclass(frozen=True)
class Place:
    """Where a part of an element is printed."""

    page: int
    size: Size  # The page's.
    boxes: tuple[Box, ...] = ()
    lines: tuple[Box, ...] = ()  # If they have been measured.
    start: int = 0  # Of this part: a character of the element's text, or a row of its table.
    starts_in_row: bool = False  # The place before has the beginning of that row.

    @property
    def box(self) -> Box:
        return Box.around(self.boxes or [Box.whole(self.size)])

    @property
    def top(self) -> float:
        """As a share of the page's height, like `bottom`."""
        return self.box.top / max(1, self.size[1])

    @property
    def bottom(self) -> float:
        return self.box.bottom / max(1, self.size[1])


@dataclass(frozen=True)
class Element(Block):
    """Its text has the marks of `links.py`."""

    places: tuple[Place, ...] = ()
    is_warning: bool = False  # Ours, of a page that was not read whole.

    @property
    def page(self) -> int:
        return self.places[0].page

    @cached_property
    def words(self) -> str:
        """Its text on one line, to judge it by."""
        return " ".join(without_links(self.text).split())


def elements_of(page: PageResult, layout: PageLayout) -> Iterator[Element]:
    size = page.width, page.height
    if not page.is_whole:
        text = f"Page {page.number}: {page.status}. {' '.join((page.reason or '').split())}"
        yield Element("footnote", text=text, places=(Place(page.number, size),), is_warning=True)
    for block in with_links(page):
        if block.type == "text":
            block = replace(block, text=_BULLET.sub("- ", block.text))
        if block.text.strip() or block.type == "figure":
            place = Place(page.number, size, block.boxes, layout.lines.get(block.id or "", ()))
            yield Element(
                **{f.name: getattr(block, f.name) for f in fields(Block)}, places=(place,)
            )


def is_at_break(before: Place, after: Place) -> bool:
    """Whether a page or a column ends between them."""
    if before.page != after.page:
        return True
    if not (before.boxes and after.boxes):
        return False
    one, other = before.boxes[-1], after.boxes[0]
    shared = min(one[2], other[2]) - max(one[0], other[0])
    return other[1] < one[3] and shared < 0.2 * min(one[2] - one[0], other[2] - other[0])


def print_size(element: Element) -> float:
    """Its font's size, as a share of the page's longer side. 0 without a box.

    The width of its lines tells that best, since their height depends on the letters in them.
    """
    place, length = element.places[0], max(1, ems(element.words))
    if not place.boxes:
        return 0
    if place.lines:
        height = max(bottom - top for _, top, _, bottom in place.lines)
        size = sum(right - left for left, _, right, _ in place.lines) / length
        size = min(max(size, 0.85 * height), 1.6 * height)
    else:
        left, top, right, bottom = place.boxes[0]
        lines = max(1, round(math.sqrt(length * (bottom - top) / (right - left) / _LEADING)))
        size = (bottom - top) / lines / _LEADING
    return size / max(place.size)
