"""Turning a place in a document's text into evidence: its page, its block and its box."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PageResult, WordBox
from vllm_deepseek_ocr.core.text.spans import letters_and_digits
from vllm_deepseek_ocr.documents.extraction.amounts import Place
from vllm_deepseek_ocr.documents.extraction.printed import Passage, Printed, plain
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.rendering.sources import Source


class _Letters:
    """The letters and digits of a block's measured words, each with its word's box."""

    def __init__(self, words: Sequence[WordBox]) -> None:
        keys = [letters_and_digits(plain(word.text)) for word in words]
        self.text = "".join(keys)
        self.boxes = [word.box for word, key in zip(words, keys, strict=True) for _ in key]


class Locator:
    """It measures a page's words when a value is first found there."""

    def __init__(self, printed: Printed, source: Source) -> None:
        self._printed, self._source = printed, source
        self._measured: dict[int, dict[str | None, _Letters]] = {}  # By page and block.

    def evidence(self, place: Place) -> dict[str, Any]:
        """The box is around the place's words on its first page, or else around their blocks."""
        passages = self._printed.passages_at(place)
        page, block = passages[0].page, passages[0].block
        boxes = [
            box
            for passage in passages
            if passage.page is page
            for box in self._word_boxes(passage, place) or passage.block.boxes
        ]
        box = Box.around(boxes or [Box.whole((page.width, page.height))])
        text = " ".join(self._printed.text[slice(*place)].split())
        return {"page": page.number, "block": block.id, "box": list(box), "text": text}

    def _word_boxes(self, passage: Passage, place: Place) -> list[Box]:
        start, end = (max(0, offset - passage.start) for offset in place)
        wanted = letters_and_digits(passage.text[start:end])
        letters = self._letters(passage.page).get(passage.block.id) if passage.block.id else None
        if not (wanted and letters and (starts := _occurrences(wanted, letters.text))):
            return []
        # A formula is measured with other letters than its text has, which shifts what follows.
        # So count occurrences if both have as many, and otherwise take the nearest.
        expected = len(letters_and_digits(passage.text[:start]))
        own = _occurrences(wanted, letters_and_digits(passage.text))
        nearest = min(starts, key=lambda offset: abs(offset - expected))
        first = starts[own.index(expected)] if len(own) == len(starts) else nearest
        return letters.boxes[first : first + len(wanted)]

    def _letters(self, page: PageResult) -> dict[str | None, _Letters]:
        if page.number not in self._measured:
            words = defaultdict(list)
            with suppress(ValueError, OSError):  # A page that cannot be drawn has no words.
                for word in measure(self._source.file_of(page.number), page, True).words:
                    words[word.block].append(word)
            self._measured[page.number] = {block: _Letters(own) for block, own in words.items()}
        return self._measured[page.number]


def _occurrences(part: str, text: str) -> list[int]:
    return [found.start() for found in re.finditer(f"(?={re.escape(part)})", text)]
