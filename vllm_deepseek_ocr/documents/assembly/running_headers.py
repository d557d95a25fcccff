"""Running headers, footers and page numbers, which belong to the page and not to the document.

Only some models label them. The rest are known by their place, and by coming again and again.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import BlockType, PageLayout, PageResult
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, elements_of
from vllm_deepseek_ocr.documents.assembly.numbering import roman_value

# Distances from the page's edge, as shares of its height.
_ZONE, _MARGIN, _HEADINGS_MARGIN, _SAME_PLACE = 0.2, 0.12, 0.07, 0.025
_NEARBY = 4  # Pages. Left and right ones may differ, and so do chapters.
_MOST_BLOCKS, _MOST_LETTERS = 4, 200
_ROMAN = r"(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})"
_DASHES = r"[-\u2013\u2014~|(\[)\]. ]{0,3}"
_PAGE_NUMBER = re.compile(rf"{_DASHES}(?:\d{{1,4}}|(?P<roman>{_ROMAN})){_DASHES}", re.IGNORECASE)
# These two are for a text whose numbers have become zeros.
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
    index: int
    element: Element
    depth: float | None  # From the page's edge. None without a box.
    pattern: str  # Its text without its numbers.
    numbers: list[int]

    @property
    def is_number(self) -> bool:
        return bool(_PAGE_NUMBER.fullmatch(self.pattern)) and self.element.type != "heading"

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
    if element.words == str(element.page) and element.places[0].top > 1 - _MARGIN:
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
        if (found := _PAGE_NUMBER.fullmatch(text)) and found["roman"]:
            text = str(roman_value(found["roman"]))
        numbers = [int(digits) for digits in re.findall(r"\d+", text)]
        yield _Candidate(index, element, depth, re.sub(r"\d+", "0", text), numbers)


def _outermost_running(
    own: Sequence[_Candidate], others: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> Iterator[_Candidate]:
    reach = 1.0  # Nothing further in than the document's own text is running.
    for one in own:
        if one.element.type in RUNNING or (one.depth or 0) > reach:
            continue
        if _is_running(one, others, page, pages):
            yield one
        else:
            reach = min(reach, (one.depth or 0) + 0.005)


def _is_running(
    one: _Candidate, others: Sequence[_Candidate], page: Sequence[Element], pages: int
) -> bool:
    element, is_lone = one.element, len(one.pattern) < 20 and one.is_within(_MARGIN)
    steps = [(other, _steps(one, other)) for other in others if _is_alike(one, other)]
    same = {other.element.page for other, own in steps if not own}
    counting = {
        other.element.page for other, own in steps if own == [other.element.page - element.page]
    }
    if _GOES_ON.fullmatch(element.words) or (is_lone and _NAMES_PAGE.search(one.pattern)):
        return True
    if one.is_number:
        return bool(counting) or (
            one.depth is not None and is_lone and one.numbers == [element.page]
        )
    repeats = same | counting if counting and _may_count_pages(one, page) else same
    is_outermost = one.depth is not None and one.depth < _HEADINGS_MARGIN
    is_continued = bool(_CONTINUED.search(element.words))
    if not one.is_within(_MARGIN):  # A form that is filled in many times has much that repeats.
        is_header = element.places[0].top < 0.5
        if not is_header or len(repeats) < (
            2 if is_continued or element.type == "heading" else _NEARBY
        ):
            return False
    elif len(repeats) < (1 if is_outermost or pages < 5 else 2):
        return False
    if is_outermost or min(repeats) < element.page:
        return True
    if element.type == "heading":  # Where it first stands, it is a title.
        following = page[one.index + 1 : one.index + 2]
        return is_continued and any(other.type == "heading" for other in following)
    return one.is_within(_MARGIN)


def _is_alike(one: _Candidate, other: _Candidate) -> bool:
    if abs((one.depth or 0) - (other.depth or 0)) > _SAME_PLACE:
        return False
    return len(one.numbers) == len(other.numbers) and fuzz.ratio(one.pattern, other.pattern) >= 94


def _steps(one: _Candidate, other: _Candidate) -> list[int]:
    return [b - a for a, b in zip(one.numbers, other.numbers, strict=True) if a != b]


def _may_count_pages(one: _Candidate, page: Sequence[Element]) -> bool:
    """The numbers of questions, invoices and footnotes may go up with the pages too."""
    if _NAMES_PAGE.search(one.pattern):
        return True
    in_margins = (
        e for e in page if not _MARGIN < (e.places[0].top + e.places[0].bottom) / 2 < 1 - _MARGIN
    )
    if one.depth is None or any(_PAGE_NUMBER.fullmatch(other.words) for other in in_margins):
        return False
    margin = _HEADINGS_MARGIN if one.element.type == "heading" else _MARGIN
    return one.depth < margin and bool(_NUMBERED_HEADER.fullmatch(one.pattern))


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
