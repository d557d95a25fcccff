"""A page whose print would be too small to read in one picture: a long strip, or a huge sheet."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.ink import Mask, find_ink
from vllm_deepseek_ocr.pages.orientation import find_lines
from vllm_deepseek_ocr.pages.transforms import shrunk
from vllm_deepseek_ocr.schema.blocks import Box

# In pixels at full detail.
_LARGE, _PART_HEIGHT, _PART_WIDTH, _MARGIN = 4096, 2000, 3000, 48
_SEEN_SIDE = 1900  # About what a model makes of a whole page.
_LONGEST_SHAPE = 6  # DeepSeek's tiles reach that far.
_PALEST, _LITTLE_INK = 6, 0.002


def find_parts(page: Page, zoom: float, known_letters: int) -> list[Box] | None:
    """The boxes to read one by one, around its print. None for a page that is read whole.

    `zoom` is the page's full detail over that of these pixels.
    """
    short, long = sorted(page.shape[:2])
    if long * zoom <= _LARGE:
        return None
    ink = find_ink(page, _PALEST) if zoom > 2 else find_ink(page)
    is_strip = long > _LONGEST_SHAPE * short
    if not (is_strip or _has_small_print(page, ink, known_letters)):
        return None
    height, width = ink.shape
    # A strip's print may be large, and its lines must stay whole.
    most = (
        max(_PART_WIDTH / zoom, short * is_strip),
        max(_PART_HEIGHT / zoom, 1.4 * short * is_strip),
    )
    return list(_parts(ink, (0, 0, width, height), most, math.ceil(_MARGIN / zoom)))


def _has_small_print(page: Page, ink: Mask, known_letters: int) -> bool:
    def letters(ink: Mask) -> int:
        return max(lines.letters for lines in find_lines(ink))

    legible = letters(find_ink(shrunk(page, _SEEN_SIDE / max(page.shape))))
    if legible < 3 and ink.mean() < _LITTLE_INK:
        return True
    return max(known_letters, letters(ink)) > 3 * legible + 10


def _parts(ink: Mask, box: Box, most: tuple[float, float], margin: int) -> Iterator[Box]:
    """From top to bottom, and then from left to right. `most` is a width and a height."""
    x, y, wide, high = cv2.boundingRect(ink[box[1] : box[3], box[0] : box[2]])
    if not wide:
        return
    left, top, right, bottom = box[0] + x, box[1] + y, box[0] + x + wide, box[1] + y + high
    own = ink[top:bottom, left:right]
    if high > most[1] and (wide <= most[0] or _gap(own.sum(1))[1] <= _gap(own.sum(0))[1]):
        cut = top + _gap(own.sum(1))[0]
        halves = (*box[:3], cut), (box[0], cut, *box[2:])
    elif wide > most[0]:
        cut = left + _gap(own.sum(0))[0]
        halves = (*box[:2], cut, box[3]), (cut, *box[1:])
    else:
        left, top = max(box[0], left - margin), max(box[1], top - margin)
        yield left, top, min(box[2], right + margin), min(box[3], bottom + margin)
        return
    for half in halves:
        yield from _parts(ink, half, most, margin)


def _gap(profile: np.ndarray) -> tuple[int, float]:
    """The place with least ink near the middle, in a wide gap if there is one, and that ink."""
    inks = profile.astype(np.float32)
    near, far = (cv2.blur(inks[None], (n, 1)).ravel() for n in (5, min(101, len(inks) // 20 + 1)))
    cost = 20 * (inks + near) + far
    first = max(1, len(inks) // 3)
    place = first + int(np.argmin(cost[first : 2 * first + 1]))
    return place, float(inks[place])
