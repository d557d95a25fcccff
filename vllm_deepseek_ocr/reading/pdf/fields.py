"""Making what is typed into a PDF's form, or onto its page, a part of the page's own text."""

from collections.abc import Iterator

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.core.imaging.pixels import Page

_TYPED = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT)
NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW | raw.FPDF_ANNOT_FLAG_INVISIBLE
_PASSWORD = 1 << 13  # Among a field's flags.
_SAME_GREY = 64  # A viewer tints a form's fields by less than this.


def has_typed_text(page: pdfium.PdfPage) -> bool:
    return any(raw.FPDFAnnot_GetSubtype(note) in _TYPED for note in _annotations(page))


def count_concealed(page: pdfium.PdfPage) -> int:
    """Count the characters in form fields and typed notes that a viewer does not show."""
    count = 0
    for note in _annotations(page):
        is_secret = page.formenv and raw.FPDFAnnot_GetFormFieldFlags(page.formenv, note) & _PASSWORD
        if is_secret or raw.FPDFAnnot_GetFlags(note) & NOT_SHOWN:
            sizes = (
                raw.FPDFAnnot_GetStringValue(note, key, None, 0) for key in (b"V", b"Contents")
            )
            count += max(0, max(sizes) // 2 - 1) * (raw.FPDFAnnot_GetSubtype(note) in _TYPED)
    return count


def flatten(page: pdfium.PdfPage) -> None:
    """Draw a page's fields and notes into it for good. That shows once it is loaded again."""
    # PDFium would also draw in those that a viewer does not show, or shows only with a layer.
    are_unseen = [
        raw.FPDFAnnot_GetFlags(note) & NOT_SHOWN or raw.FPDFAnnot_HasKey(note, b"OC")
        for note in _annotations(page)
    ]
    for index in np.flatnonzero(are_unseen)[::-1].tolist():
        raw.FPDFPage_RemoveAnnot(page, index)
    box = page.get_bbox()  # Flattening would lose a box that the page inherits.
    page.set_mediabox(*box)
    page.set_cropbox(*box)
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)


def shows_no_more(flat: Page, pixels: Page) -> bool:
    """Whether all of a flattened page's ink is on the page too, give or take a pixel or two."""
    if flat.shape != pixels.shape:
        return False
    own, other = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (flat, pixels))
    near = np.ones((5, 5), np.uint8)
    darker = cv2.subtract(cv2.erode(other, near), own)
    lighter = cv2.subtract(own, cv2.dilate(other, near))
    return bool(cv2.max(darker, lighter).max() < _SAME_GREY)


def _annotations(page: pdfium.PdfPage) -> Iterator[raw.FPDF_ANNOTATION]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        try:
            yield note
        finally:
            raw.FPDFPage_CloseAnnot(note)
