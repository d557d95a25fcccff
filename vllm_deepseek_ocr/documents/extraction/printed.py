"""A document as one plain text, and the places in it where a value is printed."""

import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.core.text import numbers, spans, tables
from vllm_deepseek_ocr.core.text.dates import Date, find_dates
from vllm_deepseek_ocr.documents.assembly.elements import with_margins
from vllm_deepseek_ocr.documents.extraction.amounts import Place, find_amounts
from vllm_deepseek_ocr.documents.extraction.phrases import Phrases

# A text that is a number, and no identifier: that has a zero first, or is long and has no marks.
_AMOUNT = re.compile(r"(?P<minus>-?)(?!0\d|\d{7,}$)(?P<digits>\d[\d.,]*)")
_YEAR = re.compile(r"\d{4}")
_ISO_MONTH = re.compile(r"\d{4}-\d\d")
_ISO_MOMENT = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)T(?P<hour>\d\d):(?P<minute>\d\d)(?::[\d.]+)?(?:Z|[-+][\d:]+)?"
)
_TIME = re.compile(
    r"(?<![\d:])(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d)? ?(?P<half>[AaPp]\.?[Mm])?"
)
_MONTHS = 12
_MANY_THOUSANDS = 10
_TIME_REACH = 20  # So many characters before or after a date may hold its time.
# What is replaced, in this order, to make a text plain.
_REPLACEMENTS = (
    (r"(?<=\d)(?=[\xb9\xb2\xb3\u2070-\u2079])", " ^"),  # "10²" is not 102,
    (
        r"(?<=\d)(?=[\xbc-\xbe\u2150-\u215e])|\}\{|(?<=\d)\*(?=\d)",
        " ",
    ),  # nor "1½" 11, nor "3*4" 34.
    (r"\\[()\[\]]|[*`\\{}]", ""),  # What is left of Markdown and LaTeX.
    (r"(?<==)\s*- (?=\d)", " -"),  # Formulas have "x = - 1".
)


class Passage(NamedTuple):
    """One block, and where it is in the document's text."""

    start: int
    text: str
    page: PageResult
    block: Block


