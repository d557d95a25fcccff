"""Which way a PDF page's text runs, from a sample of its characters."""

import math
from dataclasses import dataclass

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.orientation import MARGIN
from vllm_deepseek_ocr.pages.pdf_calls import written_by

_SAMPLED_CHARACTERS = 100
_NEARLY_ALL, _MOST = 0.9, 0.6
_WIDE = 1 / 3  # Of the page, both ways. A chart's sideways labels are a narrow band.


@dataclass(frozen=True)
class Direction:
    """In degrees clockwise that make the text upright."""

    usual: int = 0
    turn: int | None = None  # The same, if it is that of the page.


def find_direction(layer: pdfium.PdfTextPage) -> Direction:
    count = layer.count_chars()
    sample = range(0, count, max(1, count // _SAMPLED_CHARACTERS))
    if not (indices := [i for i in sample if not raw.FPDFText_IsGenerated(layer, i)]):
        return Direction()
    quarters = [round(raw.FPDFText_GetCharAngle(layer, i) / (math.pi / 2)) for i in indices]
    turns = -(90 * np.array(quarters) + layer.page.get_rotation()) % 360
    usual = int(np.bincount(turns).argmax())
    is_usual = turns == usual
    is_sure = is_usual.mean() >= _NEARLY_ALL or _is_body(layer, indices, is_usual, usual)
    return Direction(usual, usual if is_sure else None)


def _is_body(
    layer: pdfium.PdfTextPage, indices: list[int], is_usual: np.ndarray, turn: int
) -> bool:
    """As a sideways table is, under an upright running header."""
    if is_usual.mean() < _MOST:
        return False
    left, bottom, right, top = layer.page.get_bbox()
    origins = written_by("FPDFText_GetCharOrigin", layer, indices, 2)
    places = (origins - (left, bottom)) / (right - left, top - bottom)
    is_inside = (abs(places - 0.5) < 0.5 - MARGIN).all(1)
    if turn:  # Upright words in the body may be the text, and the others a chart's labels.
        return bool(is_inside.sum() > 10 and is_usual[is_inside].all())
    is_wide = (np.ptp(places[is_usual], axis=0) > _WIDE).all()
    return bool(is_wide or (is_inside.sum() > 10 and is_usual[is_inside].mean() >= _NEARLY_ALL))
