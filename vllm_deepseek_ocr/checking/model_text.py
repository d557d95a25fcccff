"""What the model wrote, as tokens that know their place in a block's own text."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_deepseek_ocr.checking.tokens import Tokens
from vllm_deepseek_ocr.schema.blocks import Block

_CELL = re.compile(r"<t[dh][^<>]*>(.*?)</t[dh]>|</tr>", re.DOTALL)
_TAG = re.compile(r"</?(?:sub|sup|b|i|u|br ?/?)>|&#?\w{1,8};")
_COMMAND = re.compile(r"\\(?:begin|end)\{[^{}]*\}|\\[A-Za-z]+")
_FORMULA = re.compile(
    r"\\\((?:[^\\]|\\[^()])++\\\)|\\\[(?:[^\\]|\\[^\[\]])++\\\]|\$\$[^$]++\$\$"
    r"|\$(?=\S)(?!\d[\d.,]*+ )[^$\n]++(?<=\S)\$(?!\d)"
)
_LINK_TARGET = re.compile(r"(?<=\])\([^()\s]*+\)")
_SENTENCE_END = re.compile(r"[.!?]\W*\s|[\u3002\uff01\uff1f]")
_APART = "\n\n"


class Segment(NamedTuple):
    """A block's text, or a cell's."""

    block: int
    start: int
    end: int
    row: int = 0


class ModelText(Tokens):
    """All blocks as one text. The tokens' owners are segments."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.text = blocks, _APART.join(block.text for block in blocks)
        self.offsets = [0]
        for block in blocks:
            self.offsets.append(self.offsets[-1] + len(block.text) + len(_APART))
        self.segments = list(self._segments())
        pieces, formulas, position = [], [], 0
        for index, segment in enumerate(self.segments):
            text, kind = self.text[segment.start : segment.end], blocks[segment.block].type
            spans = [] if kind == "code" else [found.span() for found in _FORMULA.finditer(text)]
            spans = [(0, len(text))] if kind == "formula" else spans
            formulas += [
                (index, segment.start + start, segment.start + end) for start, end in spans
            ]
            for markup in () if kind == "code" else (_TAG, _COMMAND, _LINK_TARGET):
                text = markup.sub(lambda found: " " * len(found[0]), text)
            pieces += [" " * (segment.start - position), text]
            position = segment.end
        super().__init__("".join(pieces), [segment.start for segment in self.segments])
        self.formulas: dict[int, tuple[int, int]] = {}  # For each token in one, its start and end.
        self.formula_places = []  # Each one's tokens, of which there may be none, segment and text.
        for index, start, end in formulas:
            tokens = range(bisect_left(self.starts, start), bisect_left(self.starts, end))
            self.formulas |= dict.fromkeys(tokens, (start, end))
            self.formula_places.append((tokens, index, self.text[start:end].lower()))

    def _segments(self) -> Iterator[Segment]:
        for index, (block, offset) in enumerate(zip(self.blocks, self.offsets, strict=False)):
            if block.type == "table":
                row = 0
                for cell in _CELL.finditer(block.text):
                    if cell[1] is None:
                        row += 1
                    else:
                        yield Segment(index, offset + cell.start(1), offset + cell.end(1), row)
            elif block.type != "figure":
                yield Segment(index, offset, offset + len(block.text))

    def segment_of(self, token: int) -> Segment:
        return self.segments[self.owners[token]]

    def text_of(self, segment: int) -> str:
        return self.text[self.segments[segment].start : self.segments[segment].end]

    def source(self, tokens: range) -> str:
        return self.text[self.starts[tokens[0]] : self.ends[tokens[-1]]]

    def break_before(self, token: int) -> int:
        """0 inside a sentence, and more for a new sentence, line, cell, and row or block."""
        if not 0 < token < len(self):
            return 4
        if self.owners[token - 1] != self.owners[token]:
            before, after = self.segment_of(token - 1), self.segment_of(token)
            return 3 if (before.block, before.row) == (after.block, after.row) else 4
        between = self.text[self.ends[token - 1] : self.starts[token]]
        if between == " ":
            return 0
        return 2 if "\n" in between or "<br" in between else bool(_SENTENCE_END.search(between))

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
