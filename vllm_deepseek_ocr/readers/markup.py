"""A model's HTML as the loose Markdown that `read_loose` takes. An unknown tag stays, as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, cycle, repeat
from string import ascii_lowercase

from vllm_deepseek_ocr.readers.tables import unescaped

TAG = re.compile(
    r"<(?P<slash>/?)(?P<name>div|p|br|hr|h[1-6]|[uo]l|li|pre|code|math|chem|img|input|a|span|small"
    r"|big|del|su[bp]|[biu]|table|thead|tbody|tfoot|caption|t[rdh])"
    r"(?P<attributes>(?:\s++(?:[\w-]++=(?:\"[^\"]{0,2000}+\"|'[^']{0,2000}+'|\w++)|checked))*+)"
    r"\s*+/?>"
)
_FORMATTING = ("b", "i", "u", "sub", "sup")
_TABLE_TAGS = ("table", "thead", "tbody", "tfoot", "caption", "tr", "td", "th")
_OWN_NUMBER = re.compile(r"\s*+(?:<p>)?(?:\d{1,9}[.)]|-) ")


def attribute(attributes: str, name: str) -> str | None:
    found = re.search(rf"\s{name}=(?:\"([^\"]*)\"|'([^']*)'|(\w+))", attributes)
    return unescaped(found[1] or found[2] or found[3] or "") if found else None


def to_loose(html: str) -> str:
    writer, start, pieces = _Writer(), 0, []
    for tag in TAG.finditer(html):
        pieces += [writer.text(html[start : tag.start()]), writer.tag(tag)]
        start = tag.end()
    return "".join([*pieces, writer.text(html[start:]), writer.formula_end])


@dataclass
class _Writer:
    formula_end: str = ""
    tables: int = 0  # How many are open. An inner one becomes lines in its cell.
    in_heading: bool = False
    in_listing: bool = False
    lists: list[Iterator[str]] = field(default_factory=list)  # The markers of each that is open.

    def text(self, html: str) -> str:
        if self.in_listing:
            return unescaped(html)
        html = re.sub(r"\s+", " ", html)
        if self.tables:
            return html  # Cells are unescaped as they are read.
        text = unescaped(html.removeprefix("• ") if self.lists else html)
        return re.sub(r"^ ?(?=#+ )", r"\\", text)  # "# of days" is no heading.

    def tag(self, tag: re.Match[str]) -> str:
        name, attributes, is_end = tag["name"], tag["attributes"], bool(tag["slash"])
        if name == "pre" and not self.tables and is_end == self.in_listing:
            self.in_listing = not is_end
            return "\n````\n"
        if self.in_listing:
            return "\n" * (name == "br")
        if name == "math":
            return self._formula(is_end, attribute(attributes, "display") == "block")
        if name in _FORMATTING:
            return f"<{tag['slash']}{name}>"
        if name == "input":
            if attribute(attributes, "type") in ("checkbox", "radio"):
                return "☑" if "checked" in attributes else "☐"
            return attribute(attributes, "value") or ""
        if name in _TABLE_TAGS:
            return self._table_tag(name, attributes, is_end)
        if name in ("a", "span", "small", "big", "chem", "img", "code", "del"):
            return {"code": "`", "del": "~~"}.get(name, "")
        if self.tables:
            return "<br>" * (name == "br" or (is_end and name not in ("ul", "ol")))
        return self._break(tag)

    def _table_tag(self, name: str, attributes: str, is_end: bool) -> str:
        if name == "table":
            self.tables = max(0, self.tables + (-1 if is_end else 1))
            if is_end:
                return "" if self.tables else "</table>\n\n"
            return "\n\n<table>" if self.tables == 1 else ""
        if self.tables > 1:
            return ("<br>" if name == "tr" else " ") * is_end
        spans = re.findall(r"\s(?:row|col)span=[\"']?\d{1,3}[\"']?", attributes)
        return f"<{'/' * is_end}{name}{''.join(spans)}>"

    def _formula(self, is_end: bool, is_displayed: bool) -> str:
        end, self.formula_end = self.formula_end, ""
        if is_end:
            return end
        is_displayed = is_displayed and not self.tables
        start, self.formula_end = ("\n\n\\[", "\\]\n\n") if is_displayed else ("\\(", "\\)")
        return end + start

    def _break(self, tag: re.Match[str]) -> str:
        name, is_end = tag["name"], bool(tag["slash"])
        if name in ("ul", "ol"):
            if is_end:
                del self.lists[-1:]
            else:
                self.lists.append(_markers(name, tag["attributes"]))
            return "" if len(self.lists) > (not is_end) else "\n\n"
        if name == "li":
            return "" if is_end else self._item(bool(_OWN_NUMBER.match(tag.string, tag.end())))
        if name == "br":
            return " " if self.in_heading else "\n"
        self.in_heading = name[-1].isdigit() and not is_end
        if self.lists:
            return " " * is_end
        return f"\n\n{'#' * int(name[1])} " if self.in_heading else "\n\n"

    def _item(self, has_number: bool) -> str:
        marker = next(self.lists[-1]) if self.lists else "- "
        return f"\n{'    ' * len(self.lists[1:8])}{'' if has_number else marker}"


def _markers(name: str, attributes: str) -> Iterator[str]:
    """No number is made up for a list that shows none."""
    kind, start = attribute(attributes, "type") or "1", attribute(attributes, "start") or ""
    if name == "ul" or "none" in attributes or kind not in ("1", "a", "A"):
        return repeat("- ")
    if kind == "1":
        return (f"{number}. " for number in count(int(start[:9]) if start.isdecimal() else 1))
    return (f"- {letter if kind == 'a' else letter.upper()}. " for letter in cycle(ascii_lowercase))
