"""The edits that turn one reading into another, found from the two texts alone."""

import html
import re
import unicodedata
from dataclasses import dataclass
from difflib import SequenceMatcher

_CONTEXT = 40  # Characters quoted on each side of an edit.
_TAG = r"</?(?:table|t[rdh]|br|su[bp])\b[^<>]*>"
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_PIECE = re.compile(rf"{_TAG}|[{_UNSPACED}]|(?:(?!{_TAG})[^\s{_UNSPACED}])+")
_SYMBOL = re.compile(rf"\d+|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\S")
_NUMBER = re.compile(r"[-+]*\d+(?:[.,]\d+)*")
_SAME_SIGNS = str.maketrans(
    "\u2022\u2010\u2011\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "------''\"\"", "\xad\u200b"
)


@dataclass(frozen=True)
class Edit:
    """One run of changed words, with its place in the text before and in the text after."""

    old: str
    new: str
    old_start: int
    new_start: int
    left: str
    right: str

    @property
    def is_cosmetic(self):
        """Whether it leaves every letter, digit and sign as it was, and splits no number."""
        return essence(self.old) == essence(self.new)

    @property
    def changes_a_number(self):
        old, new = (_NUMBER.findall(normalised(text)) for text in (self.old, self.new))
        return bool(old) and old != new

    def made_in(self, before):
        """Return the text before, with this edit alone."""
        rest = before[self.old_start + len(self.old) :]
        return before[: self.old_start] + self.new + rest

    def undone_in(self, after):
        """Return the text after, with every edit but this."""
        rest = after[self.new_start + len(self.new) :]
        return after[: self.new_start] + self.old + rest


def text_of(blocks):
    return "\n".join(block.text for block in blocks if block.text)


def normalised(text):
    """Remove tags and escapes, and give spaces, dashes or bullets, and quotes one form each."""
    text = html.unescape(re.sub(_TAG, " ", text))
    text = re.sub(r"\\(?=[_*#$%&])", "", text)
    return " ".join(unicodedata.normalize("NFKC", text).translate(_SAME_SIGNS).split())


def essence(text):
    """Return the letters, digits and signs, with a space only where it parts two digits."""
    return re.sub(r"(?<!\d) | (?!\d)", "", normalised(text))


def symbols(text):
    """Return the words, numbers and signs."""
    return _SYMBOL.findall(normalised(text))


def find_edits(before, after):
    """Compare two texts line by line, and then the lines that differ word by word."""
    line = re.compile(r".+")
    for old_lines, new_lines in _differences(
        line, before, (0, len(before)), after, (0, len(after))
    ):
        for (a, b), (c, d) in _differences(_PIECE, before, old_lines, after, new_lines):
            left, right = before[max(0, a - _CONTEXT) : a], before[b : b + _CONTEXT]
            yield Edit(before[a:b], after[c:d], a, c, left, right)


def _differences(unit, before, old_span, after, new_span):
    """Yield the pairs of spans whose units differ. A span takes in the space on both its sides."""
    old, new = list(unit.finditer(before, *old_span)), list(unit.finditer(after, *new_span))
    matcher = SequenceMatcher(None, [one[0] for one in old], [one[0] for one in new], False)
    for change, a, b, c, d in matcher.get_opcodes():
        if change != "equal":
            yield _span(old, a, b, old_span), _span(new, c, d, new_span)


def _span(units, first, beyond, whole):
    start = units[first - 1].end() if first else whole[0]
    return start, units[beyond].start() if beyond < len(units) else whole[1]
