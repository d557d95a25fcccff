"""Looking for a value in a document's text, allowing for how numbers and dates are spelled."""

import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, PageResult, WordBox
from vllm_deepseek_ocr.core.text import numbers, spans, tables
from vllm_deepseek_ocr.core.text.dates import find_dates
from vllm_deepseek_ocr.core.text.letters import UNSPACED
from vllm_deepseek_ocr.documents.assembly.elements import with_margins

_LABEL = 60  # Characters before a value that may name it.
_SHORTEST_NAME = 3  # Of the words in a field's name that are looked for there.
_TOKEN = re.compile(rf"[{UNSPACED}]|\d+|[^\W\d_{UNSPACED}]+")
_CURRENCY = r"(?:[$\xa3\xa5\u20a0-\u20bf] ?|[A-Z]{3} ?)?"
_MINUS_BEFORE = re.compile(rf"(?<![\w)%])(?<!\d )[-\u2212\u2013]{_CURRENCY}\Z|\u2212 \Z")
# A text that is a number, and no identifier: that has a zero first, or is long and has no marks.
_AMOUNT = re.compile(r"-?(?!0\d|\d{7,}$)\d[\d.,]*")
_MINUS_AFTER = re.compile(r"[-\u2212](?![\w.,]| \d)")
_OPENING, _CLOSING = re.compile(rf"\({_CURRENCY}\Z"), re.compile(r" ?%?\)")
_DISTINCT_SIGNS = re.compile(
    r"[+#]+|(?<=\w)-(?![\w\s])"
)  # They tell "C++" from "C", and "A-" from "A".

Path = tuple[str | int, ...]


class _Part(NamedTuple):
    """One block in the document's text."""

    start: int
    page: int  # Its index.
    block: Block


