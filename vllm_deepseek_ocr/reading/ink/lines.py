"""A block's marks sorted into lines and words, and a table's into columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vllm_deepseek_ocr.core.words import Boxes, Indices, around_each

_CLAUSE_GAP = 0.5  # In heights of a line. A full-width comma leaves more, and two characters less.


@dataclass(frozen=True)
class Line:
    spans: Boxes  # [count, 2]: where its ink starts and stops, from the left.
    top: float
    bottom: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.spans[0, 0], self.top, self.spans[-1, 1], self.bottom


def letter_height(marks: Boxes) -> float:
    """Of the tall ones. Dots and dust count for little."""
    heights = marks[:, 3] - marks[:, 1]
    weights = np.minimum(heights, 3 * np.median(heights))
    return float(np.quantile(heights, 0.75, weights=weights, method="inverted_cdf"))


def lines_of(marks: Boxes) -> list[Line]:
    if not len(marks):
        return []
    usual, heights = letter_height(marks), marks[:, 3] - marks[:, 1]
    middles = (marks[:, 1] + marks[:, 3]) / 2
    # Dots lie between the lines, and letters that touch may span two.
    is_letter = (heights > 0.45 * usual) & (heights < 1.7 * usual)
    centres = _centres(np.sort(middles[is_letter]), usual)
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, middles)
    is_kept = is_letter | (abs(middles - centres[nearest]) < 0.9 * usual)
    lines = []
    for index in np.unique(nearest[is_letter]):
        letters = marks[(nearest == index) & is_letter]
        own = marks[(nearest == index) & is_kept]
        left, right = letters[:, 0].min() - 1.5 * usual, letters[:, 2].max() + 1.5 * usual
        spans = _merged(own[(own[:, 2] > left) & (own[:, 0] < right)][:, [0, 2]])
        lines.append(
            Line(spans, np.quantile(letters[:, 1], 0.05), np.quantile(letters[:, 3], 0.97))
        )
    return lines


def _centres(middles: Boxes, height: float) -> Boxes:
    """The heights where most letters are, with no two closer than lines can be."""
    near = np.searchsorted(middles, middles + 0.25 * height)
    near -= np.searchsorted(middles, middles - 0.25 * height)
    centres, is_taken = [], np.zeros(len(middles), bool)
    for index in np.argsort(-near, kind="stable").tolist():
        if not is_taken[index]:
            centres.append(middle := middles[index])
            is_taken[slice(*np.searchsorted(middles, [middle - height, middle + height]))] = True
    return np.sort(centres)


def _merged(spans: Boxes) -> Boxes:
    spans = spans[np.argsort(spans[:, 0])]
    reach = np.maximum.accumulate(spans[:, 1])
    starts = np.flatnonzero(np.append(True, spans[1:, 0] > reach[:-1]))
    return np.stack([spans[starts, 0], np.maximum.reduceat(spans[:, 1], starts)], 1)


def columns_of(marks: Boxes, rules: Boxes, count: int) -> Indices:
    """Each mark's column, by the table's rules or else by its widest gaps."""
    centres = (marks[:, 0] + marks[:, 2]) / 2
    if count < 2 or not len(marks):
        return np.zeros(len(marks), np.int64)
    height, (left, top), (right, bottom) = letter_height(marks), marks.min(0)[:2], marks.max(0)[2:]
    shared = np.minimum(rules[:, 3], bottom) - np.maximum(rules[:, 1], top)
    ruled = np.sort(rules[(shared > 3 * height) & (rules[:, 0] > left) & (rules[:, 2] < right), 0])
    ruled = ruled[np.diff(ruled, prepend=-np.inf) > height]
    return np.searchsorted(ruled if len(ruled) == count - 1 else _gaps(marks, count - 1), centres)


def _gaps(marks: Boxes, count: int) -> Boxes:
    """A cell that spans columns covers a gap, so a gap may have a few letters in it."""
    reach, start = 0.3 * letter_height(marks), marks[:, 0].min()
    edges = (marks[:, [0, 2]] - start + [-reach, reach]).clip(0).astype(int)
    steps = [np.bincount(edge, minlength=edges.max() + 1) for edge in edges.T]
    cover = np.cumsum(steps[0] - steps[1])[:-1]
    best = np.zeros((0, 2), np.int64)
    for allowed in np.unique(cover)[:12]:
        changes = np.flatnonzero(np.diff(cover <= allowed, prepend=False, append=False))
        gaps = changes.reshape(-1, 2)
        gaps = gaps[
            (gaps[:, 0] > 0) & (gaps[:, 1] < len(cover)) & (np.diff(gaps)[:, 0] > reach / 2)
        ]
        best = max(best, gaps, key=len)
        if len(best) >= count:
            break
    widest = np.sort(np.argsort(best[:, 0] - best[:, 1])[:count])
    return best[widest].mean(1) + start


def word_boxes(lines: Sequence[Line], is_unspaced: bool, is_right_to_left: bool) -> Boxes:
    """Each printed word's box, and in a fifth column its length in heights of a line.

    In a script without spaces a word is a clause, which may go on in the next line.
    """
    if not lines:
        return np.zeros((0, 5))
    spans, counts = np.concatenate([line.spans for line in lines]), [len(x.spans) for x in lines]
    tops, bottoms = np.repeat([(line.top, line.bottom) for line in lines], counts, 0).T
    height = max(1, float(np.median(bottoms - tops)))
    is_break = np.diff(owners := np.repeat(np.arange(len(lines)), counts)) > 0
    rest = spans[:, 1].max() - spans[:-1, 1] if is_unspaced else np.inf
    gaps = np.where(is_break, rest, spans[1:, 0] - spans[:-1, 1]) / height
    is_space = gaps > (_CLAUSE_GAP if is_unspaced else _narrowest_space(gaps[~is_break]))
    lengths = np.diff(spans)[:, 0] / height + np.append(np.where(is_space, 0, gaps), 0)
    firsts = np.flatnonzero(np.append(True, is_space))
    boxes = around_each(np.stack([spans[:, 0], tops, spans[:, 1], bottoms], 1), firsts)
    words = np.column_stack([boxes, np.add.reduceat(lengths, firsts)])
    return words[np.lexsort((-firsts, owners[firsts]))] if is_right_to_left else words


def _narrowest_space(gaps: Boxes) -> float:
    """Half way between the usual gap inside a word and the usual space."""
    gaps, space = gaps.clip(0, 0.8), 0.28
    for _ in range(4):
        if 0 < (gaps > space).sum() < len(gaps):
            space = float(np.median(gaps[gaps > space]) + np.median(gaps[gaps <= space])) / 2
    return space
