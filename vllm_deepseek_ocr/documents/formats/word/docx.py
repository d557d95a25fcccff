"""The document's elements as Word's headings, lists, tables, pictures and equations."""

import io
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.shared import Inches, Mm, Pt

from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.runs import Run, paragraphs_of, runs_of, writable
from vllm_deepseek_ocr.documents.formats.word.formulas import equation
from vllm_deepseek_ocr.documents.formats.word.grids import word_tables
from vllm_deepseek_ocr.documents.formats.word.lists import INDENT, Lists
from vllm_deepseek_ocr.documents.formats.word.text import TextWriter
from vllm_deepseek_ocr.documents.formats.word.xml import node

_A4, _LETTER, _MARGIN = (Mm(210), Mm(297)), (Inches(8.5), Inches(11)), Inches(1)
_UNITS_A_TWIP = 635
_STYLES = {"caption": "Caption", "footnote": "Note"}


def word_document(whole: WholeDocument, name: str, read: Callable[[str], bytes]) -> bytes:
    """`read` gives a figure's file."""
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
    def __init__(self, document: Document, paper: tuple[int, int], read: Callable[[str], bytes]):
        self._text, self._lists, self._read = TextWriter(document), Lists(document), read
        self._paper, self._room = paper, [side - 2 * _MARGIN for side in paper]

    def write(self, element: Element) -> Iterator[Any]:
        text = self._text
        match element.type:
            case "heading":
                self._lists.close()
                style = "Title" if element.level == 1 else f"Heading{(element.level or 2) - 1}"
                yield text.paragraph(runs_of(" ".join(element.text.split())), style)
            case "table":
                width = self._room[0] // _UNITS_A_TWIP
                yield from word_tables(tables.from_html(element.text), text, width)
            case "figure":
                for (left, _, right, _), path in zip(element.boxes, element.images, strict=False):
                    width = self._paper[0] * (right - left) // element.places[0].size[0]
                    yield text.picture(self._read(path), min(width, self._room[0]), self._room[1])
            case "formula":
                yield node("w:p", equation(element.text, is_displayed=True))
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
                indent = [node("w:ind", left=INDENT * one.depth)] * bool(one.depth)
                yield self._text.paragraph(one.runs, _STYLES.get(element.type, ""), *indent)
