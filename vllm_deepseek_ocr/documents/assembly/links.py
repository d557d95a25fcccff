"""Putting a PDF's links on the words that the model read."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Block, Link, PageResult
from vllm_deepseek_ocr.core.text.spans import as_link, disarm_links, letters_and_digits, prose_only

_BREAK = re.compile(r"\n|<(?:br|/?t[dhr])\b|\\?\*")  # A link ends with its line, cell or emphasis.
_NEAR = 0.01  # Boxes are loose: a link this near, as a share of the page's height, is in a block.
# A link in a margin of this share of the page's height, and in no block, is a running header's.
_MARGIN = 0.08
_MOST_TRIES = 200  # Bounds the time spent on a link whose words occur very often in its block.


@dataclass
class _Span:
    start: int
    end: int
    url: str


def with_links(page: PageResult) -> list[Block]:
    """Return the page's blocks with its links marked in their text.

    A link whose words are not found becomes a footnote after its block, unless it is in a margin.
    """
    blocks = [replace(block, text=disarm_links(block.text)) for block in page.blocks]
    owned: dict[int, list[Link]] = defaultdict(list)
    for link, distance, index in _nearest(page.links, blocks) if page.links and blocks else ():
        is_in_margin = not _MARGIN < link.box.top / page.height < 1 - _MARGIN
        if distance < _NEAR * page.height or not is_in_margin:
            owned[index].append(link)
    return [new for index, block in enumerate(blocks) for new in _linked(block, owned[index])]


def _nearest(links: Sequence[Link], blocks: Sequence[Block]) -> Iterator[tuple[Link, float, int]]:
    """Yield each link with the distance and the index of its nearest block.

    The distance is negative inside. A block without a box is at distance 0 from every link.
    """
    owners = [index for index, block in enumerate(blocks) for _ in block.boxes or [None]]
    boxes = [box for block in blocks for box in block.boxes or [(np.nan,) * 4]]
    left, top, right, low = np.array(boxes, float).T
    for link in links:
        x, y = link.box.centre
        distances = np.max([left - x, x - right, top - y, y - low], 0)
        distances[np.isnan(distances)] = 0
        yield link, distances[nearest := distances.argmin()], owners[nearest]


def _linked(block: Block, links: Sequence[Link]) -> Iterator[Block]:
    letters = _Letters(block.text, prose_only(block) if links else "")
    spans = _merged(block.text, [*filter(None, map(letters.take, links))])
    pieces, position = [], 0
    for span in spans:
        words = block.text[span.start : span.end]
        pieces += [block.text[position : span.start], as_link(words, span.url)]
        position = span.end
    yield replace(block, text="".join([*pieces, block.text[position:]]))
    placed = {span.url for span in spans}
    for link in {one.url: one for one in links if one.url not in placed}.values():
        yield Block("footnote", (link.box,), as_link(link.url, link.url), label="link")


def _merged(text: str, spans: list[_Span]) -> list[_Span]:
    """Put spans in order, without any that overlaps the one before it."""
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda one: one.start):
        last = merged[-1] if merged else None
        if last and last.url == span.url and not text[last.end : span.start].strip(" -/._"):
            last.end = span.end  # A link over two lines is two in the PDF.
        elif not last or last.end <= span.start:
            merged.append(span)
    return merged


class _Letters:
    """A search for links' words that ignores spaces and hyphens, which the model may change."""

    def __init__(self, source: str, prose: str) -> None:
        self._source, self._text, self._taken = source, prose, set[int]()
        self._places = [i for i, c in enumerate(prose) for _ in letters_and_digits(c)]
        self._keys = letters_and_digits(prose)
        self._starts: dict[tuple[str, str], deque[int]] = {}

    def take(self, link: Link) -> _Span | None:
        """Claim the occurrence of a link's words that has the most similar text before it."""
        key, before = letters_and_digits(link.text), letters_and_digits(link.follows)
        starts = (self._free(before, key, 1) or self._free("", key, _MOST_TRIES)) if key else []
        if not starts:
            return None
        best = max(
            starts, key=lambda i: fuzz.ratio(before, self._keys[max(0, i - len(before)) : i])
        )
        self._taken.add(best)
        start, end = self._places[best], self._places[best + len(key) - 1] + 1
        if found := _BREAK.search(self._source, start, end):
            end = start + len(self._source[start : found.start()].rstrip())
        elif self._text[end : end + 1] == (last := link.text[-1]):
            # A final slash is part of the link, and so is a bracket that the link has opened.
            opening = {")": "(", "]": "["}.get(last)
            end += last == "/" or bool(opening and opening in self._text[start:end])
        return _Span(start, end, link.url)

    def _free(self, before: str, key: str, most: int) -> list[int]:
        """Return the first unclaimed places where `key` follows `before`."""
        if (starts := self._starts.get((before, key))) is None:
            starts = self._starts[before, key] = deque()
            found = -1
            while (found := self._keys.find(before + key, found + 1)) >= 0:
                starts.append(found + len(before))
        while starts and starts[0] in self._taken:
            starts.popleft()
        return [*islice((start for start in starts if start not in self._taken), most)]
