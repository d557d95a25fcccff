"""Putting a PDF's links on the words of a reading.

A link is marked in its block's text, with characters that Unicode keeps for a program's own use.
So it stays on its words however the text is joined, cut or escaped.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Block, Link, PageResult

_START, _ADDRESS, _END = "\ufdd0", "\ufdd1", "\ufdd2"
LINK = re.compile(rf"{_START}([^{_START}-{_END}]*+){_ADDRESS}([0-9a-f]*+){_END}")
_MARKS = re.compile(rf"{_ADDRESS}[0-9a-f]*+{_END}|[{_START}-{_END}]")
# No link may start or end in a tag, an entity, code or a formula.
_MARKUP = re.compile(
    r"</?[a-z]{1,5}(?: [^<>]{0,60})?>|&\w{2,4};|`[^`\n]++`|\\[(\[](?:[^\\]|\\[^()\[\]])*+\\[)\]]"
    r"|\$[^$\n]*?[\\^_=][^$\n]*+\$"
)
_BREAK = re.compile(r"\n|<(?:br|/?t[dhr])\b|\*")
_NEAR, _MARGIN = 0.01, 0.08  # Of the page's height.
_MOST_TRIES = 200  # Places of a link's words that are compared, if what it follows was misread.


@dataclass
class _Span:
    start: int
    end: int
    url: str


def with_links(page: PageResult) -> list[Block]:
    """A link whose words are not found follows its block, unless it is in a running header."""
    blocks = [replace(b, text=re.sub(f"[{_START}-{_END}]", "\ufffd", b.text)) for b in page.blocks]
    owned: dict[int, list[Link]] = defaultdict(list)
    for link, distance, index in _nearest(page.links, blocks) if page.links and blocks else ():
        is_in_margin = not _MARGIN < link.box.top / page.height < 1 - _MARGIN
        if distance < _NEAR * page.height or not is_in_margin:
            owned[index].append(link)
    return [new for index, block in enumerate(blocks) for new in _linked(block, owned[index])]


def url_of(link: re.Match[str]) -> str:
    return bytes.fromhex(link[2]).decode()


def without_links(text: str) -> str:
    return _MARKS.sub("", text)


def _marked(text: str, url: str) -> str:
    return f"{_START}{text}{_ADDRESS}{url.encode().hex()}{_END}"


def _nearest(links: Sequence[Link], blocks: Sequence[Block]) -> Iterator[tuple[Link, float, int]]:
    """Give each link with the distance and the index of its nearest block.

    The distance is negative inside. A block without a box may be anywhere.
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
    letters = _Letters(block.text if links and block.type not in ("code", "formula") else "")
    spans = _merged(block.text, [*filter(None, map(letters.take, links))])
    yield replace(block, text=_with_spans(block.text, spans))
    placed = {span.url for span in spans}
    for link in {one.url: one for one in links if one.url not in placed}.values():
        yield Block("footnote", (link.box,), _marked(link.url, link.url), label="link")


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


def _with_spans(text: str, spans: list[_Span]) -> str:
    pieces, position = [], 0
    for span in spans:
        pieces += [text[position : span.start], _marked(text[span.start : span.end], span.url)]
        position = span.end
    return "".join([*pieces, text[position:]])


class _Letters:
    """A text's letters and digits, since the model's spaces and hyphens are not the PDF's."""

    def __init__(self, text: str) -> None:
        self._text = _MARKUP.sub(lambda found: " " * len(found[0]), text)
        self._source, self._taken = text, set[int]()
        self._places = [i for i, c in enumerate(self._text) for _ in _key(c)]
        self._keys = _key(self._text)
        self._starts: dict[tuple[str, str], deque[int]] = {}

    def take(self, link: Link) -> _Span | None:
        key, before = _key(link.text), _key(link.follows)
        if not key:
            return None
        if not (starts := self._free(before, key, 1) or self._free("", key, _MOST_TRIES)):
            return None
        best = max(
            starts, key=lambda i: fuzz.ratio(before, self._keys[max(0, i - len(before)) : i])
        )
        self._taken.add(best)
        start, end = self._places[best], self._places[best + len(key) - 1] + 1
        if found := _BREAK.search(self._source, start, end):
            end = start + len(self._source[start : found.start()].rstrip())
        elif self._text[end : end + 1] == link.text[-1] == "/":
            end += 1
        return _Span(start, end, link.url)

    def _free(self, before: str, key: str, most: int) -> list[int]:
        """Give the first places where `key` follows `before`, and no link is yet."""
        if (starts := self._starts.get((before, key))) is None:
            starts = self._starts[before, key] = deque()
            found = -1
            while (found := self._keys.find(before + key, found + 1)) >= 0:
                starts.append(found + len(before))
        while starts and starts[0] in self._taken:
            starts.popleft()
        return [*islice((start for start in starts if start not in self._taken), most)]


def _key(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
