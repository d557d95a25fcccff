"""Telling scans from pages with their own text, without drawing them. This runs in a worker."""

from collections.abc import Sequence
from contextlib import closing

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.sources import Source

_STAMP = 200  # Less text than this, on a picture of a page, is a stamp or a running header.
_MOST_OF_A_PAGE = 0.5
_SCAN_PIXELS = 500  # Along its shorter side. A page at 72 dpi has more.


def count_scans(file: Source, numbers: Sequence[int]) -> int:
    """Count the scans among these pages of one file. A picture is one, and embeddings are none."""
    if not file.is_pdf:
        return 0 if file.origin or file.error else len(numbers)
    with closing(pdfium.PdfDocument(file.path, file.password)) as pdf:
        return sum(_is_scan(pdf[number - file.pages_before - 1]) for number in numbers)


def _is_scan(page: pdfium.PdfPage) -> bool:
    """Whether it has no visible text but is not empty, or is a picture with only a stamp on it."""
    with closing(page):
        texts = shown = others = 0
        has_picture, least_area = False, _MOST_OF_A_PAGE * page.get_width() * page.get_height()
        for one in page.get_objects():
            if not one.level:  # Within a form, bounds are in the form's own units.
                left, bottom, right, top = one.get_bounds()
            if one.type == raw.FPDF_PAGEOBJ_TEXT:
                texts += 1
                shown += raw.FPDFTextObj_GetTextRenderMode(one) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
                continue
            others += 1
            is_large = (right - left) * (top - bottom) > least_area
            if one.type == raw.FPDF_PAGEOBJ_IMAGE and is_large and _fills(one):
                has_picture, shown = True, 0  # It covers the text that was drawn before it.
        if not (shown and has_picture):
            return bool(others and not shown)
        return bool(page.get_textpage().count_chars() * shown / texts < _STAMP)


def _fills(picture: pdfium.PdfObject) -> bool:
    """Whether a picture within a large form is large itself, and no logo there."""
    return not picture.level or min(picture.get_px_size()) >= _SCAN_PIXELS
