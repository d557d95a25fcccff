"""Printed numbers, whose marks for thousands and decimals differ from country to country."""

import re
from collections.abc import Iterable
from decimal import Decimal

_GROUP = " \xa0\u202f\u2009'\u2019"  # These mark thousands in any country.
# The digits of a number, without its sign.
DIGITS = re.compile(
    rf"(?<![\d.,])(?:[0-9]{{1,3}}(?:[{_GROUP}][0-9]{{3}})+(?![0-9])(?:[.,][0-9]+)?"
    r"|[0-9]+(?:[.,][0-9]+)*|(?<![\w)])\.[0-9]+)"
)
_LONGEST = 40  # Characters. A longer one is an identifier.


def _spelling(point: str, comma: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{comma}{_GROUP}][0-9]{{3}})+"
    indian = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|" * (point == ".")
    return re.compile(rf"(?P<whole>{grouped}|{indian}[0-9]*)(?:[{point}](?P<decimals>[0-9]+))?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def readings(digits: str) -> dict[str, Decimal]:
    """Return a number's value for each decimal mark with which it can be read."""
    values = {}
    for mark, spelling in _SPELLINGS.items() if 0 < len(digits) <= _LONGEST else ():
        if found := spelling.fullmatch(digits):
            whole, decimals = re.sub(r"\D", "", found["whole"]) or "0", found["decimals"]
            values[mark] = Decimal(f"{whole}.{decimals}" if decimals else whole)
    return values


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks of the numbers in some texts that can be read in only one way."""
    all_readings = (readings(digits) for text in texts for digits in DIGITS.findall(text))
    return {mark for one in all_readings if len(one) == 1 for mark in one}


def values_of(digits: str, marks: set[str]) -> set[Decimal]:
    """Return what a number may mean in a document with these `decimal_marks`."""
    own = readings(digits)
    return {value for mark, value in own.items() if mark in marks} or {*own.values()}
