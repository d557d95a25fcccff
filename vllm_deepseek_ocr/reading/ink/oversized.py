"""A page whose print would be too small to read in one picture: a long strip, or a huge sheet."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.imaging.pixels import Page, shrunk
from vllm_deepseek_ocr.core.words import Boxes, heights_of
from vllm_deepseek_ocr.reading.ink.columns import find_columns
from vllm_deepseek_ocr.reading.ink.masks import (
    PALEST,
    Mask,
    dilated,
    find_components,
    find_ink,
    find_rules,
)
from vllm_deepseek_ocr.reading.ink.orientation import signs_both_ways

FEWEST_LETTERS = 3  # With fewer, marks are not taken for words.
# Shrunk by more than this, small print fades, so ink may then be as pale as this in steps of grey.
MUCH_SHRUNK, _PALEST = 2, 6
# In pixels at full detail: the longest page that is always read whole, the largest part, the paper
# kept around a part's print, and the shortest line of a drawing's frame.
_LARGE, _PART_HEIGHT, _PART_WIDTH, _MARGIN, _SHORTEST_RULE = 4096, 2000, 3000, 48, 300
_SEEN_SIDE = 1900  # A model sees a whole page with about so many pixels along it.
_LONGEST_SHAPE = 6  # DeepSeek's tiles reach this ratio of sides. A longer page is a strip.
_PAGE_SHAPE = 1.4  # A strip's parts may always be as tall for their width as an A4 page.
_LITTLE_INK, _SOME_INK = 0.002, 0.02  # Shares of a page: with a few marks, and with a few lines.
_LEGIBLE_WORD, _LEGIBLE_LINE = 8, 5  # The least height, as the model sees it, of a font and of ink.
_FEW_LETTERS, _LOST_RATIO = 10, 3  # Print is small if shrinking divides its letters by so much.
_THICKEST_RULE, _DOTS_DEPTHS = 2, 3  # In pixels, and the most depths of ink along a row of dots.
# In a cut's cost, the ink within a few pixels counts so many times as much as the ink in a far
# window. That window has at most so many pixels, and fits so many times into the page.
_NEAR_INK, _NEAR, _FAR, _FAR_PARTS = 20, 5, 101, 20


def find_parts(page: Page, zoom: float, known_letters: int, words: Boxes) -> list[Box] | None:
    """Return the boxes around the print to read one by one, or None for a page that is read whole.

    The page's full detail is `zoom` times that of these pixels. `words` are the PDF's own.
    """
    short, long = sorted(page.shape[:2])
    is_strip = long > _LONGEST_SHAPE * short
    if long * zoom <= (_PART_HEIGHT if is_strip else _LARGE):
        return None
    ink = find_ink(page, _PALEST if zoom > MUCH_SHRUNK else PALEST, with_pale=True)
    if not (is_strip or _has_small_print(page, ink, known_letters, words)):
        return None
    for left, top, right, bottom in words.clip(0).astype(int).tolist():
        if not ink[top : bottom + 1, left : right + 1].any():  # Shrinking left no trace of it.
            ink[top : bottom + 1, left : right + 1] = 1
    most = _PART_WIDTH / zoom, _PART_HEIGHT / zoom
    if is_strip:
        # A narrow strip gets short parts. A wide one's print may be large, so its lines stay whole.
        wide, high = (min(side, max(side / 2, _LONGEST_SHAPE * short)) for side in most)
        most = max(wide, short), max(high, _PAGE_SHAPE * short)
    whole, margin = Box.whole(size_of(ink)), math.ceil(_MARGIN / zoom)
    return list(_parts(ink, whole, most, margin, by_columns=not is_strip))


def has_only_rules(part: Page) -> bool:
    """Whether a part has no ink but rules, as a piece of a drawing's frame has."""
    ink = find_ink(part, with_pale=True)
    rules = find_rules(ink, _SHORTEST_RULE, down=False) | find_rules(ink, _SHORTEST_RULE, down=True)
    return bool(rules.any() and not cv2.subtract(ink, dilated(rules, 5, 5)).any())


