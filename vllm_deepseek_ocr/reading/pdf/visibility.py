"""Which of a PDF's characters its page really shows.

The page is drawn with its text and without it, and the text is drawn alone. A character shows if
the first two differ nearly everywhere that the third has its ink. That one test covers bars,
hatching, white text, pictures on top, clipping and layers that are switched off.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Flags, Indices
from vllm_deepseek_ocr.reading.ink.masks import Mask
from vllm_deepseek_ocr.reading.pdf.characters import JOINED, Characters, address, each
from vllm_deepseek_ocr.reading.pdf.glyphs import pictures_of

Floats = NDArray[np.float64]

# In steps of grey, of 255: the least that is a glyph's ink, and the least change that it must make.
_INK, _CHANGE = 40, 3
# The least contrast of a character with its ground. On a dark one, the eye needs more.
_FAINTEST, _FAINTEST_ON_DARK, _DARK = 16, 64, 96
_PALE = 80
# The share of its ink that must show. A stroke through it takes less, and hatching more.
_MOSTLY, _NEARLY, _WHOLLY = 0.62, 0.85, 0.95
_NEAR = 7  # Characters. A cover seldom hides only one of them.
_ROUGH = 40  # Steps of grey in a ground that has lines.
_SOLID = 0.8  # A glyph that fills this share of a box, in a row of such, is a block and no letter.
_SMALLEST = 3.5  # Pixels at 144 dpi. No letter of a run that can be read is smaller.
_MOST_LAYERS = 4  # Of texts in one place that are told apart. Any more count as hidden.
_SIDE = 3  # The least width of a box's side, in pixels. PDFium may draw a glyph one off.
_AT_ONCE = 10_000  # Characters, to bound the memory.
_CELL = 3  # Pixels, in the grid that finds characters in one place.
_HEIGHTS = np.linspace(0, 1, 20, dtype=np.float32)
_ALL_WHITE = pdfium.PdfColorScheme(*[(255, 255, 255, 255)] * 4)
_INVISIBLE_MODES = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)


@dataclass(frozen=True, eq=False)
class Visibility:
    """What the page shows of each character."""

    is_hidden: Flags
    is_pale: Flags
    is_struck: Flags
    ink: Mask  # A picture of the text alone, from 0 to 255.
    ground: Page  # And of the page without it.


def draw(page: pdfium.PdfPage, scale: float, margins: Sequence[float] = (0, 0, 0, 0)) -> Page:
    """PDFium draws text twice as fast in its own order of colours, with the same pixels."""
    pixels = page.render(scale=scale, crop=margins).to_numpy()
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels), np.uint8)


def find_visibility(characters: Characters, pixels: Page, scale: float, zoom: float) -> Visibility:
    """`pixels` are the page at `scale`. The model sees it at up to `zoom` times that."""
    boxes = characters.boxes
    is_printed = characters.are(lambda letter: not letter.isspace() and letter != JOINED)
    is_possible = is_printed & _may_show(characters, is_printed, zoom)
    if not is_possible.any():  # As on a scan with an old OCR layer.
        return Visibility(is_printed, is_possible, is_possible, np.zeros((1, 1), np.uint8), pixels)

    painter = Painter(characters.layer.page, scale)
    ground, ink = painter.without(painter.texts), painter.alone(painter.texts)
    share, contrast, fill = measures = np.zeros((3, len(boxes)))
    measures[:, is_possible] = _measure(pixels, ground, ink, boxes[is_possible])
    # Where two texts are in one place, the ink may be either's. Each is then drawn by itself.
    shared, has_ink = _in_one_place(characters, share > 0, ink.shape), share > 0
    share[shared] = 0
    for layer in _layers(characters, shared, ink.shape):
        own = set(characters.runs[layer].tolist())
        chosen = has_ink & np.isin(characters.runs, characters.runs[layer])
        measures[:, chosen] = _measure(
            pixels, painter.without(own), painter.alone(own), boxes[chosen]
        )

    shades = _down_the_middle(ground, boxes)
    is_faint = contrast < np.where(shades.max(1) < _DARK, _FAINTEST_ON_DARK, _FAINTEST)
    is_hidden = is_printed & ((share < _MOSTLY) | is_faint)
    is_hidden[shared] |= share[shared] < _NEARLY  # Two texts over each other are neither.
    is_hidden |= _with_neighbours(characters.are(str.isalnum) & (fill > _SOLID), 3) & (
        fill > _SOLID
    )
    if len(rough := np.flatnonzero(_with_neighbours(np.ptp(shades, axis=1) > _ROUGH, 2) & has_ink)):
        is_hatched = np.isin(np.arange(len(boxes)), rough[_are_hatched(ground, boxes[rough])])
        is_hidden |= _with_neighbours(is_hatched, 3) & is_hatched
    # What a cover leaves between and beside hidden characters cannot be read either.
    is_hidden |= is_printed & (share < _WHOLLY) & _with_neighbours(is_hidden, 2)
    is_hidden[1:-1] |= is_printed[1:-1] & is_hidden[:-2] & is_hidden[2:]
    stroke = abs(shades[:, 3:-3] - shades[:, :1]).max(1)
    is_struck = (stroke > _PALE) & (abs(shades[:, 0] - shades[:, -1]) < _FAINTEST)
    return Visibility(is_hidden, contrast < _PALE, is_struck, ink, ground)


def _may_show(characters: Characters, is_printed: Flags, zoom: float) -> Flags:
    """Which are drawn at all, large enough to be read, and with a glyph of their own."""
    boxes, (runs, owners) = characters.boxes, np.unique(characters.runs, return_inverse=True)
    is_drawn = ~np.isin(each("FPDFTextObj_GetTextRenderMode", runs.tolist()), _INVISIBLE_MODES)
    sides = np.sort(boxes[:, 2:] - boxes[:, :2]) * zoom * is_printed[:, None]
    shorter, longer = np.zeros((2, len(runs)))
    np.maximum.at(shorter, owners, sides[:, 0])
    np.maximum.at(longer, owners, sides[:, 1])
    is_tiny = (longer < _SMALLEST) | ((shorter < _SMALLEST / 2) & (np.bincount(owners) > 4))
    # PDFium shares out a box evenly among the letters of a text that stands in for the glyphs.
    steps = abs(boxes[1:, :2] - boxes[:-1, :2])
    sizes = boxes[1:, 2:] - boxes[1:, :2]
    is_slice = (abs(steps - sizes).min(1) < 1e-3) & (steps.min(1) < 1e-3) & (steps.max(1) > 1e-3)
    is_slice = np.append(False, is_slice) | np.append(is_slice, False)
    is_stand_in = is_slice[: len(boxes)] & _with_neighbours(is_slice[: len(boxes)], 4)
    is_letter = characters.are(lambda letter: letter.isalnum() and letter < "\u2e80")
    return is_drawn[owners] & ~(
        (is_tiny[owners] & characters.are(str.isalnum)) | (is_stand_in & is_letter)
    )


def _with_neighbours(flags: Flags, count: int) -> Flags:
    """Which have at least this many flagged among themselves and their nearest neighbours."""
    if not len(flags):
        return flags
    return np.convolve(flags, np.ones(_NEAR))[_NEAR // 2 :][: len(flags)] >= count


def _are_hatched(ground: Page, boxes: Boxes) -> Flags:
    """Whether the ground has lines both at the top of a box and at its foot."""
    grey = np.asarray(cv2.cvtColor(ground, cv2.COLOR_RGB2GRAY), np.uint8)
    parts = np.array_split(boxes, len(boxes) // _AT_ONCE + 1)
    pictures = np.concatenate([pictures_of(grey, part) for part in parts])
    # Thirds from the top, each in a left and a right half.
    corners = pictures.reshape(len(pictures), 3, 4, 2, 6).std((2, 4))[:, ::2]
    return np.asarray((corners > _ROUGH / 2).sum((1, 2)) >= 3)


class Painter:
    """Draws a page with some of its objects switched off."""

    def __init__(self, page: pdfium.PdfPage, scale: float) -> None:
        self._page, self._scale = page, scale
        self.texts: list[int] = []
        self.graphics: list[int] = []
        count = raw.FPDFPage_CountObjects(page)
        waiting = each("FPDFPage_GetObject", repeat(address(page.raw)), range(count))
        self.outermost = set(waiting)
        while objects := waiting:
            waiting = []
            for one, kind in zip(objects, each("FPDFPageObj_GetType", objects), strict=True):
                if kind == raw.FPDF_PAGEOBJ_FORM:
                    [count] = each("FPDFFormObj_CountObjects", [one])
                    waiting += each("FPDFFormObj_GetObject", repeat(one), range(count))
                else:
                    (self.texts if kind == raw.FPDF_PAGEOBJ_TEXT else self.graphics).append(one)

    def without(self, texts: Iterable[int]) -> Page:
        with _switched_off(list(texts)):
            return draw(self._page, self._scale)

    def alone(self, texts: Iterable[int]) -> Mask:
        """How much of each pixel these text objects cover, whatever their colour."""
        with _switched_off(list({*self.texts, *self.graphics}.difference(texts))):
            bitmap = self._page.render(
                scale=self._scale,
                fill_color=(0, 0, 0, 255),
                color_scheme=_ALL_WHITE,
                draw_annots=False,
                may_draw_forms=False,
            )
        # In grey, PDFium would put the glyphs up to a pixel from where the page has them.
        return np.asarray(cv2.extractChannel(bitmap.to_numpy(), 1), np.uint8)


@contextmanager
def _switched_off(objects: list[int]) -> Iterator[None]:
    each("FPDFPageObj_SetIsActive", objects, repeat(False))
    try:
        yield
    finally:
        each("FPDFPageObj_SetIsActive", objects, repeat(True))


def _measure(pixels: Page, ground: Page, ink: Mask, boxes: Boxes) -> Floats:
    """For each box: the share of its ink that changes the page, by how much, and how full it is."""
    around = Box.around([boxes.min(0), boxes.max(0)]).grown(2)
    left, top, right, bottom = around.inside(ink.shape[::-1])
    part, boxes = np.s_[top:bottom, left:right], boxes - [left, top, left, top]
    change = cv2.cvtColor(cv2.absdiff(pixels[part], ground[part]), cv2.COLOR_RGB2GRAY)
    own = cv2.threshold(ink[part], _INK, 0, cv2.THRESH_TOZERO)[1]
    shown = cv2.bitwise_and(own, cv2.threshold(change, _CHANGE, 255, cv2.THRESH_BINARY)[1])
    if is_any_lost := cv2.countNonZero(shown) < cv2.countNonZero(own):
        # A pixel that a line covers by half still changes, but less than the others near it.
        expected = cv2.multiply(own, cv2.dilate(change, np.ones((5, 5), np.uint8)), scale=0.5 / 255)
        shown = cv2.bitwise_and(shown, cv2.compare(change, expected, cv2.CMP_GE))

    # A glyph's ink reaches every side of its box, unless it is clipped or runs off the page.
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = boxes + (sizes < _SIDE) * [0, -0.5, 0, 0.5]
    cuts = np.minimum(0.6 * sizes, sizes - _SIDE).clip(0)
    sides = [boxes + cuts * side for side in np.diag([1, 1, -1, -1])]
    whole, *at_sides = _sums_in(shown, np.vstack([boxes, *sides])).reshape(5, -1)
    total = np.maximum(1, _sums_in(own, boxes) if is_any_lost else whole)
    fill = total / 255 / np.maximum(1, sizes[:, :2].prod(1)) * (sizes.min(1) > 2 * _SIDE)
    return np.stack(
        [whole / total * np.all(at_sides, 0), 255 * _sums_in(change, boxes) / total, fill]
    )


def _sums_in(picture: cv2.typing.MatLike, boxes: Boxes) -> Indices:
    """Of all pixels that each box touches."""
    (height, width), edges = picture.shape, np.ascontiguousarray(boxes.T, np.float32)
    left, right = np.floor(edges[0]), np.ceil(edges[2])
    top, bottom = np.floor(edges[1]), np.ceil(edges[3])
    left, right = (x.clip(0, width).astype(np.int32) for x in (left, right))
    top, bottom = (y.clip(0, height).astype(np.int32) * (width + 1) for y in (top, bottom))
    at = np.asarray(cv2.integral(picture)).take  # Where these overflow, so do their differences.
    return (at(bottom + right) - at(top + right) - at(bottom + left) + at(top + left)).astype(int)


def _down_the_middle(ground: Page, boxes: Boxes) -> Indices:
    """The ground's grey at many heights in each box."""
    left, top, right, bottom = boxes.astype(np.float32).T[:, :, None]
    x = ((left + right) / 2).clip(0, ground.shape[1] - 1).astype(np.int32)
    y = (top + (bottom - top) * _HEIGHTS).clip(0, len(ground) - 1).astype(np.int32)
    colours = ground.reshape(-1, 3).take(y * ground.shape[1] + x, 0)
    return np.asarray(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), np.int16)


