"""Heading levels that hold for the whole document. A model sees only one page at a time.

The PDF's bookmarks decide first, then the numbering, and then the size of the print.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median, median_high

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Bookmark
from vllm_deepseek_ocr.documents.assembly.elements import Element, print_size
from vllm_deepseek_ocr.documents.assembly.numbering import STYLES, Number, read_numbers

_TOP_LEVEL, _LOWEST_LEVEL = 2, 6  # Level 1 is the title's.
_SAME_SIZE = 1.11
_LEADING_NUMBER = re.compile(r"(?:(?:chapter|part|appendix) )?(?:[\d.]++|[ivxl]++|[a-z])[.:)]? ")
# What programs put there when nobody gave a title.
_NO_TITLE = re.compile(
    r"^(?:untitled|unknown|none|title|document|presentation|slide|scan(?:ned)?|image)\b.{0,12}$"
    r"|^microsoft |^powerpoint |\.\w{2,4}$|\\|^/|^[^ ]*[_\d][^ ]*$|^\W*$",
    re.IGNORECASE,
)
_MOST_PAGES, _MOST_BEFORE = 3, 8
_LARGER = 1.12


@dataclass(eq=False)
class _Kind:
    """Headings that look alike, and so are of one level."""

    members: list[int]
    size: float
    in_capitals: bool = False
    style: str | None = None
    depth: int = 0

    def is_like(self, other: "_Kind") -> bool:
        """Small capitals make a size less sure."""
        limit = _SAME_SIZE ** (2 if self.in_capitals and other.in_capitals else 1)
        return 1 / limit < self.size / other.size < limit


def with_levels(
    elements: Sequence[Element], bookmarks: Sequence[Bookmark], title: int | None
) -> list[Element]:
    """`title` is the index of the element that is the document's title."""
    known = _bookmarked(elements, bookmarks, title)
    headings = [
        i for i, one in enumerate(elements) if (one.type == "heading" or i in known) and i != title
    ]
    levels, outer = {} if title is None else {title: 1}, list[tuple[int, int]]()
    for kind in _ranked_kinds(elements, headings):
        votes = Counter(known[index] for index in kind.members if index in known)
        # A kind that comes only at the end, as schedules do, holds none of those before it.
        above = [level for first, level in outer if first < median_high(kind.members)]
        level = votes.most_common(1)[0][0] if votes else max(above, default=_TOP_LEVEL - 1) + 1
        outer.append((min(kind.members), level))
        levels |= {index: min(known.get(index, level), _LOWEST_LEVEL) for index in kind.members}
    return [
        replace(one, type="heading", level=levels[index]) if index in levels else one
        for index, one in enumerate(elements)
    ]


def is_same_title(one: str, other: str) -> bool:
    """One may have a number that the other lacks."""
    texts = [" ".join(text.casefold().strip("* ").split()) for text in (one, other)]
    if sum(bool(_LEADING_NUMBER.match(text)) for text in texts) == 1:
        texts = [
            text[found.end() :] if (found := _LEADING_NUMBER.match(text)) else text
            for text in texts
        ]
    keys = ["".join(filter(str.isalnum, text)) for text in texts]
    digits = [re.findall(r"\d", key) for key in keys]
    return bool(keys[0]) and digits[0] == digits[1] and fuzz.ratio(*keys) > 90


def _bookmarked(
    elements: Sequence[Element], bookmarks: Sequence[Bookmark], title: int | None
) -> dict[int, int]:
    """Levels by index. A line of text that has a bookmark is a heading too."""
    by_page: dict[int, list[int]] = defaultdict(list)
    for index, element in enumerate(elements):
        if element.type in ("heading", "text") and len(element.words) < 200:
            by_page[element.page].append(index)
    depths: dict[int, int] = {}
    for bookmark in bookmarks:
        own = (index for index in by_page[bookmark.page] if index not in depths)
        if same := [index for index in own if is_same_title(elements[index].words, bookmark.title)]:
            depths[min(same, key=lambda index: elements[index].type != "heading")] = bookmark.depth
    depths.pop(-1 if title is None else title, None)
    least = min(depths.values(), default=0)
    return {index: _TOP_LEVEL + depth - least for index, depth in depths.items()}


def _ranked_kinds(elements: Sequence[Element], headings: Sequence[int]) -> list[_Kind]:
    """From the outermost."""
    numbers = dict(zip(headings, read_numbers([elements[i].words for i in headings]), strict=True))
    sizes = {index: print_size(elements[index]) for index in headings}
    kinds = _numbered_kinds(elements, numbers, sizes)
    plain = [index for index in headings if numbers[index] is None]
    if not all(sizes.values()):  # Only the model's own levels are left to go by.
        sizes = {index: 0.5 ** (elements[index].level or _TOP_LEVEL) for index in headings}
        for kind in kinds:
            kind.size = median(sizes[index] for index in kind.members)
    for new in _plain_kinds(elements, plain, sizes):
        if alike := [one for one in kinds if one.style and one.is_like(new)]:
            min(alike, key=lambda one: one.in_capitals != new.in_capitals).members += new.members
        else:
            smaller = (i for i, one in enumerate(kinds) if one.size * _SAME_SIZE < new.size)
            kinds.insert(next(smaller, len(kinds)), new)
    return kinds


def _numbered_kinds(
    elements: Sequence[Element], numbers: dict[int, Number | None], sizes: dict[int, float]
) -> list[_Kind]:
    members: dict[tuple[str, int], list[int]] = defaultdict(list)
    values: dict[str, list[int]] = defaultdict(list)
    for index, number in numbers.items():
        if number:
            members[number.style, number.depth].append(index)
            values[number.style] += [number.value] * bool(number.value and not number.depth)
    # Of two styles, the inner one starts over more often.
    restarts = {
        style: sum(b < a or b == 1 for a, b in pairwise(own)) for style, own in values.items()
    }
    order = sorted(members, key=lambda key: (bool(restarts[key[0]]), STYLES.index(key[0]), key[1]))
    return [
        _Kind(own := members[key], median(sizes[i] for i in own), _in_capitals(elements, own), *key)
        for key in order
    ]


def _plain_kinds(
    elements: Sequence[Element], headings: Sequence[int], sizes: dict[int, float]
) -> list[_Kind]:
    """From the largest. At one size, capitals come first."""
    kinds, left = [], sorted(headings, key=lambda index: -sizes[index])
    while left:
        # Around the middle of those that are near the largest, since that is an outlier.
        size = median(sizes[i] for i in left if sizes[i] * _SAME_SIZE**1.5 > sizes[left[0]])
        own = [index for index in left if sizes[index] * _SAME_SIZE > size]
        left = left[len(own) :]
        capitals = [i for i in own if elements[i].words.isupper() and len(elements[i].words) > 5]
        groups = {True: capitals, False: sorted(set(own) - set(capitals))}
        kinds += [_Kind(group, size, is_upper) for is_upper, group in groups.items() if group]
    return kinds


def _in_capitals(elements: Sequence[Element], members: Sequence[int]) -> bool:
    return 2 * sum(elements[index].words.isupper() for index in members) > len(members)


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