class Printed:
    """A document as one plain text, in which each row of a table is a line."""

    def __init__(self, pages: Sequence[PageResult]) -> None:
        self._pages, self._parts, texts, start = pages, list[_Part](), [], 0
        for index, page in enumerate(pages):
            for block in with_margins(page, page.blocks):
                self._parts.append(_Part(start, index, block))
                texts.append(text := f"{_plain(block)}\n")
                start += len(text)
        self.text = "".join(texts)
        self._line_starts = [0, *(one.end() for one in re.finditer("\n", self.text))]
        self._dates = find_dates(self.text)

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def places_of(self, value: Any) -> Iterator[tuple[int, int]]:
        """Yield where a value is printed, in any spelling. Nothing prints true or false."""
        if isinstance(value, bool):
            return
        if not isinstance(value, str):
            yield from self._numbers.get(Decimal(str(value)), ())
            return
        text = re.sub(r"(?<=\d)T00:00(?::00(?:\.0+)?)?Z?$", "", value.strip())
        dates = [one for one in find_dates(text) if one.end - one.start == len(text)]
        if dates:
            wanted = dates[0].readings
            yield from (date[:2] for date in self._dates if date.readings & wanted)
        elif _AMOUNT.fullmatch(text) and (
            values := numbers.values_of(text.lstrip("-"), self._marks)
        ):
            for number in sorted(values):
                yield from self._numbers.get(-number if text[0] == "-" else number, ())
        else:
            yield from self._phrases(text)

    @cached_property
    def _marks(self) -> set[str]:
        return numbers.decimal_marks([self.text])

    @cached_property
    def _numbers(self) -> dict[Decimal, list[tuple[int, int]]]:
        """Where each number is printed. A date's day and month are none."""
        places, text = defaultdict(list), self.text
        in_dates = {offset for date in self._dates for offset in range(date.start, date.end)}
        for start, end in _number_spans(text):
            values = numbers.values_of(text[start:end], self._marks)
            is_year = end - start == len("2020") and text[start:end].isdecimal()
            if start in in_dates and not is_year:
                continue
            near = max(0, start - len("(EUR "))
            if minus := _MINUS_BEFORE.search(text, near, start):
                start, values = minus.start(), {-value for value in values}
            elif _MINUS_AFTER.match(text, end):
                end, values = end + 1, {-value for value in values}
            elif _OPENING.search(text, near, start) and _CLOSING.match(text, end):
                values |= {-value for value in values}  # Accounts write a loss so.
            if re.compile(" ?%").match(text, end):
                values |= {value / 100 for value in values}
            for value in values:
                places[value].append((start, end))
        return places

    @cached_property
    def _tokens(self) -> tuple[list[re.Match[str]], list[str], dict[str, list[int]]]:
        found = list(_TOKEN.finditer(self.text))
        keys, starts = [one[0].casefold() for one in found], defaultdict(list)
        for index, key in enumerate(keys):
            starts[key].append(index)
        return found, keys, starts

    def _phrases(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where the same whole words are, whatever their case and punctuation."""
        (found, keys, starts), text = self._tokens, unicodedata.normalize("NFKC", text)
        if not (wanted := _TOKEN.findall(text.casefold())):  # Such as "$".
            yield from (one.span() for one in re.finditer(re.escape(text), self.text))
            return
        # An identifier such as an IBAN may be printed in groups, so compare without the gaps.
        whole = "".join(wanted)
        firsts = {i for size in range(1, len(wanted[0]) + 1) for i in starts.get(whole[:size], ())}
        for first in sorted(firsts):
            last, joined = first, keys[first]
            while joined != whole and whole.startswith(joined) and last + 1 < len(keys):
                joined += keys[last := last + 1]
            start, end = found[first].start(), found[last].end()
            if joined == whole and _has_same_signs(text, self.text, start, end):
                yield start, end

    def fit(
        self, place: tuple[int, int], path: Path, siblings: Sequence[set[int]]
    ) -> tuple[int, int]:
        """Rank a place by the words of its field's name before it, and the values in its line."""
        line = self.line_of(start := place[0])
        first = self._line_starts[line]
        if not _TOKEN.search(self.text, first, start):  # Its label may be a block of its own.
            first = self._line_starts[max(0, line - 1)]
        label = _TOKEN.findall(self.text[max(first, start - _LABEL) : start].casefold())
        key = next((key for key in reversed(path) if isinstance(key, str)), "")
        names = _TOKEN.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", key).casefold())
        named = sum(name in label for name in names if len(name) >= _SHORTEST_NAME)
        beside = sum(line in lines for lines in siblings)
        return (beside, named) if any(isinstance(key, int) for key in path) else (named, beside)

    def described(
        self, start: int, end: int, words_of: Callable[[int], Sequence[WordBox]]
    ) -> dict[str, Any]:
        """Return a place's evidence. Its box is that of its words, or else of their blocks."""
        first, last = (
            bisect_right(self._parts, at, key=lambda p: p.start) - 1 for at in (start, end - 1)
        )
        part, page = self._parts[first], self._pages[self._parts[first].page]
        boxes: list[Box] = []
        for one in (one for one in self._parts[first : last + 1] if one.page == part.page):
            words = [
                word for word in words_of(one.page) if one.block.id and word.block == one.block.id
            ]
            before = self.text[one.start : max(start, one.start)]
            own = self.text[max(start, one.start) : min(end, one.start + len(_plain(one.block)))]
            boxes += _boxes_of(words, before, own) or one.block.boxes
        box = Box.around(boxes or [Box.whole((page.width, page.height))])
        text = " ".join(self.text[start:end].split())
        return {"page": page.number, "block": part.block.id, "box": list(box), "text": text}


def _plain(block: Block) -> str:
    """Return a block's printed text. Raised digits stay apart from the number before them."""
    rows: dict[int, list[str]] = defaultdict(list)
    for part in spans.parts_of(block):
        text = (
            tables.unescaped(block.text[part.start : part.end])
            if block.type == "table"
            else block.text
        )
        own = Block("text" if block.type == "table" else block.type, text=text)
        printed = spans.printed_text(own, spans.parts_of(own)[0])
        rows[part.row].append(printed.replace("\n", " ") if block.type == "table" else printed)
    text = "\n".join(" | ".join(cells) for cells in rows.values())
    text = re.sub(
        r"(?<=\d)(?=[\xb9\xb2\xb3\u2070-\u2079])", " ^", re.sub(r"\\[()\[\]]|[*`\\{}]", "", text)
    )
    return re.sub(r"[ \t]+", " ", unicodedata.normalize("NFKC", text))


def _number_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where digits are. "2 150" may be one number, or a quantity and a price."""
    for found in numbers.DIGITS.finditer(text):
        yield found.span()
        if " " in found[0]:
            yield from (one.span() for one in re.compile(r"\S+").finditer(text, *found.span()))


def _has_same_signs(value: str, text: str, start: int, end: int) -> bool:
    """Whether a value differs from its print in no sign that changes it, as "4.90" from "49.0"."""
    stop = end + len(re.split(r"[\w\s]", text[end : end + 3])[0])
    printed, inner = text[start:stop], re.compile(r"\d+(?=[.,]\d)")
    is_cut = re.compile(r"\d[.,]\d").search
    cuts_number = (start > 1 and is_cut(text, start - 2, start + 1)) or is_cut(
        text, end - 1, end + 2
    )
    amounts = [
        [numbers.readings(one).values() for one in numbers.DIGITS.findall(t) if inner.search(one)]
        for t in (value, printed)
    ]
    are_same = all({*a} & {*b} or not (a and b) for a, b in zip(*amounts, strict=False))
    return (
        are_same
        and not cuts_number
        and _DISTINCT_SIGNS.findall(value) == _DISTINCT_SIGNS.findall(printed)
    )


def _boxes_of(words: Sequence[WordBox], before: str, text: str) -> list[Box]:
    """Return the boxes of a text among its block's words: the occurrence nearest to `before`."""

    def letters(text: str) -> str:
        return spans.letters_and_digits(unicodedata.normalize("NFKC", text))

    keys = [letters(word.text) for word in words]
    owners = [index for index, key in enumerate(keys) for _ in key]
    wanted, expected = letters(text), len(letters(before))
    starts = [one.start() for one in re.finditer(f"(?={re.escape(wanted)})", "".join(keys))]
    if not (wanted and starts):
        return []
    start = min(starts, key=lambda at: abs(at - expected))
    return [words[index].box for index in owners[start : start + len(wanted)]]
