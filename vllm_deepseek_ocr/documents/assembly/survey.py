"""What a document says about itself: its citation, and each page's label, header and footer.

This needs no measuring, so `document.json` always has it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.core.schema import Outline, PageLayout, PageResult
from vllm_deepseek_ocr.core.text.spans import without_links
from vllm_deepseek_ocr.documents.assembly.citation import Citation, find_authors, find_date
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, elements_of
from vllm_deepseek_ocr.documents.assembly.headings import find_title
from vllm_deepseek_ocr.documents.assembly.running_headers import mark_running

FIRST_PAGES = 3  # The title's matter is on one of these, which allows for a cover.
_START = 400  # Characters of a later block that are enough to judge it by. This saves memory.


@dataclass(frozen=True)
class PageFrame:
    """What is printed around a page's text."""

    label: str  # Its number as printed, such as "xiv". Two pages on one sheet have "10-11".
    header: str
    footer: str
    running: list[str]  # The ids of the blocks that are in those.


@dataclass(frozen=True)
class Survey:
    citation: Citation
    pages: dict[int, PageFrame]


def survey(pages: Iterable[PageResult], outline: Outline) -> Survey:
    starts: dict[int, list[Element]] = {}
    for page in pages:
        own = list(elements_of(page, PageLayout()))
        starts[page.number] = own if len(starts) < FIRST_PAGES else list(map(_shortened, own))
    return survey_of(mark_running(starts, outline.title), outline)


def survey_of(pages: Mapping[int, Sequence[Element]], outline: Outline) -> Survey:
    """Survey pages whose running text is marked."""
    body = [one for own in pages.values() for one in own if not one.is_left_out]
    index = find_title(body, stated := without_links(outline.title))
    title = stated if index is None else body[index].words
    first = list(pages)[:FIRST_PAGES]
    start = [one for one in body if one.page in first]
    authors = find_authors(start, index, outline.author)
    # Without the first page, only a running header can give the document's date.
    date = find_date([one for n in first for one in pages[n] if 1 in pages or one.type in RUNNING])
    frames = {n: _frame(own, outline.labels.get(n, "")) for n, own in pages.items()}
    return Survey(Citation(title or None, authors, date), frames)


def _shortened(element: Element) -> Element:
    is_whole = element.type in ("heading", *RUNNING)
    return element if is_whole else replace(element, text=element.words[:_START])


def _frame(page: Sequence[Element], stated_label: str) -> PageFrame:
    labels = list(dict.fromkeys(one.page_label for one in page if one.page_label))
    numbers = sorted(int(one) for one in labels if one.isdecimal())
    is_spread = [number - numbers[0] for number in numbers] == [0, 1]
    label = "-".join(map(str, numbers)) if is_spread else next(iter(labels), stated_label)
    header, footer = ("\n".join(one.words for one in page if one.type == kind) for kind in RUNNING)
    return PageFrame(
        label, header, footer, [one.id for one in page if one.id and one.type in RUNNING]
    )
