"""Finding where a table's columns are printed, so that its parts on two pages can be matched."""

from itertools import pairwise

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.words import Boxes, centres_of, sizes_of
from vllm_deepseek_ocr.reading.ink.lines import Marks, columns_of, letter_height, lines_of

_THIN = 0.002  # Of the page's longer side. A thinner upright mark may be a piece of a short rule.
# These are in heights of a tall letter.
_NARROWEST = 1.2  # Rules that are closer together are a double rule, or the table's frame.
# Without rules, a narrower column may be dust and a narrower gap a space, so neither is known.
_LEAST_WIDTH, _LEAST_GAP = 0.45, 0.7
_LAST_LINES = 4  # So much of a column's foot is searched for its last line.


def printed_columns(table: Block, ink: Boxes, marks: Marks) -> tuple[Box, ...]:
    """Return two boxes for each printed column, from the left: its own, and its last line's.

    Ruled columns reach from rule to rule, and so touch. Others are as wide as their ink. Each is
    as high as its ink, so an empty one has no height.
    """
    if not (table.boxes and len(ink)):
        return ()
    box, height = Box.around(table.boxes), letter_height(ink)
    frame, (widths, heights) = marks.levelled(box), sizes_of(ink).T
    ink = ink[(widths > _THIN * max(marks.size)) | (widths > heights)]
    cells = tables.placed(tables.from_html(table.text))
    filled = len({column for _, column, cell in cells if cell.text})
    rules = _inner_rules(marks.rules, frame, height)
    # Where cells span columns, some rules are too short to be found.
    has_spans = any(cell.columns > 1 for _, _, cell in cells)
    if rules and (has_spans or len(rules) + 1 >= filled):
        owners = np.searchsorted(rules, centres_of(ink)[:, 0])
        sides = [*pairwise([frame[0], *rules, frame[2]])]
        inks = [ink[owners == column] for column in range(len(sides))]
    else:
        owners = columns_of(ink, np.zeros((0, 4)), filled)
        inks = [ink[owners == column] for column in np.unique(owners)]
        sides = [(own[:, 0].min(), own[:, 2].max()) for own in inks]
        steps = np.diff(np.ravel(sides))  # The columns' widths, and the gaps between them.
        if (steps[::2] < _LEAST_WIDTH * height).any() or (steps[1::2] < _LEAST_GAP * height).any():
            return ()
    found = []
    for (left, right), own in zip(sides, inks, strict=True):
        top, bottom = (own[:, 1].min(), own[:, 3].max()) if len(own) else (0, 0)
        lines = lines_of(own[own[:, 3] > bottom - _LAST_LINES * height])
        found += [(left, top, right, bottom), lines[-1].box if lines else (left, 0, left, 0)]
    # On a skewed page, the columns are put where they cross the middle of the table's box.
    shift = round(box.centre[0] - (frame[0] + frame[2]) / 2)
    return tuple(Box.rounded(map(float, edges)).moved(shift, 0) for edges in found)


def _inner_rules(rules: Boxes, frame: Boxes, height: float) -> list[float]:
    """Return where the rules between a table's columns are, from the left."""
    (left, top, right, bottom), least = frame, _NARROWEST * height
    is_level = np.minimum(rules[:, 3], bottom) - np.maximum(rules[:, 1], top) > height
    middles = np.sort(centres_of(rules[is_level])[:, 0])
    middles = middles[(left + least < middles) & (middles < right - least)]
    return [*middles[np.diff(middles, prepend=-np.inf) > least].tolist()]
