"""Telling a table's amounts from its identifiers, and reading each amount's sign and unit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from vllm_deepseek_ocr.core.text.numbers import DIGITS, decimal_marks, readings, values_of

_CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[£¥€₹₩₽₺₪₫₱₦฿￥元円]|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK"
    r"|PLN|CZK|BRL|MXN|ZAR|Rs\.?|kr\.?|zł|Kč)"
)
_MINUS = "-\u2212\u2013"
_AMOUNT = re.compile(
    rf"(?P<before>(?:{_CURRENCY}\s?)?[{_MINUS}+(]?(?:{_CURRENCY}\s?)?)"
    r"(?P<digits>[0-9.](?:[0-9.,'\u2019 \xa0\u202f\u2009]*[0-9])?)"
    rf"(?P<after>[)-]?(?:\s?(?:%|{_CURRENCY}))?\)?)(?P<mark>\s?[*†‡]*)"
)
SIGNED_NUMBER = re.compile(rf"[-+][$£€¥]?(?:{DIGITS.pattern}) ?[%$£€¥]?")
_MOST_DIGITS = 15  # A spreadsheet rounds a number that has more.
_SHORTEST_PHONE = 8  # Digits after a plus sign.
_SHORTEST_CODE = 9  # Digits without any mark, if a column's are all as long.
_YEAR = re.compile(r"(?:19|20)\d\d")
SECTION = re.compile(r"[1-9]\d{0,2}(?:\.\d{1,2})*")
# The end of a column's header, or of a row's label, that announces identifiers.
_NAMES_CODES = re.compile(
    r"(?:\b(?:(?:tele)?phone|tel|téléphone|teléfono|telefon|mobile|fax|zip|postcode|code|id|ref"
    r"|reference|sku|isbn|ean|iban|ssn|plz|konto|nr|n[º°])|(?<!total)(?<!average) (?:number|no)"
    r"|^no(?=\.)|^(?:bank )?account|nummer|#|[编账序证]号|代码|电话|邮编|番号)[.: ]*$",
    re.IGNORECASE,
)
_NAMES_SECTIONS = re.compile(
    r"(?:^(?:sub)?(?:section|clause|chapter|article|paragraph|item|pos|abschnitt|kapitel|§)"
    r"|\b(?:version|release))[.: ]*$",
    re.IGNORECASE,
)
# Numbers in prose that show no decimal mark: "[1,2]", "Section 2.1", "v2.1" and "10.30 Uhr".
_REFERENCE = re.compile(
    r"\[[\d, ]+\]|\d\d?\.\d\d ?(?:Uhr|h)\b"
    rf"|(?:^\W{{0,4}}|§ ?|\b(?!{_CURRENCY})(?:[A-ZÄÖÜ]\w{{0,30}}|section|version|v)\.? ?)"
    rf"(?<![$£€¥\d])[1-9]\d?\.\d\d?(?![.,]?\d|\s?(?:%|{_CURRENCY}))",
    re.MULTILINE,
)
# Where these signs lead an amount, it does not have three decimals after a comma.
_ENGLISH_PRICE = re.compile(r"(?:US\$|(?<![A-Z])[$£¥₹]) ?\(?[1-9]\d{0,2},\d{3}(?![.,]?\d)")


@dataclass(frozen=True)
class Amount:
    """A cell that is spelled as a number, in the parts that are printed."""

    before: str
    digits: str
    after: str
    mark: str  # A footnote's, or the stars of a statistical test.

    @classmethod
    def of(cls, text: str, mark: str = "") -> "Amount | None":
        if not (found := _AMOUNT.fullmatch(text)) or not readings(found["digits"]):
            return None
        signs = re.sub(rf"[^{_MINUS}+()]", "", found["before"] + found["after"])
        if signs not in ("", "+", "()", *_MINUS):
            return None
        return cls(found["before"], found["digits"], found["after"], found["mark"] + mark)

    @property
    def has_brackets(self) -> bool:
        return "(" in self.before

    @property
    def has_minus(self) -> bool:
        return any(sign in self.before + self.after for sign in _MINUS)

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.after)

    @property
    def is_year(self) -> bool:
        return self.before + self.after in ("", "()") and bool(_YEAR.fullmatch(self.digits))

    def value(self, marks: set[str]) -> Decimal | None:
        """Return its value, unless these decimal marks leave two. A percentage is a fraction."""
        value, *others = values_of(self.digits, marks)
        if self.has_brackets or self.has_minus:
            value = -value
        return None if others else value.scaleb(-2 * ("%" in self.after))

    def number_format(self, value: Decimal) -> str:
        """Return the spreadsheet's format that shows a value as this amount is printed."""
        decimals = -int(value.as_tuple().exponent) - 2 * ("%" in self.after)
        is_grouped = len(re.findall(r"\D", self.digits)) > bool(decimals)
        digits = ("#,##0" if is_grouped else "0") + f".{'0' * decimals}" * bool(decimals)

        def around(before: str, after: str) -> str:
            ending = "%".join(map(_quoted, after.split("%")))
            return _quoted(before) + digits + ending + _quoted(self.mark)

        printed = around(self.before, self.after)
        unsigned = around(
            *(re.sub(rf"[{_MINUS}+()]", "", one) for one in (self.before, self.after))
        )
        if self.has_brackets or self.has_minus:
            return f"{unsigned};{printed}"
        return printed if printed == unsigned else f"{printed};-{unsigned}"


