"""Finds the running headers, footers and page numbers that a PDF prints and the reading lacks."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, BlockType
from vllm_deepseek_ocr.core.words import SIDEWAYS
from vllm_deepseek_ocr.reading.checking.comparison import Comparison

_MOST_LINES = 24  # Margins with more lines hold a drawing's labels or a table.
_MOSTLY = 0.5  # A line with more than this share of its letters read, or in a figure, is not lost.
_UNKNOWN = "\u2026"  # Stands for words whose letters nothing vouches for, as in a garbled font.


def find_margins(comparison: Comparison, reported: Sequence[Box]) -> tuple[Block, ...]:
    """Return a block for each unread line in a margin. `reported` are the boxes of the findings."""
    lines = list(_unread_lines(comparison, reported)) if comparison.is_pdf else []
    return tuple(
        b for words in lines if len(lines) <= _MOST_LINES for b in _block(comparison, words)
    )


def _unread_lines(comparison: Comparison, reported: Sequence[Box]) -> Iterator[list[int]]:
    words, layout = comparison.words, comparison.layout
    body = words.boxes[comparison.is_placed & ~words.are(SIDEWAYS)]
    is_taken = comparison.is_matched | words.are_in(reported)
    for line in np.setdiff1d(words.lines[~is_taken], words.lines[comparison.is_placed]).tolist():
        own = list(layout.words_in(line))
        is_lost = np.average(is_taken[own], weights=words.lengths[own]) <= _MOSTLY
        is_label = comparison.coverage.are_figure(words.boxes[own]).mean() > _MOSTLY
        if is_lost and not is_label and layout.is_in_margin(comparison.box_of(own), body):
            yield own


def _block(comparison: Comparison, words: list[int]) -> Iterator[Block]:
    """Yield a line's block, unless most of it is in a garbled font."""
    are_sure = comparison.is_vouched_for(words)
    letters = comparison.words.lengths[words] * comparison.has_tokens[words]
    if letters[are_sure].sum() <= _MOSTLY * letters.sum():
        return
    runs = groupby(words, dict(zip(words, are_sure, strict=True)).__getitem__)
    text = " ".join(comparison.page.written([*run]) if sure else _UNKNOWN for sure, run in runs)
    box = comparison.box_of(words)
    kind: BlockType = "page_header" if box.top < comparison.size[1] / 2 else "page_footer"
    yield Block(kind, (box,), text, PDF_TEXT)
