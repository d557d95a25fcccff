"""A PDF's pages, through PDFium. Only worker processes use this."""

import math
import re
import unicodedata
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.pdf_characters import MOST_CHARACTERS
from vllm_deepseek_ocr.pages.pdf_words import read_words
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pages.words import Words
from vllm_deepseek_ocr.schema.blocks import Size

_SCALE = 2  # 144 dpi, as the model's authors render.
# A page smaller than the model's global view is rendered as long as A4 is.
_SMALLEST_SIDE, _A4_SIDE = 1024, 1684
MOST_PIXELS, _LONGEST_SIDE = 4096**2, 16384
_SAMPLED_CHARACTERS = 100


RawPage = tuple[Page, ReferenceText, int]  # The last is its dots per inch.


class Pdf:
    def __init__(self, path: Path, password: str | None) -> None:
        self._document = _open(path, password)
        self._document.init_forms()
        self.page_count = len(self._document)

    def close(self) -> None:
        self._document.close()

    def text(self, number: int) -> str:
        with closing(self._document[number - 1]) as page:
            return _reference_text(page).text

    def render(self, number: int, with_words: bool = False) -> RawPage:
        with closing(self._document[number - 1]) as page:
            scale = _scale(*page.get_size())
            bitmap = page.render(scale=scale, rev_byteorder=True)
            reference = _reference_text(page, (bitmap.width, bitmap.height) if with_words else None)
            return np.array(bitmap.to_numpy()[:, :, :3]), reference, round(72 * scale)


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
    # PDFium rounds each side up, which the limits must leave room for.
    return min(scale, 0.998 * math.sqrt(MOST_PIXELS / (width * height)), _LONGEST_SIDE / side)


def _reference_text(page: pdfium.PdfPage, size: Size | None = None) -> ReferenceText:
    """With its words, if the page's size in pixels is given."""
    layer = page.get_textpage()
    count = min(layer.count_chars(), MOST_CHARACTERS)
    if count <= 0:
        return ReferenceText()
    # PDFium joins a word that is broken over two lines, and marks the hyphen with one of these.
    text = re.sub("[\ufffe\x02](?=[A-Z0-9])", "-", layer.get_text_range(0, count))
    text = re.sub("[\ufffe\x02\xad]", "", text).replace("\r\n", "\n")
    junk = {c for c in set(text) if not c.isspace() and unicodedata.category(c)[0] == "C"}
    clean = text.translate(dict.fromkeys(map(ord, junk | {"\ufffd"})))
    is_garbled = len(clean) < 0.9 * len(text)

    quarters = Counter(
        round(raw.FPDFText_GetCharAngle(layer, index) / (math.pi / 2))
        for index in range(0, count, max(1, count // _SAMPLED_CHARACTERS))
        if not raw.FPDFText_IsGenerated(layer, index)
    )
    turns: Counter[int] = Counter()
    for quarter, share in quarters.items():
        turns[-(90 * quarter + page.get_rotation()) % 360] += share
    turn = next((turn for turn in turns if turns[turn] >= 0.9 * turns.total()), None)
    usual_turn = max(turns, key=turns.__getitem__, default=0)
    words = read_words(layer, size, usual_turn) if size else Words()
    return ReferenceText("" if is_garbled else clean.strip(), turn, words)
