"""The model's text and the page's text as tokens: words, numbers and CJK characters."""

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
from vllm_deepseek_ocr.core.text.letters import UNSPACED, UNSPACED_LETTER
from vllm_deepseek_ocr.core.text.spans import LINE_BREAK, Span, join_tags, parts_of, printed_text
from vllm_deepseek_ocr.core.text.tables import unescaped
from vllm_deepseek_ocr.core.words import BROKEN, GLUED, LOWERED, RAISED, STRUCK, Words

SENTENCE_WORDS = 8  # This many words are no label, and no stray part of a formula.
_LETTER = rf"[^\W\d_{UNSPACED}]"
TOKEN = re.compile(
    rf"([A-Za-z]++(?![\x80-\U0010ffff])|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*)*"
    r"|\d+(?:[.,]\d+)*|[^\W_])"
)
_ACCENT, _STROKED = re.compile("[\u0300-\u036f]"), str.maketrans("łøđ", "lod")
_ASCII_MARKS = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u02bc\u201c\u201d\u2044",
    "------'''\"\"/",
    "\u0640",
)
_BETWEEN_SENTENCES = re.compile(r"[.!?]\W*\s|[\u3002\uff01\uff1f]")
_BETWEEN_BLOCKS = "\n\n"
_NEAR_FORMULA = 3  # A formula within this many tokens of some print may be the reading of it.
_LIGATURE = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]+")  # And Arabic's positional forms.
_UNSPACED_OR_WIDE = re.compile(f"[{UNSPACED}\uff00-\uff60]")
_SHORT_LINE = 6  # Up to this many words may be a cell or a label. A longer line is prose.
# A word broken over lines is a compound if its first half is a word of the page, and its second is
# one too or both halves are long. The lengths, in letters, keep syllables such as "in" out.
_SYLLABLE, _LONG_FIRST_HALF, _LONG_SECOND_HALF = 2, 6, 4


class Tokens:
    """A text's tokens. Two have equal `keys` if they differ only in case or typography."""

    def __init__(self, text: str, part_starts: Sequence[int]) -> None:
        """`part_starts` cuts the text into parts, such as cells, which are the tokens' `owners`."""
        pieces = TOKEN.split(text)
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

    def keys_in(self, tokens: range) -> list[str]:
        return self.keys[tokens.start : tokens.stop]


def folded(text: str) -> str:
    """Return a text in lower case, with one form for each ligature, dash and quote."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_ASCII_MARKS)


def folded_in_place(text: str) -> str:
    """Fold a text letter by letter, so that every position in it stays the same."""
    return text.lower() if text.isascii() else "".join(folded(c)[:1] or c for c in text)


def without_accents(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_STROKED)


def word_count(text: str) -> float:
    """Count the words of a text. Two CJK characters count as one word."""
    words = UNSPACED_LETTER.sub(" ", text).split()
    unspaced = sum(map(str.isalnum, UNSPACED_LETTER.findall(text)))
    return sum(any(map(str.isalnum, word)) for word in words) + unspaced / 2


def printed_length(text: str) -> int:
    """Return the width of a text's letters and digits, in which a Latin letter counts as 1."""
    letters = [letter for letter in text if letter.isalnum()]
    if text.isascii():
        return len(letters)
    return sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in letters)


class Segment(NamedTuple):
    """The place of a block's text, or of one cell of a table, in the text of all blocks."""

    block: int
    start: int
    end: int
    row: int = 0


class ModelText(Tokens):
    """All of the model's blocks as one text. Each token's owner is its segment."""

    SENTENCE, LINE, CELL, ROW = 1, 2, 3, 4  # The kinds of break between two tokens.

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.text = blocks, _BETWEEN_BLOCKS.join(block.text for block in blocks)
        self.offsets = [0, *accumulate(len(block.text) + len(_BETWEEN_BLOCKS) for block in blocks)]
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
        self.token_blocks = np.array([one.block for one in self.segments], np.int64)[self.owners]
        self._formula_ends = [span.end for span in self.formulas]

    def segment_of(self, token: int) -> Segment:
        return self.segments[self.owners[token]]

    def block_of(self, token: int) -> int:
        return self.segments[self.owners[token]].block

    def text_of(self, segment: int) -> str:
        return self.text[self.segments[segment].start : self.segments[segment].end]

    def source(self, tokens: range) -> str:
        return self.text[self.starts[tokens[0]] : self.ends[tokens[-1]]]

    def formula_in(self, start: int, end: int) -> Span | None:
        """Return the first formula that overlaps this stretch of the text."""
        index = bisect_left(self._formula_ends, start + 1)
        return next((span for span in self.formulas[index : index + 1] if span.start < end), None)

    def latex_near(self, block: int, tokens: Sequence[int]) -> str:
        """Return the LaTeX near these tokens. Without tokens, or in a formula block, all of it."""
        start, end = self.offsets[block], self.offsets[block + 1]
        if tokens and self.blocks[block].type != "formula":
            first, last = min(tokens) - _NEAR_FORMULA, max(tokens) + _NEAR_FORMULA
            near = range(max(0, first), min(len(self), last + 1))
            start, end = (min(max(at, start), end) for at in self.around(near))
        spans = self.formulas[bisect_left(self._formula_ends, start + 1) :]
        return "".join(self.text[a:b] for _, a, b in takewhile(lambda s: s.start < end, spans))

    def is_formula(self, token: int) -> bool:
        return self.formula_in(self.starts[token], self.ends[token]) is not None

    def around(self, tokens: range) -> tuple[int, int]:
        """Return where the previous token ends and the next one starts, within the segment."""
        first, last = sorted((tokens[0], tokens[-1]))
        start = max(self.segment_of(first).start, self.ends[first - 1] if first else 0)
        end = self.starts[last + 1] if last + 1 < len(self) else len(self.text)
        return start, min(end, self.segment_of(last).end)

    def near(self, tokens: range) -> str:
        """Return the text from the previous token to the next, across cells and unescaped."""
        start = self.ends[tokens[0] - 1] if tokens[0] else 0
        end = self.starts[tokens[-1] + 1] if tokens[-1] + 1 < len(self) else None
        return unescaped(self.text[start:end])

    def is_plain(self, tokens: range) -> bool:
        """Whether there is no formula among these tokens or next to them."""
        return not (self.formulas and self.formula_in(*self.around(tokens)))

    def share_row(self, one: int, other: int) -> bool:
        """Whether two tokens are in one block, and in one row if that is a table."""
        if not (0 <= one < len(self) and 0 <= other < len(self)):
            return False
        first, second = self.segment_of(one), self.segment_of(other)
        return (first.block, first.row) == (second.block, second.row)

    def neighbours(self, tokens: range) -> list[int]:
        """Return the tokens just before and after these, if they are in the same block and row."""
        return [at for at in (tokens.start - 1, tokens.stop) if self.share_row(at, tokens.start)]

    def break_before(self, token: int) -> int:
        """Return the kind of break before a token, or 0 inside a sentence."""
        if not 0 < token < len(self) or self.owners[token - 1] != self.owners[token]:
            return self.CELL if self.share_row(token - 1, token) else self.ROW
        between = self.text[self.ends[token - 1] : self.starts[token]]
        if between != " " and LINE_BREAK.search(between):
            return self.LINE
        return self.SENTENCE if between != " " and _BETWEEN_SENTENCES.search(between) else 0

    def by_segment(self, tokens: range) -> Iterator[range]:
        start = tokens.start
        while start < tokens.stop:
            yield (part := range(start, min(self.of(self.owners[start]).stop, tokens.stop)))
            start = part.stop


