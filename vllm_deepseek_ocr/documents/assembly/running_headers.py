"""Running headers, footers and page numbers, which belong to the page and not to the document.

Only some models label them. Otherwise they are found by their place, and by repeating over pages.
One is left out of the text only if nothing is lost by that: it counts the pages, or it has been
said already. Any other stays, as an aside that cuts no paragraph.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.text.roles import MARGIN
from vllm_deepseek_ocr.documents.assembly.edge_lines import (
    MOST_LETTERS,
    NEARBY,
    SAME_LINE,
    Edges,
    Line,
    Pages,
    is_alike,
    is_line,
)
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element
from vllm_deepseek_ocr.documents.assembly.page_numbers import split_off_numbers

_REPEATS = 2  # Other pages that must have the same line, since one may by chance.
_FEW_PAGES = 5  # In a shorter document, one other page must do.
_UPPER_HALF = 0.5  # Only headers are looked for beyond the margin.
_RECENT_TITLES = 50  # How far back "(continued)" may refer. It keeps a long document quick.
_VARIANT = 70  # A line this alike, of 100, is another version of one, and not a facing page's own.

_WORD = (
    r"(?:cont(?:inued|inuation|'d|\u2019d|d|inua|inuación)?|concluded|suite|fortsetzung"
    r"|续|續|続き)\.?"
)
_CONTINUED = re.compile(
    rf"\W*(?:[(\[\uff08]{_WORD}[)\]\uff09]|[-\u2013\u2014,:.] ?{_WORD}"
    r"|continued from previous page|(?<=\d) continued)\W*$|^[续續](?=表 ?\d)",
    re.IGNORECASE,
)
_GOES_ON = re.compile(
    r"\W*(?:(?:table )?continue[ds]"
    r"(?: (?:on|from) (?:the )?(?:next|previous|following) page| overleaf)?"
    r"|[续續][上前]?表?|[接承][上前][页頁表]|[续續转][下后][页頁])\W*",
    re.IGNORECASE,
)


def mark_running(pages: Pages, title: str = "") -> dict[int, list[Element]]:
    """Label running text as `page_header` or `page_footer`, unless a page has nothing else."""
    split_off_numbers(edges := Edges(pages, title))
    for line in (one for own in edges.lines.values() for one in own):
        line.is_repeated = any(one.message == line.message for one in edges.around(line))
    marked = {number: _marked(edges, number) for number in pages}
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


def _marked(edges: Edges, number: int) -> list[Element]:
    elements = list(edges.pages[number])
    # Nothing is running that stands further in than some of the body's text.
    reach = dict.fromkeys(RUNNING, 1.0)
    for line in edges.lines[number]:
        if line.is_labelled or (line.depth or 0) <= reach[line.kind]:
            if judged := _judged(edges, line):
                elements[line.index] = replace(judged, page_label=line.label)
            else:
                reach[line.kind] = min(reach[line.kind], (line.depth or 0) + SAME_LINE)
    return elements


def _judged(edges: Edges, line: Line) -> Element | None:
    """Return a line as running text or as an aside, or None if it is part of the body."""
    running = replace(line.element, type=line.kind, level=None)
    if not line.message or _GOES_ON.fullmatch(line.text):
        return running
    is_running = line.is_labelled or _repeats(edges, line)
    if is_running and _is_said(edges, line):
        return running
    may_be_running = is_running or line.is_outermost or edges.is_by_number(line)
    if may_be_running and not line.may_be_title and edges.is_of_heading(line):
        return running
    if line.element.type == "heading" and not (is_running and _is_masthead(edges, line)):
        return None
    others = [one for one in edges.around(line) if one.pattern == line.pattern]
    if any(one.message != line.message for one in others) and edges.is_in_margin(line):
        # It tells pages apart, as an order's number does, so no table goes on across it.
        return replace(line.element, type="text", level=None, is_aside=True)
    return replace(running, is_aside=True) if is_running else None


def _repeats(edges: Edges, line: Line) -> bool:
    """Whether a line that no model has labelled comes back often enough to be running."""
    element = line.element
    repeats = {one.page for one in edges.around(line) if is_alike(one.message, line.message)}
    is_continued = bool(_CONTINUED.search(element.words))
    # A wide margin's footer is told from a form's last line only by having no amount in it.
    is_last = line.kind == "page_footer" and line.index == len(edges.pages[line.page]) - 1
    if is_in_margin := edges.is_in_margin(line) or (is_last and not line.numbers):
        needed = 1 if line.is_outermost or len(edges.pages) < _FEW_PAGES else _REPEATS
    elif element.places[0].top < _UPPER_HALF:  # Copies of a form repeat much here.
        needed = _REPEATS if is_continued or element.type == "heading" else NEARBY
    else:
        return False
    if len(repeats) < needed:  # A short section's header is known by those of its neighbours.
        in_place = {one.page for one in edges.around(line) if one.is_repeated and one.message}
        is_in_place = is_in_margin and element.type == "text" and len(in_place) >= _REPEATS
        return bool(line.label) or is_in_place
    return is_in_margin or min(repeats) < line.page


def _is_said(edges: Edges, line: Line) -> bool:
    """Whether the same line stood here before, and no other has taken its place since."""
    around = list(edges.around(line))
    same = {one.page - line.page for one in around if one.message == line.message}
    if (last := max((step for step in same if step < 0), default=None)) is None:
        return False
    between = [one for one in around if last < one.page - line.page < 0 and one.message]
    if line.may_be_title:
        return not any(one.element.type == "heading" for one in between)
    if last < -1 and len(same) == 1 and not (line.is_labelled or edges.is_by_number(line)):
        return False  # Two pages may start with the same words by chance.
    if any(fuzz.ratio(one.message, line.message) > _VARIANT for one in between):
        return False
    is_of_one_side = all(step % 2 == 0 for step in same)  # Left and right pages differ.
    return not between or is_of_one_side or all(map(edges.is_of_heading, between))


def _is_masthead(edges: Edges, line: Line) -> bool:
    """Whether a heading that repeats is no section's title, even where it first appears."""
    following = edges.pages[line.page][line.index + 1 : line.index + 2]
    if _CONTINUED.search(line.text) and any(one.type == "heading" for one in following):
        return True
    numbers = range(line.page + 1, line.page + NEARBY + 1)
    same = {one.page for one in edges.around(line) if one.message == line.message}
    return line.is_outermost and all(n in same or n not in edges.pages for n in numbers[1::2])


def _mark_continuations(pages: Mapping[int, list[Element]]) -> None:
    """Make a header of "Table 3 (continued)" at the top of a page, after "Table 3: Rainfall"."""
    titles: list[str] = []
    for elements in pages.values():
        is_first = True
        for index, element in enumerate(elements):
            if element.is_warning or element.is_left_out:
                continue
            if is_line(element) or (element.is_aside and len(element.words) < MOST_LETTERS):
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
    return bool(re.match(rf"{re.escape(short)}(?!\w|\.\d)", title)) or is_alike(short, title)
