"""What the model wrote, as tokens that know their place in a block's own text."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text.spans import Span, parts_of, printed_text
from vllm_deepseek_ocr.core.text.tables import unescaped
from vllm_deepseek_ocr.reading.checking.tokens import Tokens

_SENTENCE_END = re.compile(r"[.!?]\W*\s|[\u3002\uff01\uff1f]")
_APART = "\n\n"
_NEAR = 3  # Tokens.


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
