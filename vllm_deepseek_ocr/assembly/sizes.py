"""How large an element is printed."""

import math

from vllm_deepseek_ocr.assembly.elements import Element
from vllm_deepseek_ocr.pages.letter_widths import ems

_LEADING = 1.2


def print_size(element: Element) -> float:
    """Its font's size, as a share of the page's longer side. 0 without a box.

    The width of its lines tells that best, since their height depends on the letters in them.
    """
    place, length = element.places[0], max(1, ems(element.words))
    if not place.boxes:
        return 0
    if place.lines:
        height = max(bottom - top for _, top, _, bottom in place.lines)
        size = sum(right - left for left, _, right, _ in place.lines) / length
        size = min(max(size, 0.85 * height), 1.6 * height)
    else:
        left, top, right, bottom = place.boxes[0]
        lines = max(1, round(math.sqrt(length * (bottom - top) / (right - left) / _LEADING)))
        size = (bottom - top) / lines / _LEADING
    return size / max(place.size)
