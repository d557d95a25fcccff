"""One page of a file as upright pixels. These functions run in worker processes."""

import io
import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from PIL import Image

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.imaging.packing import Packed, packed
from vllm_deepseek_ocr.core.imaging.pixels import Page, padded, turned, within
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.core.words import DOUBTFUL, Words
from vllm_deepseek_ocr.reading.ink.masks import find_ink, is_blank, is_sparse
from vllm_deepseek_ocr.reading.ink.orientation import find_lines, turn_needed
from vllm_deepseek_ocr.reading.ink.oversized import find_parts, has_only_rules
from vllm_deepseek_ocr.reading.ink.show_through import is_show_through
from vllm_deepseek_ocr.reading.ink.strokes import Edges, find_edges
from vllm_deepseek_ocr.reading.pdf.pages import MOST_PIXELS
from vllm_deepseek_ocr.reading.pdf.reference import Loss, RawPage, ReferenceText
from vllm_deepseek_ocr.reading.rendering.embeddings import Embeddings
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

# Less text than this may be a stamp on a scan, and says nothing sure of the page.
_TRUSTED_LETTERS = 200
_MOSTLY = 0.8
_MOST_PARTS, _MOST_PIXELS_OF_PARTS, _LEAST_DETAIL = 200, 150_000_000, 0.6
_MOST_PIXELS, _LONGEST_SIDE = 4_000_000, 16_000  # The second is WebP's limit.
_GREYS = 6


@dataclass(frozen=True)
class RenderedPage:
    """An upright page, or part of one, ready to be sent."""

    pixels: Packed | None  # None if it is blank. Smaller than `size` if that is huge.
    size: Size
    rotation: int = 0
    reference: ReferenceText = field(default_factory=ReferenceText)
    letters: int = 0  # Roughly how many there are to read.
    is_sparse: bool = False  # A few marks, such as punched holes, and no words.
    has_show_through: bool = False  # It is blank but for that.
    dpi: int = 0
    embeddings: bytes = b""  # For a page that came without its pixels, in place of them.
    edges: Edges | None = None  # If it is to be checked.
    is_scan: bool = False  # Most of its print is not in its own text.
    losses: tuple[Loss, ...] = ()
    links: tuple[Link, ...] = ()
    parts: tuple[tuple[Box, "RenderedPage"], ...] = ()  # If it is too large to be read whole.

    @property
    def byte_count(self) -> int:
        """0 if there is nothing to read."""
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
    if not reference.letters and zoom <= 2 and is_blank(page):
        return blank
    if not reference.letters and is_show_through(page):
        return replace(blank, has_show_through=True)
    letters, turn, sparse = reference.letters, reference.turn, False
    if letters < _TRUSTED_LETTERS or turn is None or reference.is_hidden:
        ink = find_ink(page)
        across, down = find_lines(ink)
        seen = max(across.letters, down.letters)
        is_all_text = letters > 0 and seen <= letters
        if may_turn and (turn is None or reference.is_hidden or not is_all_text):
            shown = turn_needed(page, ink, across, down)
            turn = turn if shown is None and reference.is_hidden else shown
        letters = max(reference.letters, seen)
        sparse = letters < 3 and is_sparse(ink)
    turn = (turn or 0) if may_turn else 0
    reference = replace(reference, words=reference.words.turned(turn, size))
    page, size = turned(page, turn), size[::-1] if turn % 180 else size
    upright = RenderedPage(packed(page), size, turn, reference, letters, sparse, dpi=raw.dpi)
    upright = replace(upright, losses=raw.losses, links=turned_links(raw, turn))
    words = reference.words.boxes[~reference.words.are(DOUBTFUL)] * max(page.shape) / max(size)
    if (boxes := find_parts(page, zoom, reference.letters, words)) is not None:
        on_page = [box.scaled((page.shape[1], page.shape[0]), size) for box in boxes]
        return _in_parts(upright, raw, on_page, to_check) or blank
    if zoom > 2 and is_blank(page):
        return blank
    return with_edges(upright) if to_check else upright


