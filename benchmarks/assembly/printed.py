"""A PDF's words, in the order in which they are drawn. That is cell by cell in a table."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from benchmarks.findings import poppler

_BARE = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


class Word(NamedTuple):
    text: str
    box: tuple[float, float, float, float]  # In points.


@dataclass
class Page:
    number: int
    size: tuple[float, float]
    body: list[Word]
    margins: list[Word]

    @cached_property
    def letters(self):
        return "".join(letters_of(word.text) for word in self.body)

    @cached_property
    def starts(self):
        """Where each word starts in `letters`, and where the last ends."""
        return [0, *accumulate(len(letters_of(word.text)) for word in self.body)]


def letters_of(text):
    """Keep what the PDF and the HTML have in common: letters without accents, and digits."""
    return re.sub(r"[\W_\u02b0-\u02ff]", "", unicodedata.normalize("NFKD", text).casefold())


def around(boxes):
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def read(path, top, bottom):
    """Return the pages. Their body lies between two heights, in points from the top edge."""
    pages = []
    for number, element in enumerate(poppler.pages_of(path, "-raw", "-bbox"), 1):
        page = Page(number, (float(element.get("width")), float(element.get("height"))), [], [])
        for word in element:
            box = tuple(float(word.get(name)) for name in ("xMin", "yMin", "xMax", "yMax"))
            if text := poppler.text_of(word).translate(_BARE):
                is_body = top < (box[1] + box[3]) / 2 < bottom
                (page.body if is_body else page.margins).append(Word(text, box))
        pages.append(page)
    return pages
