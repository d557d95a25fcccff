"""Joining a paragraph that a page, a column, a figure, a table or a footnote has cut."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from vllm_deepseek_ocr.documents.assembly.continuations import (
    INDENTED,
    Vocabulary,
    goes_on,
    goes_on_after_a_stop,
    indent,
)
from vllm_deepseek_ocr.documents.assembly.elements import Element, Place, is_at_break

_ASIDES = ("figure", "table", "caption", "footnote")
_PROSE = ("text", "list_item")
# A document indents its paragraphs if this share of at least so many has an indent. The share is
# under a half, since a paragraph has none after a heading or a break.
_INDENTED_SHARE, _FEWEST_PARAGRAPHS = 0.4, 3


def join_paragraphs(elements: Sequence[Element], vocabulary: Vocabulary) -> list[Element]:
    """Join the parts of each paragraph. A figure, table or note between them moves behind it."""
    body = [index for index, one in enumerate(elements) if not _is_aside(one)]
    following = {index: elements[later] for index, later in pairwise(body)}
    indents = [
        depth for one in elements if one.type == "text" and (depth := indent(one)) is not None
    ]
    indented = sum(depth > INDENTED for depth in indents)
    is_indented = len(indents) >= _FEWEST_PARAGRAPHS and indented > _INDENTED_SHARE * len(indents)
    groups: list[list[Element]] = []
    paragraph: list[Element] = []
    for index, element in enumerate(elements):
        if _is_aside(element):
            groups.append([element])
        elif paragraph and _continues(
            paragraph, elements[index - 1], element, following.get(index), is_indented
        ):
            paragraph.append(element)
        else:
            groups.append(paragraph := [element])
    return [joined(group, vocabulary) for group in groups]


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
    if _are_in_one_row(last.places[-1], element.places[0]):
        return False
    return goes_on(first, last, element, following) or goes_on_after_a_stop(
        last, element, is_indented
    )


def _are_in_one_row(one: Place, other: Place) -> bool:
    """Whether a single line has the next block beside it, as a form's fields do. No column ends."""
    is_line = one.page == other.page and len(one.lines) == 1
    return is_line and one.box.top < other.box.centre[1] < one.box.bottom


def joined(parts: Sequence[Element], vocabulary: Vocabulary) -> Element:
    """Make one element of several. A part that starts with a blank line is a new paragraph."""
    if len(parts) == 1:
        return parts[0]
    texts = [
        f"{one.text.rstrip()}\n\n"
        if other.text.startswith("\n\n")
        else vocabulary.prepare_join(one.text, other.words)
        for one, other in pairwise(parts)
    ]
    texts = [text.lstrip() for text in (*texts, parts[-1].text)]
    places, start = [], 0
    for part, text in zip(parts, texts, strict=True):
        places.append(replace(part.places[0], start=start))
        start += len(text)
    return replace(parts[0], text="".join(texts), places=tuple(places))


def _is_aside(element: Element) -> bool:
    return element.is_aside or element.type in _ASIDES
