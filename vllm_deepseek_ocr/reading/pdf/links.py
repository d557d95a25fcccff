"""A PDF page's links, with the words that they lie on. Only worker processes use this."""

import ctypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.schema import Link, safe_url
from vllm_deepseek_ocr.core.words import Indices, centres_of
from vllm_deepseek_ocr.reading.pdf.characters import Characters, shown_text
from vllm_deepseek_ocr.reading.pdf.fields import NOT_SHOWN
from vllm_deepseek_ocr.reading.pdf.reference import Loss
from vllm_deepseek_ocr.reading.pdf.visibility import Visibility

_MOST_LINKS = 10_000  # A dense index has a tenth as many on a page.
# A link takes time in proportion to what it lies on. A real page's links cover it, or its text, at
# most once, so links are dropped after they have covered it so many times.
_MOST_COVERINGS = 100
_CONTEXT = 30  # Characters before a link that tell it from others on the same words.
_SCHEME = 20  # Characters at the start of an address, which show whether it is harmless.
_TINT, _EVEN = 32, 4  # In steps of grey: black has less colour, and bare paper varies by less.
_DARKER, _BAR = 80, 0.12  # A bar or hatching is so much darker than paper, on this share of a link.
_PLACEHOLDER = re.compile(r"(?i)x{4}|[*#\u2580-\u25a0\u25cf]{3}|redact|withheld|^\W*@")
_Rectangle = tuple[float, float, float, float]  # Left, bottom, right and top, as the PDF has them.


@dataclass(frozen=True)
class PageLinks:
    """A page's visible links to the web, and the addresses of those that lie on hidden text.

    An address often spells out the words that it lies on, and stays when those are redacted.
    """

    shown: tuple[Link, ...] = ()
    covered: set[str] = field(default_factory=set)
    losses: tuple[Loss, ...] = ()


def read_links(
    page: pdfium.PdfPage, characters: Characters, visibility: Visibility, size: Size
) -> PageLinks:
    found = _addresses(page)
    if not (first := next(found, None)):
        return PageLinks()
    text, printed = shown_text(characters, visibility.is_hidden), _Printed(characters)
    paper = float(np.median(visibility.ground[::16, ::16, 1]))
    links, covered, reasons, pixels, letters = [], set(), set(), 0, 0
    for count, (url, rectangle) in enumerate(chain([first], found)):
        coverings = max(pixels / Box.whole(size).area, letters / max(1, len(text)))
        if count == _MOST_LINKS or coverings > _MOST_COVERINGS:
            reasons.add(f"Its links after the first {count:,} are left out, as too many.")
            break
        if url is None:
            reasons.add("A link is left out, since its address is too long.")
            continue
        inside = printed.inside(box := _in_pixels(page, rectangle, size))
        start, end = (inside.min(), inside.max() + 1) if len(inside) else (0, 0)
        pixels, letters = pixels + box.area, letters + end - start
        before = text[max(0, start - _CONTEXT) : start]
        link = Link(url, box, _tidied(text[start:end]), _tidied(before))
        if visibility.is_hidden[inside].any() or _is_blanked_out(link, visibility.ground, paper):
            covered.add(url)  # Also its other lines, if it runs over several.
        elif box.area:
            links.append(link)
    shown = tuple(link for link in links if link.url not in covered)
    return PageLinks(shown, covered, tuple(map(Loss, sorted(reasons))))


class _Printed:
    """A page's printed characters from top to bottom, so that a link looks only at its lines."""

    def __init__(self, characters: Characters) -> None:
        x, y = centres_of(characters.boxes).T
        indices = np.flatnonzero(~characters.are(str.isspace))
        self._indices = indices[np.argsort(y[indices])]
        self._x, self._y = x[self._indices], y[self._indices]

    def inside(self, box: Box) -> Indices:
        """Return the characters whose middles are in a box, in no order."""
        band = slice(self._y.searchsorted(box.top, "right"), self._y.searchsorted(box.bottom))
        x = self._x[band]
        return self._indices[band][(x > box.left) & (x < box.right)]


def _is_blanked_out(link: Link, ground: Page, paper: float) -> bool:
    """Whether a link lies on a bar, on hatching, on nothing, or on a stand-in for removed words."""
    left, top, right, bottom = link.box
    middle = ground[top + link.box.height // 4 : bottom - link.box.height // 4, left:right]
    if not middle.size:
        return False
    red, green, blue = middle.reshape(-1, 3).T.astype(int)
    is_black = (abs(red - green) + abs(blue - green) < _TINT) & (green < paper - _DARKER)
    is_nothing = not link.text and green.std() < _EVEN
    return bool(is_black.mean() > _BAR or is_nothing or _PLACEHOLDER.search(link.text))


def _addresses(page: pdfium.PdfPage) -> Iterator[tuple[str | None, _Rectangle]]:
    """Yield the harmless links, with None for an address that is too long to be kept."""
    position, link = ctypes.c_int(0), raw.FPDF_LINK()
    while raw.FPDFLink_Enumerate(page, position, ctypes.byref(link)):
        action, note = raw.FPDFLink_GetAction(link), raw.FPDFLink_GetAnnot(page, link)
        is_shown = not raw.FPDFAnnot_GetFlags(note) & NOT_SHOWN
        raw.FPDFPage_CloseAnnot(note)
        if is_shown and action and raw.FPDFAction_GetType(action) == raw.PDFACTION_URI:
            length = raw.FPDFAction_GetURIPath(page.pdf, action, None, 0)
            buffer = ctypes.create_string_buffer(length + 1)
            raw.FPDFAction_GetURIPath(page.pdf, action, buffer, length)
            address = buffer.value.decode(errors="replace").strip()
            if (url := safe_url(address)) or safe_url(address[:_SCHEME]):
                yield from ((url, rectangle) for rectangle in _rectangles(link))


def _rectangles(link: raw.FPDF_LINK) -> Iterator[_Rectangle]:
    """Yield a link's rectangles. One that runs over several lines may have one for each."""
    corners = []
    for index in range(raw.FPDFLink_CountQuadPoints(link)):
        raw.FPDFLink_GetQuadPoints(link, index, q := raw.FS_QUADPOINTSF())
        corners.append(((q.x1, q.x2, q.x3, q.x4), (q.y1, q.y2, q.y3, q.y4)))
    raw.FPDFLink_GetAnnotRect(link, r := raw.FS_RECTF())
    for xs, ys in corners or [((r.left, r.right), (r.bottom, r.top))]:
        yield min(xs), min(ys), max(xs), max(ys)


def _in_pixels(page: pdfium.PdfPage, rectangle: _Rectangle, size: Size) -> Box:
    convert = pdfium.PdfPosConv(page, (0, 0, *size, 0))
    corners = [convert.to_bitmap(*corner) for corner in (rectangle[:2], rectangle[2:])]
    return Box(*np.sort(np.clip(corners, 0, size), 0).ravel().tolist())


def _tidied(text: str) -> str:
    return " ".join("".join(c for c in text if c.isspace() or c.isprintable()).split())
