"""A font for invisible text in any script: one glyph, which stands for every character."""

import io

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pikepdf import Dictionary, Name, Object, Pdf

WIDTH, ASCENT, DESCENT = 500, 800, -200  # In thousandths of its size.
_NAME = "InvisibleText"
_MOST_CODES, _MOST_A_SECTION = 65_535, 100


class InvisibleFont:
    def __init__(self, pdf: Pdf) -> None:
        self._pdf, self._codes = pdf, {"\ufffd": 1}
        self.object = pdf.make_indirect(
            Dictionary(
                Type=Name.Font,
                Subtype=Name.Type0,
                BaseFont=Name(f"/{_NAME}"),
                Encoding=Name("/Identity-H"),
            )
        )

    def encoded(self, text: str) -> str:
        """As a string of a page's content."""
        for letter in text:
            if len(self._codes) < _MOST_CODES:
                self._codes.setdefault(letter, len(self._codes) + 1)
        return f"<{''.join(f'{self._codes.get(letter, 1):04x}' for letter in text)}>"

    def finish(self) -> None:
        """Once all the text is written."""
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
    """Its glyph is a rectangle, which is what a viewer highlights."""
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
