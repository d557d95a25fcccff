"""What a model may leave out: running headers and footers, watermarks and line numbers."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.words import PALE, SLANTED, Boxes, Flags, Words
from vllm_deepseek_ocr.reading.checking.paragraphs import SENTENCE_END
from vllm_deepseek_ocr.reading.checking.tokens import word_count

# Shares of the page. No body text lies in the outer margins, and some may in the inner.
_SIDE, _OUTER, _INNER = 0.07, 0.055, 0.14
_LETTERHEAD = 0.22
_MOST_ROWS, _FEW_WORDS = 3, 8
_LARGE = 1.3  # A watermark's size, beside that of the text.
_WATERMARK_WORDS = 24  # Different ones.
_FEWEST = 3  # Numbers of lines.
_LINE_NUMBER, _STEPS = re.compile(r"(?:[0-9]{1,3}\.(?=.))?([0-9]{1,5})\.?"), (1, 2, 5, 10)


def is_in_margin(box: Box, size: Size, body: Boxes) -> bool:
    """Whether it is near an edge and beyond all of the body, which is given as boxes."""
    (left, top, right, bottom), (width, height) = box, size
    is_high = bottom < _INNER * height and not (body[:, 3] < top).any()
    is_low = top > (1 - _INNER) * height and not (body[:, 1] > bottom).any()
    is_aside = right < _INNER * width and not (body[:, 0] < right).any()
    is_aside |= left > (1 - _INNER) * width and not (body[:, 2] > left).any()
    return bool(is_high or is_low or is_aside or right < _SIDE * width)


def is_letterhead(box: Box, size: Size) -> bool:
    """Whether a small picture among a PDF's own text is near the page's top or foot."""
    return box.bottom < _LETTERHEAD * size[1] or box.top > (1 - _INNER) * size[1]


def is_outermost(box: Box, size: Size) -> bool:
    is_aside = box.right < _INNER * size[0] or box.left > (1 - _INNER) * size[0]
    return is_aside or box.bottom < _OUTER * size[1] or box.top > (1 - _OUTER) * size[1]


def reads_as_body(text: str, rows: int) -> bool:
    """Of a paragraph in the margin. A running header is a label, and no sentence."""
    words = [word for word in text.split() if word[0].isalpha()]
    is_lower = sum(not word[0].isupper() for word in words) >= 0.4 * len(words)
    is_sentence = is_lower and (rows > 1 or text[0].islower() or bool(SENTENCE_END.search(text)))
    is_sentence |= bool(re.match(r"(?:Source|Note)s?:", text))
    return rows > _MOST_ROWS or (is_sentence and word_count(text) >= _FEW_WORDS)


def find_furniture(words: Words, is_read: Flags, blocks: Sequence[Block]) -> Flags:
    """The watermarks and line numbers that the model left out."""
    if is_read.all():
        return ~is_read
    usual = np.median(words.heights[is_read] if is_read.any() else words.heights)
    is_watermark = words.are(SLANTED) & (words.heights > _LARGE * usual)
    for is_odd in (words.are(PALE), words.are(SLANTED)):
        # A watermark says little, however often. Pale print that the model reads is none.
        is_brief = len(set(compress(words.texts, is_odd))) <= _WATERMARK_WORDS
        is_watermark |= is_odd & (
            is_brief and (is_odd & is_read).sum() < is_odd.sum() / 2 and not is_odd.all()
        )
    return ~is_read & (is_watermark | _are_line_numbers(words, is_read, blocks))


def _are_line_numbers(words: Words, is_read: Flags, blocks: Sequence[Block]) -> Flags:
    """Unread numbers that count up evenly, one under the other, beside lines that were read."""
    found, (x, y) = np.zeros(len(words), bool), words.centres

    def is_in_block(word: int, may_be_in_text: bool) -> bool:
        """A table's column may count too, and so may a list's items."""
        own = (block for block in blocks if block.type == "table" or not may_be_in_text)
        return any(any(box.holds(x[word], y[word]) for box in b.boxes) or not b.boxes for b in own)

    values = {
        word: int(number[1])
        for word in np.flatnonzero(~is_read).tolist()
        if (number := _LINE_NUMBER.fullmatch(words.texts[word]))
        and not is_in_block(word, number[0].isdigit())
    }
    numbers = sorted(values, key=x.__getitem__)
    breaks = np.flatnonzero(np.diff(x[numbers]) > 0.6 * words.heights[numbers[1:]]) + 1
    read_rows = np.sort(y[is_read])
    for column in np.split(np.array(numbers, np.int64), breaks):
        column = column[np.argsort(y[column])]
        steps, reach = np.diff([values[word] for word in column]), words.heights[column] / 2
        above, below = np.searchsorted(read_rows, [y[column] - reach, y[column] + reach])
        if len(column) >= _FEWEST and (below > above).any():
            found[column] = any((steps == step).mean() >= 0.6 for step in _STEPS)
    return found
