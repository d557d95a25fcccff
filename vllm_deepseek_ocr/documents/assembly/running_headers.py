"""Running headers, footers and page numbers, which belong to the page and not to the document.

Only some models label them. Otherwise they are found by their place, and by repeating over pages.
One is left out of the text only if nothing is lost by that: it counts the pages, or it has been
said already. Any other stays, as an aside that cuts no paragraph.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.schema import BlockType
from vllm_deepseek_ocr.core.text.roles import LETTERHEAD, MARGIN, OUTER_MARGIN, PAGE_NUMBER
from vllm_deepseek_ocr.core.text.spans import letters_and_digits, without_formatting
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, SAME_TEXT, Element
from vllm_deepseek_ocr.documents.assembly.numbering import roman_value, without_number

NEARBY = 4  # Pages compared on each side. Left and right ones may differ, and so do chapters.
_SAME_PLACE = 0.025  # How far a header may shift between scanned pages, as a share of the height.
_SAME_LINE = 0.005  # Blocks whose depths differ by less stand side by side.
_MOST_BLOCKS, _MOST_LETTERS = 6, 200  # The limits of a header, which is a few short lines.
_LONGEST_LABEL = 20  # Characters. "Page 0 of 0" is shorter, and a sentence about a page is longer.
_REPEATS = 2  # Other pages that must have the same line, since one may by chance.
_FEW_PAGES = 5  # In a shorter document, one other page must do.
_UPPER_HALF = 0.5  # Only headers are looked for beyond the margin.
_RECENT_TITLES = 50  # How far back "(continued)" may refer. It keeps a long document quick.
_VARIANT = 70  # A line this alike, of 100, is another version of one, and not a facing page's own.
_YEARS = range(1900, 2100)  # Such a number is a page's only in a document that is as long.
_OPENING_LINES = 12  # The title and the authors are among so many of a document's first blocks.

# A page's number or label by itself, such as "- 12 -", "xiv", "44A" or "3-12".
_LABEL = re.compile(
    rf"{PAGE_NUMBER.pattern}|\d{{1,3}} ?[a-z]|(?:\d\d?|[a-z])[-\u2013]\d\d?", re.IGNORECASE
)
# A page's number that is called one, such as "Page 3 of 9".
_NAMED = re.compile(
    r"(?:\bpage|^p\.|\bseite|\bp[aá]gina) ?(\d+)(?: ?(?:of|/|von|de|sur|di) ?\d+)?"
    r"|(?:共 ?\d+ ?[页頁]\W*)?第? ?(\d+) ?[页頁](?:\W*共 ?\d+ ?[页頁])?"
)
_FRACTION = re.compile(r"\W*(\d+) ?(of|/|von|de|sur|di) ?(\d+)\W*")
_POINTS_TO_PAGE = re.compile(r"\b(?:see|on|from|to|siehe|auf|voir) $")
# A number at either end of a line, which may be the page's, but not after a word that names it.
_AT_END = re.compile(
    r"^(\d{1,4})[\s|•·\u2013\u2014-]* (?=.*\w)|(?<=\S)[\s|•·\u2013\u2014-]* (\d{1,4})$"
)
_NAMES_NUMBER = re.compile(
    r"(?:[:#\uff1a号]|\b(?:no|nr|number|id|ref|order|invoice|patient|case|account|exhibit|item|lot"
    r"|question|step|lesson|unit|room|day|week|month|chapter|section|part|figure|table)\.?) ?\d+$"
)
_NAMES_DAY_OR_HOUSE = re.compile(
    r"\d+ (?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\.?,? \d{4}"
    r"|\w+ (?:street|road|avenue|lane))\b"
)
_WORD = r"(?:cont(?:inued|inuation|'d|\u2019d|d|inua|inuación)?|suite|fortsetzung|续|續|続き)\.?"
_CONTINUED = re.compile(
    rf"\W*(?:[(\[\uff08]{_WORD}[)\]\uff09]|[-\u2013\u2014,:.] ?{_WORD}"
    r"|continued from previous page)\W*$",
    re.IGNORECASE,
)
_GOES_ON = re.compile(
    r"\W*(?:(?:table )?continue[ds]"
    r"(?: (?:on|from) (?:the )?(?:next|previous|following) page| overleaf)?"
    r"|[续續][上前]?表?|[接承][上前][页頁表]|[续續转][下后][页頁])\W*",
    re.IGNORECASE,
)
_AND_OTHERS = re.compile(r"(?:\w\.[ -]?)*(.+?),? et al\.?")  # As a header shortens a byline.
_PHRASE_BREAK = re.compile(r"[,;:|•·]| and ")

Pages = Mapping[int, Sequence[Element]]


@dataclass(eq=False)
class _Line:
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

    def is_level_with(self, other: "_Line") -> bool:
        is_near = abs((self.depth or 0) - (other.depth or 0)) <= _SAME_PLACE
        return is_near and self.kind == other.kind


def mark_running(pages: Pages, title: str = "") -> dict[int, list[Element]]:
    """Label running text as `page_header` or `page_footer`, unless a page has nothing else."""
    margins = _Margins(pages, title)
    marked = {number: margins.marked(number) for number in pages}
    _mark_continuations(marked)
    for number, elements in marked.items():
        if all(one.type in RUNNING or one.is_warning for one in elements):
            elements[:] = map(_as_body, pages[number], elements)
    return marked


def _as_body(element: Element, marked: Element) -> Element:
    if marked.page_label == element.words and element.places[0].top > 1 - MARGIN:
        return marked
    kind = "text" if element.type in RUNNING else element.type
    return replace(element, type=kind, page_label=marked.page_label)


class _Margins:
    """The lines at the edges of all pages, judged beside those of the pages nearby."""

    def __init__(self, pages: Pages, title: str) -> None:
        self._pages = pages
        self._lines = {n: [one for k in RUNNING for one in _lines(pages[n], k)] for n in pages}
        at_edge = {(n, one.index): one for n, own in self._lines.items() for one in own}
        self._headings: dict[str, list[tuple[int, _Line | None]]] = defaultdict(list)
        for number, elements in pages.items():
            for index, one in enumerate(elements):
                if one.type == "heading":
                    self._headings[_name(one.words)].append((number, at_edge.get((number, index))))
        first = next(iter(pages), 0)
        self._opening = [(title, None)] + [
            (one.words, at_edge.get((first, index)))
            for index, one in enumerate(pages.get(first, ())[:_OPENING_LINES])
            if _is_line(one)
        ]
        lines = [one for own in self._lines.values() for one in own]
        for line in lines:
            line.label, line.message = self._split(line)
        for own in self._lines.values():
            _unlabel_serial_numbers(own)
        for line in lines:
            line.is_repeated = any(one.message == line.message for one in self._around(line))

    def marked(self, number: int) -> list[Element]:
        elements = list(self._pages[number])
        # Nothing is running that stands further in than some of the body's text.
        reach = dict.fromkeys(RUNNING, 1.0)
        for line in self._lines[number]:
            if line.is_labelled or (line.depth or 0) <= reach[line.kind]:
                if judged := self._judged(line):
                    elements[line.index] = replace(judged, page_label=line.label)
                else:
                    reach[line.kind] = min(reach[line.kind], (line.depth or 0) + _SAME_LINE)
        return elements

    def _judged(self, line: _Line) -> Element | None:
        """Return a line as running text or as an aside, or None if it is part of the body."""
        running = replace(line.element, type=line.kind, level=None)
        if not line.message or _GOES_ON.fullmatch(line.text):
            return running
        is_running = line.is_labelled or self._repeats(line)
        if is_running and self._is_said(line):
            return running
        may_be_running = is_running or line.is_outermost or self._is_by_number(line)
        if may_be_running and not line.may_be_title and self._is_of_heading(line):
            return running
        if line.element.type == "heading" and not (is_running and self._is_masthead(line)):
            return None
        others = [one for one in self._around(line) if one.pattern == line.pattern]
        if any(one.message != line.message for one in others) and self._is_in_margin(line):
            # It tells pages apart, as an order's number does, so no table goes on across it.
            return replace(line.element, type="text", level=None, is_aside=True)
        return replace(running, is_aside=True) if is_running else None

    def _is_in_margin(self, line: _Line) -> bool:
        return line.is_within(MARGIN) or self._is_by_number(line)

    def _is_by_number(self, line: _Line) -> bool:
        """Whether a line is level with the number of its page, or of a page nearby."""
        beside = chain(filter(line.is_level_with, self._lines[line.page]), self._around(line))
        depths = (one.depth or 0 for one in beside if one.label)
        return any(abs(depth - (line.depth or 0)) < _SAME_LINE for depth in depths)

    def _around(self, line: _Line) -> Iterator[_Line]:
        """Yield the lines at the same height on the other pages nearby."""
        for number in range(line.page - NEARBY, line.page + NEARBY + 1):
            if number != line.page:
                yield from filter(line.is_level_with, self._lines.get(number, ()))

    def _split(self, line: _Line) -> tuple[str, str]:
        """Return the page's label in a line, if it has one, and the rest of the line."""
        text, is_heading = line.text, line.element.type == "heading"
        if len(text) >= _MOST_LETTERS:
            return "", text
        is_lone = len(line.pattern) < _LONGEST_LABEL and line.is_within(MARGIN)
        counts = any(self._counts_on(line, other) for other in self._around(line))
        if found := _NAMED.search(text):
            rest = text.replace(found[0], " ")
            if _POINTS_TO_PAGE.search(text, 0, found.start()):
                return "", _message(rest if counts else text)
            if counts or (is_lone and not letters_and_digits(rest)) or line.is_labelled:
                return found[found.lastindex or 0], _message(rest)
        elif found := _FRACTION.fullmatch(text):
            part, total = int(found[1]), int(found[3])
            is_plausible = found[2] != "/" or part in (1, line.page, total)  # "18/20" is a score.
            is_date = found[2] == "/" and total in _YEARS and total > len(self._pages)
            is_sure = counts or (is_plausible and (is_lone or line.is_labelled))
            if is_sure and part <= total and not is_date:
                return found[1], ""
        elif _LABEL.fullmatch(text) and not is_heading:
            is_own = line.depth is not None and is_lone and line.numbers == [line.page]
            is_only = line.is_labelled and not any(o.pattern == "0" for o in self._around(line))
            is_sure = counts or is_only or (line.is_outermost and self._has_facing_number(line))
            if is_own or (is_sure and not _is_year_or_stamp(line)):
                return re.sub(r"^\W+|\W+$", "", without_formatting(line.element.words)), ""
        elif not line.may_be_title and line.is_within(MARGIN) and not _NAMES_NUMBER.search(text):
            for found in _AT_END.finditer(text):
                number, rest = found[found.lastindex or 0], text.replace(found[0], " ", 1)
                if self._is_pages_number(line, int(number), rest, is_first=not found.start()):
                    return number, _message(rest)
        return "", _message(text) or text

    def _counts_on(self, line: _Line, other: _Line) -> bool:
        """Whether two lines differ only in a number that rises with the pages."""
        if len(line.numbers) != len(other.numbers) or not _is_alike(line.pattern, other.pattern):
            return False
        steps = [b - a for a, b in zip(line.numbers, other.numbers, strict=True) if a != b]
        distance = other.page - line.page
        return steps == [distance] or (steps == [2 * distance] and self._has_facing_number(line))

    def _has_facing_number(self, line: _Line) -> bool:
        """Whether a sheet holds two pages, and the other's number follows or precedes this one."""
        width, height = line.element.places[0].size
        beside = filter(line.is_level_with, self._lines[line.page] if width > height else ())
        others = {number for one in beside if one is not line for number in one.numbers}
        return any(others & {number - 1, number + 1} for number in line.numbers)

    def _is_pages_number(self, line: _Line, number: int, rest: str, is_first: bool) -> bool:
        """Whether a number beside some words is the page's, and not a question's or a record's."""
        own = (one for one in self._lines[line.page] if one is not line and one.is_within(MARGIN))
        if line.depth is None or any(PAGE_NUMBER.fullmatch(one.text) for one in own):
            return False
        in_step = [
            other
            for other in self._around(line)
            if number + other.page - line.page in (*other.numbers[:1], *other.numbers[-1:])
        ]
        is_set_off = re.search(rf"^{number} \||\| {number}$", line.text)
        if in_step and (is_set_off or self._is_of_heading(replace(line, message=_message(rest)))):
            return True
        counting = [other.page for other in in_step if self._counts_on(line, other)]
        if not counting or " " not in rest.strip() or (is_first and rest.endswith(".")):
            return False
        if all((page - line.page) % 2 == 0 for page in counting):  # Facing pages mirror each other.
            return True
        return not _NAMES_DAY_OR_HOUSE.match(line.text) if is_first else number <= line.page + 1

    def _repeats(self, line: _Line) -> bool:
        """Whether a line that no model has labelled comes back often enough to be running."""
        element = line.element
        repeats = {one.page for one in self._around(line) if _is_alike(one.message, line.message)}
        is_continued = bool(_CONTINUED.search(element.words))
        # A wide margin's footer is told from a form's last line only by having no amount in it.
        is_last = line.kind == "page_footer" and line.index == len(self._pages[line.page]) - 1
        if is_in_margin := self._is_in_margin(line) or (is_last and not line.numbers):
            needed = 1 if line.is_outermost or len(self._pages) < _FEW_PAGES else _REPEATS
        elif element.places[0].top < _UPPER_HALF:  # Copies of a form repeat much here.
            needed = _REPEATS if is_continued or element.type == "heading" else NEARBY
        else:
            return False
        if len(repeats) < needed:  # A short section's header is known by those of its neighbours.
            in_place = {one.page for one in self._around(line) if one.is_repeated and one.message}
            is_in_place = is_in_margin and element.type == "text" and len(in_place) >= _REPEATS
            return bool(line.label) or is_in_place
        return is_in_margin or min(repeats) < line.page

    def _is_said(self, line: _Line) -> bool:
        """Whether the same line stood here before, and no other has taken its place since."""
        around = list(self._around(line))
        same = {one.page - line.page for one in around if one.message == line.message}
        if (last := max((step for step in same if step < 0), default=None)) is None:
            return False
        between = [one for one in around if last < one.page - line.page < 0 and one.message]
        if line.may_be_title:
            return not any(one.element.type == "heading" for one in between)
        if last < -1 and len(same) == 1 and not (line.is_labelled or self._is_by_number(line)):
            return False  # Two pages may start with the same words by chance.
        if any(fuzz.ratio(one.message, line.message) > _VARIANT for one in between):
            return False
        is_of_one_side = all(step % 2 == 0 for step in same)  # Left and right pages differ.
        return not between or is_of_one_side or all(map(self._is_of_heading, between))

    def _is_of_heading(self, line: _Line) -> bool:
        """Whether a line only repeats a heading, the title or the authors from another place."""

        def is_elsewhere(other: _Line | None) -> bool:
            return other is None or not (line.is_level_with(other) or other.is_outermost)

        if len(line.message) >= _MOST_LETTERS:
            return False
        headings = self._headings.get(_name(line.message), ()) if _name(line.message) else ()
        if any(page <= line.page and is_elsewhere(other) for page, other in headings):
            return True
        if not (line.is_repeated or line.is_labelled or line.label):
            return False
        opening = (text for text, other in self._opening if is_elsewhere(other))
        return any(_shortens(line.message, text) for text in opening)

    def _is_masthead(self, line: _Line) -> bool:
        """Whether a heading that repeats is no section's title, even where it first appears."""
        following = self._pages[line.page][line.index + 1 : line.index + 2]
        if _CONTINUED.search(line.text) and any(one.type == "heading" for one in following):
            return True
        numbers = range(line.page + 1, line.page + NEARBY + 1)
        same = {one.page for one in self._around(line) if one.message == line.message}
        return line.is_outermost and all(n in same or n not in self._pages for n in numbers[1::2])


