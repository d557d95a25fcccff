"""What a PDF holds and PDFium does not draw."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.core.words import Flags, Indices
from vllm_deepseek_ocr.reading.pdf.characters import (
    MOST_CHARACTERS,
    Characters,
    font_name,
    printable,
    shown_text,
    written_by,
)
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pdf.visibility import Painter

_BEYOND_BUILT_IN_FONTS = re.compile(r"[^\0-\xff\s\uffff]")
_MOST_NAMES, _LONGEST_NAME = 5, 80  # These keep a message short.
_SMALLEST_LINE = 8  # In pixels. Smaller text might not be legible even if it were drawn.
_ODD_PAPER = (201, 13, 187)  # A colour that no cover is likely to have.
_DARK, _OPAQUE = 128, 128  # Of 255: plain print has less green, and more alpha.
_FLAT = 0.005  # A glyph that no font has gets a box with less than this ratio of its sides.


def document_losses(document: pdfium.PdfDocument, path: Path, password: str | None) -> list[Loss]:
    """Report an XFA form or a portfolio, whose pages are only a notice that it cannot be shown."""
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        reason = "This is an XFA form, which was not read: its pages only stand in for it."
        return [Loss(f"{reason} Print it to a PDF from Adobe Reader, and convert that.")]
    if (count := document.count_attachments()) and _is_portfolio(path, password):
        names = [document.get_attachment(i).get_name() for i in range(min(count, _MOST_NAMES))]
        listed = ", ".join(name[:_LONGEST_NAME] for name in names) + ", ..." * (count > _MOST_NAMES)
        reason = f"This is a portfolio's cover, and its {count} file(s) were not read: {listed}."
        return [Loss(f"{reason} Save them with a PDF viewer or pdfdetach, and convert those.")]
    return []


def _is_portfolio(path: Path, password: str | None) -> bool:
    """Whether a PDF is a portfolio, which PDFium cannot tell from a file with attachments."""
    from pypdf import PdfReader

    try:
        with path.open("rb") as file:
            reader = PdfReader(file)
            if reader.is_encrypted and not reader.decrypt(""):
                reader.decrypt(password or "")
            return "/Collection" in reader.root_object
    except Exception:  # PDFium forgives more damage than pypdf does.
        return b"/Collection" in path.read_bytes()


def surplus_text(characters: Characters) -> list[Loss]:
    """Report a page that has more text of its own than is read."""
    if characters.layer.count_chars() <= MOST_CHARACTERS:
        return []
    reason = f"Only the first {MOST_CHARACTERS:,} characters of its own text were used"
    return [Loss(f"{reason} to check it, to place links and to find hidden text.")]


def missing_glyphs(characters: Characters, is_hidden: Flags, scale: float) -> list[Loss]:
    """Report letters that were not drawn, as neither the PDF nor an installed font has them."""
    text, layer = characters.text, characters.layer
    found = (one.start() for one in _BEYOND_BUILT_IN_FONTS.finditer(text))
    fonts = {at: font for at in found if is_hidden[at] and (font := _lacking_font(layer, at))}
    if not any(text[at].isalpha() for at in fonts):
        return []
    is_hidden, undrawn = is_hidden.copy(), _on_bare_paper(characters, list(fonts), scale)
    is_hidden[undrawn] = False
    letters = {text[at] for at in undrawn}
    lines = (" ".join(line.split()) for line in shown_text(characters, is_hidden).splitlines())
    own = "\n".join(printable(line) for line in lines if not letters.isdisjoint(line))
    names = ", ".join(sorted(set(fonts.values()))[:_MOST_NAMES])
    reason = (
        f"Some lines could not be drawn, as the font {names} is neither embedded nor installed. "
        + "The PDF's own text of them is at the end. " * bool(own)
        + "The machine that reads it needs a font for their script, such as fonts-noto-cjk."
    )
    return [Loss(reason, own, is_final=False)]


def _on_bare_paper(characters: Characters, undrawn: list[int], scale: float) -> Indices:
    """Return the undrawn characters that would surely show: plain print with nothing over it."""
    layer, page = characters.layer, characters.layer.page
    left, top, right, bottom = written_by("FPDFText_GetLooseCharBox", layer, undrawn, 4, True).T
    middles = np.stack([left + right, top + bottom], 1) / 2 @ characters.to_pixels[:2]
    # On paper of an odd colour, even a white cover shows. Beyond its edge there is none.
    drawn = page.render(scale=scale, fill_color=(*_ODD_PAPER, 255), rev_byteorder=True).to_numpy()
    is_paper = np.pad((drawn == _ODD_PAPER).all(2), 1)
    x, y = (middles + characters.to_pixels[2] + 1).clip(0, np.subtract(is_paper.shape[::-1], 1)).T
    is_bare = is_paper[y.astype(int), x.astype(int)] & (abs(top - bottom) * scale > _SMALLEST_LINE)
    runs = characters.runs[undrawn]
    plain = [run for run in Painter(page, scale).outermost & set(runs) if _is_plain_print(int(run))]
    return np.array(undrawn)[is_bare & np.isin(runs, plain)]


def _is_plain_print(address: int) -> bool:
    """Whether a text object is dark, and neither clipped nor in an optional layer."""
    run, colour = ctypes.cast(address, raw.FPDF_PAGEOBJECT), [ctypes.c_uint() for _ in "rgba"]
    raw.FPDFPageObj_GetFillColor(run, *colour)
    name, length = (ctypes.c_ushort * 64)(), ctypes.c_ulong()
    for index in range(raw.FPDFPageObj_CountMarks(run)):
        raw.FPDFPageObjMark_GetName(raw.FPDFPageObj_GetMark(run, index), name, 128, length)
        if bytes(name)[: length.value].decode("utf-16-le", "replace") == "OC\0":
            return False
    is_clipped = raw.FPDFClipPath_CountPaths(raw.FPDFPageObj_GetClipPath(run)) > 0
    return not is_clipped and colour[1].value < _DARK and colour[3].value > _OPAQUE


def _lacking_font(layer: pdfium.PdfTextPage, index: int) -> str | None:
    """Return the font's name, if it is not embedded and this character's glyph is empty."""
    left, bottom, right, top = layer.get_charbox(index)
    thickness, length = sorted((abs(right - left), abs(top - bottom)))
    if thickness > _FLAT * length or not (run := raw.FPDFText_GetTextObject(layer, index)):
        return None
    is_invisible = raw.FPDFTextObj_GetTextRenderMode(run) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
    if is_invisible or raw.FPDFFont_GetIsEmbedded(font := raw.FPDFTextObj_GetFont(run)):
        return None
    return font_name(font) or "without a name"
