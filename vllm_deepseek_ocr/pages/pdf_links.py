"""A PDF page's links, with the words that they lie on. Only worker processes use this."""

import ctypes
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.pdf_characters import JOINED, Characters, shown_text
from vllm_deepseek_ocr.pages.pdf_fields import NOT_SHOWN
from vllm_deepseek_ocr.pages.pdf_visibility import Visibility
from vllm_deepseek_ocr.schema.blocks import Box, Size
from vllm_deepseek_ocr.schema.links import Link, safe_url

_MOST_LINKS, _CONTEXT = 1000, 30
_PLAIN = 16  # Steps of grey within an area of one colour.
_DARKER, _BAR = 80, 0.12  # A bar or hatching is so much darker than paper, on this share of a link.
_PLACEHOLDER = re.compile(r"(?i)x{4}|[*#\u2580-\u25a0\u25cf]{3}|redact|withheld|^\W*@")
_Rectangle = tuple[float, float, float, float]  # Left, bottom, right and top, as the PDF has them.


def read_links(
    page: pdfium.PdfPage, characters: Characters, visibility: Visibility, size: Size
) -> tuple[tuple[Link, ...], set[str]]:
    """The links to other places, and apart from them the addresses of those on anything hidden.

    An address often spells out the words that it lies on, and stays when those are removed.
    """
    if not (found := list(islice(_addresses(page), _MOST_LINKS))):
        return (), set()
    text = shown_text(characters, visibility.is_hidden)
    x, y = ((characters.boxes[:, :2] + characters.boxes[:, 2:]) / 2).T
    is_printed = ~characters.are(str.isspace)
    links, covered = [], set()
    for url, rectangle in found:
        left, top, right, bottom = box = _in_pixels(page, rectangle, size)
        inside = np.flatnonzero(is_printed & (x > left) & (x < right) & (y > top) & (y < bottom))
        start, end = (inside[0], inside[-1] + 1) if len(inside) else (0, 0)
        link = Link(
            url, box, _tidied(text[start:end]), _tidied(text[max(0, start - _CONTEXT) : start])
        )
        if visibility.is_hidden[inside].any() or _is_blanked_out(link, visibility.ground):
            covered.add(url)  # Also its other lines, if it runs over several.
        elif box.area:
            links.append(link)
    return tuple(link for link in links if link.url not in covered), covered


def _is_blanked_out(link: Link, ground: Page) -> bool:
    """Whether it lies on a bar, on hatching, on nothing, or on what stands for removed words."""
    left, top, right, bottom = link.box
    middle = ground[top + link.box.height // 4 : bottom - link.box.height // 4, left:right]
    if not middle.size:
        return False
    red, green, blue = middle.reshape(-1, 3).T.astype(int)
    paper = np.median(ground[::16, ::16, 1])
    is_black = (abs(red - green) + abs(blue - green) < 2 * _PLAIN) & (green < paper - _DARKER)
    is_nothing = not link.text and green.std() < _PLAIN / 4
    return bool(is_black.mean() > _BAR or is_nothing or _PLACEHOLDER.search(link.text))


def _addresses(page: pdfium.PdfPage) -> Iterator[tuple[str, _Rectangle]]:
    position, link = ctypes.c_int(0), raw.FPDF_LINK()
    while raw.FPDFLink_Enumerate(page, position, ctypes.byref(link)):
        action, note = raw.FPDFLink_GetAction(link), raw.FPDFLink_GetAnnot(page, link)
        is_shown = not raw.FPDFAnnot_GetFlags(note) & NOT_SHOWN
        raw.FPDFPage_CloseAnnot(note)
        if is_shown and action and raw.FPDFAction_GetType(action) == raw.PDFACTION_URI:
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
