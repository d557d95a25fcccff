"""Telling a table's amounts from its identifiers, and reading each amount's sign and unit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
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
_SHORTEST_PHONE = 7  # Digits after a plus sign, or under a label that may announce a phone.
_SHORTEST_CODE = 9  # Digits without any mark, if a column's are all as long.
_YEAR = re.compile(r"(?:19|20)\d\d")
SECTION = re.compile(r"[1-9]\d{0,2}(?:\.\d{1,2})*")
# The end of a column's header, or of a row's label, that announces identifiers.
_NAMES_CODES = re.compile(
    r"(?:\b(?:(?:tele)?phone|tel|téléphone|teléfono|telefon|fax|zip|postcode|code|id|pmid"
    r"|ref|reference|sku|isbn|ean|iban|ssn|plz|konto|nr|n[º°])"
    r"|(?<!total)(?<!average) (?:number|no)|^no(?=\.)|^(?:bank )?account|nummer|#"
    r"|(?<!to[ -])\b(?:date|datum|fecha|uhrzeit)|[编账序证]号|代码|电话|邮编|番号|日期)[.: ]*$",
    re.IGNORECASE,
)
_NAMES_PHONES = re.compile(r"\b(?:mobile?|cell|handy|contact)[.: ]*$", re.IGNORECASE)
_NAMES_SECTIONS = re.compile(
    r"(?:^(?:sub)?(?:section|clause|chapter|article|paragraph|item|pos|abschnitt|kapitel|§)"
    r"|\b(?:version|ver|release))[.: ]*$",
    re.IGNORECASE,
)
_NAMES_MONTHS = re.compile(r"^(?:month|monat|mois|mes|period|zeitraum)[.: ]*$", re.IGNORECASE)
_MONTH = re.compile(rf"\d\d?\.{_YEAR.pattern}|{_YEAR.pattern}\.\d\d?")
# What may follow a label's last word: a remark that is no unit, or a footnote's mark.
_AFTER_LABEL = re.compile(
    r" ?\((?:s|work|home|office|old|new|optional|[dmy./-]{4,})\)(?=:?$)"
    r"|[*†‡¹²³\u02b0-\u02e4\u1d2c-\u1dbf⁰-⁹]+$",
    re.IGNORECASE,
)
_NAMES_STATISTICS = re.compile(
    r"^\W*(?:[nptz]|n \(%\)|%|percent(?:age)?)\W*$"
    r"|\b(?:s\.?[de]|sem|std|standard (?:error|deviation)s?|[ptz][- ](?:stat\w*|values?))\b",
    re.IGNORECASE,
)
# Numbers in prose that name a place in the document, as in "Section 2.1" and "v2.1".
_REFERENCE = re.compile(
    r"<su[bp]>[^<]*</su[bp]>|\[[\d, ]+\]|\d\d?\.\d\d ?(?:Uhr|h)\b"
    rf"|(?:^\W{{0,4}}|§ ?|\b(?!{_CURRENCY})"
    r"(?:[A-ZÄÖÜ]\w{0,30}|(?:section|version|item|page|pp?|v)s?|see|siehe)\.? ?)"
    rf"(?<![$£€¥\d])[1-9]\d?[.,]\d\d?(?![.,]?\d|\s?(?:%|{_CURRENCY}))",
    re.MULTILINE,
)
# Numbers in prose that are quantities. Any other may be a date, a time, a list or part of a name.
_QUANTITY = re.compile(
    rf"{_CURRENCY} ?\(?\d[\d.,]*+"
    rf"|(?<![^\s(~≈=<>±+{_MINUS[1:]}-])(?:"
    rf"\d[\d.,]*+(?= ?(?:%|{_CURRENCY}))"
    r"|0\.\d++(?!\.\d)|(?<=\s)0,\d++(?![,)])"  # A fraction.
    r"|\d{1,3}(?:(?:,\d{3})+\.|(?:\.\d{3})+,|,\d{3},|\.\d{3}\.(?=\d{3}\b(?!\.\d)))\d[\d,]*+"
    # Before its unit, unless it may be a time of day.
    r"|(?![012]?\d\.[0-5]\d )[1-9]\d{0,2}[.,]\d\d?(?= (?!(?:and|or|to|und|oder|bis|et)\b)[^\W\d]))"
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
    def is_percentage(self) -> bool:
        return "%" in self.after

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
        return None if others else value.scaleb(-2 * self.is_percentage)

    def number_format(self, value: Decimal) -> str:
        """Return the spreadsheet's format that shows a value as this amount is printed."""
        decimals = -int(value.as_tuple().exponent) - 2 * self.is_percentage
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
    digits = amount.digits
    count = len(re.sub(r"\D", "", digits))
    if count > _MOST_DIGITS or re.match(r"0\d", digits) or (amount.has_brackets and amount.is_year):
        return True
    if amount.before + amount.after not in ("", "+", "()") or {".", ","} <= set(digits):
        return False

    def is_named(names: re.Pattern[str]) -> bool:
        return any(names.search(_label_words(label)) for label in labels)

    may_be_phone = count >= _SHORTEST_PHONE and not re.search("[.,]", digits)
    if is_named(_NAMES_CODES) or (
        may_be_phone and (amount.before == "+" or is_named(_NAMES_PHONES))
    ):
        return True
    if _MONTH.fullmatch(digits):
        return is_named(_NAMES_MONTHS) or is_named(_NAMES_SECTIONS)
    return amount.is_bare and bool(SECTION.fullmatch(digits)) and is_named(_NAMES_SECTIONS)


