"""Joining a paragraph that a page, a column, a figure, a table or a footnote has cut."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from vllm_deepseek_ocr.documents.assembly.continuations import (
    Vocabulary,
    goes_on,
    goes_on_after_a_stop,
    indent,
)
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, is_at_break, print_size

_ASIDES = ("figure", "table", "caption", "footnote")
_PROSE = ("text", "list_item")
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


def join_paragraphs(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    """What stood in the middle of a paragraph follows it."""
    body = [index for index, one in enumerate(elements) if one.type not in _ASIDES]
    following = {index: elements[later] for index, later in pairwise(body)}
    indents = [
        depth for one in elements if one.type == "text" and (depth := indent(one)) is not None
    ]
    is_indented = len(indents) > 2 and sum(depth > 0.5 for depth in indents) > 0.4 * len(indents)
    groups: list[list[Element]] = []
    paragraph: list[Element] = []
    for index, element in enumerate(elements):
        if element.type in _ASIDES:
            groups.append([element])
        elif paragraph and _continues(
            paragraph, elements[index - 1], element, following.get(index), is_indented
        ):
            paragraph.append(element)
        else:
            groups.append(paragraph := [element])
    return [_joined(group, vocabulary) for group in groups]


def _continues(
    paragraph: Sequence[Element],
    previous: Element,
    element: Element,
    following: Element | None,
    is_indented: bool,
) -> bool:
    first, last = paragraph[0], paragraph[-1]
    if last.type not in _PROSE or element.type not in _PROSE or not (last.words and element.words):
        return False
    if not (is_at_break(last.places[-1], element.places[0]) or previous is not last):
        return False
    return goes_on(first, last, element, following) or goes_on_after_a_stop(
        last, element, is_indented
    )


def _joined(parts: Sequence[Element], vocabulary: Vocabulary) -> Element:
    if len(parts) == 1:
        return parts[0]
    texts = [vocabulary.before(one.text, other.words) for one, other in pairwise(parts)]
    texts = [text.lstrip() for text in (*texts, parts[-1].text)]
    places, start = [], 0
    for part, text in zip(parts, texts, strict=True):
        places.append(replace(part.places[0], start=start))
        start += len(text)
    return replace(parts[0], text="".join(texts), places=tuple(places))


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
