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

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.words import Boxes, Flags, Floats, Indices, sizes_of
from vllm_deepseek_ocr.reading.ink.masks import Mask, dilated, grey_of, sums_in
from vllm_deepseek_ocr.reading.pdf.characters import JOINED, Characters, address, each
from vllm_deepseek_ocr.reading.pdf.glyphs import pictures_of

# In steps of grey, of 255: the least that is a glyph's ink, and the least change that it must make.
_INK, _CHANGE = 40, 3
# The least contrast of a character with its ground. On a dark one, the eye needs more.
_FAINTEST, _FAINTEST_ON_DARK, _DARK = 16, 64, 96
_PALE = 80  # Print with less contrast is pale, as a watermark is, and a stroke through it has more.
_HALF_COVERED = 0.5  # A pixel that changes by less than this share of its neighbours is covered.
# The share of a character's ink that must show. A stroke through it takes less, and hatching more.
# More must show where it lies over other text, and nearly all next to hidden characters.
_MOSTLY, _NEARLY, _WHOLLY = 0.62, 0.85, 0.95
# A cover seldom hides only one character. So a sign of one counts only if, among so many characters
# in a row, a few have it, or several, or many.
_NEAR, _FEW, _SEVERAL, _MANY = 7, 2, 3, 4
_ROUGH, _ROUGH_CORNERS = 40, 3  # Hatching varies by so many greys, at so many of a box's corners.
_SOLID = 0.8  # A glyph that fills this share of a box, in a row of such, is a block and no letter.
_SHORT_RUN = 4  # In characters. A longer run with only thin glyphs is squashed, and no row of l's.
_EXACTLY = 1e-3  # In pixels. Boxes that meet so exactly were cut from one box.
_INNER = 0.6  # A glyph must have ink at each side of its box, outside this share of the box.
_CORE_INSET = (0.25, 0.15)  # Shares of a box's width and height that neighbours may reach into.
_SMALLEST = 3.5  # Pixels at 144 dpi. No letter of a run that can be read is smaller.
_MOST_LAYERS = 4  # Of texts in one place that are told apart. Any more count as hidden.
_SIDE = 3  # The least width of a box's side, in pixels. PDFium may draw a glyph one off.
_AT_ONCE = 10_000  # Characters, to bound the memory.
_CELL = 3  # Pixels, in the grid that finds characters in one place.
_LARGE_CORE = 7  # In cells. Larger letters, like a watermark's, never count as one with the last.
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
    ground: Page  # A picture of the page without its text.


def draw(page: pdfium.PdfPage, scale: float, margins: Sequence[float] = (0, 0, 0, 0)) -> Page:
    """Render a page as RGB. PDFium draws text twice as fast in BGR, so it is converted after."""
    pixels = page.render(scale=scale, crop=margins).to_numpy()
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels), np.uint8)


def find_visibility(characters: Characters, pixels: Page, scale: float, zoom: float) -> Visibility:
    """Find what shows in `pixels`, the page at `scale`. The model sees up to `zoom` times more."""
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
        own_ground, own_ink = painter.without(own), painter.alone(own)
        measures[:, chosen] = _measure(pixels, own_ground, own_ink, boxes[chosen])

    shades = _down_the_middle(ground, boxes)
    is_faint = contrast < np.where(shades.max(1) < _DARK, _FAINTEST_ON_DARK, _FAINTEST)
    is_hidden = is_printed & ((share < _MOSTLY) | is_faint)
    is_hidden[shared] |= share[shared] < _NEARLY  # Two texts over each other are neither.
    is_solid, is_rough = fill > _SOLID, np.ptp(shades, axis=1) > _ROUGH
    is_hidden |= _with_neighbours(characters.are(str.isalnum) & is_solid, _SEVERAL) & is_solid
    if len(rough := np.flatnonzero(_with_neighbours(is_rough, _FEW) & has_ink)):
        is_hatched = np.isin(np.arange(len(boxes)), rough[_are_hatched(ground, boxes[rough])])
        is_hidden |= _with_neighbours(is_hatched, _SEVERAL) & is_hatched
    # What a cover leaves between and beside hidden characters cannot be read either.
    is_hidden |= is_printed & (share < _WHOLLY) & _with_neighbours(is_hidden, _FEW)
    is_hidden[1:-1] |= is_printed[1:-1] & is_hidden[:-2] & is_hidden[2:]
    stroke = abs(shades[:, 3:-3] - shades[:, :1]).max(1)
    is_struck = (stroke > _PALE) & (abs(shades[:, 0] - shades[:, -1]) < _FAINTEST)
    return Visibility(is_hidden, contrast < _PALE, is_struck, ink, ground)