class PageText(Tokens):
    """The page's reference text. Each token's owner is its printed word."""

    def __init__(self, words: Words) -> None:
        self.words, self.text = words, " ".join(words.texts)
        self.offsets = [0, *accumulate(len(text) + 1 for text in words.texts)]
        super().__init__(self.text, self.offsets[:-1])
        self._traits, self._lines = words.traits.tolist(), words.lines.tolist()

    def keys_of(self, words: Sequence[int]) -> list[str]:
        return [self.keys[token] for word in words for token in self.of(word)]

    def line_of(self, token: int) -> int:
        return self._lines[self.owners[token]]

    def starts_line(self, token: int) -> bool:
        return not 0 < token < len(self) or self.line_of(token - 1) != self.line_of(token)

    def is_in_sentence(self, token: int) -> bool:
        """Whether a token is a word in a long line, and so not in a cell or a label."""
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
        first, second = self.owners[one], self.owners[other]
        y, heights = self.words.centres[1], self.words.heights
        return bool(abs(y[first] - y[second]) < max(heights[first], heights[second]) / 2)

    def words_of(self, tokens: range) -> range:
        return range(self.owners[tokens[0]], self.owners[tokens[-1]] + 1)

    def written(
        self,
        words: Sequence[int],
        start: int = 0,
        end: int | None = None,
        new_lines: Container[int] = (),
    ) -> str:
        """Return words as a block's text, cut to the positions `start` and `end` in `text`."""
        pieces = []
        for index, word in enumerate(words):
            if index:
                before = words[index - 1]
                pieces.append("\n" if word in new_lines else self._separator(before, word))
            first = max(start, self.offsets[word]) if index == 0 else self.offsets[word]
            last = self.offsets[word + 1] - 1
            text = self.text[first : end if end is not None and word == words[-1] else last]
            if text and self._traits[word] & (RAISED | LOWERED):
                tag = "sup" if self._traits[word] & RAISED else "sub"
                text = f"<{tag}>{text}</{tag}>"
            pieces.append(f"<s>{text}</s>" if text and self._traits[word] & STRUCK else text)
        text = join_tags("".join(pieces))
        return _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)

    def _separator(self, word: int, following: int) -> str:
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
        """Whether a word that is broken over two lines has a hyphen of its own."""
        if not (after[0].islower() and before[-1].isalpha()):
            return not (before.isupper() and after.isupper())
        first, second = _halves(before, after)
        if (is_compound := (first, second) in self._compounds) or self.is_word(first + second):
            return is_compound
        are_words = self.is_word(second) and min(len(first), len(second)) > _SYLLABLE
        are_long = len(first) > _LONG_FIRST_HALF and len(second) > _LONG_SECOND_HALF
        return self.is_word(first) and (are_words or are_long)

    def shows_hyphen(self, word: int) -> bool:
        """Whether the page has this broken word elsewhere, in one piece and with its hyphen."""
        return _halves(*self.words.texts[word : word + 2]) in self._compounds

    def is_word(self, key: str) -> bool:
        """Whether the page has this token anywhere but as half of a broken word."""
        return key in self._whole_words

    @cached_property
    def _whole_words(self) -> Counter[str]:
        broken = self.words.are(BROKEN).nonzero()[0].tolist()
        halves = Counter(half for w in broken for half in _halves(*self.words.texts[w : w + 2]))
        return Counter(self.keys) - halves

    @cached_property
    def _compounds(self) -> set[tuple[str, str]]:
        hyphenated = (text.lower() for text in self.words.texts if "-" in text)
        return {both for text in hyphenated for both in re.findall(r"\b(\w+)-(?=(\w+))", text)}


def _halves(before: str, after: str = "") -> tuple[str, str]:
    return re.split(r"\W+", before.lower())[-1], re.split(r"\W+", after.lower())[0]
