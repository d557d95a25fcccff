"""A page whose print would be too small to read in one picture: a long strip, or a huge sheet."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.imaging.pixels import Page, shrunk
from vllm_deepseek_ocr.core.words import Boxes
from vllm_deepseek_ocr.reading.ink.columns import find_columns
from vllm_deepseek_ocr.reading.ink.masks import Mask, find_all_ink, find_ink, find_rules
from vllm_deepseek_ocr.reading.ink.orientation import find_lines

# In pixels at full detail.
_LARGE, _PART_HEIGHT, _PART_WIDTH, _MARGIN = 4096, 2000, 3000, 48
_SEEN_SIDE = 1900  # About what a model makes of a whole page.
_LONGEST_SHAPE = 6  # DeepSeek's tiles reach that far.
_PALEST, _LITTLE_INK, _SOME_INK = 6, 0.002, 0.02
_LEGIBLE_WORD, _LEGIBLE_LINE = 8, 5  # As the model sees them: the font's height and the ink's.
_FEW_LETTERS, _SHORTEST_RULE = 10, 300


def find_parts(page: Page, zoom: float, known_letters: int, words: Boxes) -> list[Box] | None:
    """The boxes to read one by one, around its print. None for a page that is read whole.

    `zoom` is the page's full detail over that of these pixels. `words` are the PDF's own.
    """
    short, long = sorted(page.shape[:2])
    is_strip = long > _LONGEST_SHAPE * short
    if long * zoom <= (_PART_HEIGHT if is_strip else _LARGE):
        return None
    ink = find_all_ink(page, _PALEST) if zoom > 2 else find_all_ink(page)
    if not (is_strip or _has_small_print(page, ink, known_letters, words)):
        return None
    for left, top, right, bottom in words.clip(0).astype(int).tolist():
        if not ink[top : bottom + 1, left : right + 1].any():  # It was shrunk without a trace.
            ink[top : bottom + 1, left : right + 1] = 1
    most = _PART_WIDTH / zoom, _PART_HEIGHT / zoom
    if is_strip:
        # A narrow one gets short parts. A wide one's print may be large, and its lines stay whole.
        wide, high = (min(side, max(side / 2, _LONGEST_SHAPE * short)) for side in most)
        most = max(wide, short), max(high, 1.4 * short)
    whole, margin = (0, 0, ink.shape[1], len(ink)), math.ceil(_MARGIN / zoom)
    return list(_parts(ink, Box(*whole), most, margin, by_columns=not is_strip))


def has_only_rules(part: Page) -> bool:
    """As a piece of a drawing's frame has."""
    ink = find_all_ink(part)
    rules = find_rules(ink, _SHORTEST_RULE, down=False) | find_rules(ink, _SHORTEST_RULE, down=True)
    return bool(rules.any() and not cv2.subtract(ink, cv2.dilate(rules, np.ones((5, 5)))).any())


def _has_small_print(page: Page, ink: Mask, known_letters: int, words: Boxes) -> bool:
    scale = _SEEN_SIDE / max(page.shape)
    if (scale * (words[:, 3] - words[:, 1]) < _LEGIBLE_WORD).any():
        return True
    if not ink.any():
        return False
    legible = _letters(find_ink(shrunk(page, scale)))
    if legible < 3 and ink.mean() < _LITTLE_INK:
        # Large marks alone, such as punched holes, can be seen as they are.
        sides = np.asarray(cv2.connectedComponentsWithStats(ink)[2][1:, 2:4]).min(1)
        return bool((scale * sides < _LEGIBLE_WORD).any())
    # On a full page, rows of small marks are more often a photograph's dots.
    if ink.mean() < _SOME_INK and _has_tiny_line(ink, scale):
        return True
    return max(known_letters, _letters(find_ink(page))) > 3 * legible + _FEW_LETTERS


def _has_tiny_line(ink: Mask, scale: float) -> bool:
    """One with many strokes, unlike a rule, and with shapes, unlike a row of dots or dashes."""
    joined = cv2.dilate(ink, np.ones((1, math.ceil(_LEGIBLE_LINE / scale)), np.uint8))
    lines = np.asarray(cv2.connectedComponentsWithStats(joined)[2][1:, :4])
    for left, top, wide, high in lines[(lines[:, 3] > 2) & (scale * lines[:, 3] < _LEGIBLE_LINE)]:
        own = ink[top : top + high, left : left + wide]
        strokes = np.count_nonzero(np.diff(own[high // 2])) / 2
        if strokes >= _FEW_LETTERS and len(np.unique(own.sum(0))) > 3:
            return True
    return False


def _letters(ink: Mask) -> int:
    return max(lines.letters for lines in find_lines(ink))


def _parts(
    ink: Mask, box: Box, most: tuple[float, float], margin: int, by_columns: bool
) -> Iterator[Box]:
    """Column by column, or else from the top and then the left. `most` is a width and a height."""
    x, y, wide, high = cv2.boundingRect(ink[box.top : box.bottom, box.left : box.right])
    if not wide:
        return
    left, top, right, bottom = box.left + x, box.top + y, box.left + x + wide, box.top + y + high
    own = ink[top:bottom, left:right]
    if wide <= most[0] and high <= most[1]:
        left, top = max(box.left, left - margin), max(box.top, top - margin)
        yield Box(left, top, min(box.right, right + margin), min(box.bottom, bottom + margin))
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
    """The place with least ink near the middle, in a wide gap if there is one, and that ink."""
    inks = profile.astype(np.float32)
    near, far = (cv2.blur(inks[None], (n, 1)).ravel() for n in (5, min(101, len(inks) // 20 + 1)))
    cost = 20 * (inks + near) + far
    first = max(1, len(inks) // 3)
    place = first + int(np.argmin(cost[first : 2 * first + 1]))
    return place, float(inks[place])