def _quoted(text: str) -> str:
    return '"' + text.replace('"', "") + '"' if text else ""


def is_identifier(amount: Amount, labels: Sequence[str]) -> bool:
    """Whether a number is no quantity, by its own spelling or by its column's or row's label."""
    count = len(re.sub(r"\D", "", amount.digits))
    if count > _MOST_DIGITS or re.match(r"0\d", amount.digits):
        return True
    if amount.before == "+" and not amount.after and not re.search("[.,]", amount.digits):
        return count >= _SHORTEST_PHONE
    if amount.has_brackets:
        return amount.is_year
    is_section = SECTION.fullmatch(amount.digits) and any(map(_NAMES_SECTIONS.search, labels))
    return amount.is_bare and (bool(is_section) or any(map(_NAMES_CODES.search, labels)))


def are_identifiers(column: Sequence[str], is_first: bool) -> bool:
    """Whether a column's bare numbers are codes or the numbers of sections, by their company."""
    whole = [text for text in column if text.isdecimal()]
    lengths = {len(text) for text in whole}
    padded = {len(text) for text in whole if len(text) > 1 and text.startswith("0")}
    if 2 * len(whole) >= len(column):
        if 2 * sum(len(text) in padded for text in whole) > len(whole):
            return True
        if len(lengths) == 1 and min(lengths) >= _SHORTEST_CODE:
            return True
    return _are_sections([text for text in column if SECTION.fullmatch(text)], is_first)


def _are_sections(texts: Sequence[str], is_first: bool) -> bool:
    numbers = [tuple(map(int, text.split("."))) for text in texts]
    depth, steps = max(map(len, numbers), default=0), [*pairwise(numbers)]
    if depth != 2:
        return depth > 2
    if re.search(r"\.0\d", " ".join(texts)) or not all(one < other for one, other in steps):
        return False
    falls = [other for one, other in pairwise(texts) if Decimal(other) <= Decimal(one)]
    if not is_first:
        return any(text.endswith("0") for text in falls)  # As 1.10 does after 1.9.
    counts = all(other[1:] in ((), (1,), (one[-1] + 1,)) for one, other in steps)
    return bool(falls) or (bool(steps) and counts)


def are_counted(texts: Iterable[str]) -> bool:
    """Whether the numbers in brackets among these cells count from 1, as labels do."""
    own = [text for text in texts if re.fullmatch(r"\([\d.,]+\)", text)]
    return len(own) > 1 and all(text == f"({number})" for number, text in enumerate(own, 1))


def marks_of_amounts(amounts: Iterable[Amount]) -> set[str]:
    return _marks([one.before + one.digits for one in amounts])


def marks_of_prose(texts: Iterable[str]) -> set[str]:
    return _marks([_REFERENCE.sub(" ", text) for text in texts])


def _marks(texts: Sequence[str]) -> set[str]:
    return decimal_marks(texts) | ({"."} if any(map(_ENGLISH_PRICE.search, texts)) else set())
