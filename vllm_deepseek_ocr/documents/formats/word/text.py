"""Paragraphs of styled runs, with their links, formulas and pictures."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from docx.document import Document
from docx.image.image import Image
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.oxml.ns import qn
from docx.oxml.shape import CT_Inline
from docx.parts.image import ImagePart
from docx.shared import Emu, RGBColor
from docx.text.run import Run as WordRun

from vllm_deepseek_ocr.documents.formats.runs import Run, plain
from vllm_deepseek_ocr.documents.formats.word.formulas import equation
from vllm_deepseek_ocr.documents.formats.word.xml import node
from vllm_deepseek_ocr.reading.ink.word_fitting import is_right_to_left

_LINK_BLUE = RGBColor(0x05, 0x63, 0xC1)


class TextWriter:
    def __init__(self, document: Document) -> None:
        self._document, self._numbers = document, count(1)

    def paragraph(self, runs: Sequence[Run], style: str = "", *properties: Any) -> Any:
        paragraph = node(
            "w:p", node("w:pPr", *[node("w:pStyle", val=style)] * bool(style), *properties)
        )
        is_backwards = is_right_to_left(plain(runs))
        if is_backwards:
            paragraph[0].insert_element_before(node("w:bidi"), "w:ind", "w:jc")
        for run in runs:
            content = equation(run.text) if run.is_formula else self._run(run, is_backwards)
            if run.url:
                content = node("w:hyperlink", content)
                content.set(qn("r:id"), self._related(RELATIONSHIP_TYPE.HYPERLINK, run.url))
            paragraph.append(content)
        return paragraph

    def picture(self, content: bytes, width: int, most_height: int) -> Any:
        """The sizes are in Word's units."""
        image, number = Image.from_blob(content), next(self._numbers)
        part = ImagePart.from_image(image, PackURI(f"/word/media/figure{number}.png"))
        scale = min(width / image.px_width, most_height / image.px_height)
        sides = (Emu(max(1, round(side * scale))) for side in (image.px_width, image.px_height))
        link = self._related(RELATIONSHIP_TYPE.IMAGE, part)
        inline = CT_Inline.new_pic_inline(number, link, f"figure{number}.png", *sides)
        centred = node("w:pPr", node("w:jc", val="center"))
        return node("w:p", centred, node("w:r", node("w:drawing", inline)))

    def _related(self, kind: str, target: str | ImagePart) -> str:
        name = f"rId{100 + next(self._numbers)}"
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
