"""What a manual's HTML says is true: its tables, headings, paragraphs and footnotes."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

import lxml.html

from vllm_deepseek_ocr.core.text.tables import Cell

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = {*_HEADINGS, "p", "div", "pre", "li", "dt", "dd", "tr", "td", "th", "caption", "body"}


def _of_class(*names):
    return " or ".join(f"contains(concat(' ', @class, ' '), ' {name} ')" for name in names)


_UNPRINTED = "//script | //style | //*[@id='leftnav' or {}]".format(
    _of_class("navheader", "navfooter", "toc", "headerlink", "sphinxsidebar", "related", "header")
)
_ASIDES = _of_class("note", "tip", "warning", "caution", "important")
# DocBook and Doxygen lay out warnings and lists as tables.
_TABLES = "//table[not(.//table or {} or parent::*[{}])]".format(
    _of_class("simplelist", "blockquote", "footnote", "memberdecls", "memname", "mlabels"),
    f"{_ASIDES} or {_of_class('calloutlist', 'qandaset')}",
)
# In DocBook, Sphinx and Texinfo.
_MARKS = "//a[starts-with(@href, '#ftn.') or starts-with(@href, '#FOOT') or {}]".format(
    _of_class("footnote-reference")
)


@dataclass(eq=False)
class Passage:
    """The text between two edges of blocks."""

    kind: str  # "heading", "text", "code" or "note".
    text: str
    level: int | None = None
    anchor: str | None = None  # The name of the footnote that it is part of.
    bearer: "Passage | None" = None  # Of a footnote's first passage: the one with its mark.


@dataclass
class Markup:
    tables: list = field(default_factory=list)  # As rows of cells.
    passages: list = field(default_factory=list)  # The tables' texts are not among them.


def read(files):
    markup = Markup()
    for file in files:
        content = file.read_bytes()
        parser = lxml.html.HTMLParser(encoding=None if b"charset" in content else "utf-8")
        root = lxml.html.document_fromstring(content, parser)
        for element in root.xpath(_UNPRINTED):
            element.drop_tree()
        for element in root.iter("br", *_BLOCKS):
            element.tail = f" {element.tail or ''}"
        for table in root.xpath(_TABLES):
            if max(map(len, rows := _rows(table)), default=0) > 1:
                markup.tables.append(rows)
                table.drop_tree()
        markup.passages += _passages(root)
    # Some manuals skip a level, or all but skip it.
    used = Counter(passage.level for passage in markup.passages if passage.level)
    for passage in (one for one in markup.passages if one.level):
        passage.level = 1 + sum(level < passage.level and used[level] > 1 for level in used)
    return markup


def _rows(table):
    def cell(one):
        spans = (int(one.get(name, 1)) for name in ("rowspan", "colspan"))
        return Cell(" ".join(one.text_content().split()), *spans)

    rows = ([*map(cell, row.xpath("td | th"))] for row in table.xpath(".//tr[not(parent::tfoot)]"))
    return [row for row in rows if row]


def _block_of(element):
    """Return the heading that an element is in, or else the smallest block."""
    blocks = [one for one in (element, *element.iterancestors()) if one.tag in _BLOCKS]
    return next((one for one in blocks if one.tag in _HEADINGS), blocks[0])


def _holder(text):
    return text.getparent().getparent() if text.is_tail else text.getparent()


def _passages(root):
    marks, passages, bearers = set(root.xpath(_MARKS)), [], {}
    texts = root.xpath("//body//text()")
    for block, own in groupby(texts, lambda text: _block_of(_holder(text))):
        own = list(own)
        if text := " ".join("".join(own).split()):
            passages.append((block, passage := _passage(block, text)))
            links = (link for one in own for link in _holder(one).xpath("ancestor-or-self::a"))
            bearers |= {link.get("href")[1:]: passage for link in links if link in marks}
    for name, bearer in bearers.items():
        for target in root.xpath("//*[@id=$name or @name=$name]", name=name)[:1]:
            inside = {block for part in _note_at(target) for block in part.iter()}
            own = [one for block, one in passages if block in inside]
            for passage in own:
                passage.kind, passage.level, passage.anchor = "note", None, name
            for passage in [one for one in own if re.search(r"[^\W\d]", one.text)][:1]:
                passage.bearer = bearer
    return [passage for _, passage in passages]


def _passage(block, text):
    if block.tag in _HEADINGS and not block.xpath(f"parent::*[{_ASIDES}]"):
        # Texinfo has one tag for two levels.
        return Passage("heading", text, int(block.tag[1]) + ("subsub" in block.get("class", "")))
    return Passage("code" if block.tag == "pre" else "text", text)


def _note_at(target):
    """Return the elements of the footnote that a mark links to."""
    start = _block_of(target) if target.tag == "a" else target
    if start.tag not in ("h3", "h5", "dt"):
        return [start]
    parts = [start]
    while (after := parts[-1].getnext()) is not None and after.tag != start.tag:
        parts.append(after)
    return parts
