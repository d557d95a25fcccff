"""One page of a file as upright pixels. These functions run in worker processes."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from PIL import Image

from vllm_deepseek_ocr.core.geometry import Box, Size, size_of
from vllm_deepseek_ocr.core.imaging.packing import Packed, packed
from vllm_deepseek_ocr.core.imaging.pixels import Page, padded, turned, within
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.core.words import DOUBTFUL, Words, centres_of
from vllm_deepseek_ocr.reading.ink import oversized
from vllm_deepseek_ocr.reading.ink.blank import is_blank, is_show_through, is_sparse
from vllm_deepseek_ocr.reading.ink.edges import Edges, find_edges
from vllm_deepseek_ocr.reading.ink.masks import find_ink
from vllm_deepseek_ocr.reading.ink.orientation import find_signs, signs_both_ways, turn_needed
from vllm_deepseek_ocr.reading.ink.oversized import FEWEST_LETTERS
from vllm_deepseek_ocr.reading.pdf.pages import MOST_PIXELS
from vllm_deepseek_ocr.reading.pdf.reference import Loss, RawPage, ReferenceText
from vllm_deepseek_ocr.reading.rendering.embeddings import Embeddings
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

# Less text than this may be a stamp on a scan, and says nothing sure of the page.
_TRUSTED_LETTERS = 200
_SCANNED = 0.8  # A page is a scan if this share of its print is not in its own text.
_MOST_PARTS, _MOST_PIXELS_OF_PARTS = 200, 150_000_000  # These bound an oversized page's memory.
_LEAST_DETAIL = 0.6  # Parts with a smaller share of the page's full detail are reported as a loss.
_PREVIEW_PIXELS, _LONGEST_SIDE = 4_000_000, 16_000  # The second is WebP's limit.
_GREYS = 6  # In a preview of plain print, which has no tint of so many steps and this share of ink.
_TINT, _MOST_INK = 16, 0.25


@dataclass(frozen=True)
class RenderedPage:
    """An upright page, or part of one, ready to be sent."""

    pixels: Packed | None  # None if it is blank. Smaller than `size` if that is huge.
    size: Size
    rotation: int = 0
    reference: ReferenceText = field(default_factory=ReferenceText)
    letters: int = 0  # Roughly how many there are to read.
    is_sparse: bool = False  # A few marks, such as punched holes, and no words.
    has_show_through: bool = False  # It is blank, but for the print on the sheet's other side.
    dpi: int = 0
    embeddings: bytes = b""  # These replace the pixels of a page from `vllm-ocr encode`.
    edges: Edges | None = None  # If it is to be checked.
    is_scan: bool = False  # Most of its print is not in its own text.
    losses: tuple[Loss, ...] = ()
    links: tuple[Link, ...] = ()
    parts: tuple[tuple[Box, "RenderedPage"], ...] = ()  # If it is too large to be read whole.
    early_reading: ReferenceText | None = None  # Tesseract's, in languages that were guessed.

    @property
    def byte_count(self) -> int:
        """The memory that its pixels or embeddings take, which is 0 if there is nothing to read."""
        own = len(self.embeddings) if self.pixels is None else self.pixels.nbytes
        return own + sum(part.byte_count for _, part in self.parts)


def render(source: Source, number: int, may_turn: bool, to_check: bool = False) -> RenderedPage:
    if origin := source.origin:
        embeddings = b"" if origin.blank else Embeddings(source.path).as_npy()
        return RenderedPage(None, (origin.width, origin.height), embeddings=embeddings)
    raw = OPEN_SOURCE.render(source, number)
    page, size, reference = within(raw.pixels, MOST_PIXELS), raw.size, raw.reference
    blank = RenderedPage(None, size, dpi=raw.dpi, losses=raw.losses)
    zoom = raw.zoom * max(size) / max(page.shape)
    if not reference.letters and zoom <= oversized.MUCH_SHRUNK and is_blank(page):
        return blank
    if not reference.letters and is_show_through(page):
        return replace(blank, has_show_through=True)
    letters, turn, sparse = reference.letters, reference.turn, False
    if letters < _TRUSTED_LETTERS or turn is None or reference.is_hidden:
        ink = find_ink(page)
        across, down = signs_both_ways(ink)
        seen = max(across.letters, down.letters)
        is_all_text = letters > 0 and seen <= letters
        if may_turn and (turn is None or reference.is_hidden or not is_all_text):
            shown = turn_needed(page, ink, across, down)
            turn = turn if shown is None and reference.is_hidden else shown
        letters = max(reference.letters, seen)
        sparse = letters < FEWEST_LETTERS and is_sparse(ink)
    turn = (turn or 0) if may_turn else 0
    reference = replace(reference, words=reference.words.turned(turn, size))
    page, size = turned(page, turn), size[::-1] if turn % 180 else size
    upright = RenderedPage(packed(page), size, turn, reference, letters, sparse, dpi=raw.dpi)
    upright = replace(upright, losses=raw.losses, links=turned_links(raw, turn))
    words = reference.words.boxes[~reference.words.are(DOUBTFUL)] * max(page.shape) / max(size)
    if (boxes := oversized.find_parts(page, zoom, reference.letters, words)) is not None:
        on_page = [box.scaled(size_of(page), size) for box in boxes]
        return _in_parts(upright, raw, on_page, to_check) or blank
    if zoom > oversized.MUCH_SHRUNK and is_blank(page):
        return blank
    return with_edges(upright) if to_check else upright


def _in_parts(
    page: RenderedPage, raw: RawPage, boxes: list[Box], to_check: bool
) -> RenderedPage | None:
    """Add each box to the page as a part, in as much detail as fits. None if all are blank."""
    area = sum(box.area for box in boxes)
    zoom = min(raw.zoom, math.sqrt(_MOST_PIXELS_OF_PARTS / max(1, area)))
    parts = []
    for box in boxes[:_MOST_PARTS]:
        pixels = raw.enlarge(box.turned(-page.rotation % 360, page.size), zoom)
        pixels = turned(within(pixels, MOST_PIXELS), page.rotation)
        part = as_part(pixels, box.size)
        has_letters = part.letters >= FEWEST_LETTERS
        if part.pixels is None or (not has_letters and oversized.has_only_rules(pixels)):
            continue
        words = _words_in(page.reference.words, box)
        is_wordless = not (has_letters or len(words))  # It may hold only a photograph.
        reference = ReferenceText(" ".join(words.texts), words=words, glyphs=page.reference.glyphs)
        part = replace(part, reference=reference, is_sparse=is_wordless)
        if to_check and is_wordless:
            # A lone mark fills its part like a drawing, and would count as room for much text.
            part = replace(part, edges=Edges.of(np.zeros((1, 1), np.uint8)), is_scan=True)
        parts.append((box, with_edges(part) if to_check and not is_wordless else part))
    if zoom < _LEAST_DETAIL * raw.zoom or len(boxes) > _MOST_PARTS:
        loss = Loss("The page is too large to be read in full detail. Cut it into smaller ones.")
        page = replace(page, losses=(*page.losses, loss))
    return replace(page, parts=tuple(parts)) if parts or page.losses != raw.losses else None


def _words_in(words: Words, box: Box) -> Words:
    """Return the words in a box, with their own boxes measured from its corner."""
    middles = centres_of(words.boxes) - (corner := (box.left, box.top))
    own = words.taken(np.flatnonzero(((middles >= 0) & (middles < box.size)).all(1)))
    return replace(own, boxes=own.boxes - corner * 2)


def as_part(pixels: Page, size: Size, aspect: float = math.inf) -> RenderedPage:
    """Return pixels that cover `size` of a page as a part, padded if flatter than `aspect`."""
    ink = find_ink(pixels)
    sent = None if is_blank(pixels) else packed(padded(pixels, aspect))
    return RenderedPage(sent, size, letters=find_signs(ink).letters, is_sparse=is_sparse(ink))


def with_edges(page: RenderedPage) -> RenderedPage:
    """Add a mask of the page's print, and whether most of that is missing from its own text."""
    assert page.pixels is not None
    mask = find_edges(page.pixels, is_digital=len(page.reference.words) > 0)
    edges, words = Edges.of(mask), page.reference.words
    rest = edges.without(words, ~words.are(DOUBTFUL), page.size)
    is_scan = cv2.countNonZero(rest) > _SCANNED * cv2.countNonZero(mask)
    return replace(page, edges=edges, is_scan=is_scan)


