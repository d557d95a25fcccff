"""Running headers, footers and page numbers, which belong to the page and not to the document.

Only some models label them. Otherwise they are found by their place, and by repeating over pages.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import BlockType, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.roles import LETTERHEAD, MARGIN, OUTER_MARGIN, PAGE_NUMBER
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, SAME_TEXT, Element, elements_of
from vllm_deepseek_ocr.documents.assembly.numbering import roman_value

_SAME_PLACE = 0.025  # How far a header may shift between scanned pages, as a share of the height.
_SAME_LINE = 0.005  # Blocks whose depths differ by less stand side by side.
_NEARBY = 4  # Pages compared on each side. Left and right ones may differ, and so do chapters.
_MOST_BLOCKS, _MOST_LETTERS = 4, 200  # The limits of a header, which is a few short lines.
_START = 300  # Characters of a block that are enough to judge it by. Keeping no more saves memory.
_LONGEST_LABEL = 20  # Characters. "Page 0 of 0" is shorter, and a sentence about a page is longer.
_REPEATS = 2  # Other pages that must have the same line, since one may by chance.
_FEW_PAGES = 5  # In a shorter document, one other page must do.
_UPPER_HALF = 0.5  # Only headers are looked for beyond the margin.
_RECENT_TITLES = 50  # How far back "(continued)" may refer. It keeps a long document quick.
# These two match a `_Candidate.pattern`.
_NAMES_PAGE = re.compile(
    r"(?:\bpage|^p\.|\bseite|\bp[aá]gina) ?0|^\W*0 ?(?:of|/|von|de|sur|di) ?0\W*$|0 ?[页頁]"
)
_NUMBERED_HEADER = re.compile(r"0\W+\w+ .*[^.]|\w+ .*\w(?<!\bno)(?<!\bnr)(?<!number)[^\w:#]+0")
_WORD = r"(?:cont(?:inued|inuation|'d|\u2019d|d|inua|inuación)?|suite|fortsetzung|续|續|続き)\.?"
_CONTINUED = re.compile(
    rf"\W*(?:[(\[\uff08]{_WORD}[)\]\uff09]|[-\u2013\u2014,:.] ?{_WORD})\W*$", re.I
)
_GOES_ON = re.compile(
    r"\W*(?:table )?continue[ds]"
    r"(?: (?:on|from) (?:the )?(?:next|previous|following) page| overleaf)?\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Candidate:
    """A short text near the top or bottom edge of its page."""

    index: int
    element: Element
    depth: float | None  # From the edge, as a share of the page's height. None without a box.
    pattern: str  # Its text with a zero for each number.
    numbers: list[int]

    @property
    def is_number(self) -> bool:
        return bool(PAGE_NUMBER.fullmatch(self.pattern)) and self.element.type != "heading"

    def is_within(self, margin: float) -> bool:
        return self.depth is None or self.depth < margin


def mark_running(pages: Mapping[int, Sequence[Element]]) -> dict[int, list[Element]]:
    """Label running text as `page_header` or `page_footer`, unless a page has nothing else."""
    marked = {number: list(elements) for number, elements in pages.items()}
    for kind in ("page_header", "page_footer"):
        candidates = {n: list(_candidates(elements, kind)) for n, elements in pages.items()}
        for number, own in candidates.items():
            nearby = range(number - _NEARBY, number + _NEARBY + 1)
            others = [one for n in nearby if n != number for one in candidates.get(n, ())]
            for one in _outermost_running(own, others, pages[number], len(pages)):
                marked[number][one.index] = replace(one.element, type=kind, level=None)
    _mark_continuations(marked)
    for number, elements in marked.items():
        if all(one.type in RUNNING or one.is_warning for one in elements):
            elements[:] = map(_as_body, pages[number])
    return marked


def running_ids(pages: Iterable[PageResult]) -> dict[int, list[str]]:
    """Return the ids of each page's running headers and footers."""
    starts = {
        page.number: [replace(e, text=e.words[:_START]) for e in elements_of(page, PageLayout())]
        for page in pages
    }
    marked = mark_running(starts).items()
    return {n: [one.id for one in own if one.id and one.type in RUNNING] for n, own in marked}


def _as_body(element: Element) -> Element:
    if element.words == str(element.page) and element.places[0].top > 1 - MARGIN:
        return replace(element, type="page_footer")
    return replace(element, type="text") if element.type in RUNNING else element


