"""Edits that put the page's words into a block or a cell, around the model's markup."""

import re
from collections.abc import Container, Sequence
from itertools import pairwise

from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.repair import Edit, Splice
from vllm_deepseek_ocr.pages.words import BROKEN, GLUED
from vllm_deepseek_ocr.readers.tables import cell_html

_PLAIN_GAP = re.compile(r"[^\w*`$\\<>&\n]*")
_CJK_STOPS = "\u3001\u3002\uff01\uff09\uff0c\uff1a\uff1b\uff1f"
_PUNCTUATION = re.compile(rf"[.,;:!?)\]\"'\u201d\u2019{_CJK_STOPS}]*")
_REST_OF_WORD = re.compile(r"(?:</\w+>|&\w+;|[^\w\s<])*")
_FEW = 3  # So many dashes and bullets may stand between two words.


class Splicer:
    """Each method gives no edits if the model has other words in that place."""

    def __init__(self, comparison: Comparison, removed: Container[int]) -> None:
        """`removed` are the model's tokens that are to be taken out."""
        self.comparison, self._removed = comparison, removed
        self._model, self._page = comparison.model, comparison.page
        self._alignment = comparison.alignment

    def is_stray(self, token: int) -> bool:
        """Whether a token of the model's is not on the page, and stays all the same."""
        return not self._alignment.model_taken[token] and token not in self._removed

    def after(self, anchor: int, words: Sequence[int]) -> tuple[Edit, ...]:
        """Behind the model's text for a word of the page."""
        model, page, alignment = self._model, self._page, self._alignment
        printed = self._matched_tokens(anchor)[-1]
        token = alignment.to_model[printed]
        while alignment.to_page[token + 1 : token + 2] == [printed]:
            token += 1
        block, _, stop, _ = model.segment_of(token)
        rest = range(token + 1, model.of(model.owners[token]).stop)
        following = next((one for one in rest if alignment.model_taken[one]), rest.stop)
        strays = list(filter(self.is_stray, range(token + 1, following)))
        if model.blocks[block].type == "formula" or not model.formulas.keys() >= set(strays):
            return ()

        formula = model.formulas.get(max([token, *strays]))
        start = formula[1] if formula else model.ends[token]
        end, word_end = (_end_of(p, model.text, start, stop) for p in (_PUNCTUATION, _REST_OF_WORD))
        if formula or word_end > end:  # Markup closes here, so the model's punctuation stays.
            text = self.text_of([anchor, *words], block, page.offsets[anchor + 1] - 1)
            return (self.splice(block, word_end, word_end, text, words),)

        # Otherwise the punctuation on both sides becomes the page's.
        marks = range(anchor + 1, words[0]) if words[0] - anchor <= _FEW else ()
        chosen = [anchor, *(word for word in marks if not page.of(word)), *words]
        partner, until = alignment.to_page[following] if following in rest else -1, None
        is_next = partner >= 0 and 0 < page.owners[partner] - words[-1] <= _FEW
        if is_next and _PLAIN_GAP.fullmatch(model.text, start, model.starts[following]):
            chosen += range(words[-1] + 1, page.owners[partner] + 1)
            end, until = model.starts[following], page.starts[partner]
        text = self.text_of(chosen, block, page.ends[printed], until)
        return (self.splice(block, start, end, text, words),)

    def at_start(self, segment: int, words: Sequence[int], anchor: int | None) -> tuple[Edit, ...]:
        """Of a segment, which goes on with the model's text for `anchor`, or else is empty."""
        block, start, end, _ = self._model.segments[segment]
        before = self._model.of(segment)
        if anchor is None:
            text = self.text_of(words, block)
        else:
            first = self._alignment.to_model[self._matched_tokens(anchor)[0]]
            before, end = range(before.start, first), start
            text = self.text_of([*words, anchor], block, end=self._page.offsets[anchor])
        is_taken = any(token not in self._removed for token in before)
        if is_taken or self._model.blocks[block].type == "formula":
            return ()
        return (self.splice(block, start, end, text, words),)

    def splice(self, block: int, start: int, end: int, text: str, words: Sequence[int]) -> Splice:
        return Splice.at(self._model, block, start, end, text, self.comparison.box_of(words))

    def text_of(
        self, words: Sequence[int], block: int | None = None, start: int = 0, end: int | None = None
    ) -> str:
        """As that block holds text, with each item of a list on a line of its own."""
        kind = None if block is None else self._model.blocks[block].type
        layout, known = self.comparison.layout, self.comparison.words
        new_lines = set()
        for before, word in pairwise(words):
            upper, lower = known.lines[before], known.lines[word]
            if upper == lower or known.traits[before] & (BROKEN | GLUED):
                continue
            is_item = layout.starts_item(lower) and not layout.continues(upper, lower)
            if (is_item or kind == "code") and not layout.are_level(upper, lower):
                new_lines.add(word)
        text = self._page.written(words, start, end, new_lines)
        return cell_html(text) if kind == "table" else text

    def _matched_tokens(self, word: int) -> list[int]:
        return [token for token in self._page.of(word) if self._alignment.page_taken[token]]


def _end_of(pattern: re.Pattern[str], text: str, start: int, stop: int) -> int:
    return found.end() if (found := pattern.match(text, start, stop)) else start
