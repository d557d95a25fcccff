"""A PDF's pages, through PDFium. Only worker processes use this."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.core.errors import BadFileError
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.schema import Bookmark, Outline
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.core.text.roles import MARGIN
from vllm_deepseek_ocr.reading.pdf import fields
from vllm_deepseek_ocr.reading.pdf.characters import (
    JOINED,
    as_text,
    printable,
    read_characters,
    shown_text,
    written_by,
)
from vllm_deepseek_ocr.reading.pdf.links import read_links
from vllm_deepseek_ocr.reading.pdf.losses import document_losses, missing_glyphs, surplus_text
from vllm_deepseek_ocr.reading.pdf.reference import RawPage, ReferenceText
from vllm_deepseek_ocr.reading.pdf.segmentation import read_words
from vllm_deepseek_ocr.reading.pdf.visibility import draw, find_visibility

_SAMPLED_CHARACTERS = 100  # So many are enough to tell which way the text runs.
_NEARLY_ALL, _MOST = 0.9, 0.6  # Shares that run one way: enough, and enough if they are the body.
_FEW_IN_BODY = 10  # No more sampled characters than this, inside the margins, tell nothing.
_WIDE = 1 / 3  # Body text spreads over more of the page both ways. A chart's labels are a band.
_LEAST_PRINTABLE = 0.9  # A text with a smaller share of printable characters is wrongly encoded.
_SCALE = 2  # 144 dpi, as the model's authors render.
# A page smaller than the model's global view is rendered as long as A4 is.
_SMALLEST_SIDE, _A4_SIDE = 1024, 1684
MOST_PIXELS = 4096**2  # This bounds the memory. A larger page is drawn smaller, and then in parts.
_TITLE_PAGES = 3  # So many pages are searched for hidden words that the title would give away.
_LONGEST_PROPERTY = 300  # In characters. More is a paragraph.
# What programs put in a PDF's properties when nobody gave a title.
_NO_TITLE = re.compile(
    r"^(?:untitled|unknown|none|title|document|presentation|slide|scan(?:ned)?|image)\b.{0,12}$"
    r"|^microsoft |^powerpoint |\.\w{2,4}$|\\|^/|^[^ ]*[_\d][^ ]*$|^\W*$",
    re.IGNORECASE,
)
# A page's label such as "12", "xiv" or "A-3". Others may be a file's name or an editor's note.
_LABEL = re.compile(r"(?:\w{1,3}[-.]?)?\d{1,5}\w?|[ivxlcIVXLC]{1,8}|\w")
_DEEPEST_BOOKMARK = 15  # Headings have six levels, so deeper bookmarks could tell no more.


def _direction(layer: pdfium.PdfTextPage) -> tuple[int, bool]:
    """Return the degrees clockwise that make most text upright, and whether the page too."""
    count = layer.count_chars()
    sample = range(0, count, max(1, count // _SAMPLED_CHARACTERS))
    if not (indices := [i for i in sample if not raw.FPDFText_IsGenerated(layer, i)]):
        return 0, False
    quarters = [round(raw.FPDFText_GetCharAngle(layer, i) / (math.pi / 2)) for i in indices]
    turns = -(90 * np.array(quarters) + layer.page.get_rotation()) % 360
    usual = int(np.bincount(turns).argmax())
    is_usual = turns == usual
    is_sure = is_usual.mean() >= _NEARLY_ALL or _is_body(layer, indices, is_usual, usual)
    return usual, bool(is_sure)


def _is_body(
    layer: pdfium.PdfTextPage, indices: list[int], is_usual: np.ndarray, turn: int
) -> bool:
    """Whether the usual direction is that of the body, as with a table under an upright header."""
    if is_usual.mean() < _MOST:
        return False
    left, bottom, right, top = layer.page.get_bbox()
    origins = written_by("FPDFText_GetCharOrigin", layer, indices, 2)
    places = (origins - (left, bottom)) / (right - left, top - bottom)
    is_inside = ((places > MARGIN) & (places < 1 - MARGIN)).all(1)
    has_body = is_inside.sum() > _FEW_IN_BODY
    if turn:  # Upright words in the body may be the text, and the others a chart's labels.
        return bool(has_body and is_usual[is_inside].all())
    is_wide = (np.ptp(places[is_usual], axis=0) > _WIDE).all()
    return bool(is_wide or (has_body and is_usual[is_inside].mean() >= _NEARLY_ALL))


def _tidied_property(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= _LONGEST_PROPERTY else ""


class Pdf:
    def __init__(self, path: Path, password: str | None) -> None:
        self._open = partial(_open, path, password)
        self._document = self._open()
        self._copy: pdfium.PdfDocument | None = None
        self.page_count = len(self._document)
        self._losses = document_losses(self._document, path, password)

    def close(self) -> None:
        self._document.close()
        if self._copy is not None:
            self._copy.close()

    def outline(self, read: str) -> Outline:
        """`read` is what the model read on the first pages, whose words are surely not hidden."""
        bookmarks = []
        for item in self._document.get_toc(_DEEPEST_BOOKMARK):
            with suppress(UnicodeError):
                if (target := item.get_dest()) and (index := target.get_index()) is not None:
                    bookmarks.append(Bookmark(item.get_title(), item.level, index + 1))
        properties = {"Title": "", "Author": ""}
        for name in properties:
            with suppress(UnicodeError):
                properties[name] = _tidied_property(self._document.get_metadata_value(name))
        title = "" if _NO_TITLE.search(properties["Title"]) else properties["Title"]
        title = "" if self._gives_away(title, read) else title
        return Outline(title, tuple(bookmarks), properties["Author"], self._labels())

    def _labels(self) -> dict[int, str]:
        labels = {}
        for index in range(self.page_count):
            with suppress(UnicodeError):
                labels[index + 1] = _tidied_property(self._document.get_page_label(index))
        return {number: label for number, label in labels.items() if _LABEL.fullmatch(label)}

    def _gives_away(self, title: str, read: str) -> bool:
        """Whether the title has a word that one of the first pages has only as hidden text."""
        words = {*re.findall(r"\w{3,}", title.casefold())} - {*re.findall(r"\w+", read.casefold())}
        count = min(self.page_count, _TITLE_PAGES) if words else 0
        for page in map(self.render, range(1, count + 1)):
            shown, whole = page.reference.text.casefold(), page.searchable_text.casefold()
            if any(word in whole and word not in shown for word in words):
                return True
        return False

    def render(self, number: int, with_text: bool = True) -> RawPage:
        def enlarge(box: Box, zoom: float) -> Page:
            margins = box.left, height - box.bottom, width - box.right, box.top
            with closing(self._document[number - 1]) as page:
                return draw(page, scale * zoom, [margin / scale for margin in margins])

        with closing(self._document[number - 1]) as page:
            scale = _scale(*page.get_size())
            height, width, _ = (pixels := draw(page, scale)).shape
            drawn = RawPage(pixels, round(72 * scale), enlarge, max(1, _SCALE / scale))
            if not with_text:
                return drawn
            with self._with_fields(page, number, pixels, scale) as (own, own_pixels):
                return self._with_text(drawn, page, own, own_pixels, scale)

    def _with_text(
        self, drawn: RawPage, page: pdfium.PdfPage, own: pdfium.PdfPage, pixels: Page, scale: float
    ) -> RawPage:
        """Add the page's text, words and links. Only `searchable_text` keeps hidden characters."""
        turn, is_sure = _direction(layer := own.get_textpage())
        if turn:  # PDFium sorts text from left to right as the page is shown.
            own.set_rotation(((rotation := own.get_rotation()) + turn) % 360)
            layer = own.get_textpage()
            own.set_rotation(rotation)
        characters = read_characters(layer, drawn.size)
        visibility = find_visibility(characters, pixels, scale, drawn.zoom)
        is_hidden = visibility.is_hidden
        words, glyphs = read_words(characters, visibility, drawn.size, turn)
        links = read_links(page, characters, visibility, drawn.size)
        hidden = count_letters(as_text(characters.codes[is_hidden]) + "".join(links.covered))
        hidden += fields.count_concealed(page)
        text = _tidied(shown_text(characters, is_hidden), bool(is_hidden.any()))
        page_turn = turn if is_sure else None
        reference = ReferenceText(text, page_turn, words, glyphs, hidden_letters=hidden)
        losses = (*self._losses, *missing_glyphs(characters, is_hidden, scale))
        losses += (*surplus_text(characters), *links.losses)
        drawn = replace(drawn, searchable_text=printable(characters.text))
        return replace(drawn, reference=reference, losses=losses, links=links.shown)

    @contextmanager
    def _with_fields(
        self, page: pdfium.PdfPage, number: int, pixels: Page, scale: float
    ) -> Iterator[tuple[pdfium.PdfPage, Page]]:
        """Yield the page and its pixels, with its form fields and typed notes added to its text.

        That changes a page for good, so it is done to a second copy of the document.
        """
        if fields.has_typed_text(page):
            if self._copy is None:
                self._copy = self._open()
            with closing(self._copy[number - 1]) as copy:
                fields.flatten(copy)
            with closing(self._copy[number - 1]) as copy:
                if fields.shows_no_more(flat := draw(copy, scale), pixels):
                    yield copy, flat
                    return
        yield page, pixels


