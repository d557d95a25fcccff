"""The short lines at the top and the foot of each page, which may be its header and its footer."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.schema import BlockType
from vllm_deepseek_ocr.core.text.roles import LETTERHEAD, MARGIN, OUTER_MARGIN, PAGE_NUMBER
from vllm_deepseek_ocr.core.text.spans import without_formatting
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, SAME_TEXT, Element
from vllm_deepseek_ocr.documents.assembly.numbering import roman_value, without_number

NEARBY = 4  # Pages compared on each side. Left and right ones may differ, and so do chapters.
_SAME_PLACE = 0.025  # How far a header may shift between scanned pages, as a share of the height.
SAME_LINE = 0.005  # Blocks whose depths differ by less stand side by side.
_MOST_BLOCKS, MOST_LETTERS = 6, 200  # The limits of a header, which is a few short lines.
_OPENING_LINES = 12  # The title and the authors are among so many of a document's first blocks.
_AND_OTHERS = re.compile(r"(?:\w\.[ -]?)*(.+?),? et al\.?")  # As a header shortens a byline.
_PHRASE_BREAK = re.compile(r"[,;:|•·]| and ")

Pages = Mapping[int, Sequence[Element]]


@dataclass(eq=False)
class Line:
    """A short text near the top or bottom edge of its page."""

    index: int
    element: Element
    kind: BlockType  # What it is if it is running.
    depth: float | None  # From the edge, as a share of the page's height. None without a box.
    text: str
    pattern: str  # Its text with a zero for each number.
    numbers: list[int]
    label: str = ""  # The page's number in it, once that is known.
    message: str = ""  # What it says besides.
    is_repeated: bool = False  # Whether a page nearby says the same here.

    @property
    def page(self) -> int:
        return self.element.page

    @property
    def is_labelled(self) -> bool:
        return self.element.type in RUNNING

    @property
    def is_outermost(self) -> bool:
        return self.depth is not None and self.depth < OUTER_MARGIN

    @property
    def may_be_title(self) -> bool:
        """Whether it may head what follows it, as a slide's title does."""
        return self.element.type == "heading" and not self.is_outermost

    def is_within(self, margin: float) -> bool:
        return self.depth is None or self.depth < margin

    def is_level_with(self, other: "Line") -> bool:
        is_near = abs((self.depth or 0) - (other.depth or 0)) <= _SAME_PLACE
        return is_near and self.kind == other.kind


class Edges:
    """The lines at the edges of all pages, each beside those of the pages nearby."""

    def __init__(self, pages: Pages, title: str) -> None:
        self.pages = pages
        self.lines = {n: [one for k in RUNNING for one in _lines(pages[n], k)] for n in pages}
        at_edge = {(n, one.index): one for n, own in self.lines.items() for one in own}
        self._headings: dict[str, list[tuple[int, Line | None]]] = defaultdict(list)
        for number, elements in pages.items():
            for index, one in enumerate(elements):
                if one.type == "heading":
                    self._headings[_name(one.words)].append((number, at_edge.get((number, index))))
        first = next(iter(pages), 0)
        self._opening = [(title, None)] + [
            (one.words, at_edge.get((first, index)))
            for index, one in enumerate(pages.get(first, ())[:_OPENING_LINES])
            if is_line(one)
        ]

    def is_in_margin(self, line: Line) -> bool:
        return line.is_within(MARGIN) or self.is_by_number(line)

    def is_by_number(self, line: Line) -> bool:
        """Whether a line is level with the number of its page, or of a page nearby."""
        beside = chain(filter(line.is_level_with, self.lines[line.page]), self.around(line))
        depths = (one.depth or 0 for one in beside if one.label)
        return any(abs(depth - (line.depth or 0)) < SAME_LINE for depth in depths)

    def around(self, line: Line) -> Iterator[Line]:
        """Yield the lines at the same height on the other pages nearby."""
        for number in range(line.page - NEARBY, line.page + NEARBY + 1):
            if number != line.page:
                yield from filter(line.is_level_with, self.lines.get(number, ()))

    def is_of_heading(self, line: Line) -> bool:
        """Whether a line only repeats a heading, the title or the authors from another place."""

        def is_elsewhere(other: Line | None) -> bool:
            return other is None or not (line.is_level_with(other) or other.is_outermost)

        if len(line.message) >= MOST_LETTERS:
            return False
        headings = self._headings.get(_name(line.message), ()) if _name(line.message) else ()
        if any(page <= line.page and is_elsewhere(other) for page, other in headings):
            return True
        if not (line.is_repeated or line.is_labelled or line.label):
            return False
        opening = (text for text, other in self._opening if is_elsewhere(other))
        return any(_shortens(line.message, text) for text in opening)


