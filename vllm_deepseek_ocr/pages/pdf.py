"""A PDF's pages, through PDFium. Only worker processes use this."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.pdf_characters import MOST_CHARACTERS
from vllm_deepseek_ocr.pages.pdf_direction import find_direction
from vllm_deepseek_ocr.pages.pdf_links import read_links
from vllm_deepseek_ocr.pages.pdf_losses import document_losses, missing_glyphs
from vllm_deepseek_ocr.pages.pdf_words import read_words
from vllm_deepseek_ocr.pages.raw_page import RawPage
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pages.words import Words
from vllm_deepseek_ocr.schema.blocks import Box, Size
from vllm_deepseek_ocr.schema.outline import Bookmark, Outline

_SCALE = 2  # 144 dpi, as the model's authors render.
# A page smaller than the model's global view is rendered as long as A4 is.
_SMALLEST_SIDE, _A4_SIDE = 1024, 1684
MOST_PIXELS = 4096**2


class Pdf:
    def __init__(self, path: Path, password: str | None) -> None:
        self._document = _open(path, password)
        self._document.init_forms()
        self.page_count = len(self._document)
        self._losses = document_losses(self._document, path, password)

    def close(self) -> None:
        self._document.close()

    def text(self, number: int) -> str:
        with closing(self._document[number - 1]) as page:
            return _reference_text(page.get_textpage()).text

    def outline(self) -> Outline:
        bookmarks = []
        for item in self._document.get_toc():
            with suppress(UnicodeError):
                if (target := item.get_dest()) and (index := target.get_index()) is not None:
                    bookmarks.append(Bookmark(item.get_title(), item.level, index + 1))
        title = ""
        with suppress(UnicodeError):
            title = self._document.get_metadata_value("Title")
        return Outline(title, tuple(bookmarks))

    def render(self, number: int, with_words: bool = False) -> RawPage:
        with closing(self._document[number - 1]) as page:
            scale = _scale(*page.get_size())
            pixels, layer = _drawn(page, scale), page.get_textpage()
            size = pixels.shape[1], pixels.shape[0]
            reference = _reference_text(layer, size if with_words else None)
            losses = (*self._losses, *missing_glyphs(layer, reference.text))
            links = read_links(layer, size)

        def enlarge(box: Box, zoom: float) -> Page:
            margins = box.left, size[1] - box.bottom, size[0] - box.right, box.top
            with closing(self._document[number - 1]) as page:
                return _drawn(page, scale * zoom, [margin / scale for margin in margins])

        zoom = max(1, _SCALE / scale)
        return RawPage(pixels, round(72 * scale), enlarge, zoom, reference, losses, links)


def _drawn(page: pdfium.PdfPage, scale: float, margins: Sequence[float] = (0, 0, 0, 0)) -> Page:
    bitmap = page.render(scale=scale, crop=margins, rev_byteorder=True)
    return np.array(bitmap.to_numpy()[:, :, :3])


def _open(path: Path, password: str | None) -> pdfium.PdfDocument:
    # The password may be meant for other files, and this one open without any.
    for attempt in (password, None) if password else (None,):
        try:
            return pdfium.PdfDocument(path.open("rb"), attempt, autoclose=True)
        except pdfium.PdfiumError as error:
            if error.err_code != raw.FPDF_ERR_PASSWORD:
                raise ValueError(
                    f"This PDF is damaged, cut short or has no pages. {error}"
                ) from None
    if password:
        raise ValueError("The password does not open this PDF.")
    raise ValueError(
        "This PDF needs a password. Pass it with --password, or to /v1/ocr as password."
    )


def _scale(width: float, height: float) -> float:
    side = max(width, height)
    scale = _SCALE if side * _SCALE >= _SMALLEST_SIDE else (_A4_SIDE - 0.01) / side
    # PDFium rounds each side up, which the limit must leave room for.
    scale = min(scale, 0.998 * math.sqrt(MOST_PIXELS / (width * height)))
    return scale * min(1, MOST_PIXELS / (math.ceil(width * scale) * math.ceil(height * scale)))


def _reference_text(layer: pdfium.PdfTextPage, size: Size | None = None) -> ReferenceText:
    """With its words, if the page's size in pixels is given."""
    count = min(layer.count_chars(), MOST_CHARACTERS)
    if count <= 0:
        return ReferenceText()
    # PDFium joins a word that is broken over two lines, and marks the hyphen with one of these.
    text = re.sub("[\ufffe\x02](?=[A-Z0-9])", "-", layer.get_text_range(0, count))
    text = re.sub("[\ufffe\x02\xad]", "", text).replace("\r\n", "\n")
    junk = {c for c in set(text) if not c.isspace() and unicodedata.category(c)[0] == "C"}
    clean = text.translate(dict.fromkeys(map(ord, junk | {"\ufffd"})))
    is_garbled = len(clean) < 0.9 * len(text)

    direction = find_direction(layer, count)
    words = read_words(layer, size, direction.usual) if size else Words()
    text = "" if is_garbled else clean.strip()
    return ReferenceText(text, direction.turn, words, is_hidden=direction.is_hidden)
