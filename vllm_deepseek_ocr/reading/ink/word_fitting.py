"""Where each word of a reading is printed, found without reading anything.

A block's lines are laid end to end. The strip is then cut into the words, at the least cost: each
piece should be as wide as its word, end at a space, and hold none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vllm_deepseek_ocr.core.text.letters import ems, is_right_to_left
from vllm_deepseek_ocr.core.words import Boxes, Flags, Floats, Indices
from vllm_deepseek_ocr.reading.ink.lines import Line

# Lengths are in heights of a line.
_SPACE = 0.3  # Wider gaps, and line breaks, are narrowed to this in the strip.
_LETTER_GAP, _GAP_DOUBT = 0.15, 0.13  # A gap is no space up to this, and surely one so much beyond.
_LONGEST_PIECE = 0.6  # Letters that touch are cut this fine, so that a word can end among them.
_NARROWEST_WORD = 0.2  # In ems. Even a word of combining marks takes some room.
_WIDTH_ERROR, _ERROR_GROWTH = 0.1, 0.22  # A guessed width is off by this, and more with its root.
_WIDTH_COST, _WIDTH_TAIL = 3, 6  # The cost of that error grows as a logarithm, to forgive outliers.
# The costs of a space inside a word or none after it, of a hyphen, of a unit of ink that belongs to
# no word, and of a word without ink.
_WRONG_GAP, _HYPHEN, _UNREAD_INK, _UNPRINTED_WORD = 2.5, 2.0, 2.0, 7.0
# To bound its time, the search keeps so many cuts around its best one, and gives a word at most so
# many pieces for each unit of its width, and so many in all.
_BEHIND, _AHEAD, _PIECES_A_UNIT, _MOST_PIECES = 120, 200, 4, 400
# For anchors, as logarithms: how far a word's width strays from its print's, relative to the word
# before and absolutely. Then the odds for a word that fits, against a misfit, and against a jump.
_SPREAD, _MOST_STRAY = 0.12, 0.45
_FIT, _MISFIT, _JUMP = 1.7, 2.0, 4.0
_PADDING = 0.4  # This is added to widths before they are compared, as a short word's is less exact.
_MOST_PAIRS = 3000**2  # Every word is tried at every place, so a longer text gets no anchors.


@dataclass(frozen=True)
class _Strip:
    """A block's lines laid end to end. Each array has a row for each piece of ink, in order."""

    spans: Boxes  # On the page.
    lines: Indices
    starts: Floats
    ends: Floats
    spaces: Floats  # How much the gap before it is like a space, from 0 to 1.


def fit_words(words: Sequence[tuple[str, bool]], lines: Sequence[Line]) -> Boxes:
    """Return a box for each word. Each is given as its text, and whether a space follows it."""
    strip = _strip(lines, is_right_to_left("".join(text for text, _ in words)))
    widths = np.array([max(_NARROWEST_WORD, ems(text)) for text, _ in words], float)
    is_spaced = np.array([space_after for _, space_after in words])
    gaps = strip.starts[1:] - strip.ends[:-1]
    between = np.where(is_spaced, _SPACE, np.median(gaps) if len(gaps) else 0)[:-1].sum()
    widths *= max(strip.ends[-1] - between, strip.ends[-1] / 2) / widths.sum()
    return _boxes(strip, lines, _cuts(strip, widths, is_spaced))


def _strip(lines: Sequence[Line], backwards: bool) -> _Strip:
    height = max(1, float(np.median([line.bottom - line.top for line in lines])))
    spans, counts = _in_pieces(np.concatenate([line.spans for line in lines]), height)
    owners = np.arange(len(lines)).repeat([len(line.spans) for line in lines]).repeat(counts)
    if backwards:
        spans = spans[np.lexsort((-np.arange(len(spans)), owners))]
    gaps = np.maximum(spans[1:, 0] - spans[:-1, 1], spans[:-1, 0] - spans[1:, 1]) / height
    gaps = np.append(0, np.where(np.diff(owners), _SPACE, gaps.clip(0, _SPACE)))
    lengths = np.diff(spans)[:, 0] / height
    ends = np.cumsum(gaps + lengths)
    spaces = ((gaps - _LETTER_GAP) / _GAP_DOUBT).clip(0, 1)
    return _Strip(spans, owners, ends - lengths, ends, spaces)


def _in_pieces(spans: Boxes, height: float) -> tuple[Boxes, Indices]:
    """Cut long spans. Return the pieces, and how many each span became."""
    lengths = np.diff(spans)[:, 0]
    counts = np.maximum(1, (lengths / (_LONGEST_PIECE * height)).round()).astype(int)
    steps = np.repeat(lengths / counts, counts)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = np.repeat(spans[:, 0], counts) + within * steps
    return np.stack([starts, starts + steps], 1), counts


