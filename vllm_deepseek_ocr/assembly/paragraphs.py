"""Joining a paragraph that a page, a column, a figure, a table or a footnote has cut."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from vllm_deepseek_ocr.assembly.continuations import goes_on, goes_on_after_a_stop, indent
from vllm_deepseek_ocr.assembly.elements import Element, is_at_break
from vllm_deepseek_ocr.assembly.hyphens import Vocabulary

_ASIDES = ("figure", "table", "caption", "footnote")
_PROSE = ("text", "list_item")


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