def pixels(source: Source, number: int) -> tuple[Page, bool]:
    """Return a page's pixels without turning them, and whether it is blank."""
    page = OPEN_SOURCE.render(source, number, with_text=False).pixels
    return page, is_blank(within(page, MOST_PIXELS))


def printed_words(source: Source, rotations: Mapping[int, int], number: int) -> Words:
    """Return the visible words of a PDF's upright page. `rotations` has those that were turned."""
    if not (file := source.file_of(number)).is_pdf:
        return Words()
    raw = OPEN_SOURCE.render(file, number)
    return raw.reference.words.turned(rotations.get(number, 0), raw.size)


def turned_links(raw: RawPage, clockwise: int) -> tuple[Link, ...]:
    return tuple(replace(one, box=one.box.turned(clockwise, raw.size)) for one in raw.links)


def preview(source: Source, number: int, rotation: int) -> bytes:
    """Return a WebP file of a page, with the detail that the model got unless the page is large."""
    pixels = OPEN_SOURCE.render(source, number, with_text=False).pixels
    page = turned(within(pixels, _PREVIEW_PIXELS), rotation)
    picture, file = Image.fromarray(page), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if _is_plain_print(page):  # In a few greys, it is both sharper and smaller.
        step = 255 / (_GREYS - 1)
        grey = picture.convert("L").point(lambda value: round(round(value / step) * step))
        grey.save(file, "WEBP", lossless=True, method=1, quality=20)
    else:
        picture.save(file, "WEBP", quality=45, method=1)
    return file.getvalue()


def _is_plain_print(page: Page) -> bool:
    sample = page[::3, ::3].transpose(2, 0, 1).copy()  # NumPy is slow along a short last axis.
    marks = sample[:, sample[1] < 255]
    is_mostly_paper = marks.shape[1] < _MOST_INK * sample[0].size
    is_dark = 5 * (marks < 128).sum() >= marks.size  # Pale print would be lost in so few greys.
    return bool(is_mostly_paper and is_dark and (np.ptp(sample, axis=0) < _TINT).all())
