"""A document's authors and date, as its first page prints them. Where it is unsure, it has none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.dates import find_dates
from vllm_deepseek_ocr.core.text.roles import MARGIN, starts_with_raised_mark
from vllm_deepseek_ocr.core.text.spans import find_formulas, letters_and_digits, without_links
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, Element

_BYLINE_BLOCKS = 12  # The authors are among so many blocks after the title.
_LONGEST_BYLINE = 1500  # In characters. It may hold a hundred names.
_PARAGRAPH_WORDS = 12  # More words in lower case make a paragraph, which ends the title's matter.
_LONGEST_DATE_LINE = 250

_MARKS = re.compile(r"<sup>.*?</sup>|[\d*\u2217†‡§¶\xb9\xb2\xb3\u2070-\u2079\\]|\[[\w ]*\]")
_BY = re.compile(
    r"\A\W*(?:(?:(?:written|prepared|edited) )?by\b:?|authors?:|作者[:\uff1a]) ?", re.I
)
_BETWEEN_NAMES = re.compile(r"[,;&·•|\n\u3001\uff0c]|\b(?:and|und|et)\b| {2,}")
_NAME_PART = re.compile(r"[^\W\d_](?:[^\W\d_]|['\u2019.-])*")
_PARTICLE = re.compile(r"van|von|de[nrl]?|d[aiou]s?|l[ae]|bin|al|el|ter")
_NAME_WORDS = range(2, 5)
_CHINESE_NAME = re.compile(  # It starts with one of the commonest surnames.
    "[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许邓韩冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢"
    "姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武钱戴严莫孔向常"
    "張劉陳楊黃趙吳孫馬羅鄭謝許鄧韓馮蕭蔣葉蘇呂盧鍾譚陸][\u4e00-\u9fff]{1,2}"
)
_ACADEMIC = re.compile(
    r"@|\b(?:univ\w*|institut\w*|dep(?:t|artment)|school|college|faculty|academy"
    r"|lab(?:s|orator\w+)?)\b|大学|学院|研究[所院]",
    re.IGNORECASE,
)
# These stand under a customer's name or a subtitle as often as under an author's.
_FIRM = re.compile(r"\b(?:research|cent(?:er|re)|hospital|inc|ltd|gmbh|corp\w*|company)\b", re.I)
_RANK = re.compile(r".*\b(?:member|fellow|ieee)\b.*|ph\.?d\.?|m\.?d\.?|jr\.?", re.IGNORECASE)
_NO_NAME = re.compile(
    r"^an? |\b(?:report|guide|manual|edition|version|release|review|statements?|abstract|the|of|for"
    r"|to|in|on|annual|quarterly|results|summary|introduction|approach|study|thesis|paper|draft"
    r"|senior|student|states|kingdom|new|street|road|avenue|dear|e-?mail|mail|post|hand|fax|courier"
    r"|microsoft|office|user)\b",
    re.IGNORECASE,
)

# What may stand before the document's own date: a word that says so, a place or a weekday.
_NAMES_DATE = re.compile(
    r"(?:^|\b(?:invoice|issue|publication|report|document|release) )date[d:]?\W*$"
    r"|(?:^|[^\w\s]|\d )\W*(?:first |last |date |rechnungs)?"
    r"(?:published|issued|of issue|datum|fecha|updated)(?: on| online)?\W*$"
    r"|(?:^|\W|发布|报告|开票|出版|签发)日期\W*$",
    re.IGNORECASE,
)
_PLACE_OR_DAY = re.compile(r"\W*(?:[^\W\d_][\w.-]{1,24}, ?|[\w .-]{2,25}, (?:den|le) )?")
# What shows a date to be that of something else, such as a patient's birth or a download.
_OTHER_EVENT = re.compile(
    r"\b(?:birth\w*|born|d\.?o\.?b|geb|geboren|geburts\w+|due|expir\w+|valid|until|deadline|since"
    r"|admi(?:tted|ssion)|downloaded|accessed|retrieved|printed|received|accepted)\b[^\d]*$"
    r"|\bversion $|[^\W\d] \($|出生|到期",
    re.IGNORECASE,
)
_LONGEST_FIELD = 30  # Characters. A shorter line above a date may be that date's label.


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
    named = [name for name in named if _is_name(name)]
    after = [] if title is None else start[title + 1 :][:_BYLINE_BLOCKS]
    byline = _byline([one for one in after if one.page == start[title or 0].page], named)
    return tuple(dict.fromkeys(byline or named))


def _byline(blocks: Sequence[Element], stated: Sequence[str]) -> list[str]:
    """Return the names in the first lines after a title, if something shows them to be people's.

    A subtitle or a town looks like a name, so a line with only one needs evidence of its own.
    """
    lines, has_abstract = _front_matter(blocks)
    if marked := [name for line in lines if _is_marked(line) for name in _names(line)]:
        others = [own for line in lines if not _is_marked(line) and len(own := _names(line)) > 1]
        return [] if others else marked
    found = [(own, below) for line, below in pairwise([*lines, ""]) if (own := _names(line))]
    names = [name for own, _ in found for name in own]
    is_academic = any(_ACADEMIC.search(below) and not _FIRM.search(below) for _, below in found)
    are_clear = len(found) == 1 or all(
        len(own) > 1 or own[0] in stated or _is_affiliation(below) for own, below in found
    )
    return names if are_clear and (is_academic or has_abstract or {*names} & {*stated}) else []


def _front_matter(blocks: Sequence[Element]) -> tuple[list[str], bool]:
    """Return the lines before the first paragraph, and whether that is an abstract."""
    lines: list[str] = []
    for element in (one for one in blocks if one.type in ("text", "heading") and not one.is_aside):
        text = without_links(element.text)
        is_prose = sum(one.isalpha() and one.islower() for one in text.split()) > _PARAGRAPH_WORDS
        is_section = element.type == "heading" and any(map(_names, lines))
        if is_prose or is_section or len(text) > _LONGEST_BYLINE:
            return lines, element.words.casefold().lstrip("*").startswith("abstract")
        for line in filter(str.strip, text.splitlines()):
            lines.append(line)
            if _is_affiliation(line):
                break  # The rest of the block is an address.
    return lines, False


def _is_marked(line: str) -> bool:
    """Whether a line starts with "by", or has a superscript after a word, as a byline does."""
    has_mark = re.search(r"\^|<sup>|[\xb9\xb2\xb3]", line) and not starts_with_raised_mark(
        line.strip()
    )
    return bool(_BY.match(line) or has_mark)


def _is_affiliation(line: str) -> bool:
    return bool(_ACADEMIC.search(line) or _FIRM.search(line))


def _names(line: str) -> list[str]:
    """Return the names in a line, or none if it holds anything else."""
    if any(_dates(line)) or re.search(r"\d{4}", line) or starts_with_raised_mark(line.strip()):
        return []
    for start, end, *_ in reversed(list(find_formulas(line))):
        line = f"{line[:start]},{line[end:]}"
    parts = _BETWEEN_NAMES.split(_MARKS.sub(",", _BY.sub("", line)))
    names = [name for part in parts if (name := part.strip()) and not _RANK.fullmatch(name)]
    return names if all(map(_is_name, names)) else []


def _is_name(text: str) -> bool:
    if _NO_NAME.search(text) or _is_affiliation(text):
        return False
    words = [word for word in text.split() if not _PARTICLE.fullmatch(word)]
    are_capitalised = all(_NAME_PART.fullmatch(word) and word[0].isupper() for word in words)
    return (are_capitalised and len(words) in _NAME_WORDS) or bool(_CHINESE_NAME.fullmatch(text))


def find_date(start: Sequence[Element]) -> str | None:
    """Return the date that is called the document's, stands alone, or is in a masthead.

    If different dates stand alone, or are in the masthead, none of them is known to be the one.
    """
    alone, framing, above = set[str](), set[str](), ""
    for element in start:
        is_framing = element.type in RUNNING or element.is_aside or _is_stamp(element)
        for line in _lines(element) if is_framing or element.page == start[0].page else ():
            for before, date, after in _dates(line.replace("*", "")):
                label = before if letters_and_digits(before) else above
                if _NAMES_DATE.search(before):
                    return date
                if _OTHER_EVENT.search(label):
                    continue
                is_alone = _PLACE_OR_DAY.fullmatch(before) and not letters_and_digits(after)
                is_field = label.rstrip("* ").endswith((":", "\uff1a"))
                is_field = is_field and not _NAMES_DATE.search(label)
                if is_alone and not is_field and element.type != "table":
                    alone.add(date)
                elif is_framing and not is_field:
                    framing.add(date)
            above = line if len(line) < _LONGEST_FIELD else ""
    dates = alone or framing
    return dates.pop() if len(dates) == 1 else None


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
    """Yield each date between the rest of its line. Of 03/04/2020 only the year is sure."""
    for start, end, readings in find_dates(line):
        year = min(readings)[: len("2020")]
        if year in line[start:end]:
            yield line[:start], min(readings) if len(readings) == 1 else year, line[end:]
