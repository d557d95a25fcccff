"""Everything that is done to a page's pixels. These functions run in worker processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vllm_deepseek_ocr.documents.embeddings import Embeddings
from vllm_deepseek_ocr.documents.ink import find_ink, halves, is_blank, is_sparse
from vllm_deepseek_ocr.documents.orientation import find_lines, turn_needed
from vllm_deepseek_ocr.documents.pdf import MOST_PIXELS
from vllm_deepseek_ocr.documents.sources import OpenSource, Source
from vllm_deepseek_ocr.documents.strips import strip_boxes
from vllm_deepseek_ocr.imaging.packing import Packed, as_png, packed, unpacked
from vllm_deepseek_ocr.imaging.pixels import Page, resized
from vllm_deepseek_ocr.readers.blocks import Box, Size
from vllm_deepseek_ocr.readers.reader import Strips

# Less text than this may be a stamp on a scan, and says nothing sure of the page.
_TRUSTED_LETTERS = 200
_PREVIEW_SIDE = 1400

_open_source = OpenSource()


@dataclass(frozen=True)
class Sheet:
    """An upright page, or part of one, ready to be sent."""

    pixels: Packed | None  # None if it is blank. Smaller than `size` if that is huge.
    size: Size
    rotation: int = 0
    text: str = ""  # The PDF's own.
    letters: int = 0  # Roughly how many there are to read.
    is_sparse: bool = False  # A few marks, such as punched holes, and no words.
    dpi: int = 0
    embeddings: bytes = b""  # For a page that came without its pixels, in place of them.

    @property
    def byte_count(self) -> int:
        """0 if there is nothing to read."""
        return len(self.embeddings) if self.pixels is None else self.pixels.nbytes


def draw(source: Source, number: int, may_turn: bool) -> Sheet:
    if origin := source.origin:
        embeddings = b"" if origin.blank else Embeddings(source.path).as_npy()
        return Sheet(None, (origin.width, origin.height), embeddings=embeddings)
    page, layer, dpi = _open_source.draw(source, number)
    size = page.shape[1], page.shape[0]
    page = _within(page, MOST_PIXELS)
    if is_blank(page):
        return Sheet(None, size, dpi=dpi)
    letters, turn, sparse = count_letters(layer.text), layer.turn, False
    if letters < _TRUSTED_LETTERS or turn is None:
        ink = find_ink(page)
        across, down = find_lines(ink)
        seen = max(across.letters, down.letters)
        is_all_text = letters > 0 and seen <= letters
        if may_turn and (turn is None or not is_all_text):
            turn = turn_needed(page, across, down)
        letters = max(letters, seen)
        sparse = letters < 3 and is_sparse(ink)
    turn = (turn or 0) if may_turn else 0
    size = size[::-1] if turn % 180 else size
    return Sheet(packed(_turned(page, turn)), size, turn, layer.text, letters, sparse, dpi)


def pixels(source: Source, number: int) -> tuple[Page, bool]:
    """A page as it is, and whether it is blank."""
    page, *_ = _open_source.draw(source, number)
    return page, is_blank(_within(page, MOST_PIXELS))


def count_letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def split(sheet: Sheet) -> list[tuple[Box, Sheet]]:
    """Two parts, each with its place on the sheet. None if it is too small to cut."""
    page = _page(sheet)
    if min(page.shape[:2]) < 64:
        return []
    return _parts(sheet, page, halves(find_ink(page)))


def strips(sheet: Sheet, rule: Strips) -> list[tuple[Box, Sheet]]:
    page = _within(_page(sheet), rule.pixels)
    parts = _parts(sheet, page, strip_boxes(find_ink(page), rule.height), rule.aspect)
    # One may hold only rules or a photograph.
    return [(box, replace(part, is_sparse=part.letters < 3)) for box, part in parts]


def _parts(
    sheet: Sheet, page: Page, boxes: Sequence[Box], aspect: float = math.inf
) -> list[tuple[Box, Sheet]]:
    parts = []
    for box in boxes:
        part = np.ascontiguousarray(page[box[1] : box[3], box[0] : box[2]])
        left, top, right, bottom = place = _scaled(box, (page.shape[1], page.shape[0]), sheet.size)
        ink = find_ink(part)
        letters = find_lines(ink)[0].letters
        kept = None if is_blank(part) else packed(_padded(part, aspect))
        size = right - left, bottom - top
        parts.append((place, Sheet(kept, size, letters=letters, is_sparse=is_sparse(ink))))
    return parts


def letters_outside(sheet: Sheet, figures: Sequence[Box]) -> int:
    ink = find_ink(_page(sheet))
    for box in figures:
        left, top, right, bottom = _scaled(box, sheet.size, (ink.shape[1], ink.shape[0]))
        ink[top:bottom, left:right] = 0
    return find_lines(ink)[0].letters


def crop(sheet: Sheet, boxes: Sequence[Box]) -> list[bytes]:
    page = _page(sheet)
    height, width, _ = page.shape
    crops = []
    for box in boxes:
        left, top, right, bottom = _scaled(box, sheet.size, (width, height))
        left, top = min(left, width - 1), min(top, height - 1)
        part = page[top : max(bottom, top + 1), left : max(right, left + 1)]
        crops.append(as_png(packed(part)))
    return crops


def preview(source: Source, number: int, rotation: int) -> bytes:
    """A JPEG to look at."""
    page, *_ = _open_source.draw(source, number)
    page = _turned(_at_most(page, _PREVIEW_SIDE / max(page.shape)), rotation)
    bgr = cv2.cvtColor(page, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


def _page(sheet: Sheet) -> Page:
    assert sheet.pixels is not None
    return unpacked(sheet.pixels)


def _within(page: Page, most_pixels: int) -> Page:
    return _at_most(page, math.sqrt(most_pixels / math.prod(page.shape[:2])))


def _at_most(page: Page, scale: float) -> Page:
    height, width, _ = page.shape
    if scale < 1:
        page = resized(page, max(1, int(width * scale)), max(1, int(height * scale)))
    return np.ascontiguousarray(page)


def _padded(page: Page, aspect: float) -> Page:
    """With paper below it, until it is no flatter than that."""
    height, width, _ = page.shape
    if (rows := math.ceil(width / aspect) - height) <= 0:
        return page
    paper = np.median(page[::8, ::8], axis=(0, 1)).astype(np.uint8)
    return np.concatenate([page, np.broadcast_to(paper, (rows, width, 3))])


def _turned(page: Page, clockwise: int) -> Page:
    return np.ascontiguousarray(np.rot90(page, -clockwise // 90))


def _scaled(box: Box, size: Size, new_size: Size) -> Box:
    a, b, c, d = (round(edge * new_size[i % 2] / size[i % 2]) for i, edge in enumerate(box))
    return a, b, c, d