def _candidates(elements: Sequence[Element], kind: BlockType) -> Iterator[_Candidate]:
    """Yield the texts that may be a page's header or footer, from the edge inwards."""
    is_top = kind == "page_header"
    own = [(i, one) for i, one in enumerate(elements) if not one.is_warning][:: 1 if is_top else -1]
    if has_boxes := any(one.boxes for _, one in own):
        own = [pair for pair in own if pair[1].boxes]
        own.sort(key=lambda pair: pair[1].places[0].top if is_top else -pair[1].places[0].bottom)
    for index, element in own[: _MOST_BLOCKS if has_boxes else 1]:
        place, text = element.places[0], element.words.casefold()
        depth = (place.bottom if is_top else 1 - place.top) if has_boxes else None
        if element.type == "figure" and depth is not None and depth < MARGIN:
            continue  # A logo.
        if not _is_line(element, *RUNNING) or (depth or 0) > LETTERHEAD:
            return
        if (found := PAGE_NUMBER.fullmatch(text)) and found["roman"]:
            text = str(roman_value(found["roman"]))
        numbers = [int(digits) for digits in re.findall(r"\d+", text)]
        yield _Candidate(index, element, depth, re.sub(r"\d+", "0", text), numbers)


def _is_line(element: Element, *other_types: str) -> bool:
    types = ("text", "heading", "caption", *other_types)
    return element.type in types and len(element.words) < _MOST_LETTERS


def _outermost_running(
    own: Sequence[_Candidate], others: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> Iterator[_Candidate]:
    reach = 1.0  # Nothing is running that stands further in than some of the body's text.
    for one in own:
        if one.element.type in RUNNING or (one.depth or 0) > reach:
            continue
        if _is_running(one, others, page, pages):
            yield one
        else:
            reach = min(reach, (one.depth or 0) + _SAME_LINE)


def _is_running(
    one: _Candidate, others: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> bool:
    element, is_lone = one.element, len(one.pattern) < _LONGEST_LABEL and one.is_within(MARGIN)
    steps = [(other.element.page, _steps(one, other)) for other in others if _is_alike(one, other)]
    same = {number for number, own in steps if not own}
    counting = {number for number, own in steps if own == [number - element.page]}
    if _GOES_ON.fullmatch(element.words) or (is_lone and _NAMES_PAGE.search(one.pattern)):
        return True
    if one.is_number:
        is_own_number = one.depth is not None and is_lone and one.numbers == [element.page]
        return bool(counting) or is_own_number
    repeats = same | counting if counting and _may_count_pages(one, page) else same
    is_outermost = one.depth is not None and one.depth < OUTER_MARGIN
    is_continued = bool(_CONTINUED.search(element.words))
    if one.is_within(MARGIN):
        needed = 1 if is_outermost or pages < _FEW_PAGES else _REPEATS
    elif element.places[0].top < _UPPER_HALF:  # Copies of a form repeat much here, so ask for more.
        needed = _REPEATS if is_continued or element.type == "heading" else _NEARBY
    else:
        return False
    if len(repeats) < needed:
        return False
    if is_outermost or min(repeats) < element.page:
        return True
    if element.type == "heading":  # The first time that a heading appears, it is a real one.
        following = page[one.index + 1 : one.index + 2]
        return is_continued and any(other.type == "heading" for other in following)
    return one.is_within(MARGIN)


def _is_alike(one: _Candidate, other: _Candidate) -> bool:
    if abs((one.depth or 0) - (other.depth or 0)) > _SAME_PLACE:
        return False
    is_same_text = fuzz.ratio(one.pattern, other.pattern) >= SAME_TEXT
    return is_same_text and len(one.numbers) == len(other.numbers)


def _steps(one: _Candidate, other: _Candidate) -> list[int]:
    return [b - a for a, b in zip(one.numbers, other.numbers, strict=True) if a != b]


def _may_count_pages(one: _Candidate, page: Sequence[Element]) -> bool:
    """Whether a number that rises with the pages is theirs, and not a question's or a note's."""
    if _NAMES_PAGE.search(one.pattern):
        return True
    middles = ((e, (e.places[0].top + e.places[0].bottom) / 2) for e in page)
    in_margins = (e for e, middle in middles if not MARGIN < middle < 1 - MARGIN)
    if one.depth is None or any(PAGE_NUMBER.fullmatch(other.words) for other in in_margins):
        return False
    margin = OUTER_MARGIN if one.element.type == "heading" else MARGIN
    return one.depth < margin and bool(_NUMBERED_HEADER.fullmatch(one.pattern))


def _mark_continuations(pages: Mapping[int, list[Element]]) -> None:
    """Make a header of "Table 3 (continued)" at the top of a page, after "Table 3: Rainfall"."""
    titles: list[str] = []
    for elements in pages.values():
        is_first = True
        for index, element in enumerate(elements):
            if element.type in RUNNING or element.is_warning:
                continue
            if _is_line(element):
                title, is_marked = _CONTINUED.subn("", element.words.casefold())
                earlier = titles[-_RECENT_TITLES:]
                if is_first and is_marked and any(_refers_to(title, one) for one in earlier):
                    elements[index] = replace(element, type="page_header", level=None)
                    continue
                titles.append(title)
            elif element.type == "caption":
                titles.append(element.words.casefold())
            is_first = False


def _refers_to(short: str, title: str) -> bool:
    is_start = bool(re.match(rf"{re.escape(short)}(?!\w)", title))
    return is_start or fuzz.ratio(short, title) >= SAME_TEXT
