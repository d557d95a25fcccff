"""A PDF page's links, with the words that they lie on. Only worker processes use this."""

import ctypes
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.pdf_characters import JOINED, Characters, shown_text
from vllm_deepseek_ocr.pages.words import Flags
from vllm_deepseek_ocr.schema.blocks import Box, Size
from vllm_deepseek_ocr.schema.links import Link, safe_url

_MOST_LINKS, _CONTEXT = 1000, 30
_PLAIN = 16  # Steps of grey within an area of one colour.
_Rectangle = tuple[float, float, float, float]  # Left, bottom, right and top, as the PDF has them.


def read_links(
    page: pdfium.PdfPage, characters: Characters, is_hidden: Flags, pixels: Page
) -> tuple[Link, ...]:
    """Links to places within the document are left out, and so are those on anything hidden.

    An address often spells out the words that it lies on.
    """
    if not (found := list(islice(_addresses(page), _MOST_LINKS))):
        return ()
    text, size = shown_text(characters, is_hidden), (pixels.shape[1], pixels.shape[0])
    x, y = ((characters.boxes[:, :2] + characters.boxes[:, 2:]) / 2).T
    is_printed = np.array([not letter.isspace() for letter in characters.text], bool)
    links, covered = [], set()
    for url, rectangle in found:
        left, top, right, bottom = box = _in_pixels(page, rectangle, size)
        inside = np.flatnonzero(is_printed & (x > left) & (x < right) & (y > top) & (y < bottom))
        if is_hidden[inside].any():
            covered.add(url)  # Also its other lines, if it runs over several.
        if not (len(inside) or _shows_something(pixels, box)):
            continue
        start, end = (inside[0], inside[-1] + 1) if len(inside) else (0, 0)
        before = text[max(0, start - _CONTEXT) : start]
        links.append(Link(url, box, _tidied(text[start:end]), _tidied(before)))
    return tuple(link for link in links if link.url not in covered)


def _shows_something(pixels: Page, box: Box) -> bool:
    """Such as a logo. A bar whose words were removed is of one colour, and may keep their link."""
    left, top, right, bottom = box.grown(-min(box.width, box.height) / 4)
    middle = pixels[top:bottom, left:right].reshape(-1, 3)
    return bool(len(middle)) and bool(np.ptp(middle, axis=0).max() > _PLAIN)


def _addresses(page: pdfium.PdfPage) -> Iterator[tuple[str, _Rectangle]]:
    position, link = ctypes.c_int(0), raw.FPDF_LINK()
    while raw.FPDFLink_Enumerate(page, position, ctypes.byref(link)):
        action = raw.FPDFLink_GetAction(link)
        if action and raw.FPDFAction_GetType(action) == raw.PDFACTION_URI:
            length = raw.FPDFAction_GetURIPath(page.pdf, action, None, 0)
            buffer = ctypes.create_string_buffer(length + 1)
            raw.FPDFAction_GetURIPath(page.pdf, action, buffer, length)
            if url := safe_url(buffer.value.decode(errors="replace")):
                yield from ((url, rectangle) for rectangle in _rectangles(link))


def _rectangles(link: raw.FPDF_LINK) -> Iterator[_Rectangle]:
    """A link that runs over lines may have one for each."""
    corners = []
    for index in range(raw.FPDFLink_CountQuadPoints(link)):
        raw.FPDFLink_GetQuadPoints(link, index, q := raw.FS_QUADPOINTSF())
        corners.append(((q.x1, q.x2, q.x3, q.x4), (q.y1, q.y2, q.y3, q.y4)))
    raw.FPDFLink_GetAnnotRect(link, r := raw.FS_RECTF())
    for xs, ys in corners or [((r.left, r.right), (r.bottom, r.top))]:
        yield min(xs), min(ys), max(xs), max(ys)


def _in_pixels(page: pdfium.PdfPage, rectangle: _Rectangle, size: Size) -> Box:
    convert = pdfium.PdfPosConv(page, (0, 0, *size, 0))
    corners = np.clip(
        [convert.to_bitmap(*rectangle[:2]), convert.to_bitmap(*rectangle[2:])], 0, size
    )
    return Box(*np.sort(corners, 0).ravel().tolist())


def _tidied(text: str) -> str:
    return " ".join(
        "".join(c for c in text if c.isspace() or (c.isprintable() and c != JOINED)).split()
    )
