"""One page of a file as upright pixels. These functions run in worker processes."""

from dataclasses import dataclass, field, replace

import cv2

from vllm_deepseek_ocr.imaging.packing import Packed, packed
from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.embeddings import Embeddings
from vllm_deepseek_ocr.pages.ink import find_ink, is_blank, is_sparse
from vllm_deepseek_ocr.pages.orientation import find_lines, turn_needed
from vllm_deepseek_ocr.pages.pdf import MOST_PIXELS
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pages.sources import OpenSource, Source
from vllm_deepseek_ocr.pages.strokes import Edges, find_edges
from vllm_deepseek_ocr.pages.transforms import shrunk, turned, within
from vllm_deepseek_ocr.pages.visible import visible_words
from vllm_deepseek_ocr.pages.words import DOUBTFUL
from vllm_deepseek_ocr.schema.blocks import Size

# Less text than this may be a stamp on a scan, and says nothing sure of the page.
_TRUSTED_LETTERS = 200
_MOSTLY = 0.8
_PREVIEW_SIDE = 1400

_open_source = OpenSource()


@dataclass(frozen=True)
class RenderedPage:
    """An upright page, or part of one, ready to be sent."""

    pixels: Packed | None  # None if it is blank. Smaller than `size` if that is huge.
    size: Size
    rotation: int = 0
    reference: ReferenceText = field(default_factory=ReferenceText)
    letters: int = 0  # Roughly how many there are to read.
    is_sparse: bool = False  # A few marks, such as punched holes, and no words.
    dpi: int = 0
    embeddings: bytes = b""  # For a page that came without its pixels, in place of them.
    edges: Edges | None = None  # If it is to be checked.
    is_scan: bool = False  # Most of its print is not in its own text.

    @property
    def byte_count(self) -> int:
        """0 if there is nothing to read."""
        return len(self.embeddings) if self.pixels is None else self.pixels.nbytes


def render(source: Source, number: int, may_turn: bool, to_check: bool = False) -> RenderedPage:
    if origin := source.origin:
        embeddings = b"" if origin.blank else Embeddings(source.path).as_npy()
        return RenderedPage(None, (origin.width, origin.height), embeddings=embeddings)
    page, reference, dpi = _open_source.render(source, number, with_words=to_check)
    size = page.shape[1], page.shape[0]
    page = within(page, MOST_PIXELS)
    if is_blank(page):
        return RenderedPage(None, size, dpi=dpi)
    letters, turn, sparse = reference.letters, reference.turn, False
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
    reference = replace(reference, words=reference.words.turned(turn, size))
    size = size[::-1] if turn % 180 else size
    upright = RenderedPage(packed(turned(page, turn)), size, turn, reference, letters, sparse, dpi)
    return with_edges(upright) if to_check else upright


def with_edges(page: RenderedPage) -> RenderedPage:
    """With its print, and with only those words that the print bears out."""
    assert page.pixels is not None
    mask = find_edges(page.pixels, is_digital=len(page.reference.words) > 0)
    edges, words = Edges.of(mask), visible_words(page.reference.words, mask, page.size)
    rest = edges.without(words, ~words.are(DOUBTFUL), page.size)
    is_scan = cv2.countNonZero(rest) > _MOSTLY * cv2.countNonZero(mask)
    return replace(
        page, reference=replace(page.reference, words=words), edges=edges, is_scan=is_scan
    )


def pixels(source: Source, number: int) -> tuple[Page, bool]:
    """A page as it is, and whether it is blank."""
    page, *_ = _open_source.render(source, number)
    return page, is_blank(within(page, MOST_PIXELS))


def preview(source: Source, number: int, rotation: int) -> bytes:
    """A JPEG to look at."""
    page, *_ = _open_source.render(source, number)
    page = turned(shrunk(page, _PREVIEW_SIDE / max(page.shape)), rotation)
    bgr = cv2.cvtColor(page, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()
