"""Finding captions, and the figure or table that each belongs to."""

from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.text import roles
from vllm_deepseek_ocr.documents.assembly.elements import Element

_OWNERS = ("figure", "table")


def mark_captions(page: Sequence[Element]) -> list[Element]:
    """Label the captions of a page that the model called plain text."""
    elements = list(page)
    for index, element in enumerate(page):
        is_beside = any(one.type in _OWNERS for one in page[max(0, index - 1) : index + 2])
        if element.type == "text" and is_beside and roles.is_caption(element.words):
            elements[index] = replace(element, type="caption", is_aside=False)
    return elements


def with_captions(document: Sequence[Element]) -> list[Element]:
    """Give each caption to a neighbour. The pictures of one figure all get it."""
    elements = list(document)
    for index, caption in enumerate(document):
        if caption.type != "caption":
            continue
        sides = [at for at in (index - 1, index + 1) if 0 <= at < len(elements)]
        free = [at for at in sides if elements[at].type in _OWNERS and not elements[at].caption]
        free = [at for at in free if _is_near(caption, elements[at])]
        if not free:
            continue
        owner = max(free, key=lambda at: _fit(caption, elements[at], at > index))
        elements[index], step = replace(caption, captions_next=owner > index), owner - index
        elements[owner] = replace(elements[owner], caption=caption.words)
        while _are_panels(elements, owner, owner + step):
            owner += step
            elements[owner] = replace(elements[owner], caption=caption.words)
    return elements


def _is_near(caption: Element, owner: Element) -> bool:
    """Whether no page lies between them, as one may if only some pages were read."""
    return any(abs(place.page - caption.page) <= 1 for place in owner.places)


def _fit(caption: Element, owner: Element, is_after: bool) -> tuple[bool, bool, bool]:
    """Rank an owner: by its page, by what the caption calls it, and by the usual order."""
    is_table = owner.type == "table"
    is_named = caption.words.casefold().lstrip("*").startswith(("tab", "表")) == is_table
    return any(one.page == caption.page for one in owner.places), is_named, is_after == is_table


def _are_panels(elements: Sequence[Element], one: int, other: int) -> bool:
    """Whether `other` is a further picture of the same figure, with no caption of its own."""
    if not (0 <= other < len(elements) and elements[one].type == elements[other].type == "figure"):
        return False
    beyond = elements[2 * other - one : 2 * other - one + 1] if other else []
    is_taken = elements[other].caption or (other > one and [b.type for b in beyond] == ["caption"])
    return elements[one].page == elements[other].page and not is_taken