def _may_show(characters: Characters, is_printed: Flags, zoom: float) -> Flags:
    """Return which characters are drawn, large enough to be read, and have their own glyph."""
    boxes, (runs, owners) = characters.boxes, np.unique(characters.runs, return_inverse=True)
    is_drawn = ~np.isin(each("FPDFTextObj_GetTextRenderMode", runs.tolist()), _INVISIBLE_MODES)
    sides = np.sort(sizes := sizes_of(boxes)) * zoom * is_printed[:, None]
    shorter, longer = np.zeros((2, len(runs)))
    np.maximum.at(shorter, owners, sides[:, 0])
    np.maximum.at(longer, owners, sides[:, 1])
    is_squashed = (shorter < _SMALLEST / 2) & (np.bincount(owners) > _SHORT_RUN)
    is_tiny = ((longer < _SMALLEST) | is_squashed)[owners] & characters.are(str.isalnum)
    # PDFium shares out a box evenly among the letters of a text that stands in for the glyphs.
    steps = abs(boxes[1:, :2] - boxes[:-1, :2])
    is_in_line = (steps.min(1) < _EXACTLY) & (steps.max(1) > _EXACTLY)
    is_slice = is_in_line & (abs(steps - sizes[1:]).min(1) < _EXACTLY)
    is_slice = np.append(False, is_slice) | np.append(is_slice, False)
    is_stand_in = is_slice[: len(boxes)] & _with_neighbours(is_slice[: len(boxes)], _MANY)
    is_letter = characters.are(lambda letter: letter.isalnum() and letter < "\u2e80")
    return np.asarray(is_drawn[owners] & ~is_tiny & ~(is_stand_in & is_letter))


