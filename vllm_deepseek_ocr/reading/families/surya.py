"""Surya OCR 2, which writes a page as HTML, in divs that each have a label and a box."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from itertools import count, cycle, repeat
from string import ascii_lowercase

from markdown_it.common.html_re import close_tag, open_tag

from vllm_deepseek_ocr.core.geometry import Size, pixel_boxes
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.core.text.tables import unescaped
from vllm_deepseek_ocr.reading.families.family import Family
from vllm_deepseek_ocr.reading.families.markdown import read_markdown, tidied

_FORMATTING = ("b", "i", "u", "sub", "sup")
_TABLE_TAGS = ("table", "thead", "tbody", "tfoot", "caption", "tr", "td", "th")
_INLINE = ("a", "span", "small", "big", "chem", "img", "code", "del")
_BREAKS = ("div", "p", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li", "pre")
_KNOWN = "|".join((*_FORMATTING, *_TABLE_TAGS, *_INLINE, *_BREAKS, "math", "input"))
_TAG = re.compile(rf"(?=</?(?:{_KNOWN})[\s/>])(?:{open_tag}|{close_tag})")
_OWN_NUMBER = re.compile(r"\s*+(?:<p>)?(?:\d{1,9}[.)]|-) ")
# The model was trained on these very words.
PROMPT = (
    "OCR this image to HTML. Each block is a div with data-label and data-bbox "
    "(x0 y0 x1 y1, normalized 0-1000)."
)
_SCALE = 1000  # Coordinates run from 0 to this.
_TYPES: dict[str, BlockType] = {
    "Caption": "caption",
    "Code-Block": "code",
    **dict.fromkeys(("Diagram", "Figure", "Image"), "figure"),
    "Equation-Block": "formula",
    "Footnote": "footnote",
    "List-Group": "list_item",
    "Page-Footer": "page_footer",
    "Page-Header": "page_header",
    "Section-Header": "heading",
    "Table": "table",
}
_CUT_TAG = re.compile(r"</?[a-z][-\w =\".]{0,200}+\Z", re.ASCII)


class _Tag(HTMLParser):
    """One parsed tag. On a whole page, html.parser can raise or take quadratic time."""

    def __init__(self, found: re.Match[str]) -> None:
        super().__init__()
        self.source, (self.start, self.end) = found[0], found.span()
        self.name, self.is_end = "", self.source.startswith("</")
        self.attributes: dict[str, str] = {}
        self.feed(self.source.replace("/", "", self.is_end).replace("&", "&amp;"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # Bare words do not count as attributes: "a <b and c> d" is text.
        if all(value is not None or name == "checked" for name, value in attrs):
            self.name = tag
            self.attributes = {name: unescaped(value or "") for name, value in reversed(attrs)}


def _tags(html: str) -> Iterator[_Tag]:
    return (tag for tag in map(_Tag, _TAG.finditer(html)) if tag.name)


def to_markdown(html: str) -> str:
    writer, start, pieces = _Writer(html), 0, []
    for tag in _tags(html):
        pieces += [writer.text(html[start : tag.start]), writer.tag(tag)]
        start = tag.end
    return "".join([*pieces, writer.text(html[start:]), writer.formula_end])


@dataclass
class _Writer:
    """Turns HTML into Markdown, one tag or stretch of text at a time."""

    html: str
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
        return re.sub(r"^ ?(?=#+ )", r"\\", text)  # "# of days" is not a heading.

    def tag(self, tag: _Tag) -> str:
        name, attributes, is_end = tag.name, tag.attributes, tag.is_end
        if name == "pre" and not self.tables and is_end == self.in_listing:
            self.in_listing = not is_end
            return "\n````\n"
        if self.in_listing:
            return "\n" * (name == "br")
        if name == "math":
            return self._formula(is_end, attributes.get("display") == "block")
        if name in _FORMATTING:
            return f"<{'/' * is_end}{name}>"
        if name == "input":
            if attributes.get("type") in ("checkbox", "radio"):
                return "☑" if "checked" in attributes else "☐"
            return attributes.get("value", "")
        if name in _TABLE_TAGS:
            return self._table_tag(name, tag.source, is_end)
        if name in _INLINE:
            return {"code": "`", "del": "~~"}.get(name, "")
        if self.tables:
            return "<br>" * (name == "br" or (is_end and name not in ("ul", "ol")))
        return self._break(tag)

    def _table_tag(self, name: str, source: str, is_end: bool) -> str:
        if name == "table":
            self.tables = max(0, self.tables + (-1 if is_end else 1))
            if is_end:
                return "" if self.tables else "</table>\n\n"
            return "\n\n<table>" if self.tables == 1 else ""
        if self.tables > 1:
            return ("<br>" if name == "tr" else " ") * is_end
        spans = re.findall(r"\s(?:row|col)span=[\"']?\d{1,3}[\"']?", source)
        return f"<{'/' * is_end}{name}{''.join(spans)}>"

    def _formula(self, is_end: bool, is_displayed: bool) -> str:
        end, self.formula_end = self.formula_end, ""
        if is_end:
            return end
        is_displayed = is_displayed and not self.tables
        start, self.formula_end = ("\n\n\\[", "\\]\n\n") if is_displayed else ("\\(", "\\)")
        return end + start

    def _break(self, tag: _Tag) -> str:
        name, is_end = tag.name, tag.is_end
        if name in ("ul", "ol"):
            if is_end:
                del self.lists[-1:]
            else:
                self.lists.append(_markers(tag))
            return "" if len(self.lists) > (not is_end) else "\n\n"
        if name == "li":
            return "" if is_end else self._item(bool(_OWN_NUMBER.match(self.html, tag.end)))
        if name == "br":
            return " " if self.in_heading else "\n"
        self.in_heading = name[-1].isdigit() and not is_end
        if self.lists:
            return " " * is_end
        return f"\n\n{'#' * int(name[1])} " if self.in_heading else "\n\n"

    def _item(self, has_number: bool) -> str:
        marker = next(self.lists[-1]) if self.lists else "- "
        return f"\n{'    ' * len(self.lists[1:8])}{'' if has_number else marker}"


def _markers(tag: _Tag) -> Iterator[str]:
    """Return the markers of a list's items. A list that shows no numbers gets none."""
    kind, start = tag.attributes.get("type") or "1", tag.attributes.get("start", "")
    if tag.name == "ul" or "none" in tag.source or kind not in ("1", "a", "A"):
        return repeat("- ")
    if kind == "1":
        return (f"{number}. " for number in count(int(start[:9]) if start.isdecimal() else 1))
    return (f"- {letter if kind == 'a' else letter.upper()}. " for letter in cycle(ascii_lowercase))


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    blocks = []
    for attributes, html in _sections(_CUT_TAG.sub("", tidied(raw))):
        label = attributes.get("data-label")
        is_bare_code = label == "Code-Block" and html.strip() and "<pre" not in html
        parts = read_markdown(to_markdown(f"<pre>{html}</pre>" if is_bare_code else html))
        numbers = re.findall(r"-?\d{1,9}(?:\.\d+)?", attributes.get("data-bbox", ""))
        boxes, kind = pixel_boxes(list(map(float, numbers)), _SCALE, size), _TYPES.get(label or "")
        if kind == "figure" or (boxes and not parts and label != "Blank-Page"):
            blocks.append(Block(kind or "text", boxes, label=label))
        blocks += [replace(_as_kind(part, kind), boxes=boxes, label=label) for part in parts]
    return blocks


def _sections(html: str) -> Iterator[tuple[dict[str, str], str]]:
    """Yield the attributes and content of each outermost div, and the text between them."""
    depth, start = 0, 0
    attributes: dict[str, str] = {}
    for tag in _tags(html):
        if tag.name != "div" or (tag.is_end and not depth):
            continue
        depth += -1 if tag.is_end else 1
        if depth == (0 if tag.is_end else 1):
            yield attributes, html[start : tag.start]
            start, attributes = tag.end, tag.attributes
    yield attributes, html[start:]


def _as_kind(part: Block, kind: BlockType | None) -> Block:
    """Give text the type that its div's label names. Tables and formulas go by their own tags."""
    if kind in (None, "figure", "table", "formula") or part.type not in ("text", "heading"):
        return part
    return replace(part, type=kind, level=(part.level or 2) if kind == "heading" else None)


FAMILY = Family(
    name="surya-ocr",
    models="surya-?(?:ocr|2)",
    publisher="datalab-to",
    architecture="Qwen3_5.*",
    shares_architecture=True,
    prompts={"markdown": PROMPT},
    parse=_parse,
    end_tokens=(2,),
    suits_drafts=False,  # Our drafts have never run with linear attention.
)