class Printed:
    """A document as one plain text, in which each row of a table is a line."""

    def __init__(self, pages: Sequence[PageResult]) -> None:
        self._passages, start = list[Passage](), 0
        for page in pages:
            for block in with_margins(page, page.blocks):
                self._passages.append(
                    Passage(start, text := f"{_block_text(block)}\n", page, block)
                )
                start += len(text)
        self.text = "".join(passage.text for passage in self._passages)
        self._line_starts = [0, *(one.end() for one in re.finditer("\n", self.text))]

    def places_of(self, value: Any) -> Iterator[Place]:
        """Yield where a value is printed, in any spelling. Nothing prints true or false."""
        if isinstance(value, str):
            yield from self._places_of_text(plain(value).strip())
        elif not isinstance(value, bool):
            yield from self._amounts.get(Decimal(str(value)), ())

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def label_before(self, offset: int, length: int) -> str:
        """Return the text before a place in its line, or else the line above, up to a length."""
        line = self.line_of(offset)
        label = self.text[max(self._line_starts[line], offset - length) : offset]
        if line and not any(map(str.isalnum, label)):
            return self.text[max(self._line_starts[line - 1], offset - length) : offset]
        return label

    def passages_at(self, place: Place) -> list[Passage]:
        first, last = (
            bisect_right(self._passages, offset, key=lambda passage: passage.start) - 1
            for offset in (place[0], place[1] - 1)
        )
        return self._passages[first : last + 1]

    def _places_of_text(self, text: str) -> list[Place]:
        """A text may spell a date or a number. Any other is looked for word by word."""
        if not text:
            return []
        if moment := _ISO_MOMENT.fullmatch(text):
            return self._places_of_moment(moment["day"], int(moment["hour"]), moment["minute"])
        if _ISO_MONTH.fullmatch(text) and text in self._dates_by_reading:
            return [(date.start, date.end) for date in self._dates_by_reading[text]]
        for date in find_dates(text):
            if date.end - date.start == len(text):
                return self._places_of_date(text, date)
        if (amount := _AMOUNT.fullmatch(text)) and (places := self._places_of_amount(amount)):
            return places
        return [*self._phrases.places_of(text)]

    def _places_of_amount(self, amount: re.Match[str]) -> list[Place]:
        values = numbers.values_of(amount["digits"], self._marks)
        signed = (value.copy_negate() if amount["minus"] else value for value in values)
        places = sorted(place for value in signed for place in self._amounts.get(value, ()))
        return [place for place in places if not re.match(r"0\d", self.text[slice(*place)])]

    def _places_of_date(self, text: str, wanted: Date) -> list[Place]:
        dates = {date for one in wanted.readings for date in self._dates_by_reading.get(one, ())}
        return sorted(
            (date.start, date.end)
            for date in dates
            if not _are_swapped(text, self.text[date.start : date.end])
        )

    def _places_of_moment(self, day: str, hour: int, minute: str) -> list[Place]:
        """The time must be printed beside the day, unless it is midnight, which stands for none."""
        places = []
        for start, end, _ in self._dates_by_reading.get(day, ()):
            times = _TIME.finditer(self.text, max(0, start - _TIME_REACH), end + _TIME_REACH)
            if (hour, minute) in {(0, "00"), *((_hour(one), one["minute"]) for one in times)}:
                places.append((start, end))
        return places

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks. If no number settles that, many like "7,778" are thousands."""
        is_english = len(re.findall(r"\d,\d{3}", self.text)) >= _MANY_THOUSANDS
        return numbers.decimal_marks([self.text]) or ({"."} if is_english else set())

    @cached_property
    def _phrases(self) -> Phrases:
        return Phrases(self.text, self._marks)

    @cached_property
    def _dates(self) -> list[Date]:
        return find_dates(self.text)

    @cached_property
    def _dates_by_reading(self) -> dict[str, list[Date]]:
        dates = defaultdict(list)
        for date in self._dates:
            months = {reading[: len("2020-01")] for reading in date.readings}
            for reading in date.readings | months:
                dates[reading].append(date)
        return dict(dates)

    @cached_property
    def _amounts(self) -> dict[Decimal, list[Place]]:
        """Where each number is printed. Of a date, only the year is one."""
        in_dates = {offset for date in self._dates for offset in range(date.start, date.end)}
        places = defaultdict(list)
        for (start, end), values in find_amounts(self.text, self._marks):
            if start not in in_dates or _YEAR.fullmatch(self.text, start, end):
                for value in values:
                    places[value].append((start, end))
        return dict(places)


def plain(text: str) -> str:
    """Return a text without markup, and with the usual form of each letter and digit."""
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    text = unicodedata.normalize("NFKC", text)
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    return re.sub(r"[ \t]+", " ", text)


def _block_text(block: Block) -> str:
    if block.type != "table":
        return _without_tags(block)
    rows = defaultdict(list)
    for row, start, end in tables.find_cells(block.text):
        cell = Block("text", text=tables.unescaped(block.text[start:end]))
        rows[row].append(_without_tags(cell).replace("\n", " ").strip())
    return "\n".join(" | ".join(cells) for cells in rows.values())


def _without_tags(block: Block) -> str:
    """Return a block's plain text. A caret marks digits that are raised or lowered."""
    marked = Block(block.type, text=re.sub(r"<su[bp]>(?=-?\d)", " ^", block.text))
    return plain("".join(spans.printed_text(marked, part) for part in spans.parts_of(marked)))


def _are_swapped(one: str, other: str) -> bool:
    """Whether two dates have the same two numbers in another order: "04/03/20" and "03/04/20"."""
    first, second = (re.match(r"(\d\d?)[/-](\d\d?)[/-]", date) for date in (one, other))
    if not (first and second) or max(map(int, first.groups())) > _MONTHS:
        return False
    return int(first[1]) != int(second[1])


def _hour(time: re.Match[str]) -> int:
    hour, half = int(time["hour"]), time["half"]
    return hour % 12 + 12 * (half[0] in "Pp") if half else hour
