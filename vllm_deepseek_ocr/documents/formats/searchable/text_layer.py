"""A page's words as invisible text, each stretched over its print."""

import io
import re
from collections.abc import Sequence
from itertools import groupby

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pikepdf import Dictionary, Matrix, Name, Object, Pdf, Rectangle

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import WordBox
from vllm_deepseek_ocr.documents.formats.searchable.placing import placed_words

WIDTH, ASCENT, DESCENT = 500, 800, -200  # Of the glyph, in thousandths of the font's size.
_NAME = "InvisibleText"
_MOST_CODES, _MOST_A_SECTION = 65_535, 100  # The limits of a two-byte code, and of a CMap.
_FORBIDDEN = re.compile("[\0\ue000-\uf8ff\ufeff\ufffe]")  # PDF/A lets no glyph stand for these.


class InvisibleFont:
    """A font for invisible text in any script: one glyph, which stands for every character."""

    def __init__(self, pdf: Pdf) -> None:
        self._pdf, self._codes = pdf, {"\ufffd": 1}
        font = Dictionary(Type=Name.Font, Subtype=Name.Type0, Encoding=Name("/Identity-H"))
        font.BaseFont = Name(f"/{_NAME}")
        self.object = pdf.make_indirect(font)

    def encoded(self, text: str) -> str:
        """Encode a text for a content stream, giving each new character a code."""
        text = _FORBIDDEN.sub("\ufffd", text)
        for letter in text:
            if len(self._codes) < _MOST_CODES:
                self._codes.setdefault(letter, len(self._codes) + 1)
        return f"<{''.join(f'{self._codes.get(letter, 1):04x}' for letter in text)}>"

    def finish(self) -> None:
        """Embed the font and its map of characters, once all the text is encoded."""
        pdf, name, file = self._pdf, Name(f"/{_NAME}"), _font_file()
        descriptor = Dictionary(
            Type=Name.FontDescriptor,
            FontName=name,
            Flags=5,
            FontBBox=[0, DESCENT, WIDTH, ASCENT],
            ItalicAngle=0,
            Ascent=ASCENT,
            Descent=DESCENT,
            CapHeight=ASCENT,
            StemV=80,
            FontFile2=pdf.make_stream(file, Length1=len(file)),
        )
        glyphs = Dictionary(
            Type=Name.Font,
            Subtype=Name.CIDFontType2,
            BaseFont=name,
            CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
            FontDescriptor=pdf.make_indirect(descriptor),
            DW=WIDTH,
            CIDToGIDMap=pdf.make_stream(b"\0\1" * (len(self._codes) + 1)),
        )
        self.object.DescendantFonts = [pdf.make_indirect(glyphs)]
        self.object.ToUnicode = self._characters()

    def _characters(self) -> Object:
        pairs = [f"<{code:04x}> <{c.encode('utf-16-be').hex()}>" for c, code in self._codes.items()]
        lines = [
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap",
            "/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def",
            "/CMapName /Adobe-Identity-UCS def /CMapType 2 def",
            *("1 begincodespacerange", "<0000> <ffff>", "endcodespacerange"),
        ]
        for start in range(0, len(pairs), _MOST_A_SECTION):
            section = pairs[start : start + _MOST_A_SECTION]
            lines += [f"{len(section)} beginbfchar", *section, "endbfchar"]
        lines.append("endcmap CMapName currentdict /CMap defineresource pop end end")
        return self._pdf.make_stream("\n".join(lines).encode())


def _font_file() -> bytes:
    """Build a TrueType font whose glyph is a rectangle, which is what a viewer highlights."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, DESCENT))
    for corner in ((0, ASCENT), (WIDTH, ASCENT), (WIDTH, DESCENT)):
        pen.lineTo(corner)
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "any": pen.glyph()}
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (WIDTH, 0)))
    font.setupHorizontalHeader(ascent=ASCENT, descent=DESCENT)
    font.setupNameTable({"familyName": _NAME, "styleName": "Regular"})
    font.setupPost()
    font.save(file := io.BytesIO())
    return file.getvalue()


def text_layer(
    words: Sequence[WordBox], height: int, matrix: Matrix, font: InvisibleFont, name: str
) -> bytes:
    """Return the content stream that draws the words, in the font that the page calls `name`.

    The upright page is `height` pixels high, and `matrix` is its `page_matrix`.
    """
    commands = [f"q {matrix.encode().decode()} cm BT 3 Tr"]
    for em, run in groupby(placed_words(words), lambda word: word.size):
        commands.append(f"{name} {em:.1f} Tf")
        for word in run:
            stretch = word.width / (len(word.text) * em * WIDTH / 1000)
            baseline = height - word.middle - em * (ASCENT + DESCENT) / 2 / 1000
            text = font.encoded(word.text + " " * word.space_after)
            commands.append(f"{stretch:.4f} 0 0 1 {word.left:.1f} {baseline:.1f} Tm {text} Tj")
    return "\n".join([*commands, "ET Q\n"]).encode()


def page_matrix(size: Size, area: Rectangle, turn: int) -> Matrix:
    """Return the matrix from the upright page's pixels, counted from bottom left, to points.

    The PDF's `area`, turned by `turn` degrees, is the upright page of `size` pixels.
    """
    across, up = (area.height, area.width) if turn % 180 else (area.width, area.height)
    across, up = across / size[0], up / size[1]
    matrices = {
        0: (across, 0, 0, up, area.llx, area.lly),
        90: (0, across, -up, 0, area.urx, area.lly),
        180: (-across, 0, 0, -up, area.urx, area.ury),
        270: (0, -across, up, 0, area.llx, area.ury),
    }
    return Matrix(*matrices[turn])
