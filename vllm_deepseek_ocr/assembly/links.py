"""Putting a PDF's links on the words of a reading.

A link is marked in its block's text, with characters that Unicode keeps for a program's own use.
So it stays on its words however the text is joined, cut or escaped.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.schema.blocks import Block, Box
from vllm_deepseek_ocr.schema.links import Link
from vllm_deepseek_ocr.schema.results import PageResult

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
_MOST_TRIES = 200


@dataclass
class _Span:
    start: int
    end: int
    url: str


def with_links(page: PageResult) -> list[Block]:
    """A link whose words are not found follows its block, unless it is in a running header."""
    blocks = [replace(b, text=re.sub(f"[{_START}-{_END}]", "\ufffd", b.text)) for b in page.blocks]
    owned: dict[int, list[Link]] = defaultdict(list)
    for link in page.links if blocks else ():
        distance, index = min((_distance(link.box, b), i) for i, b in enumerate(blocks))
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


def _distance(box: Box, block: Block) -> float:
    """Negative inside. A block without a box may be anywhere."""
    x, y = box.centre
    distances = (
        max(left - x, x - right, top - y, y - low) for left, top, right, low in block.boxes
    )
    return min(distances, default=0)


def _linked(block: Block, links: Sequence[Link]) -> Iterator[Block]:
    spans: list[_Span] = []
    lost = []
    letters = _Letters(block.text if links and block.type not in ("code", "formula") else "")
    for link in links:
        if span := letters.take(link):
            spans.append(span)
        else:
            lost.append(link)
    yield replace(block, text=_with_spans(block.text, spans))
    placed = {span.url for span in spans}
    for link in {one.url: one for one in lost if one.url not in placed}.values():
        yield Block("footnote", (link.box,), _marked(link.url, link.url), label="link")


def _with_spans(text: str, spans: list[_Span]) -> str:
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda one: one.start):
        last = merged[-1] if merged else None
        if last and last.url == span.url and not text[last.end : span.start].strip(" -/._"):
            last.end = span.end  # A link over two lines is two in the PDF.
        elif not last or last.end <= span.start:
            merged.append(span)
    pieces, position = [], 0
    for span in merged:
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

    def take(self, link: Link) -> _Span | None:
        key, before = _key(link.text), _key(link.follows)
        starts = [found.start() for found in re.finditer(re.escape(key), self._keys)] if key else []
        starts = [start for start in starts if start not in self._taken][:_MOST_TRIES]
        if not starts:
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


def _key(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