def _with_neighbours(flags: Flags, count: int) -> Flags:
    """Return which characters have at least `count` flags among the few nearest to them."""
    if not len(flags):
        return flags
    return np.convolve(flags, np.ones(_NEAR))[_NEAR // 2 :][: len(flags)] >= count


def _are_hatched(ground: Page, boxes: Boxes) -> Flags:
    """Whether the ground has lines both at the top of a box and at its foot."""
    grey, parts = grey_of(ground), np.array_split(boxes, len(boxes) // _AT_ONCE + 1)
    pictures = np.concatenate([pictures_of(grey, part) for part in parts])
    # Thirds from the top, each in a left and a right half.
    corners = pictures.reshape(len(pictures), 3, 4, 2, 6).std((2, 4))[:, ::2]
    return np.asarray((corners > _ROUGH / 2).sum((1, 2)) >= _ROUGH_CORNERS)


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
        """Return how much of each pixel these text objects cover, whatever their colour."""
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
    """Return for each box the share of its ink that shows, its contrast, and how full it is."""
    around = Box.around([boxes.min(0), boxes.max(0)]).grown(2).inside(size_of(ink))
    part, boxes = around.slices, boxes - [around.left, around.top] * 2
    change = cv2.cvtColor(cv2.absdiff(pixels[part], ground[part]), cv2.COLOR_RGB2GRAY)
    own = cv2.threshold(ink[part], _INK, 0, cv2.THRESH_TOZERO)[1]
    shown = cv2.bitwise_and(own, cv2.threshold(change, _CHANGE, 255, cv2.THRESH_BINARY)[1])
    if is_any_lost := cv2.countNonZero(shown) < cv2.countNonZero(own):
        expected = cv2.multiply(own, dilated(change, 5, 5), scale=_HALF_COVERED / 255)
        shown = cv2.bitwise_and(shown, cv2.compare(change, expected, cv2.CMP_GE))

    # A glyph's ink reaches every side of its box, unless it is clipped or runs off the page.
    sizes = np.tile(sizes_of(boxes), 2)
    boxes = boxes + (sizes < _SIDE) * [0, -0.5, 0, 0.5]
    cuts = np.minimum(_INNER * sizes, sizes - _SIDE).clip(0)
    sides = [boxes + cuts * side for side in np.diag([1, 1, -1, -1])]
    whole, *at_sides = sums_in(shown, np.vstack([boxes, *sides])).reshape(5, -1)
    total = np.maximum(1, sums_in(own, boxes) if is_any_lost else whole)
    fill = total / 255 / np.maximum(1, sizes[:, :2].prod(1)) * (sizes.min(1) > 2 * _SIDE)
    share, contrast = whole / total * np.all(at_sides, 0), 255 * sums_in(change, boxes) / total
    return np.stack([share, contrast, fill])


def _down_the_middle(ground: Page, boxes: Boxes) -> Indices:
    """Return the ground's grey at many heights in each box."""
    left, top, right, bottom = boxes.astype(np.float32).T[:, :, None]
    x = ((left + right) / 2).clip(0, ground.shape[1] - 1).astype(np.int32)
    y = (top + (bottom - top) * _HEIGHTS).clip(0, len(ground) - 1).astype(np.int32)
    colours = ground.reshape(-1, 3).take(y * ground.shape[1] + x, 0)
    return np.asarray(grey_of(colours), np.int16)


def _cores(boxes: Boxes, shape: tuple[int, ...]) -> Indices:
    """Return the cells in the middle of each box, which its neighbours in the line do not reach."""
    inset = np.minimum(sizes_of(boxes) * _CORE_INSET, _CELL)
    inset = np.hstack([inset, -inset])
    cells = np.rint((boxes + inset).clip(0, shape[::-1] * 2) / _CELL).astype(np.int64)
    return np.hstack([cells[:, :2], np.maximum(cells[:, 2:], cells[:, :2] + 1)])


def _grid(shape: tuple[int, ...]) -> Mask:
    return np.zeros((shape[0] // _CELL + 3, shape[1] // _CELL + 3), np.uint8)


def _in_one_place(characters: Characters, is_inked: Flags, shape: tuple[int, ...]) -> Indices:
    """Return the characters that share their place with one of another run."""
    chosen = np.flatnonzero(is_inked)
    cores, runs = _cores(characters.boxes[chosen], shape), characters.runs[chosen]
    # A ligature's letters, and narrow neighbours, are in one place and in one run.
    is_new = np.ones(len(chosen), bool)
    is_new[1:] = (cores[1:, :2] >= cores[:-1, 2:]).any(1) | (runs[1:] != runs[:-1])
    is_new[1:] |= (cores[1:, 2:] <= cores[:-1, :2]).any(1)
    is_new |= sizes_of(cores).min(1) > _LARGE_CORE
    steps, (left, top, right, bottom) = _grid(shape).astype(np.float32), cores[is_new].T
    for y, x, step in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(steps.reshape(-1), y * steps.shape[1] + x, np.float32(step))
    counts = np.asarray(cv2.integral(steps, sdepth=cv2.CV_32F))[1:, 1:]
    return chosen[sums_in((counts > 1).view(np.uint8), cores) > 0]


def _layers(characters: Characters, shared: Indices, shape: tuple[int, ...]) -> list[Indices]:
    """Sort the shared characters into groups of whole runs, none of which overlap in a group."""
    by_run: dict[int, list[tuple[int, tuple[slice, slice]]]] = {}
    for index, core in zip(shared.tolist(), _cores(characters.boxes[shared], shape), strict=True):
        by_run.setdefault(characters.runs[index], []).append((index, Box(*core).slices))
    layers = [(list[int](), _grid(shape)) for _ in range(_MOST_LAYERS)]
    for own in by_run.values():
        for members, taken in layers:
            if not any(taken[cells].any() for _, cells in own):
                for index, cells in own:
                    members.append(index)
                    taken[cells] = 1
                break
    return [np.array(members) for members, _ in layers if members]
