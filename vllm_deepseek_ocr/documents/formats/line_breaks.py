"""Lines of inline Markdown, laid out so that a renderer shows the page's lines and numbers.

A renderer numbers a list by itself, runs lines together, and takes some for rules or tables.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from vllm_deepseek_ocr.core.text.spans import LIST_MARKER

_MARKER = re.compile(rf"({LIST_MARKER})(?:[ \t]++|$)")
_LIST_NUMBER = re.compile(r"(?:0|[1-9]\d*)[.)]")
_RULE = re.compile(r"(?:[-=|:][-=|: \t]*+|[*_][*_ \t]*+)")
_LONE_TAG = re.compile(r"</?\w+ ?/?>")
# Markers for which Markdown has no list: "b)", "IV.", "(2)", "[7]", "2.1" or a bullet.
_OTHER_ITEM = re.compile(
    r"[(\[]?(?:\w|\d{1,9}|[ivx]{2,4}|[IVX]{2,4})\\?[.)\]] |\d\.[\d.]++ [A-Z]|\\?[-+*] "
    r"|[\u2022\u00b7\u2013\u25a0-\u25ff\u2610-\u2612\u2460-\u2473]"
)
_SHORT_LINE = 50  # Characters. A shorter line, as of an address or a verse, was ended on purpose.
_MOST_SPARE_INDENT = 3  # Four spaces would start a block of code.


@dataclass(eq=False)
class _Line:
    indent: int
    marker: str  # Empty unless the line starts a list's item.
    text: str
    follows_gap: bool
    is_wrapped: bool  # Whether it merely continues the line before.
    parent: "_Line | None" = None
    siblings: list["_Line"] = field(default_factory=list)  # The items of its list.

    @property
    def content_indent(self) -> int:
        return self.indent + (len(self.marker) + 1 if self.marker else 0)


def laid_out(markdown: str) -> str:
    """Lay out lines and lists, idempotently. A list whose numbers jump is escaped as text."""
    lines = _read(markdown)
    _nest(lines)
    for line in lines:
        if line.siblings and line is line.siblings[0] and not _is_consecutive(line.siblings):
            for item in line.siblings:
                item.marker, item.text = "", _as_text(f"{item.marker} {item.text}")
    _nest(lines)
    pieces = []
    for before, line in zip([None, *lines], lines, strict=False):
        least = line.parent.content_indent if line.parent else 0
        line.indent = min(line.indent, least + _MOST_SPARE_INDENT)
        if line.marker:
            line.indent = line.siblings[0].indent
        marker = f"{line.marker} " if line.marker else ""
        pieces += [_separator(before, line) if before else "", " " * line.indent, marker, line.text]
    return "".join(pieces)


def _read(markdown: str) -> list[_Line]:
    sources = markdown.split("\n")
    # By itself, "* Corresponding author" is a footnote and "+ 5 more" a sum.
    bullets = Counter(source.lstrip()[:2] for source in sources)
    lines = []
    for before, source in pairwise(["", *sources]):
        if not (text := source.strip()):
            continue
        found = _MARKER.match(text)
        marker = found[1] if found and found.end() < len(text) else ""
        is_item = marker == "-" or _LIST_NUMBER.fullmatch(marker) or bullets[f"{marker} "] > 1
        if not (found and is_item) or _RULE.fullmatch(text):
            marker = ""
        indent = len(source[: source.index(text[0])].expandtabs(4))
        text = _as_text(text[found.end() :] if found and marker else text)
        follows_gap, goes_on = not before.strip(), text[0].islower() or len(before) > _SHORT_LINE
        is_wrapped = goes_on and not (follows_gap or marker or _OTHER_ITEM.match(text))
        lines.append(_Line(indent, marker, text, follows_gap, is_wrapped))
    return lines


def _as_text(text: str) -> str:
    if found := _MARKER.match(text):
        return f"{found[1][:-1]}\\{text[found.end(1) - 1 :]}"
    return "\\" * bool(text[0] in "#>" or _RULE.fullmatch(text)) + text


def _nest(lines: list[_Line]) -> None:
    items: list[_Line] = []  # The items that are open, the outermost first.
    for line in lines:
        previous = None
        while items and not line.is_wrapped and line.indent < items[-1].content_indent:
            previous = items.pop()
        line.parent, line.siblings = items[-1] if items else None, []
        if line.marker:
            if previous and previous.marker[-1] == line.marker[-1]:
                line.siblings = previous.siblings
            line.siblings.append(line)
            items.append(line)


def _is_consecutive(items: list[_Line]) -> bool:
    numbers = [int(item.marker[:-1]) for item in items if item.marker[0].isdigit()]
    return all(later == number + 1 for number, later in pairwise(numbers))


def _separator(before: _Line, line: _Line) -> str:
    if line.follows_gap:
        return "\n\n"
    if line.marker:  # Only some lists may interrupt a paragraph.
        may_follow = line is not line.siblings[0] or line.marker[:-1] in ("", "1")
        return "\n" if may_follow else "\n\n"
    if _LONE_TAG.fullmatch(before.text):  # By itself, it would start a block of HTML.
        return " "
    if line.parent is not (before if before.marker else before.parent):
        return "\n\n"
    return "\n" if line.is_wrapped else "  \n"