@lru_cache(1024)
def _label_words(label: str) -> str:
    """Return "Customer ID" for "CustomerID", "Customer_ID" or "Customer ID (old)"."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", _AFTER_LABEL.sub("", label))


def are_identifiers(column: Sequence[str], is_first: bool) -> bool:
    """Whether a column's bare numbers are codes or the numbers of sections, by their company."""
    # A number that is laid out like one with a leading zero is of its kind: 12.05 beside 01.06.
    shapes = [re.sub(r"\d", "0", text) for text in column]
    padded = {shape for shape, text in zip(shapes, column, strict=True) if re.match(r"0\d", text)}
    if 2 * sum(shape in padded for shape in shapes) > len(column):
        return True
    whole = [text for text in column if text.isdecimal()]
    lengths = {len(text) for text in whole}
    are_long = len(lengths) == 1 and min(lengths) >= _SHORTEST_CODE
    if are_long and 2 * len(whole) >= len(column) and not all(one[-3:] == "000" for one in whole):
        return True
    return _are_sections([text for text in column if SECTION.fullmatch(text)], is_first)


def _are_sections(texts: Sequence[str], is_first: bool) -> bool:
    numbers = [tuple(map(int, text.split("."))) for text in texts]
    depth, steps = max(map(len, numbers), default=0), [*pairwise(numbers)]
    do_rise = all(one < other for one, other in steps)
    if depth > 2:  # One date or version among many amounts says nothing about them.
        return do_rise or 3 * sum(len(one) > 2 for one in numbers) > len(numbers)
    if depth < 2 or not do_rise or re.search(r"\.0\d", " ".join(texts)):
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


def are_asides(amounts: Sequence[Amount], label: str) -> bool:
    """Whether a row or column is all in brackets that are no minus, as standard errors are."""
    return all(one.has_brackets for one in amounts) and bool(_NAMES_STATISTICS.search(label))


def marks_of_amounts(amounts: Iterable[Amount]) -> set[str]:
    return _marks([one.before + one.digits for one in amounts])


def marks_of_prose(texts: Iterable[str]) -> set[str]:
    return _marks([one for text in texts for one in _QUANTITY.findall(_REFERENCE.sub(" ", text))])


def _marks(texts: Sequence[str]) -> set[str]:
    return decimal_marks(texts) | ({"."} if any(map(_ENGLISH_PRICE.search, texts)) else set())
