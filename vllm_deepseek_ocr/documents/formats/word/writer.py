"""The document's elements as Word's headings, lists, tables, pictures and equations."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import Any
from xml.etree.ElementTree import Element as MathML

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.image.image import Image
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.oxml.shape import CT_Inline
from docx.parts.image import ImagePart
from docx.shared import Emu, Inches, Mm, Pt, RGBColor
from docx.text.run import Run as WordRun

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.letters import is_right_to_left
from vllm_deepseek_ocr.core.text.tables import Cell, Placed, Table
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.latex import to_tree
from vllm_deepseek_ocr.documents.formats.runs import Run, paragraphs_of, plain, runs_of, writable
from vllm_deepseek_ocr.documents.formats.writing import ReadFigure

# MathML's elements with a fixed number of children: their names in OMML, and their children's.
_FIXED = {
    "mfrac": ("f", ("num", "den")),
    "msub": ("sSub", ("e", "sub")),
    "msup": ("sSup", ("e", "sup")),
    "msubsup": ("sSubSup", ("e", "sub", "sup")),
    "munder": ("limLow", ("e", "lim")),
    "mover": ("limUpp", ("e", "lim")),
}
_ACCENTS = {
    "^": "\u0302",
    "~": "\u0303",
    "\xaf": "\u0305",
    "\u2015": "\u0305",
    "\u02d9": "\u0307",
    "\xa8": "\u0308",
    "\u02c7": "\u030c",
    "\u2192": "\u20d7",
}
_VARIANTS = {"normal": "p", "bold": "b", "bold-italic": "bi"}
_PAIRS = {"(": ")", "[": "]", "{": "}", "|": "|", "\u2016": "\u2016"}
_LINK_BLUE = RGBColor(0x05, 0x63, 0xC1)
_DEEPEST, _MOST_COLUMNS = 9, 63  # Word's limits for lists and tables.
_INDENT = 360  # For each level of a list, in twips: twentieths of a point.
_FIRST_ID = 100  # Lower ids are left to python-docx's template.
_A4, _LETTER, _MARGIN = (Mm(210), Mm(297)), (Inches(8.5), Inches(11)), Inches(1)
_EMUS_PER_TWIP = 635
_PARAGRAPH_STYLES = {"caption": "Caption", "footnote": "Note"}


def word_document(whole: WholeDocument, name: str, read: ReadFigure) -> bytes:
    width, height = next((size for size in whole.sizes.values() if size[0]), _A4)
    paper = min(_A4, _LETTER, key=lambda size: abs(size[1] / size[0] - height / width))
    document = _empty(writable(whole.title or name), paper)
    writer, end = _Writer(document, paper, read), document.element.body[-1]
    for element in whole.elements:
        for part in writer.write(element):
            end.addprevious(part)
    document.save(file := io.BytesIO())
    return file.getvalue()


def _empty(title: str, paper: tuple[Any, Any]) -> Document:
    document = docx.Document()
    about, section = document.core_properties, document.sections[0]
    about.title, about.author, about.comments = title[:255], "", ""
    about.created = about.modified = datetime.now(UTC)
    section.page_width, section.page_height = paper
    section.left_margin = section.right_margin = _MARGIN
    for name, font in (("Note", None), ("Code", "Courier New")):
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size, style.font.name = document.styles["Normal"], Pt(9), font
    return document


class _Writer:
    def __init__(self, document: Document, paper: tuple[int, int], read: ReadFigure):
        self._text, self._lists, self._read = _Paragraphs(document), _Lists(document), read
        self._paper, self._room = paper, [side - 2 * _MARGIN for side in paper]

    def write(self, element: Element) -> Iterator[Any]:
        text = self._text
        match element.type:
            case "heading":
                self._lists.close()
                style = "Title" if element.level == 1 else f"Heading{(element.level or 2) - 1}"
                yield text.paragraph(runs_of(" ".join(element.text.split())), style)
            case "table":
                width = self._room[0] // _EMUS_PER_TWIP
                yield from _tables(tables.from_html(element.text), text, width)
            case "figure":
                for box, path in zip(element.boxes, element.images, strict=False):
                    width = self._paper[0] * box.width // element.places[0].size[0]
                    yield text.picture(self._read(path), min(width, self._room[0]), self._room[1])
            case "formula":
                yield node("w:p", _equation(element.text, is_displayed=True))
            case "code":
                yield text.paragraph([Run(writable(element.text))], "Code")
            case _ if element.is_warning:
                yield text.paragraph([Run(writable(element.text))], "IntenseQuote")
            case _:
                yield from self._prose(element)

    def _prose(self, element: Element) -> Iterator[Any]:
        for one in paragraphs_of(element):
            if one.marker:
                style = "ListBullet" if one.marker == "-" else "ListNumber"
                yield self._text.paragraph(one.runs, style, self._lists.item(one.depth, one.marker))
            else:
                indent = [node("w:ind", left=_INDENT * one.depth)] * bool(one.depth)
                yield self._text.paragraph(
                    one.runs, _PARAGRAPH_STYLES.get(element.type, ""), *indent
                )


def node(tag: str, *children: Any, **attributes: object) -> Any:
    """Make an XML element, with its attributes in the tag's namespace.

    For much of this, python-docx has no call, or one that slows down as the document grows.
    """
    prefix = tag.partition(":")[0]
    element = OxmlElement(tag, {qn(f"{prefix}:{k}"): str(v) for k, v in attributes.items()})
    element.extend(children)
    return element


class _Paragraphs:
    """Writes paragraphs of styled runs, with their links, formulas and pictures."""

    def __init__(self, document: Document) -> None:
        self._document, self._numbers = document, count(1)

    def paragraph(self, runs: Sequence[Run], style: str = "", *properties: Any) -> Any:
        named = [node("w:pStyle", val=style)] if style else []
        paragraph = node("w:p", node("w:pPr", *named, *properties))
        is_backwards = is_right_to_left(plain(runs))
        if is_backwards:
            paragraph[0].insert_element_before(node("w:bidi"), "w:ind", "w:jc")
        for run in runs:
            content = _equation(run.text) if run.is_formula else self._run(run, is_backwards)
            if run.url:
                content = node("w:hyperlink", content)
                content.set(qn("r:id"), self._related(RELATIONSHIP_TYPE.HYPERLINK, run.url))
            paragraph.append(content)
        return paragraph

    def picture(self, content: bytes, width: int, most_height: int) -> Any:
        """Write a centred picture. The sizes are in EMUs, Word's unit."""
        image, number = Image.from_blob(content), next(self._numbers)
        part = ImagePart.from_image(image, PackURI(f"/word/media/figure{number}.png"))
        scale = min(width / image.px_width, most_height / image.px_height)
        sides = (Emu(max(1, round(side * scale))) for side in (image.px_width, image.px_height))
        link = self._related(RELATIONSHIP_TYPE.IMAGE, part)
        inline = CT_Inline.new_pic_inline(number, link, f"figure{number}.png", *sides)
        centred = node("w:pPr", node("w:jc", val="center"))
        return node("w:p", centred, node("w:r", node("w:drawing", inline)))

    def _related(self, kind: str, target: str | ImagePart) -> str:
        name = f"rId{_FIRST_ID + next(self._numbers)}"
        self._document.part.rels.add_relationship(kind, target, name, isinstance(target, str))
        return name

    def _run(self, run: Run, is_backwards: bool) -> Any:
        element = node("w:r")
        element.text = run.text
        if run.styles or run.url or is_backwards:
            font = WordRun(element, self._document).font
            switches = {"b": "bold", "i": "italic", "u": "underline", "s": "strike"}
            switches |= {"sub": "subscript", "sup": "superscript"}
            for style in sorted(run.styles & switches.keys()):
                setattr(font, switches[style], True)
            if "code" in run.styles:
                font.name = "Courier New"
            if run.url:
                font.underline, font.color.rgb = True, _LINK_BLUE
            font.rtl = (is_backwards and is_right_to_left(run.text)) or None
        return element