def _cuts(strip: _Strip, widths: Floats, is_spaced: Flags) -> list[tuple[int, int]]:
    """Return each word's first piece, and the piece after its last, by dynamic programming.

    A word's table has a column for each cut where it may end, and a row for each count of pieces.
    """
    starts, ends = np.append(strip.starts, strip.ends[-1]), np.append(0, strip.ends)
    is_break = np.append(False, np.diff(strip.lines) > 0)
    inside = np.append(0, np.cumsum(np.where(is_break, _HYPHEN, _WRONG_GAP * strip.spaces)))
    at_end = inside, inside + _WRONG_GAP * np.append(1 - strip.spaces, 0)
    unread = _UNREAD_INK * starts
    counts = np.minimum(_PIECES_A_UNIT * widths, _MOST_PIECES).astype(int) + _PIECES_A_UNIT
    word_starts, inside_before = (_delayed(one, counts.max(), 0) for one in (starts, inside))
    costs_before = _delayed(np.zeros(len(starts)), counts.max(), np.inf)
    first, costs, steps = 0, np.zeros(1), []
    for width, count, wants_space in zip(
        widths.tolist(), counts.tolist(), is_spaced.tolist(), strict=True
    ):
        cuts = slice(first, min(first + _BEHIND + _AHEAD + count, len(starts)))
        # Before a word, some ink may be passed over.
        ahead = np.full(cuts.stop - first, np.inf)
        ahead[: len(costs)] = costs[: len(ahead)]
        ahead -= unread[cuts]
        costs_before[0, cuts] = np.minimum.accumulate(ahead) + unread[cuts]
        spread = _WIDTH_ERROR + _ERROR_GROWTH * width**0.5
        error = (ends[cuts] - word_starts[:count, cuts] - width) / spread
        totals = _WIDTH_COST * np.log1p(error**2 / _WIDTH_TAIL)
        totals += at_end[wants_space][cuts]
        totals[1:] -= inside_before[: count - 1, cuts]
        totals[0] = _UNPRINTED_WORD
        totals += costs_before[:count, cuts]
        steps.append((first, totals.argmin(0), ahead))
        costs = totals.min(0)
        dropped = max(0, int(costs.argmin()) - _BEHIND)
        costs_before[0, first : first + dropped] = np.inf
        first, costs = first + dropped, costs[dropped:]
    cut, found = first + int(np.argmin(costs - unread[first : first + len(costs)])), []
    for first, pieces, ahead in reversed(steps):
        found.append((start := cut - int(pieces[cut - first]), cut))
        cut = start - int(ahead[start - first :: -1].argmin())
    return found[::-1]


def _delayed(values: Floats, rows: int, filler: float) -> Floats:
    """Return a table whose nth row is the values, n places later. All rows share their memory."""
    padded = np.append(np.full(rows - 1, filler), values)
    return sliding_window_view(padded, len(values), writeable=True)[::-1]


def _boxes(strip: _Strip, lines: Sequence[Line], cuts: Sequence[tuple[int, int]]) -> Boxes:
    """Return the box of each run of pieces. A word broken over two lines goes where most is."""
    starts, ends = np.array(cuts).T
    starts = starts.clip(max=len(strip.lines) - 1)
    ends = ends.clip(starts + 1)
    own = strip.lines[(starts + ends - 1) // 2]
    starts = starts.clip(strip.lines.searchsorted(own))
    ends = ends.clip(max=strip.lines.searchsorted(own, "right"))
    # Every other run lies between two words. The last may start at the end, so a row is added.
    runs, spans = np.stack([starts, ends], 1).ravel(), np.vstack([strip.spans, strip.spans[:1]])
    left, right = np.minimum.reduceat(spans[:, 0], runs), np.maximum.reduceat(spans[:, 1], runs)
    top, bottom = np.array([(line.top, line.bottom) for line in lines])[own].T
    return np.stack([left[::2], top, right[::2], bottom], 1)


def find_anchors(widths: Floats, lengths: Floats) -> tuple[float, Indices]:
    """Pair written words with printed ones, in runs where their widths rise and fall together.

    Both are in about the same unit. Return a score, which is above 0 if chance would hardly give
    such runs, and the pairs of indices.
    """
    if not 0 < len(widths) * len(lengths) <= _MOST_PAIRS:
        return 0, np.zeros((0, 2), np.int64)
    written, printed = np.log(widths + _PADDING), np.log(lengths + _PADDING)
    rises, steps = np.diff(printed), []
    # For each printed word, the best score of a run that ends on it, and of any that ends by then.
    run, best = np.full(len(printed), -np.inf), np.zeros(len(printed))
    run[0] = 0  # It takes no jump to start with the first of both, or to end with the last.
    for before, width in pairwise(written.tolist()):
        gain = np.maximum(_FIT - (rises - (width - before)) ** 2 / (2 * _SPREAD**2), -_MISFIT)
        gain[abs(printed[1:] - width) > _MOST_STRAY] = -_MISFIT
        goes_on = run[:-1] > best[:-1] - _JUMP
        run = np.append(-np.inf, np.maximum(run[:-1], best[:-1] - _JUMP) + gain)
        best = np.maximum.accumulate(np.maximum(best, run))
        steps.append((goes_on, run[1:] == best[1:], best[1:] == best[:-1]))
    word, place, is_in_run, pairs = len(steps), len(rises), run[-1] + _JUMP > best[-1], []
    while word and place:
        goes_on, ends_here, ends_earlier = (flags[place - 1] for flags in steps[word - 1])
        if is_in_run or ends_here:
            pairs.append((word, place))
            word, place, is_in_run = word - 1, place - 1, goes_on
        else:
            word, place = (word, place - 1) if ends_earlier else (word - 1, place)
    score = max(best[-1], run[-1] + _JUMP) - np.log(len(widths) * len(lengths) / 3) if pairs else 0
    return float(score), np.array(pairs[::-1], np.int64).reshape(-1, 2)
