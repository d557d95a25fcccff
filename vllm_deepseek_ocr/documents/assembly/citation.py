"""A document's authors and date, as its first page prints them. Where it is unsure, it has none."""

import datetime
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.roles import MARGIN
from vllm_deepseek_ocr.core.text.spans import find_formulas, letters_and_digits, without_links
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element

_BYLINE_BLOCKS = 12  # The authors are among so many blocks after the title.
_LONGEST_BYLINE = 1500  # In characters. It may hold a hundred names.
_PARAGRAPH_WORDS = 12  # More words in lower case make a paragraph, which ends the title's matter.
_LONGEST_DATE_LINE = 250

_MARKS = re.compile(r"<sup>.*?</sup>|[\d*\u2217†‡§¶\xb9\xb2\xb3\u2070-\u2079\\]|\[[\w ]*\]")
_BY = re.compile(r"\A\W*(?:(?:written|prepared|edited) by|by|authors?:|作者[:\uff1a]) ?", re.I)
_BETWEEN_NAMES = re.compile(r"[,;&·•|\n\u3001\uff0c]|\b(?:and|und|et)\b| {2,}")
_CAPITALISED = r"[^\W\d_a-z](?:[^\W\d_]|['\u2019.-])*"
_PARTICLE = r"(?:van|von|de[nrl]?|d[aiou]s?|l[ae]|bin|al|el|ter)"
_NAME = re.compile(
    rf"{_CAPITALISED}(?: (?:{_PARTICLE} )*{_CAPITALISED}){{1,3}}|[\u4e00-\u9fff]{{2,3}}"
)
_AFFILIATION = re.compile(
    r"@|\b(?:univ\w*|institut\w*|dep(?:t|artment)|school|college|faculty|academy|lab(?:s|orator\w+)?"
    r"|research|cent(?:er|re)|hospital|inc|ltd|gmbh|corp\w*|company)\b|大学|研究",
    re.IGNORECASE,
)
_NO_NAME = re.compile(
    r"\b(?:report|guide|manual|edition|version|release|review|statements?|abstract|the|of|for|member"
    r"|fellow|ieee|senior|student|states|kingdom)\b",
    re.IGNORECASE,
)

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
_DATES = [
    re.compile(rf"(?<![\w./-])(?:{pattern})(?![\d/-])", re.IGNORECASE)
    for pattern in (
        rf"{_DAY}[ -](?:de |of )?{_MONTH},?[ -](?:de )?{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
        rf"{_MONTH},? (?:de )?{_YEAR}",
        rf"{_YEAR}[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)",
        rf"{_YEAR} ?年 ?(?P<month>\d\d?) ?月(?: ?(?P<day>\d\d?) ?日)?",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<one>\d\d?)[/-](?P<other>\d\d?)[/-]{_YEAR}",
    )
]
# What may stand before the document's own date: a word that says so, a place or a weekday.
_NAMES_DATE = re.compile(
    r"(?:^|\b(?:invoice|issue|publication|report|document|release) )date[d:]?\W*$"
    r"|\b(?:published|issued|dated|datum|fecha|updated)(?: on| online)?\W*$|日期\W*$",
    re.IGNORECASE,
)
_PLACE_OR_DAY = re.compile(r"\W*(?:[^\W\d_][\w .-]{1,24}, ?(?:den |le )?)?")


@dataclass(frozen=True)
class Citation:
    title: str | None = None
    authors: tuple[str, ...] = ()
    date: str | None = None  # As in ISO 8601, with as many of its parts as are sure.


def find_authors(start: Sequence[Element], title: int | None, stated: str) -> tuple[str, ...]:
    """Return the names under the title, or else those of the PDF's properties that are printed."""
    shown = " ".join(one.words for one in start).casefold()
    named = [" ".join(name.split()) for name in _BETWEEN_NAMES.split(stated)]
    named = [
        n for n in named if re.search(rf"(?<![\w-]){re.escape(n.casefold())}(?![a-z-])", shown)
    ]
    named = [name for name in named if _NAME.fullmatch(name)]
    after = [] if title is None else start[title + 1 :][:_BYLINE_BLOCKS]
    byline = _byline([one for one in after if one.page == start[title or 0].page], named)
    return tuple(dict.fromkeys(byline or named))


