"""A PDF page's glyphs, and whether each looks like the letter that its font says it is.

A font's map from glyphs to letters may be wrong: a minus sign may claim to be a 2. So a glyph's
picture is compared with pictures of all letters in the standard fonts, which PDFium has built in.
"""

import ctypes
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from string import ascii_letters, digits, punctuation

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.words import Boxes, Floats, Indices
from vllm_deepseek_ocr.reading.ink.masks import Mask

_SIDE = 12  # Of a glyph's picture, in pixels.
_FONTS = (
    *("Times-Roman", "Times-Bold", "Times-Italic", "Times-BoldItalic"),
    *("Helvetica", "Helvetica-Bold", "Helvetica-Oblique", "Courier", "Courier-Bold"),
)
_LATIN_1 = "".join(map(chr, range(0xA1, 0x100))).replace("\xad", "")
_KNOWN = (
    *ascii_letters + digits + punctuation + _LATIN_1,
    *"\u2018\u2019\u201c\u201d\u201e\u2013\u2014•…†‡€‰™ŠšŽžŒœ",
    *("fi", "fl", "ff", "ffi", "ffl", "ft", "ti", "tt"),
)
_ALIASES = {"\u2212": "\u2013", "\u2010": "-", "\u2011": "-", "\ufb01": "fi", "\ufb02": "fl"}
# In pixels: the standard letters' size, each one's cell, and its origin from the bottom left.
_DRAWN_AT, _CELL, _LEFT, _BASELINE = 24, 56, 8, 16
_INK = 64  # Of 255. The paler pixels at a letter's edge are left out of its box.
_BLUR = 0.9  # In pixels of a glyph's picture, so that a stroke slightly out of place still matches.
# How much a glyph's place in its line counts beside its picture: its width, top and bottom.
_WEIGHTS = np.array([0.3, 0.6, 0.6])


@dataclass(frozen=True, eq=False)
class Glyphs:
    """A page's distinct glyphs. Two that claim one letter are told apart by their extents."""

    letters: Sequence[str] = ()  # Several for a ligature.
    fonts: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    pictures: Mask = field(default_factory=lambda: np.zeros((0, _SIDE * _SIDE), np.uint8))
    # In units of the font's size: its width, and its top and bottom above the baseline.
    extents: Floats = field(default_factory=lambda: np.zeros((0, 3)))

    def distances(self, glyph: int) -> dict[str, float]:
        """Return how unlike each known letter a glyph is, in whichever standard font fits best."""
        pictures, extents = _standard()
        unlike = 1 - pictures @ _normalised(self.pictures[glyph][None])[0]
        unlike += abs(extents - self.extents[glyph]) @ _WEIGHTS
        return dict(zip(_KNOWN, unlike.reshape(len(_FONTS), -1).min(0).tolist(), strict=True))


def known_as(letters: str) -> str | None:
    """Return the letter's name in `Glyphs.distances`, if the standard fonts have it."""
    letters = _ALIASES.get(letters, letters)
    return letters if letters in _KNOWN else None


def pictures_of(ink: Mask, boxes: Boxes, clockwise: int = 0) -> Mask:
    """Return each box of a page, stretched to a small square and turned upright."""
    left, right, to_right = _samples(boxes[:, None, 0], boxes[:, None, 2], ink.shape[1])
    above, below, to_below = _samples(boxes[:, None, 1], boxes[:, None, 3], len(ink))
    upper, lower = (
        ink[y.mT, left] * (1 - to_right) + ink[y.mT, right] * to_right for y in (above, below)
    )
    squares = (upper * (1 - to_below.mT) + lower * to_below.mT).astype(np.uint8)
    return np.rot90(squares, -clockwise // 90, (1, 2)).reshape(len(boxes), _SIDE * _SIDE)


def _samples(starts: Boxes, ends: Boxes, length: int) -> tuple[Indices, Indices, Boxes]:
    """Return the pixels on either side of even steps along each span, and the second one's weight.

    OpenCV's own sampling refuses pictures as long as a page may be.
    """
    steps = (np.arange(_SIDE) + 0.5) / _SIDE
    places = (starts[..., None] + (ends - starts)[..., None] * steps - 0.5).clip(0, length - 1)
    firsts = places.astype(np.int64)
    return firsts, np.minimum(firsts + 1, length - 1), places - firsts


def _normalised(pictures: Mask) -> NDArray[np.float32]:
    """Pad, blur and normalise pictures, so that the dot product of two is their likeness."""
    squares = np.pad(pictures.reshape(-1, _SIDE, _SIDE), ((0, 0), (2, 2), (2, 2))).astype("f4")
    column = squares.reshape(-1, _SIDE + 4)
    values = np.asarray(cv2.GaussianBlur(column, (5, 5), _BLUR), "f4").reshape(len(squares), -1)
    values -= values.mean(1, keepdims=True)
    return np.asarray(values / np.maximum(1, np.linalg.norm(values, axis=1, keepdims=True)))


@cache
def _standard() -> tuple[NDArray[np.float32], Floats]:
    """Return the picture and the extent of every known letter, font by font."""
    places = list(product(range(len(_FONTS)), range(len(_KNOWN))))
    with closing(pdfium.PdfDocument.new()) as document:
        page = document.new_page(_CELL * len(_KNOWN), _CELL * len(_FONTS))
        for row, column in places:
            text = raw.FPDFPageObj_NewTextObj(document, _FONTS[row].encode(), _DRAWN_AT)
            letters = ctypes.create_string_buffer(f"{_KNOWN[column]}\0".encode("utf-16-le"))
            raw.FPDFText_SetText(text, ctypes.cast(letters, raw.FPDF_WIDESTRING))
            x, y = _CELL * column + _LEFT, _CELL * (len(_FONTS) - row - 1) + _BASELINE
            raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, x, y)
            raw.FPDFPage_InsertObject(page, text)
        ink = 255 - page.render(grayscale=True).to_numpy().reshape(_CELL * len(_FONTS), -1)
    cells = (ink[_CELL * row :, _CELL * column :][:_CELL, :_CELL] for row, column in places)
    left, top, width, height = np.array([cv2.boundingRect(cell // _INK) for cell in cells]).T
    corners = _CELL * np.array(places)[:, ::-1] + np.stack([left, top], 1)
    boxes = np.hstack([corners, corners + np.stack([width, height], 1)]).astype(float)
    rise = _CELL - _BASELINE - top
    extents = np.stack([width, rise, rise - height], 1) / _DRAWN_AT
    return _normalised(pictures_of(ink, boxes)), extents
