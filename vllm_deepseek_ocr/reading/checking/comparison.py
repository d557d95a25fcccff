"""A reading aligned with its page, and the proofs that an edit needs.

The model's words stand unless an edit has all four:

- Seen: what it writes shows on the page. The reference text has nothing else.
- Vouched for: something that looked at pixels agrees with its letters. See `is_vouched_for`.
- In place: it lands in the block whose box holds that print. See `is_in_place`.
- No loss: what it removes is not printed there. See `room_in`.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.words import DOUBTFUL, FORMULA, Flags, Words
from vllm_deepseek_ocr.reading.checking.alignment import Alignment, free_runs
from vllm_deepseek_ocr.reading.checking.coverage import BOX_SLACK, Coverage
from vllm_deepseek_ocr.reading.checking.layout import Layout, find_furniture
from vllm_deepseek_ocr.reading.checking.repair import Gap, Splice
from vllm_deepseek_ocr.reading.checking.tokens import ModelText, PageText
from vllm_deepseek_ocr.reading.checking.vouching import Witnesses
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

_BY_FORMULA = 1  # A word this many words from a formula may be a part of it, set in a text font.
_NO_WORDS = np.zeros(1, bool)


class Comparison:
    def __init__(self, blocks: Sequence[Block], page: RenderedPage) -> None:
        self.blocks, self.size, self.model = blocks, page.size, ModelText(blocks)
        self.is_pdf, self.is_scan = page.reference.source == "pdf_text", page.is_scan
        self._align(words := page.reference.words)
        is_known = self.is_matched | ~words.are(DOUBTFUL)
        for word in np.flatnonzero(~self.has_tokens).tolist():  # A form's blank may be filled in.
            is_known[word] &= "_" not in words.texts[word]
        self.coverage = Coverage(blocks, page, words, is_known)
        is_furniture = find_furniture(words, self.is_matched, blocks)
        self._furniture = words.taken(np.flatnonzero(is_furniture))
        if is_furniture.any():
            self._align(words.taken(np.flatnonzero(~is_furniture)))
        self.layout = Layout(self.words, self.size)
        self.witnesses = Witnesses(self.alignment, page.reference.glyphs)

    def _align(self, words: Words) -> None:
        self.words, self.page = words, PageText(words)
        # For each block, which words its boxes hold. A block without a box may hold any word.
        self._is_in_box = np.ones((len(self.blocks), len(words)), bool)
        for index, block in enumerate(self.blocks):
            self._is_in_box[index] = self.are_in(block.boxes) if block.boxes else True
        self.alignment = Alignment(self.model, self.page, self._is_in_box)
        owners = np.array(self.page.owners, np.int64)
        partners = np.array(self.alignment.to_model, np.int64)
        self.has_tokens = np.bincount(owners, minlength=len(words)) > 0
        # For each printed word: one of the model's tokens for it, and its segment and block, or -1.
        self.partners = np.full(len(words), -1)
        self.partners[owners[partners >= 0]] = partners[partners >= 0]
        self.segments = np.array([*self.model.owners, -1], np.int64)[self.partners]
        self.word_blocks = np.append(self.model.token_blocks, -1)[self.partners]
        self.is_matched = self.partners >= 0
        self.is_unread = self.has_tokens & ~self.is_matched
        # A word is placed if the model has it in the block whose box holds it.
        self.is_placed, read = self.is_matched.copy(), np.flatnonzero(self.is_matched)
        self.is_placed[read] = self._is_in_box[self.word_blocks[read], read]

    def are_in(self, boxes: Sequence[Box], slack: float = BOX_SLACK) -> Flags:
        """Return which words have their centre in any of these boxes."""
        return self.words.are_in([box.grown(slack * max(self.size)) for box in boxes])

    def is_vouched_for(self, words: Sequence[int]) -> Flags:
        """Return which words can be believed: by their glyphs, or by Tesseract's confidence."""
        if not self.is_pdf:
            return ~self.words.are(DOUBTFUL)[list(words)]
        return np.array([*map(self.witnesses.vouch_for, words)], bool)

    def is_in_place(self, block: int, words: Sequence[int]) -> bool:
        return bool(self._is_in_box[block, list(words)].all())

    def room_in(self, boxes: Sequence[Box], is_spoken_for: Flags = _NO_WORDS) -> float:
        """Estimate the letters of print in these boxes that no matched text accounts for."""
        unread = np.flatnonzero(self.are_in(boxes) & ~self.is_matched & ~is_spoken_for)
        if not self.is_pdf:  # Tesseract also makes words of show-through and of paper's grain.
            has_ink = self.coverage.have_ink(self.words.boxes[unread])
            unread = unread[has_ink | ~self.words.are(DOUBTFUL)[unread]]
        letters = self._furniture.lengths[self._furniture.are_in(boxes)].sum()
        return letters + self.words.lengths[unread].sum() + self.coverage.room_in(boxes)

    def has_unread(self, block: int, key: str) -> bool:
        """Whether this token is printed in the block's box and has no partner."""
        return bool(self._is_in_box[block, self._unread.get(key, [])].any())

    @cached_property
    def _unread(self) -> dict[str, list[int]]:
        words = defaultdict(list)
        for token in (token for run in free_runs(self.alignment.page_taken) for token in run):
            words[self.page.keys[token]].append(self.page.owners[token])
        return words

    def is_by_formula(self, words: Sequence[int]) -> bool:
        """Whether a formula's symbols are among these words or next to them."""
        near = slice(max(0, words[0] - _BY_FORMULA), words[-1] + 1 + _BY_FORMULA)
        return bool((self.words.traits[near] & FORMULA).any())

    @cached_property
    def strays(self) -> dict[int, list[int]]:
        """For each block, the model's tokens that the page's text does not have."""
        strays = defaultdict(list)
        for token in (token for run in self.alignment.unmatched() for token in run):
            strays[self.model.block_of(token)].append(token)
        return dict(strays)

    def box_of(self, words: Sequence[int]) -> Box:
        return Box.around(self.words.boxes[list(words)].tolist()).inside(self.size)

    def box_of_block(self, block: int) -> Box:
        return Box.around(self.blocks[block].boxes or [Box.whole(self.size)]).inside(self.size)

    def space_after(self, word: int) -> float:
        """Return the width of the space before the next word, in heights of this word."""
        boxes = self.words.boxes
        return float((boxes[word + 1, 0] - boxes[word, 2]) / max(self.words.heights[word], 1))

    def splice(
        self, block: int, start: int, end: int, text: str = "", words: Sequence[int] = ()
    ) -> Splice:
        """Make a splice from positions in `model.text`. The block's box grows to hold `words`."""
        offset, box = self.model.offsets[block], self.box_of(words) if words else None
        return Splice(block, start - offset, end - offset, text, box)

    def gap_for_block(self, block: int, missing: Box, letters: tuple[float, float]) -> Gap | None:
        """Return the gap that has a whole block read again, unless other blocks share its box."""
        own = self.blocks[block]
        if own.type == "figure" or sum(other.boxes == own.boxes for other in self.blocks) > 1:
            return None
        box = Box.around([*own.boxes, missing]).inside(self.size)
        return Gap(box, Splice(block, 0, len(own.text)), letters)