def _has_small_print(page: Page, ink: Mask, known_letters: int, words: Boxes) -> bool:
    scale = _SEEN_SIDE / max(page.shape)
    if (scale * heights_of(words) < _LEGIBLE_WORD).any():
        return True
    if not ink.any():
        return False
    legible = _letters(find_ink(shrunk(page, scale)))
    if legible < FEWEST_LETTERS and ink.mean() < _LITTLE_INK:
        # Large marks alone, such as punched holes, can be seen as they are.
        return bool((scale * find_components(ink).sizes.min(1) < _LEGIBLE_WORD).any())
    # On a full page, rows of small marks are more often a photograph's dots.
    if ink.mean() < _SOME_INK and _has_tiny_line(ink, scale):
        return True
    return max(known_letters, _letters(find_ink(page))) > _LOST_RATIO * legible + _FEW_LETTERS


def _has_tiny_line(ink: Mask, scale: float) -> bool:
    """Whether a line too low to read has many strokes, unlike a rule, and shapes, unlike dots."""
    lines = find_components(dilated(ink, math.ceil(_LEGIBLE_LINE / scale), 1))
    heights = lines.sizes[:, 1]
    for box in lines.boxes[(heights > _THICKEST_RULE) & (scale * heights < _LEGIBLE_LINE)]:
        own = ink[Box(*box).slices]
        strokes = np.count_nonzero(np.diff(own[len(own) // 2])) / 2
        if strokes >= _FEW_LETTERS and len(np.unique(own.sum(0))) > _DOTS_DEPTHS:
            return True
    return False


def _letters(ink: Mask) -> int:
    return max(signs.letters for signs in signs_both_ways(ink))


def _parts(
    ink: Mask, box: Box, most: tuple[float, float], margin: int, by_columns: bool
) -> Iterator[Box]:
    """Cut a box into parts no wider or higher than `most`: by columns, or else by halving."""
    x, y, wide, high = cv2.boundingRect(ink[box.slices])
    if not wide:
        return
    left, top, _, _ = inked = Box(x, y, x + wide, y + high).moved(box.left, box.top)
    own = ink[inked.slices]
    if wide <= most[0] and high <= most[1]:
        yield inked.grown(margin).intersection(box)
        return
    # A piece that reaches the end of the print keeps the paper beyond it.
    xs, ys = {0: box.left, wide: box.right}, {0: box.top, high: box.bottom}
    columns = find_columns(own, is_huge=True) if by_columns else []
    for a, b, c, d in columns or _halves(own, most):
        piece = xs.get(a, left + a), ys.get(b, top + b), xs.get(c, left + c), ys.get(d, top + d)
        yield from _parts(ink, Box(*piece), most, margin, by_columns)


def _halves(ink: Mask, most: tuple[float, float]) -> list[Box]:
    high, wide = ink.shape
    if high > most[1] and (wide <= most[0] or _gap(ink.sum(1))[1] <= _gap(ink.sum(0))[1]):
        cut = _gap(ink.sum(1))[0]
        return [Box(0, 0, wide, cut), Box(0, cut, wide, high)]
    cut = _gap(ink.sum(0))[0]
    return [Box(0, 0, cut, high), Box(cut, 0, wide, high)]


def _gap(profile: np.ndarray) -> tuple[int, float]:
    """Return the place with least ink in the middle third, in a wide gap if any, and its ink."""
    inks = profile.astype(np.float32)
    widths = _NEAR, min(_FAR, len(inks) // _FAR_PARTS + 1)
    near, far = (cv2.blur(inks[None], (width, 1)).ravel() for width in widths)
    cost = _NEAR_INK * (inks + near) + far
    first = max(1, len(inks) // 3)
    place = first + int(np.argmin(cost[first : 2 * first + 1]))
    return place, float(inks[place])
