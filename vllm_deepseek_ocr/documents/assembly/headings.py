"""Heading levels that hold for the whole document. A model sees only one page at a time.

The PDF's bookmarks decide first, then the numbering, and then the size of the print.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median, median_high

from vllm_deepseek_ocr.core.schema import Bookmark
from vllm_deepseek_ocr.documents.assembly.elements import (
    Element,
    print_size,
    similarity,
    size_in_box,
)
from vllm_deepseek_ocr.documents.assembly.numbering import (
    STYLES,
    Number,
    read_numbers,
    without_number,
)

_TOP_LEVEL, _LOWEST_LEVEL = 2, 6  # Level 1 is the title's.
_SAME_SIZE = 1.11  # Sizes within this ratio are one size. Those of 12 and 14 points are not.
_SIZE_CLUSTER = _SAME_SIZE**1.5  # Wider, since it is measured from the largest and not the middle.
_SAME_TITLE = 90  # Above this `similarity`, a heading is a bookmark's text, with a misread letter.
_LONGEST_HEADING = 200  # In characters. More is a paragraph.
_LONGEST_ACRONYM = 5  # A heading such as "FAQ" does not show that its style is in capitals.
# A stated title is looked for in so many elements and pages, which allows for a cover.
_EARLY_ELEMENTS, _EARLY_PAGES = 60, 3
# Any other title comes after no more than a letterhead: so many elements and characters.
_FIRST_ELEMENTS, _MOST_TEXT_BEFORE = 8, 400
# It is this much larger than this share of the other headings. The rest may be mismeasured.
_LARGER, _MOST_HEADINGS = 1.12, 0.9


@dataclass(eq=False)
class _Kind:
    """Headings that look alike, and so are of one level."""

    members: list[int]
    size: float
    in_capitals: bool = False
    style: str | None = None
    depth: int = 0

    def is_like(self, other: "_Kind") -> bool:
        """Whether the sizes match. Capitals get more leeway, since they may be small capitals."""
        limit = _SAME_SIZE ** (2 if self.in_capitals and other.in_capitals else 1)
        return 1 / limit < self.size / other.size < limit


def with_levels(
    elements: Sequence[Element], bookmarks: Sequence[Bookmark], title: int | None
) -> list[Element]:
    """Give every heading its level. `title` is the index of the document's title, if any."""
    known = _bookmarked(elements, bookmarks, title)
    headings = [
        i for i, one in enumerate(elements) if (one.type == "heading" or i in known) and i != title
    ]
    levels, outer = {} if title is None else {title: 1}, list[tuple[int, int]]()
    for kind in _ranked_kinds(elements, headings):
        votes = Counter(known[index] for index in kind.members if index in known)
        # A kind that comes only at the end, as schedules do, is not a parent of earlier headings.
        above = [level for first, level in outer if first < median_high(kind.members)]
        level = votes.most_common(1)[0][0] if votes else max(above, default=_TOP_LEVEL - 1) + 1
        outer.append((min(kind.members), level))
        levels |= {index: min(known.get(index, level), _LOWEST_LEVEL) for index in kind.members}
    return [
        replace(one, type="heading", level=levels[index]) if index in levels else one
        for index, one in enumerate(elements)
    ]


def _is_same_title(one: str, other: str) -> bool:
    """Whether two titles match, even if only one of them is numbered."""
    texts = [" ".join(text.casefold().strip("* ").split()) for text in (one, other)]
    bare = list(map(without_number, texts))
    if (bare[0] == texts[0]) != (bare[1] == texts[1]):
        texts = bare
    return similarity(*texts) > _SAME_TITLE


def _bookmarked(
    elements: Sequence[Element], bookmarks: Sequence[Bookmark], title: int | None
) -> dict[int, int]:
    """Return the level of each bookmarked element, by index. Even plain text may have one."""
    by_page: dict[int, list[int]] = defaultdict(list)
    for index, element in enumerate(elements):
        if element.type in ("heading", "text") and len(element.words) < _LONGEST_HEADING:
            by_page[element.page].append(index)
    depths: dict[int, int] = {}
    for bookmark in bookmarks:
        own = (index for index in by_page[bookmark.page] if index not in depths)
        if same := [i for i in own if _is_same_title(elements[i].words, bookmark.title)]:
            depths[min(same, key=lambda index: elements[index].type != "heading")] = bookmark.depth
    depths.pop(-1 if title is None else title, None)
    least = min(depths.values(), default=0)
    return {index: _TOP_LEVEL + depth - least for index, depth in depths.items()}


def _ranked_kinds(elements: Sequence[Element], headings: Sequence[int]) -> list[_Kind]:
    """Group the headings into kinds, the outermost first."""
    numbers = dict(zip(headings, read_numbers([elements[i].words for i in headings]), strict=True))
    sizes = {index: print_size(elements[index]) for index in headings}
    kinds = _numbered_kinds(elements, numbers, sizes)
    plain = [index for index in headings if numbers[index] is None]
    if not all(sizes.values()):  # Without boxes, let each of the model's levels halve the size.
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
    """Group unnumbered headings by size, the largest first. At one size, capitals come first."""
    kinds, left = [], sorted(headings, key=lambda index: -sizes[index])
    while left:
        # The largest may be an outlier, so take the median of those near it.
        size = median(sizes[i] for i in left if sizes[i] * _SIZE_CLUSTER > sizes[left[0]])
        own = [index for index in left if sizes[index] * _SAME_SIZE > size]
        left = left[len(own) :]
        long = (i for i in own if len(elements[i].words) > _LONGEST_ACRONYM)
        capitals = [i for i in long if elements[i].words.isupper()]
        groups = {True: capitals, False: sorted(set(own) - set(capitals))}
        kinds += [_Kind(group, size, is_upper) for is_upper, group in groups.items() if group]
    return kinds


def _in_capitals(elements: Sequence[Element], members: Sequence[int]) -> bool:
    return sum(elements[index].words.isupper() for index in members) > len(members) / 2


def find_title(elements: Sequence[Element], stated: str) -> int | None:
    """Return the index of the element that is the stated title, or else looks like a title.

    It goes by boxes alone, so that `document.json`, for which nothing is measured, agrees.
    """
    start = [(i, one) for i, one in enumerate(elements[:_EARLY_ELEMENTS]) if not one.is_aside]
    early = [i for i, one in start if one.page <= _EARLY_PAGES and one.words]
    for kind in ("heading", "text"):
        for index in early:
            if elements[index].type == kind and _is_same_title(elements[index].words, stated):
                return index
    headings = {i: size_in_box(one) for i, one in enumerate(elements) if one.type == "heading"}
    first = [i for i in early[:_FIRST_ELEMENTS] if i in headings]
    first = [i for i in first if elements[i].page == elements[early[0]].page]
    if not first:
        return None
    index = max(first, key=headings.__getitem__)
    element, size = elements[index], headings.pop(index)
    text_before = sum(len(one.words) for one in elements[:index] if not one.is_aside)
    if read_numbers([element.words])[0] or text_before > _MOST_TEXT_BEFORE:
        return None
    others = sorted(headings.values())
    is_largest = not others or size > _LARGER * others[int(_MOST_HEADINGS * len(others))]
    is_only_one = element.level == 1 and not any(elements[i].level == 1 for i in headings)
    numbers = read_numbers([elements[i].words for i in headings])
    are_others_numbered = bool(numbers) and all(numbers)
    return (
        index if is_largest or is_only_one or (are_others_numbered and index == early[0]) else None
    )