class _Lists:
    """Word's automatic numbering, restarted wherever needed to count as the page does."""

    def __init__(self, document: Document) -> None:
        self._numbering = document.part.numbering_part.element
        self._open: list[tuple[int, str]] = []  # For each depth, its list and its next marker.
        self._last_id = _FIRST_ID
        self._kinds = {sign: _FIRST_ID + index for index, sign in enumerate("-.)")}
        first = self._numbering.xpath("w:num")[0]
        for sign, kind in self._kinds.items():
            levels = (_level(depth, sign) for depth in range(_DEEPEST))
            first.addprevious(node("w:abstractNum", *levels, abstractNumId=kind))

    def close(self) -> None:
        self._open.clear()

    def item(self, depth: int, marker: str) -> Any:
        """Return the property that makes a paragraph a list's item. `depth` counts from 1."""
        level = min(depth, _DEEPEST) - 1
        number, expected = self._open[level] if level < len(self._open) else (0, "")
        if marker != expected:
            number = self._new_list(level, marker)
        following = marker if marker == "-" else f"{int(marker[:-1]) + 1}{marker[-1]}"
        self._open[level:] = [(number, following)]
        return node("w:numPr", node("w:ilvl", val=level), node("w:numId", val=number))

    def _new_list(self, level: int, marker: str) -> int:
        self._last_id += 1
        start = node("w:lvlOverride", node("w:startOverride", val=marker[:-1] or 1), ilvl=level)
        kind = node("w:abstractNumId", val=self._kinds[marker[-1]])
        self._numbering.append(node("w:num", kind, start, numId=self._last_id))
        return self._last_id


