"""Converting samples of any type, with or without alpha, to legible 8-bit RGB."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.imaging.pixels import Page, strips

# A function that returns rows of a picture as (row, column, channel): grey or RGB, and any alpha.
Rows = Callable[[slice], NDArray[Any]]
Colour = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)
# Wide types often hold narrower data, such as 12-bit scans in 16 bits.
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
# Resampling leaves floats a little outside their range.
_OVERSHOOT = 0.25
_FAULTY_SHARE = 1e-4  # The share of pixels at each extreme that may be a scanner's faults.


def paint(page: Page, rows: Rows, paper: Colour | None = None) -> None:
    """Fill `page` with the picture. `paper` shows through alpha; by default it suits the ink."""
    parts = strips(*page.shape[:2])
    sample = rows(slice(0, 1))
    has_alpha = sample.shape[2] in (2, 4)
    if sample.dtype != np.uint8:
        rows = _in_8_bits(rows, parts, has_alpha)
    if has_alpha:
        rows = _on_paper(rows, paper or _contrasting_paper(rows, parts))
    for part in parts:
        page[part] = rows(part)


def brightened(page: Page) -> Page:
    """Brighten a page that looks black, such as a 0/1 mask or 12-bit data in a 16-bit file."""
    peak = int(page.max())
    return page * np.uint8(255 // peak) if 0 < peak < 16 else page


def _in_8_bits(rows: Rows, parts: list[slice], has_alpha: bool) -> Rows:
    extremes = np.array([_extremes(rows(part)) for part in parts])
    if not np.isfinite(extremes).all():
        raise ValueError("The image has NaN or infinite values. Replace them with paper's value.")
    lows, highs = extremes[:, 0].min(0), extremes[:, 1].max(0)
    slack = _OVERSHOOT if rows(slice(0, 1)).dtype.kind == "f" else 0
    colours = len(lows) - has_alpha
    ranges = [_black_and_white(lows[:colours].min(), highs[:colours].max(), slack)] * colours
    ranges += [_black_and_white(0, highs[-1], slack)] * has_alpha
    black, white = np.array(ranges, np.float64).T

    def scaled(part: slice) -> NDArray[np.uint8]:
        values = rows(part) - black
        values *= 255 / (white - black)
        return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)

    return scaled


def _extremes(strip: NDArray[Any]) -> NDArray[np.float64]:
    """Return each channel's darkest and brightest values, ignoring a few faulty pixels."""
    shares = (_FAULTY_SHARE, 1 - _FAULTY_SHARE)
    return np.quantile(strip.astype(np.float64), shares, axis=(0, 1), method="nearest")


def _black_and_white(low: float, high: float, slack: float) -> tuple[float, float]:
    white = next((level for level in _WHITE_LEVELS if high <= level * (1 + slack)), high)
    if white > 1 and high < white / 4:  # No usual scale fits, and it would be nearly black.
        white = high
    if low < -_OVERSHOOT * white:  # Signed or normalised values, such as -1..1.
        return low, high if high > low else 0
    return 0, white


def _contrasting_paper(rows: Rows, parts: list[slice]) -> Colour:
    """Choose a background: white, unless light ink borders on the transparent areas."""
    edges = light_edges = light_area = area = 0
    for strip in map(rows, parts):
        alpha = strip[..., -1].astype(np.int16)
        is_light = strip[..., :-1].mean(-1, dtype=np.float32) > 160
        light_area, area = light_area + (is_light & (alpha > 127)).sum(), area + alpha.size
        rise = np.diff(alpha, axis=1).clip(min=0)
        edges, light_edges = edges + rise.sum(), light_edges + rise[is_light[:, 1:]].sum()
    is_sheet = 2 * light_area > area  # A light page with cut corners is paper, not ink.
    if is_sheet or light_edges <= 0.2 * edges:
        return WHITE
    return (0, 0, 0) if light_edges >= 0.8 * edges else (127, 127, 127)


def _on_paper(rows: Rows, paper: Colour) -> Rows:
    def blended(part: slice) -> NDArray[np.uint16]:
        strip = rows(part).astype(np.uint16)
        ink, alpha = strip[..., :-1], strip[..., -1:]
        return (ink * alpha + np.array(paper, np.uint16) * (255 - alpha) + 127) // 255

    return blended
