"""Telling a page's own number from any other number in its margins."""

import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_deepseek_ocr.core.text.roles import MARGIN, PAGE_NUMBER
from vllm_deepseek_ocr.core.text.spans import letters_and_digits, without_formatting
from vllm_deepseek_ocr.documents.assembly.edge_lines import (
    MOST_LETTERS,
    Edges,
    Line,
    is_alike,
)

_LONGEST_LABEL = 20  # Characters. "Page 0 of 0" is shorter, and a sentence about a page is longer.
_YEARS = range(1900, 2100)  # Such a number is a page's only in a document that is as long.

# A page's number or label by itself, such as "- 12 -", "xiv", "44A" or "3-12".
_LABEL = re.compile(
    rf"{PAGE_NUMBER.pattern}|\d{{1,3}} ?[a-z]|(?:\d\d?|[a-z])[-\u2013]\d\d?", re.IGNORECASE
)
# A page's number that is called one, such as "Page 3 of 9".
_NAMED = re.compile(
    r"(?:\bpage|^p\.|\bseite|\bp[aá]gina) ?(\d+)(?: ?(?:of|/|von|de|sur|di) ?\d+)?"
    r"|(?:共 ?\d+ ?[页頁]\W*)?第? ?(\d+) ?[页頁](?:\W*共 ?\d+ ?[页頁])?"
)
_FRACTION = re.compile(r"\W*(\d+) ?(of|/|von|de|sur|di) ?(\d+)\W*")
_POINTS_TO_PAGE = re.compile(r"\b(?:see|on|from|to|siehe|auf|voir) $")
# A number at either end of a line, which may be the page's, but not after a word that names it.
_AT_END = re.compile(
    r"^(\d{1,4})[\s|•·\u2013\u2014-]* (?=.*\w)|(?<=\S)[\s|•·\u2013\u2014-]* (\d{1,4})$"
)
_NAMES_NUMBER = re.compile(
    r"(?:[:#\uff1a号]|\b(?:no|nr|number|id|ref|order|invoice|patient|case|account|exhibit|item|lot"
    r"|question|step|lesson|unit|room|day|week|month|chapter|section|part|figure|table)\.?) ?\d+$"
)
_NAMES_DAY_OR_HOUSE = re.compile(
    r"\d+ (?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\.?,? \d{4}"
    r"|\w+ (?:street|road|avenue|lane))\b"
)


def split_off_numbers(edges: Edges) -> None:
    """Give each line its `label`, if it has the page's number, and the rest as its `message`."""
    for page in edges.lines.values():
        for line in page:
            line.label, line.message = _split(edges, line)
    for page in edges.lines.values():
        _unlabel_serial_numbers(page)


def _split(edges: Edges, line: Line) -> tuple[str, str]:
    """Return the page's label in a line, if it has one, and the rest of the line."""
    text, is_heading = line.text, line.element.type == "heading"
    if len(text) >= MOST_LETTERS:
        return "", text
    is_lone = len(line.pattern) < _LONGEST_LABEL and line.is_within(MARGIN)
    counts = any(_counts_on(edges, line, other) for other in edges.around(line))
    if found := _NAMED.search(text):
        rest = text.replace(found[0], " ")
        if _POINTS_TO_PAGE.search(text, 0, found.start()):
            return "", _message(rest if counts else text)
        if counts or (is_lone and not letters_and_digits(rest)) or line.is_labelled:
            return found[found.lastindex or 0], _message(rest)
    elif found := _FRACTION.fullmatch(text):
        part, total = int(found[1]), int(found[3])
        is_plausible = found[2] != "/" or part in (1, line.page, total)  # "18/20" is a score.
        is_date = found[2] == "/" and total in _YEARS and total > len(edges.pages)
        is_sure = counts or (is_plausible and (is_lone or line.is_labelled))
        if is_sure and part <= total and not is_date:
            return found[1], ""
    elif _LABEL.fullmatch(text) and not is_heading:
        is_own = line.depth is not None and is_lone and line.numbers == [line.page]
        is_only = line.is_labelled and not any(o.pattern == "0" for o in edges.around(line))
        is_sure = counts or is_only or (line.is_outermost and _has_facing_number(edges, line))
        if is_own or (is_sure and not _is_year_or_stamp(line)):
            return re.sub(r"^\W+|\W+$", "", without_formatting(line.element.words)), ""
    elif not line.may_be_title and line.is_within(MARGIN) and not _NAMES_NUMBER.search(text):
        for found in _AT_END.finditer(text):
            number, rest = found[found.lastindex or 0], text.replace(found[0], " ", 1)
            if _is_pages_number(edges, line, int(number), rest, is_first=not found.start()):
                return number, _message(rest)
    return "", _message(text) or text


def _counts_on(edges: Edges, line: Line, other: Line) -> bool:
    """Whether two lines differ only in a number that rises with the pages."""
    if len(line.numbers) != len(other.numbers) or not is_alike(line.pattern, other.pattern):
        return False
    steps = [b - a for a, b in zip(line.numbers, other.numbers, strict=True) if a != b]
    distance = other.page - line.page
    return steps == [distance] or (steps == [2 * distance] and _has_facing_number(edges, line))


def _has_facing_number(edges: Edges, line: Line) -> bool:
    """Whether a sheet holds two pages, and the other's number follows or precedes this one."""
    width, height = line.element.places[0].size
    beside = filter(line.is_level_with, edges.lines[line.page] if width > height else ())
    others = {number for one in beside if one is not line for number in one.numbers}
    return any(others & {number - 1, number + 1} for number in line.numbers)


def _is_pages_number(edges: Edges, line: Line, number: int, rest: str, is_first: bool) -> bool:
    """Whether a number beside some words is the page's, and not a question's or a record's."""
    own = (one for one in edges.lines[line.page] if one is not line and one.is_within(MARGIN))
    if line.depth is None or any(PAGE_NUMBER.fullmatch(one.text) for one in own):
        return False
    in_step = [
        other
        for other in edges.around(line)
        if number + other.page - line.page in (*other.numbers[:1], *other.numbers[-1:])
    ]
    is_set_off = re.search(rf"^{number} \||\| {number}$", line.text)
    if in_step and (is_set_off or edges.is_of_heading(replace(line, message=_message(rest)))):
        return True
    counting = [other.page for other in in_step if _counts_on(edges, line, other)]
    if not counting or " " not in rest.strip() or (is_first and rest.endswith(".")):
        return False
    if all((page - line.page) % 2 == 0 for page in counting):  # Facing pages mirror each other.
        return True
    return not _NAMES_DAY_OR_HOUSE.match(line.text) if is_first else number <= line.page + 1


def _is_year_or_stamp(line: Line) -> bool:
    """Whether a number by itself is a year, or has the zeros of a Bates stamp."""
    is_year = any(number in _YEARS and number > 2 * line.page for number in line.numbers)
    return is_year or bool(re.search(r"\b0\d{3}", line.text))


def _unlabel_serial_numbers(page: Sequence[Line]) -> None:
    """Keep a bare number that rises with the pages, such as an invoice's, beside a lower one."""
    numbered = [(int(line.label), line) for line in page if line.label.isdecimal()]
    for number, line in numbered:
        if not line.message and number > max(line.page, min(n for n, _ in numbered) + 1):
            line.label, line.message = "", _message(line.text)


def _message(text: str) -> str:
    """Return a text without what sets it off from a page's number. Signs of numbers stay."""
    edges = r"^[\s|•·,\u2014]+|^[-\u2013] |(?:[\s|•·,\u2014]|(?<!\w)[-\u2013])+$"
    return re.sub(edges, "", " ".join(text.split()))
