"""A block's text, parsed into words, formulas and markup, and a table's into cells.

Every piece knows its place in the block's own text, so that an edit can go around the markup.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from vllm_deepseek_ocr.core.schema import Block

CODE = r"(?<![`\w])`(?P<code>[^`\s](?:[^`\n]*+(?<!\s))?)`(?![`\w])"
# An amount before a word that is no product of variables, or before another such as "US$ 10".
_PRICE = r"\d[\d.,]*+ (?![a-z]{2,3}(?:[$^]| [+=] ))\(?[A-Za-z]{2}|\d[^$\n]*+(?<=[A-Z])\$ \d"
# Each alternative stops at the next opening mark of its kind, which keeps the search linear.
_FORMULA = re.compile(
    rf"\\[\\$]|{CODE}"
    r"|\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\$\$(?P<dollars>[^$]++)\$\$"
    rf"|(?<![A-Za-z0-9])\$(?=\S)(?!{_PRICE})(?P<dollar>[^$\n]++)"
    r"(?<![\s\\])\$(?!\d)"
)
# What stands between two currency signs, and no formula does.
_BROKEN_OFF = re.compile(r"\A[)\],.;:/?]|(?<![\^_\\])[(\[/,:;=+\-\u2013]\Z")
_CLAUSE = re.compile(r"(?=.*(?:(?<![\w:.\\])\\[A-Za-z]|\^)).*[,;:]")  # As in "$\alpha,$".
_PROSE = re.compile(r"\b[^\W\d_]{2,}+[,.]? [^\W\d_]{2}| [^\W\d_]{2,}+ |[\u3040-\u9fff]")
_MATHS = re.compile(r"[\\^_=<>]")
# Tags, entities and the target of a Markdown link.
_MARKUP = re.compile(
    r"</?(?:sub|sup|[bius]|br ?/?)>|&(?:#\w{2,6}|[a-z]{2,6});|(?<=\])\([^()\s]*+\)"
)
_COMMAND = re.compile(r"\\(?:begin|end)\{[^{}]*+\}|\\[A-Za-z]+")
_CELL_OR_ROW_END = re.compile(r"<t[dh][^<>]*+>(.*?)</t[dh]>|</tr>", re.DOTALL)


class Span(NamedTuple):
    """A stretch of a text that is not plain words."""

    kind: Literal["formula", "markup"]
    start: int
    end: int


class Formula(NamedTuple):
    start: int
    end: int
    latex: str  # Without the marks that open and close it.
    is_displayed: bool


class Part(NamedTuple):
    """A block's whole text, or one cell of a table. Positions are in the block's text."""

    start: int
    end: int
    spans: tuple[Span, ...] = ()
    row: int = 0


def find_formulas(text: str) -> Iterator[Formula]:
    position = 0
    while found := _FORMULA.search(text, position):
        kind, position = found.lastgroup, found.end()
        if kind in ("dollar", "dollars") and not _is_formula(found[kind]):
            position = found.start(kind)
        elif kind and kind != "code":
            yield Formula(*found.span(), found[kind], kind in ("display", "dollars"))


def _is_formula(content: str) -> bool:
    is_prose = _PROSE.search(content) and not _MATHS.search(content)
    is_broken_off = _BROKEN_OFF.search(content) and not _CLAUSE.fullmatch(content)
    return bool(content.strip()) and not (is_prose or is_broken_off)


def parts_of(block: Block) -> list[Part]:
    """A table's cells, no part for a figure, and one for any other block."""
    text = block.text
    match block.type:
        case "figure":
            return []
        case "code":
            return [Part(0, len(text))]
        case "formula":
            return [Part(0, len(text), (Span("formula", 0, len(text)),))]
        case "table":
            return list(_cells(text))
    return [Part(0, len(text), _spans(text, 0))]


def _cells(table: str) -> Iterator[Part]:
    row = 0
    for found in _CELL_OR_ROW_END.finditer(table):
        if found[1] is None:
            row += 1
        else:
            yield Part(*found.span(1), _spans(found[1], found.start(1)), row)


def _spans(text: str, offset: int) -> tuple[Span, ...]:
    spans, position = [], 0
    formulas = [(one.start, one.end) for one in find_formulas(text)]
    for start, end in (*formulas, (len(text), len(text))):
        for found in _MARKUP.finditer(text, position, start):
            spans.append(Span("markup", offset + found.start(), offset + found.end()))
        if start < end:
            spans.append(Span("formula", offset + start, offset + end))
        position = end
    return tuple(spans)


def printed_text(block: Block, part: Part) -> str:
    """The part with spaces in place of its markup and LaTeX commands, and so of the same length."""
    pieces, position = [], part.start
    for kind, start, end in part.spans:
        source = block.text[start:end]
        if kind == "formula":
            source = _MARKUP.sub(_blanked, _COMMAND.sub(_blanked, source))
        pieces += [block.text[position:start], source if kind == "formula" else " " * len(source)]
        position = end
    return "".join([*pieces, block.text[position : part.end]])


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])