def _in_parts(
    page: RenderedPage, raw: RawPage, boxes: list[Box], to_check: bool
) -> RenderedPage | None:
    """With each box in full detail, if they all fit in memory. None if they are all blank."""
    area = sum(box.area for box in boxes)
    zoom = min(raw.zoom, math.sqrt(_MOST_PIXELS_OF_PARTS / max(1, area)))
    parts = []
    for box in boxes[:_MOST_PARTS]:
        pixels = raw.enlarge(box.turned(-page.rotation % 360, page.size), zoom)
        pixels = turned(within(pixels, MOST_PIXELS), page.rotation)
        part = as_part(pixels, (box.width, box.height))
        if part.pixels is None or (part.letters < 3 and has_only_rules(pixels)):
            continue
        words = _words_in(page.reference.words, box)
        is_wordless = part.letters < 3 and not len(words)  # It may hold only a photograph.
        reference = ReferenceText(" ".join(words.texts), words=words, glyphs=page.reference.glyphs)
        part = replace(part, reference=reference, is_sparse=is_wordless)
        parts.append((box, _part_with_edges(part) if to_check else part))
    if zoom < _LEAST_DETAIL * raw.zoom or len(boxes) > _MOST_PARTS:
        loss = Loss("The page is too large to be read in full detail. Cut it into smaller ones.")
        page = replace(page, losses=(*page.losses, loss))
    return replace(page, parts=tuple(parts)) if parts or page.losses != raw.losses else None


def _words_in(words: Words, box: Box) -> Words:
    """With boxes from its corner."""
    middles = (words.boxes[:, :2] + words.boxes[:, 2:]) / 2
    own = words.taken(np.flatnonzero(((middles >= box[:2]) & (middles < box[2:])).all(1)))
    return replace(own, boxes=own.boxes - box[:2] * 2)


def _part_with_edges(part: RenderedPage) -> RenderedPage:
    """A lone mark fills its part as a drawing fills a page, but is no room for a page of text."""
    if part.is_sparse:
        return replace(part, edges=Edges.of(np.zeros((1, 1), np.uint8)), is_scan=True)
    return with_edges(part)


def as_part(pixels: Page, size: Size, aspect: float = math.inf) -> RenderedPage:
    """`size` is what it takes of its page. A flatter part than `aspect` is padded."""
    ink = find_ink(pixels)
    sent = None if is_blank(pixels) else packed(padded(pixels, aspect))
    return RenderedPage(sent, size, letters=find_lines(ink)[0].letters, is_sparse=is_sparse(ink))


def with_edges(page: RenderedPage) -> RenderedPage:
    """With a mask of its print, and whether most of that is missing from its own text."""
    assert page.pixels is not None
    mask = find_edges(page.pixels, is_digital=len(page.reference.words) > 0)
    edges, words = Edges.of(mask), page.reference.words
    rest = edges.without(words, ~words.are(DOUBTFUL), page.size)
    is_scan = cv2.countNonZero(rest) > _MOSTLY * cv2.countNonZero(mask)
    return replace(page, edges=edges, is_scan=is_scan)


def pixels(source: Source, number: int) -> tuple[Page, bool]:
    """A page as it is, and whether it is blank."""
    page = OPEN_SOURCE.render(source, number, with_text=False).pixels
    return page, is_blank(within(page, MOST_PIXELS))


def turned_links(raw: RawPage, clockwise: int) -> tuple[Link, ...]:
    return tuple(replace(one, box=one.box.turned(clockwise, raw.size)) for one in raw.links)


def preview(source: Source, number: int, rotation: int) -> bytes:
    """A WebP file with the detail that the model got, unless the page is large."""
    pixels = OPEN_SOURCE.render(source, number, with_text=False).pixels
    page = turned(within(pixels, _MOST_PIXELS), rotation)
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
    sample = page[::3, ::3]
    marks = sample[sample[:, :, 1] < 255]
    is_grey = bool((np.ptp(sample, axis=2) < 16).all())
    return (
        is_grey
        and len(marks) < 0.25 * sample[:, :, 0].size
        and 5 * (marks < 128).sum() >= marks.size
    )
