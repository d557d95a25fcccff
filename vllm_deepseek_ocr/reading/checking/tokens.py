"""The units in which two texts are compared: words, numbers and CJK characters."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, takewhile
from typing import NamedTuple

import numpy as np

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text.spans import Span, parts_of, printed_text
from vllm_deepseek_ocr.core.text.tables import unescaped
from vllm_deepseek_ocr.core.words import BROKEN, GLUED, LOWERED, RAISED, STRUCK, UNSPACED, Words

_LETTER = rf"[^\W\d_{UNSPACED}]"
_TOKEN = re.compile(
    rf"([A-Za-z]++(?![\x80-\U0010ffff])|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*)*"
    r"|\d+(?:[.,]\d+)*"
    r"|[^\W_])"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ACCENT, _STROKED = re.compile("[\u0300-\u036f]"), str.maketrans("łøđ", "lod")
_PLAIN_MARKS = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u02bc\u201c\u201d\u2044",
    "------'''\"\"/",
    "\u0640",
)
_SENTENCE_END = re.compile(r"[.!?]\W*\s|[\u3002\uff01\uff1f]")
_APART = "\n\n"
_NEAR = 3  # Tokens.
_LIGATURE = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]+")  # With Arabic's forms for each position.
_UNSPACED_OR_WIDE = re.compile(f"[{UNSPACED}\uff00-\uff60]")
_SHORT_LINE = 6  # Words.


class Tokens:
    """`keys` are equal for tokens that differ only in case or typography."""

    def __init__(self, text: str, part_starts: Sequence[int]) -> None:
        """The text is in parts, such as cells or printed words, which own their tokens."""
        pieces = _TOKEN.split(text)
        ends = [*accumulate(map(len, pieces))]
        self.starts, self.ends = ends[:-1:2], ends[1::2]
        self.keys = [token.lower() if token.isascii() else folded(token) for token in pieces[1::2]]
        starts = np.array(self.starts, np.int64)
        self._firsts = [*np.searchsorted(starts, part_starts).tolist(), len(starts)]
        self.owners = np.repeat(np.arange(len(part_starts)), np.diff(self._firsts)).tolist()

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, part: int) -> range:
        return range(self._firsts[part], self._firsts[part + 1])


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS)


def letter_by_letter(text: str) -> str:
    """Folded, but of the same length."""
    return text.lower() if text.isascii() else "".join(folded(c)[:1] or c for c in text)


def without_accents(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_STROKED)


def word_count(text: str) -> float:
    """Two CJK characters count as one."""
    words = _UNSPACED.sub(" ", text).split()
    unspaced = sum(map(str.isalnum, _UNSPACED.findall(text)))
    return sum(any(map(str.isalnum, word)) for word in words) + unspaced / 2


def printed_length(text: str) -> int:
    """In widths of a Latin letter."""
    letters = [letter for letter in text if letter.isalnum()]
    if text.isascii():
        return len(letters)
    return sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in letters)


class Segment(NamedTuple):
    """A block's text, or a cell's."""

    block: int
    start: int
    end: int
    row: int = 0


class ModelText(Tokens):
    """All blocks as one text. The tokens' owners are segments."""

    SENTENCE, LINE, CELL, ROW = 1, 2, 3, 4  # The kinds of break between two tokens.

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.text = blocks, _APART.join(block.text for block in blocks)
        self.offsets = [0, *accumulate(len(block.text) + len(_APART) for block in blocks)]
        self.segments: list[Segment] = []
        self.formulas: list[Span] = []
        pieces, position = [], 0
        for index, (block, at) in enumerate(zip(blocks, self.offsets, strict=False)):
            for part in parts_of(block):
                self.segments.append(Segment(index, at + part.start, at + part.end, part.row))
                spans = (span for span in part.spans if span.kind == "formula")
                self.formulas += [Span(kind, at + start, at + end) for kind, start, end in spans]
                pieces += [" " * (at + part.start - position), printed_text(block, part)]
                position = at + part.end
        self.printed = "".join(pieces)  # The same text, with spaces for its markup.
        super().__init__(self.printed, [segment.start for segment in self.segments])
        self._formula_ends = [span.end for span in self.formulas]

    def segment_of(self, token: int) -> Segment:
        return self.segments[self.owners[token]]

    def text_of(self, segment: int) -> str:
        return self.text[self.segments[segment].start : self.segments[segment].end]

    def source(self, tokens: range) -> str:
        return self.text[self.starts[tokens[0]] : self.ends[tokens[-1]]]

    def formula_in(self, start: int, end: int) -> Span | None:
        """The first one that reaches into this stretch of the text."""
        index = bisect_left(self._formula_ends, start + 1)
        return next((span for span in self.formulas[index : index + 1] if span.start < end), None)

    def latex_near(self, block: int, tokens: Sequence[int]) -> str:
        """A block's formulas that stand by these tokens. All of them, if it is nothing else."""
        start, end = self.offsets[block], self.offsets[block + 1]
        if tokens and self.blocks[block].type != "formula":
            near = range(max(0, min(tokens) - _NEAR), min(len(self), max(tokens) + _NEAR + 1))
            start, end = (min(max(at, start), end) for at in self.around(near))
        spans = self.formulas[bisect_left(self._formula_ends, start + 1) :]
        return "".join(self.text[a:b] for _, a, b in takewhile(lambda s: s.start < end, spans))

    def is_formula(self, token: int) -> bool:
        return self.formula_in(self.starts[token], self.ends[token]) is not None

    def around(self, tokens: range) -> tuple[int, int]:
        """Where the token before these ends and the one after them starts, within their segment."""
        first, last = sorted((tokens[0], tokens[-1]))
        start = max(self.segment_of(first).start, self.ends[first - 1] if first else 0)
        end = self.starts[last + 1] if last + 1 < len(self) else len(self.text)
        return start, min(end, self.segment_of(last).end)

    def near(self, tokens: range) -> str:
        """The text between the tokens before and after these, in any cell, with entities read."""
        start = self.ends[tokens[0] - 1] if tokens[0] else 0
        end = self.starts[tokens[-1] + 1] if tokens[-1] + 1 < len(self) else None
        return unescaped(self.text[start:end])

    def is_plain(self, tokens: range) -> bool:
        """Whether no formula is among these or next to them, whose symbols the page would have."""
        return not (self.formulas and self.formula_in(*self.around(tokens)))

    def share_row(self, one: int, other: int) -> bool:
        """Whether two tokens are in one block, and in one row if that is a table."""
        if not (0 <= one < len(self) and 0 <= other < len(self)):
            return False
        first, second = self.segment_of(one), self.segment_of(other)
        return (first.block, first.row) == (second.block, second.row)

    def break_before(self, token: int) -> int:
        """0 inside a sentence."""
        if not 0 < token < len(self) or self.owners[token - 1] != self.owners[token]:
            return self.CELL if self.share_row(token - 1, token) else self.ROW
        between = self.text[self.ends[token - 1] : self.starts[token]]
        if "\n" in between or "<br" in between:
            return self.LINE
        return self.SENTENCE if between != " " and _SENTENCE_END.search(between) else 0

    def by_segment(self, tokens: range) -> Iterator[range]:
        start = tokens.start
        while start < tokens.stop:
            yield (part := range(start, min(self.of(self.owners[start]).stop, tokens.stop)))
            start = part.stop