def _is_year_or_stamp(line: _Line) -> bool:
    """Whether a number by itself is a year, or has the zeros of a Bates stamp."""
    is_year = any(number in _YEARS and number > 2 * line.page for number in line.numbers)
    return is_year or bool(re.search(r"\b0\d{3}", line.text))


def _unlabel_serial_numbers(page: Sequence[_Line]) -> None:
    """Keep a bare number that rises with the pages, such as an invoice's, beside a lower one."""
    numbered = [(int(line.label), line) for line in page if line.label.isdecimal()]
    for number, line in numbered:
        if not line.message and number > max(line.page, min(n for n, _ in numbered) + 1):
            line.label, line.message = "", _message(line.text)


def _shortens(header: str, text: str) -> bool:
    """Whether a header is the start of a text or of one of its phrases, or its "Roe et al."."""
    if found := _AND_OTHERS.fullmatch(header):
        return _spaced(found[1]) in _spaced(text)
    starts = (0, *(one.end() for one in _PHRASE_BREAK.finditer(text)))
    is_start = any(_spaced(text[start:]).startswith(_spaced(header)) for start in starts)
    return is_start and any(map(str.isalpha, header))


def _lines(elements: Sequence[Element], kind: BlockType) -> Iterator[_Line]:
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
        if not _is_line(element) or (depth or 0) > LETTERHEAD:
            return
        yield _line(index, element, kind, depth)


