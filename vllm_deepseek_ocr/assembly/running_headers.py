"""Running headers, footers and page numbers, which belong to the page and not to the document.

Only some models label them. The rest are known by their place, and by coming again and again.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.assembly.elements import RUNNING, Element, elements_of
from vllm_deepseek_ocr.schema.blocks import BlockType
from vllm_deepseek_ocr.schema.layout import PageLayout
from vllm_deepseek_ocr.schema.results import PageResult

# Distances from the page's edge, as shares of its height.
_ZONE, _MARGIN, _HEADINGS_MARGIN, _SAME_PLACE = 0.2, 0.12, 0.07, 0.025
_NEARBY = 4  # Pages. Left and right ones may differ, and so do chapters.
_MOST_BLOCKS, _MOST_LETTERS = 4, 200
_ROMAN = r"(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})"
_PAGE_NUMBER = re.compile(
    rf"\W{{0,3}}(?:(?:page|p\.|seite|p[aá]gina|第) ?)?(?:\d{{1,3}}|{_ROMAN})"
    r"(?: ?(?:of|/|von|de|sur|di) ?\d{1,4})? ?[页頁]?\W{0,3}",
    re.IGNORECASE,
)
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
    index: int
    element: Element
    depth: float | None  # From the page's edge. None without a box.
    pattern: str  # Its text without its numbers.
    numbers: list[int]

    def is_within(self, margin: float) -> bool:
        return self.depth is None or self.depth < margin


def mark_running(pages: Mapping[int, Sequence[Element]]) -> dict[int, list[Element]]:
    """They become `page_header` and `page_footer`. No page is left with nothing but those."""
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
    """For each page, its blocks that a whole document leaves out. It holds little in memory."""
    starts = {
        page.number: [replace(one, text=one.words[:300]) for one in elements_of(page, PageLayout())]
        for page in pages
    }
    marked = mark_running(starts).items()
    return {n: [one.id for one in own if one.id and one.type in RUNNING] for n, own in marked}


def _as_body(element: Element) -> Element:
    if _PAGE_NUMBER.fullmatch(element.words) and element.places[0].top > 1 - _MARGIN:
        return replace(element, type="page_footer")
    return replace(element, type="text") if element.type in RUNNING else element


def _candidates(elements: Sequence[Element], kind: BlockType) -> Iterator[_Candidate]:
    """From the edge inwards."""
    is_top = kind == "page_header"
    own = [(i, one) for i, one in enumerate(elements) if not one.is_warning][:: 1 if is_top else -1]
    if has_boxes := any(one.boxes for _, one in own):
        own = [pair for pair in own if pair[1].boxes]
        own.sort(key=lambda pair: pair[1].places[0].top if is_top else -pair[1].places[0].bottom)
    for index, element in own[: _MOST_BLOCKS if has_boxes else 1]:
        place, text = element.places[0], element.words.casefold()
        depth = (place.bottom if is_top else 1 - place.top) if has_boxes else None
        if element.type == "figure" and depth is not None and depth < _MARGIN:
            continue  # A logo.
        is_line = (
            element.type in ("text", "heading", "caption", *RUNNING) and len(text) < _MOST_LETTERS
        )
        if not is_line or (depth or 0) > _ZONE:
            return
        numbers = [int(digits) for digits in re.findall(r"\d+", text)]
        yield _Candidate(index, element, depth, re.sub(r"\d+", "0", text), numbers)


def _outermost_running(
    own: Sequence[_Candidate], others: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> Iterator[_Candidate]:
    reach = 1.0  # Nothing further in than the document's own text is running.
    for one in own:
        if one.element.type in RUNNING or (one.depth or 0) > reach:
            continue
        if _is_running(one, [other for other in others if _repeats(one, other)], page, pages):
            yield one
        else:
            reach = min(reach, (one.depth or 0) + 0.005)


def _is_running(
    one: _Candidate, repeats: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> bool:
    element = one.element
    is_number = _PAGE_NUMBER.fullmatch(element.words) and element.type != "heading"
    if _GOES_ON.fullmatch(element.words) or (is_number and one.depth and one.depth < _MARGIN):
        return True
    is_outermost = one.depth is not None and one.depth < _HEADINGS_MARGIN
    enough = 1 if is_outermost or (pages < 5 and one.is_within(_MARGIN)) else 2
    if len({other.element.page for other in repeats}) < enough:
        return False
    if is_outermost or any(other.element.page < element.page for other in repeats):
        return True
    # Where it first stands it may be a title, or the start of a form that is filled in many times.
    is_over_heading = any(other.type == "heading" for other in page[one.index + 1 : one.index + 2])
    if element.type == "heading":
        return bool(_CONTINUED.search(element.words)) and is_over_heading
    return one.is_within(_MARGIN)


def _repeats(one: _Candidate, other: _Candidate) -> bool:
    """With the same numbers, but for one that goes up with the pages."""
    if abs((one.depth or 0) - (other.depth or 0)) > _SAME_PLACE:
        return False
    if len(one.numbers) != len(other.numbers) or fuzz.ratio(one.pattern, other.pattern) < 94:
        return False
    steps = [b - a for a, b in zip(one.numbers, other.numbers, strict=True) if a != b]
    may_count = one.is_within(_HEADINGS_MARGIN if one.element.type == "heading" else _MARGIN)
    if one.depth is None:  # "Chapter 2" may well start page 2.
        may_count = bool(re.search(r"^\W*0\W*$|\bpage 0", one.pattern))
    return not steps or (may_count and steps == [other.element.page - one.element.page])


def _mark_continuations(pages: Mapping[int, list[Element]]) -> None:
    """Such as "Table 3 (continued)" at the top of a page, after "Table 3: Rainfall"."""
    titles: list[str] = []
    for elements in pages.values():
        is_first = True
        for index, element in enumerate(elements):
            if element.type in RUNNING or element.is_warning:
                continue
            if (
                element.type in ("heading", "caption", "text")
                and len(element.words) < _MOST_LETTERS
            ):
                title, is_marked = _CONTINUED.subn("", element.words.casefold())
                if is_first and is_marked and any(_names(title, one) for one in titles[-50:]):
                    elements[index] = replace(element, type="page_header", level=None)
                    continue
                titles.append(title)
            elif element.type == "caption":
                titles.append(element.words.casefold())
            is_first = False


def _names(short: str, title: str) -> bool:
    return bool(re.match(rf"{re.escape(short)}(?!\w)", title)) or fuzz.ratio(short, title) > 94
