"""How each run of a PDF's text is drawn: its font, its direction, and whether it can be seen."""

import ctypes
import math
import re
from collections.abc import Iterable
from itertools import repeat

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.pdf_covers import find_covers, is_covered
from vllm_deepseek_ocr.pages.words import BOLD, DOUBTFUL, FORMULA, SIDEWAYS

HIDDEN = 1 << 16  # A trait of words that are then left out.
_FORMULA_FONT = re.compile(r"math|symbol|cm(?:mi|b?sy|ex)|ms[ab]m|mt(?:mi|sy|ex)|[tp]x(?:mi|sy|ex)")
_BOLD_FONT = re.compile(r"bold|black|heavy|demi|-medi|cmbx")
_INVISIBLE_MODES = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
_SLANT = 25  # Degrees. PDFium takes the slant of italics for an angle.

Style = tuple[int, int]  # A font's number, and traits.


class Styles:
    def __init__(self, layer: pdfium.PdfTextPage, turn: int) -> None:
        self._layer, self._angle = layer.raw, turn + layer.page.get_rotation()
        self._covers = find_covers(layer.page)
        self._runs: dict[bytes, Style] = {}
        self._fonts: dict[bytes, Style] = {}
        self._colour = [ctypes.c_uint(1) for _ in "rgba"]

    def runs_of(self, indices: Iterable[int]) -> list[bytes]:
        """For each character, what is the same for all that are drawn together."""
        return [*map(bytes, map(raw.FPDFText_GetTextObject, repeat(self._layer), indices))]

    def of(self, run: bytes, index: int) -> Style:
        """`index` is that of one of its characters."""
        if run not in self._runs:
            self._runs[run] = self._of_run(raw.FPDF_PAGEOBJECT.from_buffer_copy(run), index)
        return self._runs[run]

    def size_of(self, index: int) -> float:
        raw.FPDFText_GetMatrix(self._layer, index, matrix := raw.FS_MATRIX())
        scale = math.hypot(matrix.c, matrix.d)
        return round(raw.FPDFText_GetFontSize(self._layer, index) * scale, 1)

    def _of_run(self, run: raw.FPDF_PAGEOBJECT, index: int) -> Style:
        font, traits = self._of_font(raw.FPDFTextObj_GetFont(run))
        if self._is_hidden(run, index):
            traits |= HIDDEN
        angle = math.degrees(raw.FPDFText_GetCharAngle(self._layer, index)) + self._angle
        if abs((angle + 180) % 360 - 180) > _SLANT:
            is_watermark = abs((angle + 45) % 90 - 45) > _SLANT
            traits |= SIDEWAYS | DOUBTFUL * is_watermark
        return font, traits

    def _is_hidden(self, run: raw.FPDF_PAGEOBJECT, index: int) -> bool:
        is_clear = raw.FPDFPageObj_GetFillColor(run, *self._colour) and not self._colour[3].value
        if is_clear or raw.FPDFTextObj_GetTextRenderMode(run) in _INVISIBLE_MODES:
            return True
        if not self._covers:
            return False
        raw.FPDFText_GetLooseCharBox(self._layer, index, box := raw.FS_RECTF())
        return is_covered(self._covers, bytes(run), (box.left, box.bottom, box.right, box.top))

    def _of_font(self, font: raw.FPDF_FONT) -> Style:
        if (key := bytes(font)) not in self._fonts:
            raw.FPDFFont_GetBaseFontName(font, buffer := ctypes.create_string_buffer(256), 256)
            name = buffer.value.decode(errors="replace").lower()
            traits = FORMULA * bool(_FORMULA_FONT.search(name))
            self._fonts[key] = len(self._fonts), traits | BOLD * bool(_BOLD_FONT.search(name))
        return self._fonts[key]