def _level(depth: int, sign: str) -> Any:
    is_bullet = sign == "-"
    return node(
        "w:lvl",
        node("w:start", val=1),
        node("w:numFmt", val="bullet" if is_bullet else "decimal"),
        node("w:lvlText", val="\u2022" if is_bullet else f"%{depth + 1}{sign}"),
        node("w:pPr", node("w:ind", left=_INDENT * (depth + 1), hanging=_INDENT)),
        ilvl=depth,
    )


def _tables(table: Table, writer: _Paragraphs, width: int) -> Iterator[Any]:
    """Write a table, in several parts if it has too many columns. `width` is in twips."""
    cells = tables.placed(table)
    grid: list[dict[int, Placed]] = [{} for _ in table]
    for one in cells:
        for row in grid[one.row : one.row + one.cell.rows]:
            row[one.column] = one
    total = tables.column_count(cells)
    for first in range(0, total, _MOST_COLUMNS):
        columns = range(first, min(first + _MOST_COLUMNS, total))
        style, full_width = node("w:tblStyle", val="TableGrid"), node("w:tblW", w=5000, type="pct")
        widths = node("w:tblGrid", *(node("w:gridCol", w=width // len(columns)) for _ in columns))
        rows = [_row(index, row, columns, writer) for index, row in enumerate(grid)]
        for row in rows[: tables.header_rows(table)]:
            row.insert(0, node("w:trPr", node("w:tblHeader")))
        yield node("w:tbl", node("w:tblPr", style, full_width), widths, *rows)
        yield node("w:p")  # Without a paragraph between them, Word merges two tables.


def _row(index: int, cells: dict[int, Placed], columns: range, writer: _Paragraphs) -> Any:
    row, column = node("w:tr"), columns.start
    while column < columns.stop:
        top, _, cell = cells.get(column, Placed(index, column, Cell("")))
        span = min(cell.columns, columns.stop - column)
        properties = [node("w:gridSpan", val=span)] * (span > 1)
        if cell.rows > 1:
            properties.append(node("w:vMerge", val="restart" if top == index else "continue"))
        runs = runs_of(cell.text) if top == index else []
        if cell.is_header:
            runs = [replace(run, styles=run.styles | {"b"}) for run in runs]
        row.append(node("w:tc", node("w:tcPr", *properties), writer.paragraph(runs)))
        column += span
    return row


def _equation(latex: str, is_displayed: bool = False) -> Any:
    """Write a formula in Word's OMML, by way of MathML. LaTeX that fails is shown as text."""
    tree = to_tree(latex, is_displayed)
    try:
        parts = [_math_text(latex, "p")] if tree is None else _converted(tree)
    except RecursionError:
        parts = [_math_text(latex, "p")]
    return node("m:oMathPara", node("m:oMath", *parts)) if is_displayed else node("m:oMath", *parts)


def _converted(element: MathML) -> list[Any]:
    tag, children = element.tag, list(element)
    if tag in ("mi", "mn", "mo", "mtext"):
        text = element.text or ""
        is_upright = tag != "mi" or len(text) > 1
        return [_math_text(text, _VARIANTS.get(element.get("mathvariant", ""), "p" * is_upright))]
    if tag == "mspace":
        return [_math_text(" ", "p")]
    if tag == "mover" and len(children) == 2 and (accent := _ACCENTS.get(children[1].text or "")):
        return [node("m:acc", node("m:accPr", node("m:chr", val=accent)), _part("e", children[:1]))]
    if tag == "munderover" and len(children) == 3:
        low = node("m:limLow", _part("e", children[:1]), _part("lim", children[1:2]))
        return [node("m:limUpp", node("m:e", low), _part("lim", children[2:]))]
    if tag in _FIXED and len(children) == len(_FIXED[tag][1]):
        name, roles = _FIXED[tag]
        parts = [_part(role, [child]) for role, child in zip(roles, children, strict=True)]
        if element.get("linethickness") == "0":
            parts.insert(0, node("m:fPr", node("m:type", val="noBar")))
        return [node(f"m:{name}", *parts)]
    if tag == "msqrt":
        hidden = node("m:radPr", node("m:degHide", val=1))
        return [node("m:rad", hidden, node("m:deg"), _part("e", children))]
    if tag == "mroot":
        return [node("m:rad", _part("deg", children[1:]), _part("e", children[:1]))]
    if tag == "mtable" and (columns := max(map(len, children), default=0)):
        rows = ([_part("e", row[i : i + 1]) for i in range(columns)] for row in children)
        return [node("m:m", *(node("m:mr", *cells) for cells in rows))]
    return _bracketed(children) or _all(children)


def _bracketed(children: list[MathML]) -> list[Any]:
    """Convert a row in brackets that grow (\\left and \\right, or a matrix's), if it is one."""
    if len(children) < 2 or children[0].tag != "mo":
        return []
    opening, last = children[0].text or "", children[-1]
    is_matrix = opening in _PAIRS and children[1].tag == "mtable"
    if children[0].get("fence") != "true" and not is_matrix:
        return []
    is_partner = last.get("fence") == "true" or last.text == _PAIRS.get(opening)
    is_closed = last.tag == "mo" and is_partner
    closing = (last.text or "")[:1] if is_closed else ""
    ends = node("m:begChr", val=opening[:1]), node("m:endChr", val=closing)
    return [node("m:d", node("m:dPr", *ends), _part("e", children[1 : -1 if is_closed else None]))]


def _all(elements: Iterable[MathML]) -> list[Any]:
    return [part for element in elements for part in _converted(element)]


def _part(role: str, elements: Iterable[MathML]) -> Any:
    return node(f"m:{role}", *_all(elements))


def _math_text(text: str, style: str) -> Any:
    content = node("m:t")
    content.text = writable(text)
    content.set(qn("xml:space"), "preserve")
    return node("m:r", *[node("m:rPr", node("m:sty", val=style))] * bool(style), content)