def _cores(boxes: Boxes, shape: tuple[int, ...]) -> Indices:
    """The cells in the middle of each box, which its neighbours in the line do not reach."""
    inset = np.minimum((boxes[:, 2:] - boxes[:, :2]) * [0.25, 0.15], _CELL)
    inset = np.hstack([inset, -inset])
    cells = np.rint((boxes + inset).clip(0, shape[::-1] * 2) / _CELL).astype(np.int64)
    return np.hstack([cells[:, :2], np.maximum(cells[:, 2:], cells[:, :2] + 1)])


def _grid(shape: tuple[int, ...]) -> Mask:
    return np.zeros((shape[0] // _CELL + 3, shape[1] // _CELL + 3), np.uint8)


def _in_one_place(characters: Characters, is_inked: Flags, shape: tuple[int, ...]) -> Indices:
    """The characters that share their place with one of another run."""
    chosen = np.flatnonzero(is_inked)
    cores, runs = _cores(characters.boxes[chosen], shape), characters.runs[chosen]
    # A ligature's letters, and narrow neighbours, are in one place and in one run.
    is_new = np.ones(len(chosen), bool)
    is_new[1:] = (cores[1:, :2] >= cores[:-1, 2:]).any(1) | (runs[1:] != runs[:-1])
    is_new[1:] |= (cores[1:, 2:] <= cores[:-1, :2]).any(1)
    is_new |= (cores[:, 2:] - cores[:, :2]).min(1) > _NEAR  # Or a slanted watermark's would be too.
    steps, (left, top, right, bottom) = _grid(shape).astype(np.float32), cores[is_new].T
    for y, x, step in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(steps.reshape(-1), y * steps.shape[1] + x, np.float32(step))
    counts = np.asarray(cv2.integral(steps, sdepth=cv2.CV_32F))[1:, 1:]
    return chosen[_sums_in((counts > 1).view(np.uint8), cores.astype(float)) > 0]


def _layers(characters: Characters, shared: Indices, shape: tuple[int, ...]) -> list[Indices]:
    """Those characters in groups of whole runs, of which no two are in one place."""
    by_run: dict[int, list[tuple[int, tuple[slice, slice]]]] = {}
    for index, core in zip(shared.tolist(), _cores(characters.boxes[shared], shape), strict=True):
        cells = slice(core[1], core[3]), slice(core[0], core[2])
        by_run.setdefault(characters.runs[index], []).append((index, cells))
    layers = [(list[int](), _grid(shape)) for _ in range(_MOST_LAYERS)]
    for own in by_run.values():
        for members, taken in layers:
            if not any(taken[cells].any() for _, cells in own):
                for index, cells in own:
                    members.append(index)
                    taken[cells] = 1
                break
    return [np.array(members) for members, _ in layers if members]
