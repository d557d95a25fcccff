"""Which of a PDF's words the rendered page really shows."""

import re

import numpy as np

from vllm_deepseek_ocr.pages.areas import middles, painted, share_on
from vllm_deepseek_ocr.pages.ink import Mask
from vllm_deepseek_ocr.pages.words import (
    DOUBTFUL,
    FORMULA,
    RIGHT_TO_LEFT,
    SIDEWAYS,
    UNSPACED,
    Flags,
    Words,
    around_each,
)
from vllm_deepseek_ocr.schema.blocks import Size

# Of a word's middle, in pixels of edge across each height's worth of its length. Print has over 2.
_FEWEST_EDGES = 0.7
_FLAT = "\u4e00\u4e8c\u4e09\u30fc\u3161\u3007"  # CJK characters with too few upright edges.
_UNSPACED = re.compile(f"[{UNSPACED}]")
_RIGHT_TO_LEFT = re.compile(f"[{RIGHT_TO_LEFT}]")


def visible_words(words: Words, edges: Mask, size: Size) -> Words:
    """Without those off the page or without ink: white, clipped, blacked out or switched off."""
    left, top, right, bottom = words.boxes.T
    x, y = (left + right) / 2, (top + bottom) / 2
    is_on_page = (x > 0) & (x < size[0]) & (y > 0) & (y < size[1])
    has_ink = _have_ink(words, edges, size)
    # A dash or a full stop has too few edges to tell by, and follows its line.
    is_mark = np.zeros(len(words), bool)
    for word in np.flatnonzero(~has_ink).tolist():
        is_mark[word] = not any(map(str.isalnum, words.texts[word].strip(_FLAT)))
    line_has_ink = np.bincount(words.lines, has_ink)[words.lines] > 0
    is_cut = (left < -1) | (right > size[0] + 1)
    words = words.marked(is_cut, DOUBTFUL)
    words = words.taken(np.flatnonzero(is_on_page & (has_ink | (is_mark & line_has_ink))))
    words = words.marked(_are_stacked(words), SIDEWAYS)
    return in_reading_order(words.marked(_are_overprinted(words, size), DOUBTFUL))


def _have_ink(words: Words, edges: Mask, size: Size) -> Flags:
    """A bar that blacks a word out has edges too: at its very ends, and above its letters."""
    boxes, pixel = words.boxes, size[1] / len(edges)
    inset = np.minimum(0.3 * (boxes[:, 2] - boxes[:, 0]), 2 * pixel)[:, None] * [1, 0, -1, 0]
    tops = boxes - words.heights[:, None] * [0, -0.06, 0, 0.88]
    shares = share_on(edges, np.vstack([middles(boxes), middles(boxes) + inset, tops]), size)
    whole, inside, above = shares.reshape(3, -1) * np.minimum(words.heights / pixel, 40)
    return (inside >= _FEWEST_EDGES) | ((whole >= _FEWEST_EDGES) & (above < whole / 2))


def _are_stacked(words: Words) -> Flags:
    """CJK text that runs down the page."""
    left, top, _, bottom = words.boxes.T
    is_step = (abs(np.diff(left)) < 0.3 * words.heights[1:]) & (top[1:] > top[:-1])
    is_step &= top[1:] < bottom[:-1] + 0.3 * words.heights[1:]
    stacked = np.zeros(len(words), bool)
    for word in np.flatnonzero(is_step[:-1] & is_step[1:]).tolist():
        stacked[word : word + 3] |= all(map(_UNSPACED.fullmatch, words.texts[word : word + 3]))
    return stacked


def _are_overprinted(words: Words, size: Size) -> Flags:
    """Where text has a shadow, or was painted over and retyped, the ink may be either word's."""
    left, _, right, _ = words.boxes.T
    starts = words.starts_line.copy()
    shared = np.minimum(right[:-1], right[1:]) - np.maximum(left[:-1], left[1:])
    starts[1:] |= (shared > 0.4 * words.heights[1:]) & ~words.are(FORMULA)[1:]
    runs = around_each(words.boxes, np.flatnonzero(starts))[~words.are(SIDEWAYS)[starts]]
    twice = (painted(middles(runs), size) > 1).view(np.uint8)
    doubts = (share_on(twice, middles(words.boxes), size) > 0.5) | words.are(DOUBTFUL)
    return doubts | (np.bincount(words.lines, doubts) > 0.5 * np.bincount(words.lines))[words.lines]


def in_reading_order(words: Words) -> Words:
    """A PDF may list a right-to-left line's words from either end."""
    if not _RIGHT_TO_LEFT.search("".join(words.texts)):
        return words
    order = []
    for line in np.split(np.arange(len(words)), np.flatnonzero(words.starts_line)[1:]):
        own = {index for index in line.tolist() if _RIGHT_TO_LEFT.search(words.texts[index])}
        if 2 * len(own) < len(line):
            order += line.tolist()
            continue
        latin: list[int] = []  # A run of other words keeps its own direction.
        for index in sorted(line.tolist(), key=lambda index: -words.boxes[index, 0]):
            if index in own or not any(map(str.isalpha, words.texts[index])):
                order, latin = [*order, *latin[::-1], index], []
            else:
                latin.append(index)
        order += latin[::-1]
    return words.taken(np.array(order))
