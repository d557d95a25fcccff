"""A model's HTML as the loose Markdown that `read_loose` takes. An unknown tag stays, as text."""

import re
from dataclasses import dataclass, field

from vllm_deepseek_ocr.readers.tables import unescaped

TAG = re.compile(
    r"<(?P<slash>/?)(?P<name>div|p|br|hr|h[1-6]|[uo]l|li|pre|code|math|chem|img|input|a|span|small"
    r"|big|del|strong|em|su[bp]|[biu]|table|thead|tbody|tfoot|caption|t[rdh])"
    r"(?P<attributes>(?:\s++(?:[\w-]++=(?:\"[^\"]{0,2000}+\"|'[^']{0,2000}+'|\w++)|checked))*+)"
    r"\s*+/?>"
)
_FORMATTING = {"strong": "b", "em": "i"} | {name: name for name in ("b", "i", "u", "sub", "sup")}
_IN_TABLES = ("thead", "tbody", "tfoot", "caption", "tr", "td", "th")
_OWN_MARKER = re.compile(r"\s*+(?:<p>)?(?:[-•·●▪]|\(?\w{1,3}[.)])\s")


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
    in_table: bool = False
    in_listing: bool = False
    lists: list[int | None] = field(default_factory=list)  # An ordered one's last number.

    def text(self, html: str) -> str:
        if self.in_listing:
            return unescaped(html)
        html = re.sub(r"\s+", " ", html)
        return html if self.in_table else unescaped(html)  # Cells are unescaped as they are read.

    def tag(self, tag: re.Match[str]) -> str:
        name, attributes, is_end = tag["name"], tag["attributes"], bool(tag["slash"])
        if name == "pre" and not self.in_table and is_end == self.in_listing:
            self.in_listing = not is_end
            return "\n````\n"
        if self.in_listing:
            return "\n" * (name == "br")
        if name == "math":
            return self._formula(is_end, attribute(attributes, "display") == "block")
        if name in _FORMATTING:
            return f"<{tag['slash']}{_FORMATTING[name]}>"
        if name == "input":
            if attribute(attributes, "type") in ("checkbox", "radio"):
                return "☑" if "checked" in attributes else "☐"
            return attribute(attributes, "value") or ""
        if name == "table":
            self.in_table = not is_end
            return "</table>\n\n" if is_end else "\n\n<table>"
        if name in _IN_TABLES:
            spans = re.findall(r"\s(?:row|col)span=[\"']?\d{1,3}[\"']?", attributes)
            return f"<{tag['slash']}{name}{''.join(spans)}>"
        if name in ("a", "span", "small", "big", "chem", "img", "code", "del"):
            return {"code": "`", "del": "~~"}.get(name, "")
        if self.in_table:
            return "<br>" * (name == "br" or (is_end and name not in ("ul", "ol")))
        return self._break(tag)

    def _formula(self, is_end: bool, is_displayed: bool) -> str:
        end, self.formula_end = self.formula_end, ""
        if is_end:
            return end
        is_displayed = is_displayed and not self.in_table
        start, self.formula_end = ("\n\n\\[", "\\]\n\n") if is_displayed else ("\\(", "\\)")
        return end + start

    def _break(self, tag: re.Match[str]) -> str:
        name, is_end = tag["name"], bool(tag["slash"])
        if name in ("ul", "ol"):
            if is_end:
                del self.lists[-1:]
            else:
                self.lists.append(0 if name == "ol" else None)
            return "" if len(self.lists) > (not is_end) else "\n\n"
        if name == "li":
            return "" if is_end else self._item(bool(_OWN_MARKER.match(tag.string, tag.end())))
        if name == "br":
            return "\n"
        if self.lists:
            return " " * is_end
        return f"\n\n{'#' * int(name[1])} " if name[-1].isdigit() and not is_end else "\n\n"

    def _item(self, has_marker: bool) -> str:
        marker = "- "
        if self.lists and (number := self.lists[-1]) is not None:
            self.lists[-1], marker = number + 1, f"{number + 1}. "
        return f"\n{'    ' * len(self.lists[1:8])}{'' if has_marker else marker}"