def _byline(blocks: Sequence[Element], stated: Sequence[str]) -> list[str]:
    """Return the names in the first lines after a title, if something shows them to be people's."""
    names, is_sure = list[str](), False
    for element in (one for one in blocks if one.type in ("text", "heading") and not one.is_aside):
        text = without_links(element.text)
        is_prose = (
            sum(word.isalpha() and word.islower() for word in text.split()) > _PARAGRAPH_WORDS
        )
        if is_prose or len(text) > _LONGEST_BYLINE or (names and element.type == "heading"):
            is_sure |= element.words.casefold().lstrip("*").startswith("abstract")
            break
        for line in text.splitlines():
            own = _names(line)
            is_sure |= bool(names and _AFFILIATION.search(line))
            is_sure |= bool(own and (_BY.match(line) or "^" in line or "<sup>" in line))
            if _AFFILIATION.search(line):
                break  # The rest of the block is an address.
            names += own
    return names if is_sure or set(names) & set(stated) else []


def _names(line: str) -> list[str]:
    """Return the names in a line, or none if it holds anything else."""
    if any(_dates(line)):
        return []
    for start, end, *_ in reversed(list(find_formulas(line))):
        line = f"{line[:start]},{line[end:]}"
    parts = _BETWEEN_NAMES.split(_MARKS.sub(",", _BY.sub("", line)))
    names = [name for part in parts if (name := part.strip()) and not _NO_NAME.search(name)]
    is_all_names = all(_NAME.fullmatch(name) and not _AFFILIATION.search(name) for name in names)
    return names if is_all_names else []


def find_date(start: Sequence[Element]) -> str | None:
    """Return the first date that is called the document's, stands alone, or is in a masthead."""
    found: list[tuple[int, str]] = []
    for element in start:
        is_framing = element.type in RUNNING or element.is_aside or _is_stamp(element)
        for line in _lines(element) if is_framing or element.page == start[0].page else ():
            for before, date, after in _dates(line.replace("*", "")):
                is_alone = _PLACE_OR_DAY.fullmatch(before) and not letters_and_digits(after)
                is_alone = is_alone and element.type != "table"
                ranks = _NAMES_DATE.search(before), is_alone, is_framing and ":" not in before[-2:]
                found += [(rank, date) for rank, holds in enumerate(ranks) if holds]
    return min(found, key=lambda one: one[0])[1] if found else None


def _is_stamp(element: Element) -> bool:
    """Whether it runs up the side of its page, as a preprint's number does."""
    place = element.places[0]
    return place.box.right < MARGIN * place.size[0] and place.box.height > place.box.width


def _lines(element: Element) -> list[str]:
    text = without_links(element.text) if element.type in ("text", "heading", *RUNNING) else ""
    rows = tables.from_html(without_links(element.text)) if element.type == "table" else []
    lines = [*text.splitlines(), *(" ".join(cell.text for cell in row) for row in rows)]
    return [line for line in lines if len(line) < _LONGEST_DATE_LINE]


def _dates(line: str) -> Iterator[tuple[str, str, str]]:
    """Yield the dates of the first form that a line has, each between the rest of the line."""
    for found in next(filter(None, (list(form.finditer(line)) for form in _DATES)), ()):
        with suppress(ValueError):
            yield line[: found.start()], _iso(found.groupdict()), line[found.end() :]


def _iso(parts: dict[str, str]) -> str:
    """Write a date. Of 03/04/2020 only the year is sure. Raises ValueError for 31 June."""
    year, month, day = parts["year"], int(parts.get("month") or 0), int(parts.get("day") or 0)
    if name := parts.get("name"):
        month = next(n for n, one in enumerate(_MONTHS, 1) if re.fullmatch(one, name, re.I))
    elif "one" in parts:
        month, day = sorted((int(parts["one"]), int(parts["other"])))
        if month != day <= len(_MONTHS):
            return year
    date = datetime.date(int(year), month, day or 1).isoformat()
    return date if day else date[: len("2020-01")]
