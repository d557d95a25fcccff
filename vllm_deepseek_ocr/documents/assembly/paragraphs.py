"""Joining a paragraph that a page, a column, a figure, a table or a footnote has cut."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from vllm_deepseek_ocr.core.text import roles
from vllm_deepseek_ocr.documents.assembly.continuations import (
    INDENTED,
    Vocabulary,
    goes_on,
    goes_on_after_a_stop,
    indent,
)
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element, is_at_break, print_size

_ASIDES = ("figure", "table", "caption", "footnote")
_PROSE = ("text", "list_item")
_BARE_NUMBER = re.compile(r"\d{1,2} ?(?=[A-Z][a-z]* |https?:)")
# A footnote starts below the first share of its page, or the second if its size is not known.
_LOW, _LOWEST = 0.55, 0.8
# A document indents its paragraphs if this share of at least so many has an indent. The share is
# under a half, since a paragraph has none after a heading or a break.
_INDENTED_SHARE, _FEWEST_PARAGRAPHS = 0.4, 3


def join_paragraphs(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    """Join the parts of each paragraph. A figure, table or note between them moves behind it."""
    body = [index for index, one in enumerate(elements) if one.type not in _ASIDES]
    following = {index: elements[later] for index, later in pairwise(body)}
    indents = [
        depth for one in elements if one.type == "text" and (depth := indent(one)) is not None
    ]
    indented = sum(depth > INDENTED for depth in indents)
    is_indented = len(indents) >= _FEWEST_PARAGRAPHS and indented > _INDENTED_SHARE * len(indents)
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
    texts = [vocabulary.prepare_join(one.text, other.words) for one, other in pairwise(parts)]
    texts = [text.lstrip() for text in (*texts, parts[-1].text)]
    places, start = [], 0
    for part, text in zip(parts, texts, strict=True):
        places.append(replace(part.places[0], start=start))
        start += len(text)
    return replace(parts[0], text="".join(texts), places=tuple(places))


def mark_asides(page: Sequence[Element]) -> list[Element]:
    """Label the captions and footnotes of a page that the model called plain text."""
    elements = list(page)
    sizes = [print_size(one) for one in page if one.type == "text" and len(one.places[0].lines) > 1]
    usual = median(sizes) if sizes else None
    below = None  # The next element of the body.
    for index, element in reversed(list(enumerate(page))):
        if element.type == "text":
            neighbours = {one.type for one in page[max(0, index - 1) : index + 2]}
            is_last = below is None or is_at_break(element.places[0], below.places[0])
            if neighbours & {"figure", "table"} and roles.is_caption(element.words):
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
    if roles.starts_with_raised_mark(text):
        return True
    if usual_size and place.lines:
        is_small = print_size(element) < roles.SMALL_PRINT * usual_size
        return is_small and roles.starts_with_note_mark(text)
    return place.top > _LOWEST and bool(_BARE_NUMBER.match(text))
