"""How headings are numbered: "2.1", "IV.", "B." or "Chapter 3"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NAMES = {
    "part": "part|book|title|teil|partie",
    "chapter": "chapter|appendix|annex|schedule|kapitel|chapitre|capítulo|anhang",
    "section": "section|abschnitt",
    "article": "article|artikel|artículo",
}
# The styles of numbering as they usually nest, the outermost first.
STYLES = (*_NAMES, "ROMAN", "LETTER", "decimal", "1)", "letter", "roman")
_NAMED = re.compile(
    "(?i:" + "|".join(f"(?P<{style}>{words})" for style, words in _NAMES.items()) + ")"
    r" (?:\d{1,3}(?!\.\d)|[IVXL]{1,6}|[A-Z]"
    r"|(?i:one|two|three|four|five|six|seven|eight|nine|ten))\b"
)
_CHINESE = re.compile(
    r"第.{1,4}?(?:(?P<part>[编部篇])|(?P<chapter>章)|(?P<section>[节節])|(?P<article>[条條]))"
)
_DECIMAL = re.compile(
    r"(?:(?i:section) |§ ?)?(\d{1,2}|[A-Z](?=\.\d))((?:\.\d{1,2})*+)(?:[.:]? |\.(?=[^\W\d]))"
)
_BRACKETED = re.compile(r"\(?(\d{1,2})\) ")
_LETTERS = re.compile(r"\(?([A-Za-z]|[IVXL]{2,6}|[ivxl]{2,6})[.)] ")
_LEADING = re.compile(
    rf"^(?:(?:{'|'.join(_NAMES.values())}) )?(?:[\d.]++|[ivxl]++|[a-z](?:\.\d++)*+)[.:)]? "
    r"|^(?:第 ?)?\d+ ?章\.? ?"
)
_ROMAN_DIGITS = {"i": 1, "v": 5, "x": 10, "l": 50}


class Number(NamedTuple):
    style: str
    depth: int = 0  # "2.1" has 1.
    value: int = 0  # "2.1" has 2. It is 0 if unknown.


def read_numbers(headings: Sequence[str]) -> list[Number | None]:
    numbers: list[Number | None] = []
    last: dict[str, int] = {}
    for text in headings:
        numbers.append(number := _number(text.lstrip("*"), last))
        if number:
            last[number.style] = number.value
    return _with_appendices(numbers)


def _number(text: str, last: dict[str, int]) -> Number | None:
    if found := _NAMED.match(text) or _CHINESE.match(text):
        return Number(str(found.lastgroup))
    if found := _DECIMAL.match(text):
        return Number("decimal", found[2].count("."), int(found[1]) if found[1].isdigit() else 0)
    if found := _BRACKETED.match(text):
        return Number("1)", 0, int(found[1]))
    if not (found := _LETTERS.match(text)):
        return None
    letters = found[1].lower()
    styles = ("LETTER", "ROMAN") if found[1].isupper() else ("letter", "roman")
    as_letter = Number(styles[0], 0, ord(letters[0]) - ord("a") + 1)
    if not set(letters) <= set(_ROMAN_DIGITS):
        return as_letter
    # Take the reading that counts on best: "I." is a letter after "H.", "V." a numeral after "IV.".
    as_roman = Number(styles[1], 0, roman_value(letters))
    misses = [abs(one.value - last.get(one.style, 0) - 1) for one in (as_letter, as_roman)]
    return as_letter if len(letters) == 1 and misses[0] <= misses[1] else as_roman


def without_number(heading: str) -> str:
    """Remove the number from a heading in lower case."""
    return _LEADING.sub("", heading)


def roman_value(letters: str) -> int:
    digits = [_ROMAN_DIGITS[letter] for letter in letters]
    return sum(-a if a < b else a for a, b in zip(digits, [*digits[1:], 0], strict=True))


def _with_appendices(numbers: list[Number | None]) -> list[Number | None]:
    """Put lettered appendices, which follow all the numbered sections, on the level of those."""
    letters = [i for i, one in enumerate(numbers) if one and one.style == "LETTER"]
    sections = [i for i, one in enumerate(numbers) if one and one.style == "decimal" and one.value]
    if not (letters and len(sections) > 1 and sections[-1] < letters[0]):
        return numbers
    if len({numbers[index] for index in letters}) < len(letters):
        return numbers
    return [Number("decimal") if one and one.style == "LETTER" else one for one in numbers]
