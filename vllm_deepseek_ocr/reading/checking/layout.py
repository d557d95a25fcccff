"""What the positions of a page's words say: paragraphs, and each one's kind."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.core.words import (
    BOLD,
    BROKEN,
    PALE,
    RAISED,
    RIGHT_TO_LEFT,
    SLANTED,
    Boxes,
    Flags,
    Words,
)
from vllm_deepseek_ocr.reading.checking.tokens import word_count

_NEAR = 24  # A line's neighbour on the page is among so many lines of it in the source.
_WIDE_SPACE = 1.8  # In heights. A narrower gap than this may be in a justified line.
_BULLET = r"[•·●▪■◦○‣*\u2013-]"
_ITEM = re.compile(
    rf"{_BULLET}|[•●▪■◦].+|\d{{1,3}}[.)]|[a-z]\)|\((?:\d{{1,3}}|[a-z]|[ivx]+)\)|\[\d{{1,3}}\]"
)
_NOTE_MARK = re.compile(
    r"\d{1,3}\.?|[*†‡§¶\u2217]+|(?:\d{1,3}|[*†‡\xb9\xb2\xb3\u2070-\u2079]+)\D\D.*"
)
_CAPTION = re.compile(r"(?i:fig|tab|abb|chart)\w*\.? [\dIVX]+[\w.-]*[.:]")
_RIGHT_TO_LEFT = re.compile(f"[{RIGHT_TO_LEFT}]")
SENTENCE_END = re.compile(r"[.!?:;\u0964\u061f\u3002\uff01\uff1f][\"'\u201d\u2019)\]]*$")
# Shares of the page. No body text lies in the outer margins, and some may in the inner.
_SIDE, _OUTER, _INNER = 0.07, 0.055, 0.14
_LETTERHEAD = 0.22
_MOST_ROWS, _FEW_WORDS = 3, 8
_LARGE = 1.3  # A watermark's size, beside that of the text.
_WATERMARK_WORDS = 24  # Different ones.
_FEWEST = 3  # Numbers of lines.
_LINE_NUMBER, _STEPS = re.compile(r"(?:[0-9]{1,3}\.(?=.))?([0-9]{1,5})\.?"), (1, 2, 5, 10)


class Layout:
    def __init__(self, words: Words, size: Size) -> None:
        self._words, self._size = words, size
        self._firsts = [*np.flatnonzero(words.starts_line).tolist(), len(words)]
        self.boxes = words.line_boxes.tolist()

    def words_in(self, line: int) -> range:
        return range(self._firsts[line], self._firsts[line + 1])

    def height(self, line: int) -> float:
        return self._heights[line]

    @cached_property
    def _heights(self) -> list[float]:
        """Of most of each line's words, which a tall symbol does not change."""
        heights = self._words.heights.tolist()
        lines = (heights[start:stop] for start, stop in pairwise(self._firsts))
        return [max(1.0, sorted(line)[len(line) // 2]) for line in lines]

    @cached_property
    def usual_height(self) -> float:
        return max(1.0, float(np.median(self._words.heights))) if len(self._words) else 1.0

    @cached_property
    def _usual_pitch(self) -> float:
        """From one line of a paragraph to the next, in heights."""
        steps = np.diff(self._words.line_boxes[:, 3]) / self._heights[1:]
        steps = steps[(steps > 0.7) & (steps < 2.6)]
        return float(np.quantile(steps, 0.3)) if len(steps) >= 3 else 1.35

    def are_level(self, line: int, other: int) -> bool:
        one, two = self.boxes[line], self.boxes[other]
        shared = min(one[3], two[3]) - max(one[1], two[1])
        return shared > 0.5 * min(self.height(line), self.height(other))

    def is_marker(self, line: int) -> bool:
        """A bullet or a number that stands off from its item."""
        words = self.words_in(line)
        is_followed = line + 1 < len(self.boxes) and self.are_level(line, line + 1)
        return bool(is_followed) and len(words) == 1 and self.starts_item(line)

    def has_leader(self, line: int) -> bool:
        """Whether dots lead to a page number, in this line or the one that it is level with."""
        own = self.words_in(line)
        return "....." in "".join(self._words.texts[max(0, own.stop - 8) : own.stop])

    def starts_item(self, line: int) -> bool:
        return bool(_ITEM.fullmatch(self._words.texts[self._firsts[line]]))

    def in_paragraph(self, line: int, direction: int) -> int | None:
        """The line before or after this one, if it is of the same paragraph."""
        if 0 <= (other := line + direction) < len(self.boxes) and self.are_level(line, other):
            one, two = self.boxes[line], self.boxes[other]
            if max(two[0] - one[2], one[0] - two[2]) < _WIDE_SPACE * self.height(line):
                return other
        near = self.below(line) if direction > 0 else self.above(line)
        return near if near is not None and self.continues(*(line, near)[::direction]) else None

    def above(self, line: int) -> int | None:
        """The line that this one follows in its column, at no more than the usual distance."""
        if line and self.is_marker(line - 1):
            return line - 1
        return self._next_to(line, range(line - 1, max(-1, line - _NEAR), -1), -1)

    def below(self, line: int) -> int | None:
        if self.is_marker(line):
            return line + 1
        return self._next_to(line, range(line + 1, min(len(self.boxes), line + _NEAR)), 1)

    def _next_to(self, line: int, others: Iterable[int], direction: int) -> int | None:
        (left, top, right, bottom), height = self.boxes[line], self.height(line)
        for other in others:
            box = self.boxes[other]
            if box[0] >= right or left >= box[2]:
                continue
            # On a skewed page, only the lines' starts compare.
            starts = self._words.boxes[[self._firsts[line], self._firsts[other]], 1::2].mean(1)
            step = direction * min(box[3] - bottom, box[1] - top, starts[1] - starts[0], key=abs)
            if step > 0.5 * height:
                is_close = step < 1.22 * self._usual_pitch * max(height, self.height(other))
                return other if is_close else None
        return None

    def continues(self, before: int, line: int) -> bool:
        """Whether a line is of the same paragraph as the one above it."""
        if self.is_marker(before):
            return True
        words, first, last = self._words, self._firsts[line], self._firsts[before + 1] - 1
        if words.traits[last] & BROKEN:
            return True
        height, (upper, lower) = self.height(line), (self.boxes[before], self.boxes[line])
        if not 0.88 < self.height(before) / height < 1.14 or words.traits[first] & RAISED:
            return False
        if words.texts[first][0].islower():
            return True
        if self.starts_item(line) and not words.texts[first].startswith("["):
            return False
        indent, room = lower[0] - upper[0], lower[2] - upper[2]
        if _RIGHT_TO_LEFT.search(words.texts[first]):
            indent, room = -room, -indent
        is_ended = bool(SENTENCE_END.search(words.texts[last]))
        would_fit = room > words.boxes[first, 2] - words.boxes[first, 0] + 2 * height
        is_opened = indent > 0.6 * height or self.starts_item(line)
        return not (would_fit or (is_ended and is_opened))

    def starts_note(self, word: int) -> bool:
        is_first = self._words.starts_line[word]
        is_mark = self._words.traits[word] & RAISED or _NOTE_MARK.fullmatch(self._words.texts[word])
        return bool(is_first and is_mark)

    def kind_of(self, words: Sequence[int], text: str) -> BlockType:
        chosen = list(words)
        size = np.median(self._words.heights[chosen]) / self.usual_height
        is_marked, is_low = self.starts_note(chosen[0]), self._is_last(chosen)
        if _CAPTION.match(text):
            return "caption"
        if (size < 0.94 and is_low) or (is_marked and (is_low or size < 0.94) and size < 1.05):
            is_listed = size >= 0.94 and _ITEM.fullmatch(text.split()[0])
            return "list_item" if is_listed else "footnote"
        is_bold = self._words.are(BOLD)[chosen].all()
        if len(chosen) <= 20 and (size > 1.15 or is_bold) and not SENTENCE_END.search(text):
            return "heading"
        return "list_item" if re.match(rf"{_BULLET} |\d{{1,3}}[.)] ", text) else "text"

    def _is_last(self, words: list[int]) -> bool:
        """Whether no larger print follows in its column, and some stands above it."""
        boxes, own = self._words.line_boxes, self._words.boxes[words]
        is_in_column = (boxes[:, 0] < own[:, 2].max()) & (boxes[:, 2] > own[:, 0].min())
        is_long = np.diff(self._firsts) > 3
        is_larger = np.array(self._heights) > 1.05 * np.median(self._words.heights[words])
        larger = boxes[is_in_column & is_long & is_larger, 1]
        is_at_foot = own[:, 3].max() > 0.85 * self._size[1]
        return not (larger > own[:, 1].max()).any() and (is_at_foot or len(larger) > 0)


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
