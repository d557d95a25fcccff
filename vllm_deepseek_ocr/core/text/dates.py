"""Printed dates, in the usual spellings."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from vllm_deepseek_ocr.core.text.letters import UNSPACED

# The months in English, German, French, Spanish and Italian.
_MONTHS = (
    "jan|january|januar|janvier|enero|gennaio",
    "feb|february|februar|février|febrero|febbraio",
    "mar|march|märz|mars|marzo",
    "apr|april|avril|abril|aprile",
    "may|mai|mayo|maggio",
    "jun|june|juni|juin|junio|giugno",
    "jul|july|juli|juillet|julio|luglio",
    "aug|august|août|agosto",
    "sept?|september|septembre|septiembre|settembre",
    "oct|october|oktober|octobre|octubre|ottobre",
    "nov|november|novembre|noviembre",
    "dec|december|dezember|décembre|diciembre|dicembre",
)
_YEAR, _DAY = r"(?P<year>1[6-9]\d\d|2[01]\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th|er|\.)?"
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})\.?"
# A date is no part of a word or a longer number, but a hyphen may join two: 1/2/2020-3/4/2020.
_BEFORE = rf"(?:(?<![^\W{UNSPACED}])(?<![./-])|(?<=[./ ]\d{{4}}-))"
_AFTER = r"(?![\d/]|-(?!\d\d?[./]\d))"
_FORMS = [
    re.compile(rf"{_BEFORE}(?:{pattern}){_AFTER}", re.IGNORECASE)
    for pattern in (
        rf"{_DAY}[ -](?:de |of )?{_MONTH},?[ -](?:de )?{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
        rf"{_MONTH},? (?:de )?{_YEAR}",
        rf"{_YEAR}[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)",
        rf"{_YEAR} ?年 ?(?P<month>\d\d?) ?月(?: ?(?P<day>\d\d?) ?日)?",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<one>\d\d?)[/-](?P<other>\d\d?)[/-]{_YEAR}",
        r"(?P<one>\d\d?)/(?P<other>\d\d?)/(?P<short>\d\d)",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<short>\d\d)(?!\.\d)",
        rf"{_DAY}-{_MONTH}-(?P<short>\d\d)",
    )
]
_CENTURIES = ("19", "20")  # A year of two digits may be in either.


class Date(NamedTuple):
    start: int
    end: int
    readings: frozenset[str]  # As in ISO 8601, with or without a day. 03/04/2020 has two.


def find_dates(text: str) -> list[Date]:
    """List the dates in a text, in order."""
    dates: list[Date] = []
    taken = bytearray(len(text))  # "July 2022" in "22 July 2022" is no second date.
    for found in (one for form in _FORMS for one in form.finditer(text)):
        start, end = found.span()
        if not any(taken[start:end]):
            taken[start:end] = b"\1" * (end - start)
            dates.append(Date(start, end, frozenset(_readings(found.groupdict()))))
    return sorted(date for date in dates if date.readings)


def _readings(parts: dict[str, str]) -> Iterator[str]:
    years = [parts["year"]] if "year" in parts else [one + parts["short"] for one in _CENTURIES]
    if name := parts.get("name"):
        month = next(n for n, one in enumerate(_MONTHS, 1) if re.fullmatch(one, name, re.I))
        orders = [(str(month), parts.get("day"))]
    elif "one" in parts:
        orders = [(parts["one"], parts["other"]), (parts["other"], parts["one"])]
    else:
        orders = [(parts["month"], parts.get("day"))]
    for year, (number, day) in product(years, orders):
        with suppress(ValueError):  # There is no such day.
            date = datetime.date(int(year), int(number), int(day or 1)).isoformat()
            yield date if day else date[: len("2020-01")]