def _open(path: Path, password: str | None) -> pdfium.PdfDocument:
    # The password may be meant for other files, and this one open without any.
    for attempt in (password, None) if password else (None,):
        try:
            document = pdfium.PdfDocument(path.open("rb"), attempt, autoclose=True)
            document.init_forms()
            return document
        except pdfium.PdfiumError as error:
            if error.err_code != raw.FPDF_ERR_PASSWORD:
                message = f"This PDF is damaged, cut short or has no pages. {error}"
                raise BadFileError(message, "damaged") from None
    if password:
        raise BadFileError("The password does not open this PDF.", "wrong_password")
    message = "This PDF needs a password. Pass it with --password, or to /v1/ocr as password."
    raise BadFileError(message, "needs_password")


def _scale(width: float, height: float) -> float:
    side = max(width, height)
    scale = _SCALE if side * _SCALE >= _SMALLEST_SIDE else (_A4_SIDE - 0.01) / side
    # PDFium rounds each side up, which the limit must leave room for.
    scale = min(scale, 0.998 * math.sqrt(MOST_PIXELS / (width * height)))
    return scale * min(1, MOST_PIXELS / (math.ceil(width * scale) * math.ceil(height * scale)))


def _tidied(text: str, has_gaps: bool) -> str:
    """Return the printable text, or nothing if too much of it is unprintable."""
    if has_gaps:  # The gaps of hidden words would give away their lengths.
        text = re.sub(r"\s+", lambda gap: "\n" if "\n" in gap[0] else " ", text)
    clean = printable(text := text.replace(JOINED, "").replace("\r\n", "\n"))
    return clean.strip() if len(clean) >= _LEAST_PRINTABLE * len(text) else ""
