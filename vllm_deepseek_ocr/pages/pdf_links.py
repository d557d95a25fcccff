"""A PDF page's links, with the words that they lie on. Only worker processes use this."""

import ctypes
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.pdf_characters import JOINED, boxes_of, characters
from vllm_deepseek_ocr.schema.blocks import Box, Size
from vllm_deepseek_ocr.schema.links import Link, safe_url

_MOST_LINKS, _CONTEXT = 1000, 30
_Rectangle = tuple[float, float, float, float]  # Left, bottom, right and top, as the PDF has them.


def read_links(layer: pdfium.PdfTextPage, size: Size) -> tuple[Link, ...]:
    """`size` is the page's in pixels. Links to places within the document are left out."""
    if not (found := list(islice(_addresses(layer.page), _MOST_LINKS))):
        return ()
    text = characters(layer)
    boxes = boxes_of(layer, range(len(text)))
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    is_printed = np.array([not letter.isspace() for letter in text], bool)
    links = []
    for url, (left, bottom, right, top) in found:
        inside = np.flatnonzero(is_printed & (x > left) & (x < right) & (y > bottom) & (y < top))
        start, end = (inside[0], inside[-1] + 1) if len(inside) else (0, 0)
        box = _in_pixels(layer.page, (left, bottom, right, top), size)
        before = text[max(0, start - _CONTEXT) : start]
        links.append(Link(url, box, _tidied(text[start:end]), _tidied(before)))
    return tuple(links)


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
