"""Reads a page's layout from the positions of its words: paragraphs, margins and furniture.

Furniture is what a model may rightly leave out: running headers, watermarks and line numbers.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.core.text import roles
from vllm_deepseek_ocr.core.text.letters import is_right_to_left
from vllm_deepseek_ocr.core.words import BOLD, BROKEN, PALE, RAISED, SLANTED, Boxes, Flags, Words
from vllm_deepseek_ocr.reading.checking.tokens import SENTENCE_WORDS, word_count

_SEARCHED_LINES = 24  # The line above or below is sought this far away in the text's own order.
# Distances, in heights of a line.
_WIDE_SPACE = 1.8  # A narrower gap may be a space in a justified line.
_INDENT = 0.6  # A smaller offset is noise, in a paragraph's first line or a column of numbers.
_RAGGED_END = 2  # A line ends its paragraph if the next word would have fitted with this to spare.
# The pitch is the step from line to line. Steps outside this range are not within a paragraph. A
# low quantile skips those between paragraphs, and too few steps give way to a common pitch.
_PITCHES, _PITCH_QUANTILE, _FEWEST_STEPS, _COMMON_PITCH = (0.7, 2.6), 0.3, 3, 1.35
_PARAGRAPH_GAP = 1.22  # A step of this many times the pitch parts two paragraphs.
# Sizes of print, relative to the body's or to a neighbour's.
_SAME_SIZE = 0.88, 1.14  # The lines of one paragraph differ by no more than this.
_LARGER, _HEADING, LARGE_PRINT = 1.05, 1.15, 1.3  # Beyond noise; a heading; a title or watermark.
_STRAY_WORDS = 3  # A line with no more words is a label, and does not show that the body goes on.
_HEADING_WORDS = 20  # Large or bold text with more words is a paragraph.
_LEADER_WORDS = 8  # A leader's dots may each be a word, so this many at a line's end are joined.
# Margins, as shares of the page. One page cannot show that a header repeats, so these are a little
# wider than assembly's. No body text lies at the very edge.
_MARGIN, _LETTERHEAD, _EDGE = roles.MARGIN + 0.02, roles.LETTERHEAD + 0.02, 0.055
_FOOT = 0.85  # Text that ends below this may be a footnote even with no larger print above it.
HEADER_ROWS = 3  # Text of more rows in the margin is no running header.
_LOWER_CASE = 0.4  # A sentence has at least this share of words in lower case, unlike a title.
_WATERMARK_WORDS = 24  # A watermark has at most this many different words, however often it recurs.
# Line numbers: the fewest that show a count, its usual steps, and the share that must be in step.
_FEWEST_NUMBERS, _STEPS, _IN_STEP = 3, (1, 2, 5, 10), 0.6
_LINE_NUMBER = re.compile(r"(?:[0-9]{1,3}\.(?=.))?([0-9]{1,5})\.?")
_BULLET = r"[•·●▪■◦○‣*\u2013-]"
_ITEM = re.compile(
    rf"{_BULLET}|[•●▪■◦].+|\d{{1,3}}[.)]|[a-z]\)|\((?:\d{{1,3}}|[a-z]|[ivx]+)\)|\[\d{{1,3}}\]"
)


def ends_clause(text: str) -> bool:
    """Whether a text ends as a paragraph may: with a sentence, a colon or a semicolon."""
    return roles.ends_sentence(text) or text.endswith((":", ";"))


class Layout:
    def __init__(self, words: Words, size: Size) -> None:
        self._words, self._size = words, size
        self._firsts = [*np.flatnonzero(words.starts_line).tolist(), len(words)]
        self.boxes = words.line_boxes.tolist()

    def words_in(self, line: int) -> range:
        return range(self._firsts[line], self._firsts[line + 1])

    @cached_property
    def heights(self) -> list[float]:
        """The median height of each line's words, which one tall symbol does not change."""
        heights = self._words.heights.tolist()
        lines = (heights[start:stop] for start, stop in pairwise(self._firsts))
        return [max(1.0, sorted(line)[len(line) // 2]) for line in lines]

    @cached_property
    def usual_height(self) -> float:
        return max(1.0, float(np.median(self._words.heights))) if len(self._words) else 1.0

    @cached_property
    def _usual_pitch(self) -> float:
        """The step from one line of a paragraph to the next, in heights of a line."""
        steps = np.diff(self._words.line_boxes[:, 3]) / self.heights[1:]
        steps = steps[(steps > _PITCHES[0]) & (steps < _PITCHES[1])]
        is_known = len(steps) >= _FEWEST_STEPS
        return float(np.quantile(steps, _PITCH_QUANTILE)) if is_known else _COMMON_PITCH

    def are_level(self, line: int, other: int) -> bool:
        (_, top, _, bottom), (_, other_top, _, other_bottom) = self.boxes[line], self.boxes[other]
        shared = min(bottom, other_bottom) - max(top, other_top)
        return shared > min(self.heights[line], self.heights[other]) / 2

    def is_marker(self, line: int) -> bool:
        """Whether a line is only a bullet or a number, set apart from its list item."""
        is_followed = line + 1 < len(self.boxes) and self.are_level(line, line + 1)
        return bool(is_followed) and len(self.words_in(line)) == 1 and self.starts_item(line)

    def has_leader(self, line: int) -> bool:
        """Whether dots lead to a page number, in this line or the one that it is level with."""
        stop = self.words_in(line).stop
        return "....." in "".join(self._words.texts[max(0, stop - _LEADER_WORDS) : stop])

    def starts_item(self, line: int) -> bool:
        return bool(_ITEM.fullmatch(self._words.texts[self._firsts[line]]))

    def in_paragraph(self, line: int, direction: int) -> int | None:
        """Return the previous (-1) or next (1) line, if it is in the same paragraph."""
        if 0 <= (other := line + direction) < len(self.boxes) and self.are_level(line, other):
            (left, _, right, _), (start, _, end, _) = self.boxes[line], self.boxes[other]
            if max(start - right, left - end) < _WIDE_SPACE * self.heights[line]:
                return other
        near = self.next_line(line, direction)
        return near if near is not None and self.continues(*(line, near)[::direction]) else None

    def next_line(self, line: int, direction: int) -> int | None:
        """Return the line above (-1) or below (1) in the column, if it is no further than usual."""
        if line + direction >= 0 and self.is_marker(min(line, line + direction)):
            return line + direction
        (left, top, right, bottom), height = self.boxes[line], self.heights[line]
        stop = max(-1, min(len(self.boxes), line + direction * _SEARCHED_LINES))
        for other in range(line + direction, stop, direction):
            other_left, other_top, other_right, other_bottom = self.boxes[other]
            if other_left >= right or left >= other_right:
                continue
            # On a skewed page, only the lines' first words show the true step.
            y, other_y = self._words.centres[1, [self._firsts[line], self._firsts[other]]]
            step = direction * min(other_bottom - bottom, other_top - top, other_y - y, key=abs)
            if step > height / 2:
                pitch = self._usual_pitch * max(height, self.heights[other])
                return other if step < _PARAGRAPH_GAP * pitch else None
        return None

    def continues(self, before: int, line: int) -> bool:
        """Whether a line is of the same paragraph as the one above it."""
        if self.is_marker(before):
            return True
        words, first, last = self._words, self._firsts[line], self._firsts[before + 1] - 1
        if words.traits[last] & BROKEN:
            return True
        height, (least, most) = self.heights[line], _SAME_SIZE
        if not least < self.heights[before] / height < most or words.traits[first] & RAISED:
            return False
        if words.texts[first][0].islower():
            return True
        if self.starts_item(line) and not words.texts[first].startswith("["):
            return False
        indent, _, room, _ = words.line_boxes[line] - words.line_boxes[before]
        if is_right_to_left(words.texts[first]):
            indent, room = -room, -indent
        would_fit = room > words.boxes[first, 2] - words.boxes[first, 0] + _RAGGED_END * height
        is_opened = indent > _INDENT * height or self.starts_item(line)
        return not (would_fit or (is_opened and ends_clause(words.texts[last])))

    def starts_note(self, word: int) -> bool:
        words = self._words
        is_marked = roles.starts_with_note_mark(" ".join(words.texts[word : word + 2]))
        return bool(words.starts_line[word] and (is_marked or words.traits[word] & RAISED))

    def kind_of(self, words: list[int], text: str) -> BlockType:
        """Return the type of block for a passage that is put back."""
        if roles.is_caption(text):
            return "caption"
        size = np.median(self._words.heights[words]) / self.usual_height
        is_small, is_low = size < roles.SMALL_PRINT, self._ends_column(words)
        is_marked = self.starts_note(words[0]) and size < _LARGER
        if (is_small and is_low) or (is_marked and (is_low or is_small)):
            return "footnote" if is_small or not _ITEM.fullmatch(text.split()[0]) else "list_item"
        stands_out = size > _HEADING or self._words.are(BOLD)[words].all()
        if stands_out and len(words) <= _HEADING_WORDS and not ends_clause(text):
            return "heading"
        return "list_item" if re.match(rf"{_BULLET} |\d{{1,3}}[.)] ", text) else "text"

    def _ends_column(self, words: list[int]) -> bool:
        """Whether no larger print follows in the column, as is so for a footnote."""
        boxes, own = self._words.line_boxes, self._words.boxes[words]
        is_in_column = (boxes[:, 0] < own[:, 2].max()) & (boxes[:, 2] > own[:, 0].min())
        is_long = np.diff(self._firsts) > _STRAY_WORDS
        is_larger = np.array(self.heights) > _LARGER * np.median(self._words.heights[words])
        larger = boxes[is_in_column & is_long & is_larger, 1]
        is_at_foot = own[:, 3].max() > _FOOT * self._size[1]
        return not (larger > own[:, 1].max()).any() and (is_at_foot or len(larger) > 0)

    def is_in_margin(self, box: Box, body: Boxes) -> bool:
        """Whether a box is near an edge of the page, and beyond all the boxes of the body."""
        (left, top, right, bottom), (width, height) = box, self._size
        is_high = bottom < _MARGIN * height and not (body[:, 3] < top).any()
        is_low = top > (1 - _MARGIN) * height and not (body[:, 1] > bottom).any()
        is_aside = right < _MARGIN * width and not (body[:, 0] < right).any()
        is_aside |= left > (1 - _MARGIN) * width and not (body[:, 2] > left).any()
        return bool(is_high or is_low or is_aside or right < roles.OUTER_MARGIN * width)

    def is_letterhead(self, box: Box) -> bool:
        """Whether a box is near enough to the page's top or foot to be a letterhead."""
        _, height = self._size
        return box.bottom < _LETTERHEAD * height or box.top > (1 - _MARGIN) * height

    def is_at_edge(self, box: Box) -> bool:
        width, height = self._size
        is_aside = box.right < _MARGIN * width or box.left > (1 - _MARGIN) * width
        return is_aside or box.bottom < _EDGE * height or box.top > (1 - _EDGE) * height

    @staticmethod
    def reads_as_body(text: str, rows: int) -> bool:
        """Whether text in the margin is a paragraph or a sentence, and so no running header."""
        words = [word for word in text.split() if word[0].isalpha()]
        is_lower = sum(not word[0].isupper() for word in words) >= _LOWER_CASE * len(words)
        is_sentence = is_lower and (rows > 1 or text[0].islower() or ends_clause(text))
        is_sentence |= bool(re.match(r"(?:Source|Note)s?:", text))
        return rows > HEADER_ROWS or (is_sentence and word_count(text) >= SENTENCE_WORDS)


def find_furniture(words: Words, is_read: Flags, blocks: Sequence[Block]) -> Flags:
    """Return which words are watermarks or line numbers that the model left out."""
    if is_read.all():
        return ~is_read
    usual = np.median(words.heights[is_read] if is_read.any() else words.heights)
    is_watermark = words.are(SLANTED) & (words.heights > LARGE_PRINT * usual)
    for is_odd in (words.are(PALE), words.are(SLANTED)):
        # Pale print that the model mostly reads, or that is all of the page, is no watermark.
        is_brief = len(set(compress(words.texts, is_odd))) <= _WATERMARK_WORDS
        is_ignored = (is_odd & is_read).sum() < is_odd.sum() / 2
        is_watermark |= is_odd & (is_brief and is_ignored and not is_odd.all())
    return ~is_read & (is_watermark | _are_line_numbers(words, is_read, blocks))


def _are_line_numbers(words: Words, is_read: Flags, blocks: Sequence[Block]) -> Flags:
    """Return which unread words count up evenly in a column, beside lines that were read."""
    found, (x, y) = np.zeros(len(words), bool), words.centres

    def is_in_block(word: int, may_be_in_text: bool) -> bool:
        """Whether a block holds a number. A table's column or a list's items may count up too."""
        own = (block for block in blocks if block.type == "table" or not may_be_in_text)
        return any(any(box.holds(x[word], y[word]) for box in b.boxes) or not b.boxes for b in own)

    values = {
        word: int(number[1])
        for word in np.flatnonzero(~is_read).tolist()
        if (number := _LINE_NUMBER.fullmatch(words.texts[word]))
        and not is_in_block(word, number[0].isdigit())
    }
    numbers = sorted(values, key=x.__getitem__)
    breaks = np.flatnonzero(np.diff(x[numbers]) > _INDENT * words.heights[numbers[1:]]) + 1
    read_rows = np.sort(y[is_read])
    for column in np.split(np.array(numbers, np.int64), breaks):
        column = column[np.argsort(y[column])]
        steps, reach = np.diff([values[word] for word in column]), words.heights[column] / 2
        above, below = np.searchsorted(read_rows, [y[column] - reach, y[column] + reach])
        if len(column) >= _FEWEST_NUMBERS and (below > above).any():
            found[column] = any((steps == step).mean() >= _IN_STEP for step in _STEPS)
    return found
