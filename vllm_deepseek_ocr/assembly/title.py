"""A document's title."""

import re
from collections.abc import Sequence

from vllm_deepseek_ocr.assembly.elements import Element
from vllm_deepseek_ocr.assembly.headings import is_same_title
from vllm_deepseek_ocr.assembly.numbering import read_numbers
from vllm_deepseek_ocr.assembly.sizes import print_size

# What programs put there when nobody gave a title.
_NO_TITLE = re.compile(
    r"^(?:untitled|unknown|none|title|document|presentation|slide|scan(?:ned)?|image)\b.{0,12}$"
    r"|^microsoft |^powerpoint |\.\w{2,4}$|\\|^/|^[^ ]*[_\d][^ ]*$|^\W*$",
    re.IGNORECASE,
)
_MOST_PAGES, _MOST_BEFORE = 3, 8
_LARGER = 1.12


def stated_title(text: str) -> str:
    """What a PDF's properties say, if that is a title."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return "" if len(text) > 300 or _NO_TITLE.search(text) else text


def find_title(elements: Sequence[Element], stated: str) -> int | None:
    """The index of the element that prints it."""
    early = [i for i, one in enumerate(elements[:60]) if one.page <= _MOST_PAGES and one.words]
    for kind in ("heading", "text"):
        for index in early:
            if elements[index].type == kind and is_same_title(elements[index].words, stated):
                return index
    headings = {i: print_size(one) for i, one in enumerate(elements) if one.type == "heading"}
    first = [
        i
        for i in early[:_MOST_BEFORE]
        if i in headings and elements[i].page == elements[early[0]].page
    ]
    if not first:
        return None
    index = max(first, key=headings.__getitem__)
    element, size = elements[index], headings.pop(index)
    if read_numbers([element.words])[0] or sum(len(one.words) for one in elements[:index]) > 400:
        return None
    others = sorted(headings.values())
    is_largest = not others or size > _LARGER * others[int(0.9 * len(others))]
    is_only_one = element.level == 1 and not any(elements[i].level == 1 for i in headings)
    are_others_numbered = bool(headings) and all(
        read_numbers([elements[i].words for i in headings])
    )
    return index if is_largest or is_only_one or (are_others_numbered and index == 0) else None
