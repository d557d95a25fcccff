"""Finding the numbers in a text, with their signs."""

import re
from collections.abc import Iterator
from decimal import Decimal

from vllm_deepseek_ocr.core.text import numbers
from vllm_deepseek_ocr.core.text.letters import UNSPACED

CURRENCY_SIGNS = r"$\xa3\xa5\u20a0-\u20bf"
_CURRENCY = rf"(?:[{CURRENCY_SIGNS}] ?|[A-Z]{{3}} ?)?"
_REACH = len("(EUR ")  # How far before its digits a number's sign may be.
# A hyphen is no minus after a word or a number: "A-4", "10 -20", "10%-20%" or "3月-5月".
_HYPHEN = rf"(?<![^\W{UNSPACED}])(?<![)%])(?<!\d[ {UNSPACED}])[-\u2212\u2013]"
_MINUS_BEFORE = re.compile(rf"{_HYPHEN}{_CURRENCY}\Z|\u2212 \Z")
# Accounts write "49.00-". The hyphens of "10- 20" and "5- or 6-year" are no minus.
_MINUS_AFTER = re.compile(r"(?<=[.,]\d\d)[-\u2212](?![\w.,]|\s\d)|[-\u2212](?![\w.,]|\s\w)")
_OPENING, _CLOSING = re.compile(rf"\({_CURRENCY}\Z"), re.compile(r" ?%?\)")
_PERCENT = re.compile(r"(?: ?[-\u2013] ?[\d.,]{1,20})? ?%")  # Also for the 10 of "10-15%".
_EXPONENT = re.compile(r"[eE][-+]?[0-9]{1,3}\b")
# Digits that are no amount: a time of day, and what is raised, lowered or an exponent.
_NO_AMOUNT = re.compile(r"\b\d\d?(?::[0-5]\d){1,2}\b|\^-?\d+|(?<=\d)[eE][-+]?\d{1,3}\b")

Place = tuple[int, int]  # Where something starts and ends in a text.


def find_amounts(text: str, marks: set[str]) -> Iterator[tuple[Place, set[Decimal]]]:
    """Yield each number's place and what it may mean, given the text's decimal marks."""
    skipped = {offset for one in _NO_AMOUNT.finditer(text) for offset in range(*one.span())}
    for start, end in _digit_places(text):
        if start in skipped:
            continue
        values = numbers.values_of(text[start:end], marks)
        if exponent := _EXPONENT.match(text, end):
            end, values = exponent.end(), {one.scaleb(int(exponent[0][1:])) for one in values}
        negatives = {value.copy_negate() for value in values}
        if minus := minus_before(text, start):
            start, values = minus.start(), negatives
        elif _MINUS_AFTER.match(text, end):
            end, values = end + 1, negatives
        elif _OPENING.search(text, max(0, start - _REACH), start) and _CLOSING.match(text, end):
            values |= negatives  # Accounts write a loss so.
        if _PERCENT.match(text, end):
            values |= {value / 100 for value in values}
        yield (start, end), values


def minus_before(text: str, start: int) -> re.Match[str] | None:
    """Return the minus sign of the number whose digits start here."""
    return _MINUS_BEFORE.search(text, max(0, start - _REACH), start)


def _digit_places(text: str) -> Iterator[Place]:
    """Yield where digits are. "2 150" may be one number or two, and "1,3,5" is a list."""
    for found in numbers.DIGITS.finditer(text):
        yield found.span()
        separator = " " if numbers.readings(found[0]) else ","
        if separator in found[0]:
            pieces = re.compile(f"[^{separator}]+").finditer(text, *found.span())
            yield from (piece.span() for piece in pieces)