def _shortens(header: str, text: str) -> bool:
    """Whether a header is the start of a text or of one of its phrases, or its "Roe et al."."""
    if found := _AND_OTHERS.fullmatch(header):
        return _spaced(found[1]) in _spaced(text)
    starts = (0, *(one.end() for one in _PHRASE_BREAK.finditer(text)))
    is_start = any(_spaced(text[start:]).startswith(_spaced(header)) for start in starts)
    return is_start and any(map(str.isalpha, header))


def _lines(elements: Sequence[Element], kind: BlockType) -> Iterator[Line]:
    """Yield the texts that are or may be a page's header or footer, from the edge inwards."""
    is_top = kind == "page_header"
    own = [(i, one) for i, one in enumerate(elements) if not one.is_warning][:: 1 if is_top else -1]
    body = [pair for pair in own if pair[1].type not in RUNNING]
    if has_boxes := any(one.boxes for _, one in body):
        body = [pair for pair in body if pair[1].boxes]
        body.sort(key=lambda pair: pair[1].places[0].top if is_top else -pair[1].places[0].bottom)

    def depth_of(element: Element) -> float | None:
        place = element.places[0]
        return (place.bottom if is_top else 1 - place.top) if element.boxes else None

    yield from (_line(index, one, kind, depth_of(one)) for index, one in own if one.type == kind)
    for index, element in body[: _MOST_BLOCKS if has_boxes else 1]:
        depth = depth_of(element)
        if element.type == "figure" and depth is not None and depth < MARGIN:
            continue  # A logo.
        if not is_line(element) or (depth or 0) > LETTERHEAD:
            return
        yield _line(index, element, kind, depth)


def _line(index: int, element: Element, kind: BlockType, depth: float | None) -> Line:
    counted = text = without_formatting(element.words).casefold().strip()
    if (found := PAGE_NUMBER.fullmatch(text)) and found["roman"]:
        counted = str(roman_value(found["roman"]))
    numbers = [int(digits) for digits in re.findall(r"\d{1,18}", counted)]
    return Line(index, element, kind, depth, text, re.sub(r"\d+", "0", counted), numbers)


def is_line(element: Element) -> bool:
    return element.type in ("text", "heading", "caption") and len(element.words) < MOST_LETTERS


def is_alike(one: str, other: str) -> bool:
    """Whether two texts are the same but for a misread letter. Their digits must agree."""
    if one == other or re.findall(r"\d", one) != re.findall(r"\d", other):
        return one == other
    return fuzz.ratio(one, other) >= SAME_TEXT and Levenshtein.distance(one, other) <= 1


def _name(heading: str) -> str:
    """Return a key for a heading without its section's number. A year or a plus sign stays."""
    text = heading.casefold().strip("* ")
    return re.sub(r"[^\w+]|_", "", text if re.match(r"\d{4}", text) else without_number(text))


def _spaced(text: str) -> str:
    """Return a text's words between spaces, so that only whole ones are found in another."""
    words = " ".join(re.findall(r"[^\W\d_]+|\d+|\+|(?<=\w)-(?!\w)", text.casefold()))
    return f" {words} "
