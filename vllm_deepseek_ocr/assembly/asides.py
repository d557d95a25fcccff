"""Footnotes and captions that a model gave as plain text. They do not end a paragraph."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from vllm_deepseek_ocr.assembly.elements import RUNNING, Element, is_at_break
from vllm_deepseek_ocr.assembly.sizes import print_size

_RAISED_MARK = re.compile(
    r"<sup>.{1,3}</sup>|(?:\\\(|\$) ?(?:\{\})?\^|[\xb9\xb2\xb3\u2070-\u2079\u2020\u2021]"
)
_PLAIN_MARK = re.compile(r"(?:\d{1,3}[.)]?|\\?\*{1,3}) ?(?=[^\W\d_]|[\"\u201c])")
_BARE_NUMBER = re.compile(r"\d{1,2} ?(?=[A-Z][a-z]* |https?:)")
_CAPTION = re.compile(
    r"\W{0,2}(?:fig(?:ure|ura)?|tab(?:le|leau|elle|la)?|abb(?:ildung)?|chart|exhibit|[图圖図表])"
    r"\.? ?[\dIVX][\dIVX.-]*+(?:[:\uff1a\u2013\u2014]| (?-i:[^a-z])|$)",
    re.IGNORECASE,
)
_LOW, _LOWEST = 0.55, 0.8  # Shares of the page's height.
_SMALLER = 0.92


def mark_asides(page: Sequence[Element]) -> list[Element]:
    elements = list(page)
    sizes = [print_size(one) for one in page if one.type == "text" and len(one.places[0].lines) > 1]
    usual = median(sizes) if sizes else None
    below = None  # The next element of the body.
    for index, element in reversed(list(enumerate(page))):
        if element.type == "text":
            neighbours = {one.type for one in page[max(0, index - 1) : index + 2]}
            is_last = below is None or is_at_break(element.places[0], below.places[0])
            if neighbours & {"figure", "table"} and _CAPTION.match(element.words):
                elements[index] = replace(element, type="caption")
            elif index and is_last and _is_footnote(element, usual):
                elements[index] = replace(element, type="footnote")
        if elements[index].type not in ("footnote", *RUNNING):
            below = element
    return elements


def _is_footnote(element: Element, usual_size: float | None) -> bool:
    place, text = element.places[0], element.words
    if place.boxes and place.top < _LOW:
        return False
    if _RAISED_MARK.match(text):
        return True
    if usual_size and place.lines:
        return bool(_PLAIN_MARK.match(text)) and print_size(element) < _SMALLER * usual_size
    return place.top > _LOWEST and bool(_BARE_NUMBER.match(text))
