"""The document's elements as Word's headings, lists, tables, pictures and equations."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, cast

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.image.image import Image
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.oxml.ns import qn
from docx.oxml.shape import CT_Inline
from docx.parts.image import ImagePart
from docx.parts.story import StoryPart
from docx.shared import Emu, Inches, Mm, Pt, RGBColor
from docx.text.run import Run as WordRun

from vllm_deepseek_ocr.core.schema import DocumentInfo
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.letters import is_right_to_left
from vllm_deepseek_ocr.core.text.tables import Cell, Placed, Table
from vllm_deepseek_ocr.documents.assembly.elements import Element, Note
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.runs import (
    Run,
    alt_text,
    paragraphs_of,
    plain,
    runs_of,
    writable,
)
from vllm_deepseek_ocr.documents.formats.word.equations import equation, split_number
from vllm_deepseek_ocr.documents.formats.word.footnotes import Footnotes
from vllm_deepseek_ocr.documents.formats.word.nodes import node
from vllm_deepseek_ocr.documents.formats.writing import ReadFigure

_LINK_BLUE = RGBColor(0x05, 0x63, 0xC1)
_DEEPEST, _MOST_COLUMNS = 9, 63  # Word's limits for lists and tables.
_INDENT = 360  # For each level of a list, in twips: twentieths of a point.
_FIRST_ID = 100  # Lower ids are left to python-docx's template.
_A4, _LETTER, _MARGIN = (Mm(210), Mm(297)), (Inches(8.5), Inches(11)), Inches(1)
_EMUS_PER_TWIP = 635
_PARAGRAPH_STYLES = {"caption": "Caption", "footnote": "Note"}


def word_document(whole: WholeDocument, info: DocumentInfo, read: ReadFigure) -> bytes:
    width, height = next((size for size in whole.sizes.values() if size[0]), _A4)
    paper = min(_A4, _LETTER, key=lambda size: abs(size[1] / size[0] - height / width))
    document = _empty(whole.title or Path(info.source).stem, whole.citation.authors, paper)
    writer, end = _Writer(document, paper, read), document.element.body[-1]
    for element in whole.elements:
        for part in writer.write(element):
            end.addprevious(part)
    document.save(file := io.BytesIO())
    return file.getvalue()


def _empty(title: str, authors: Sequence[str], paper: tuple[Any, Any]) -> Document:
    document = docx.Document()
    about, section = document.core_properties, document.sections[0]
    about.title, about.author = (writable(text)[:255] for text in (title, "; ".join(authors)))
    about.comments = ""
    about.created = about.modified = datetime.now(UTC)
    section.page_width, section.page_height = paper
    section.left_margin = section.right_margin = _MARGIN
    for name, font in (("Note", None), ("Footnote Text", None), ("Code", "Courier New")):
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size, style.font.name = document.styles["Normal"], Pt(9), font
    document.styles["Footnote Text"].paragraph_format.space_after = 0
    document.styles.add_style("Footnote Reference", WD_STYLE_TYPE.CHARACTER).font.superscript = True
    return document


class _Writer:
    def __init__(self, document: Document, paper: tuple[int, int], read: ReadFigure):
        self._text, self._lists, self._read = _Paragraphs(document), _Lists(document), read
        self._paper, self._room = paper, [side - 2 * _MARGIN for side in paper]

    def write(self, element: Element) -> Iterator[Any]:
        """Write an element. A note follows as text if its mark was lost, as in a formula."""
        notes = self._text.notes = {note.label: note for note in element.notes}
        yield from self._parts(element)
        for note in notes.values():
            yield from self._prose(note.as_paragraph())

    def _parts(self, element: Element) -> Iterator[Any]:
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
                    size = min(width, self._room[0]), self._room[1]
                    yield text.picture(self._read(path), *size, alt_text(element))
            case "formula":
                yield self._formula(*split_number(element.text))
            case "code":
                yield text.paragraph([Run(writable(element.text))], "Code")
            case _ if element.is_warning:
                yield text.paragraph([Run(writable(element.text))], "IntenseQuote")
            case _:
                yield from self._prose(element)

    def _formula(self, latex: str, number: str) -> Any:
        """Write a displayed formula in the middle, with its number at the right margin."""
        if not number:
            return node("w:p", equation(latex, is_displayed=True))
        width = self._room[0] // _EMUS_PER_TWIP
        stops = node("w:tab", val="center", pos=width // 2), node("w:tab", val="right", pos=width)
        runs = [Run("\t"), Run(latex, is_formula=True), Run(f"\t{number}")]
        return self._text.paragraph(runs, "", node("w:tabs", *stops))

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


class _Paragraphs:
    """Writes paragraphs of styled runs, with their links, formulas and pictures."""

    def __init__(self, document: Document) -> None:
        self._document, self._numbers = document, count(1)
        self._footnotes, self._part = Footnotes(document), cast(StoryPart, document.part)
        self.notes: dict[str, Note] = {}  # Those whose first mark is still to come, by label.

    def paragraph(self, runs: Sequence[Run], style: str = "", *properties: Any) -> Any:
        named = [node("w:pStyle", val=style)] if style else []
        paragraph = node("w:p", node("w:pPr", *named, *properties))
        is_backwards = is_right_to_left(plain(runs))
        if is_backwards:
            paragraph[0].insert_element_before(node("w:bidi"), "w:ind", "w:jc")
        for run in runs:
            content = equation(run.text) if run.is_formula else self._run(run, is_backwards)
            if note := self.notes.pop(run.note or "", None):
                content = self._footnote(note)
            if run.url:
                content = node("w:hyperlink", content)
                content.set(qn("r:id"), self._related(RELATIONSHIP_TYPE.HYPERLINK, run.url))
            paragraph.append(content)
        return paragraph

    def _footnote(self, note: Note) -> Any:
        body, self._part = self._part, self._footnotes.part  # Each part has links of its own.
        lines = filter(str.strip, note.element.text.split("\n\n"))
        paragraphs = [self.paragraph(runs_of(line), "FootnoteText") for line in lines]
        self._part = body
        return self._footnotes.add(note.mark, paragraphs)

    def picture(self, content: bytes, width: int, most_height: int, alt: str) -> Any:
        """Write a centred picture. The sizes are in EMUs, Word's unit."""
        image, number = Image.from_blob(content), next(self._numbers)
        part = ImagePart.from_image(image, PackURI(f"/word/media/figure{number}.png"))
        scale = min(width / image.px_width, most_height / image.px_height)
        sides = (Emu(max(1, round(side * scale))) for side in (image.px_width, image.px_height))
        link = self._related(RELATIONSHIP_TYPE.IMAGE, part)
        inline = CT_Inline.new_pic_inline(number, link, f"figure{number}.png", *sides)
        if alt:
            inline.docPr.set("descr", alt)
        centred = node("w:pPr", node("w:jc", val="center"))
        return node("w:p", centred, node("w:r", node("w:drawing", inline)))

    def _related(self, kind: str, target: str | ImagePart) -> str:
        name = f"rId{_FIRST_ID + next(self._numbers)}"
        self._part.rels.add_relationship(kind, target, name, isinstance(target, str))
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