def has_markup(text: str) -> bool:
    return bool(re.search(r"[*`$\\<>\n]|&#?\w{1,8};|(?<![^\W_])_|_(?![^\W_])|~~", text))


def plain(text: str) -> str:
    """For a finding, which is read without its block."""
    return " ".join(re.sub(r"</?t[dhr][^<>]*>|<br ?/?>", " ", text).split())


class PageText(Tokens):
    """The tokens' owners are the words."""

    def __init__(self, words: Words) -> None:
        self.words, self.text = words, " ".join(words.texts)
        self.offsets = [0, *accumulate(len(text) + 1 for text in words.texts)]
        super().__init__(self.text, self.offsets[:-1])
        self._traits, self._lines = words.traits.tolist(), words.lines.tolist()

    def line_of(self, token: int) -> int:
        return self._lines[self.owners[token]]

    def starts_line(self, token: int) -> bool:
        return not 0 < token < len(self) or self.line_of(token - 1) != self.line_of(token)

    def is_in_sentence(self, token: int) -> bool:
        """Whether it is a word in a line of many."""
        is_word = len(key := self.keys[token]) > 1 and key.isalpha()
        return is_word and self._line_lengths[self.line_of(token)] > _SHORT_LINE

    @cached_property
    def _line_lengths(self) -> Counter[int]:
        return Counter(self.line_of(token) for token, key in enumerate(self.keys) if key.isalpha())

    def by_line(self, tokens: range) -> Iterator[range]:
        starts = [tokens.start, *filter(self.starts_line, tokens[1:])]
        return map(range, starts, [*starts[1:], tokens.stop])

    def are_level(self, one: int, other: int) -> bool:
        """Whether two tokens stand in the same row."""
        (_, top, _, bottom), box = (self.words.boxes[self.owners[at]] for at in (one, other))
        return bool(top < (box[1] + box[3]) / 2 < bottom or box[1] < (top + bottom) / 2 < box[3])

    def words_of(self, tokens: range) -> range:
        return range(self.owners[tokens[0]], self.owners[tokens[-1]] + 1)

    def written(
        self,
        words: Sequence[int],
        start: int = 0,
        end: int | None = None,
        new_lines: Container[int] = (),
    ) -> str:
        """Words as a block holds them. Only what lies from `start` to `end` of `text` is given."""
        pieces = []
        for index, word in enumerate(words):
            if index:
                pieces.append("\n" if word in new_lines else self.joint(words[index - 1], word))
            first = max(start, self.offsets[word]) if index == 0 else self.offsets[word]
            last = self.offsets[word + 1] - 1
            text = self.text[first : end if end is not None and word == words[-1] else last]
            if text and self._traits[word] & (RAISED | LOWERED):
                tag = "sup" if self._traits[word] & RAISED else "sub"
                text = f"<{tag}>{text}</{tag}>"
            pieces.append(f"<s>{text}</s>" if text and self._traits[word] & STRUCK else text)
        text = re.sub(r"</(su[bp]|s)>( ?)<\1>", r"\2", "".join(pieces))
        return _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)

    def joint(self, word: int, following: int) -> str:
        before, after = self.words.texts[word], self.words.texts[following]
        if self._traits[word] & BROKEN:
            return "-" * self._keeps_hyphen(before, after)
        is_new_line = self._lines[word] != self._lines[following]
        if self._traits[word] & GLUED and not is_new_line:
            return ""
        if after == "," and not is_new_line:
            return ""  # PDFium takes the room between a listing's letters for spaces.
        is_unspaced = _UNSPACED_OR_WIDE.match(before[-1]) and _UNSPACED_OR_WIDE.match(after[0])
        is_dashed = before[-1] in "-\u2010\u2013/" and before[:-1].isalnum()
        return "" if is_new_line and (is_unspaced or is_dashed) else " "

    def _keeps_hyphen(self, before: str, after: str) -> bool:
        """Of a word broken over two lines. The page may show the same word in one piece."""
        if not (after[0].islower() and before[-1].isalpha()):
            return not (before.isupper() and after.isupper())
        first, second = _halves(before, after)
        if (first, second) in self._compounds or self.is_word(first + second):
            return (first, second) in self._compounds
        are_words = self.is_word(second) and min(len(first), len(second)) > 2
        return self.is_word(first) and (are_words or (len(first) > 6 and len(second) > 4))

    def shows_hyphen(self, word: int) -> bool:
        """Whether the page has this broken word elsewhere, in one piece and with its hyphen."""
        return _halves(*self.words.texts[word : word + 2]) in self._compounds

    def is_word(self, key: str) -> bool:
        """Whether it stands on the page other than as half of a broken word."""
        return self._counts[key] > self._half_counts[key]

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.keys)

    @cached_property
    def _half_counts(self) -> Counter[str]:
        broken = self.words.are(BROKEN).nonzero()[0].tolist()
        return Counter(half for w in broken for half in _halves(*self.words.texts[w : w + 2]))

    @cached_property
    def _compounds(self) -> set[tuple[str, str]]:
        hyphenated = (text.lower() for text in self.words.texts if "-" in text)
        return {both for text in hyphenated for both in re.findall(r"\b(\w+)-(?=(\w+))", text)}


def _halves(before: str, after: str = "") -> tuple[str, str]:
    return re.split(r"\W+", before.lower())[-1], re.split(r"\W+", after.lower())[0]