def _line(index: int, element: Element, kind: BlockType, depth: float | None) -> _Line:
    counted = text = without_formatting(element.words).casefold().strip()
    if (found := PAGE_NUMBER.fullmatch(text)) and found["roman"]:
        counted = str(roman_value(found["roman"]))
    numbers = [int(digits) for digits in re.findall(r"\d{1,18}", counted)]
    return _Line(index, element, kind, depth, text, re.sub(r"\d+", "0", counted), numbers)


def _is_line(element: Element) -> bool:
    return element.type in ("text", "heading", "caption") and len(element.words) < _MOST_LETTERS


def _message(text: str) -> str:
    """Return a text without what sets it off from a page's number. Signs of numbers stay."""
    edges = r"^[\s|•·,\u2014]+|^[-\u2013] |(?:[\s|•·,\u2014]|(?<!\w)[-\u2013])+$"
    return re.sub(edges, "", " ".join(text.split()))


def _is_alike(one: str, other: str) -> bool:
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


def _mark_continuations(pages: Mapping[int, list[Element]]) -> None:
    """Make a header of "Table 3 (continued)" at the top of a page, after "Table 3: Rainfall"."""
    titles: list[str] = []
    for elements in pages.values():
        is_first = True
        for index, element in enumerate(elements):
            if element.is_warning or element.is_left_out:
                continue
            if _is_line(element) or (element.is_aside and len(element.words) < _MOST_LETTERS):
                title, is_marked = _CONTINUED.subn("", element.words.casefold())
                earlier = titles[-_RECENT_TITLES:]
                if is_first and is_marked and any(_refers_to(title, one) for one in earlier):
                    elements[index] = replace(
                        element, type="page_header", level=None, is_aside=False
                    )
                    continue
                titles.append(title)
            elif element.type == "caption":
                titles.append(element.words.casefold())
            is_first &= element.is_aside


def _refers_to(short: str, title: str) -> bool:
    return bool(re.match(rf"{re.escape(short)}(?!\w|\.\d)", title)) or _is_alike(short, title)
