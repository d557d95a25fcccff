"""What the page says, as tokens that know their printed word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from vllm_deepseek_ocr.core.words import BROKEN, GLUED, LOWERED, RAISED, STRUCK, UNSPACED, Words
from vllm_deepseek_ocr.reading.checking.tokens import Tokens

_LIGATURE = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]+")  # With Arabic's forms for each position.
_UNSPACED = re.compile(f"[{UNSPACED}\uff00-\uff60]")
_SHORT_LINE = 6  # Words.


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
        is_unspaced = _UNSPACED.match(before[-1]) and _UNSPACED.match(after[0])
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
