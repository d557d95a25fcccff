"""What a PDF holds and PDFium does not draw."""

import ctypes
import re
from pathlib import Path

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.pdf_characters import characters
from vllm_deepseek_ocr.pages.raw_page import Loss

_BEYOND_BUILT_IN_FONTS = re.compile(r"[^\W\d\0-\xff]")
_MOST_NAMES = 5


def document_losses(document: pdfium.PdfDocument, path: Path, password: str | None) -> list[Loss]:
    """Each page of such a file is only a notice for viewers that cannot show it."""
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        reason = "This is an XFA form, which was not read: its pages only stand in for it."
        return [Loss(f"{reason} Print it to a PDF from Adobe Reader, and convert that.")]
    if (count := document.count_attachments()) and _is_portfolio(path, password):
        names = [document.get_attachment(i).get_name()[:80] for i in range(min(count, _MOST_NAMES))]
        listed = ", ".join(names) + ", ..." * (count > _MOST_NAMES)
        reason = f"This is a portfolio's cover, and its {count} file(s) were not read: {listed}."
        return [Loss(f"{reason} Extract them, as with pdfdetach -saveall, and convert those.")]
    return []


def _is_portfolio(path: Path, password: str | None) -> bool:
    """PDFium does not tell one from an ordinary document with attachments."""
    from pypdf import PdfReader

    try:
        with path.open("rb") as file:
            reader = PdfReader(file)
            if reader.is_encrypted and not reader.decrypt(""):
                reader.decrypt(password or "")
            return "/Collection" in reader.root_object
    except Exception:  # PDFium forgives more damage than pypdf does.
        return b"/Collection" in path.read_bytes()


def missing_glyphs(layer: pdfium.PdfTextPage, text: str) -> list[Loss]:
    """Letters of a font that is not embedded, and that no installed font has either."""
    if not _BEYOND_BUILT_IN_FONTS.search(text):
        return []
    places = {
        found[0]: found.start() for found in _BEYOND_BUILT_IN_FONTS.finditer(characters(layer))
    }
    fonts = {letter: font for letter, at in places.items() if (font := _lacking_font(layer, at))}
    if not fonts:
        return []
    names = ", ".join(sorted(set(fonts.values()))[:_MOST_NAMES])
    lines = "\n".join(line for line in text.splitlines() if not fonts.keys().isdisjoint(line))
    reason = (
        f"Some lines could not be drawn, as the font {names} is neither embedded nor installed. "
        "The PDF's own text of them is at the end. Install a font for their script, such as "
        "fonts-noto-cjk, and run again."
    )
    return [Loss(reason, lines, is_final=False)]


def _lacking_font(layer: pdfium.PdfTextPage, index: int) -> str | None:
    left, bottom, right, top = layer.get_charbox(index)
    thickness, length = sorted((abs(right - left), abs(top - bottom)))
    if thickness > 0.005 * length or not (run := raw.FPDFText_GetTextObject(layer, index)):
        return None
    is_invisible = raw.FPDFTextObj_GetTextRenderMode(run) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
    if is_invisible or raw.FPDFFont_GetIsEmbedded(font := raw.FPDFTextObj_GetFont(run)):
        return None
    raw.FPDFFont_GetBaseFontName(font, name := ctypes.create_string_buffer(128), len(name))
    return name.value.decode(errors="replace") or "without a name"
