"""A reading beside its page, and the proofs that an edit must bring.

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
from vllm_deepseek_ocr.reading.checking.coverage import Coverage
from vllm_deepseek_ocr.reading.checking.layout import Layout, find_furniture
from vllm_deepseek_ocr.reading.checking.repair import Gap, Splice
from vllm_deepseek_ocr.reading.checking.tokens import ModelText, PageText
from vllm_deepseek_ocr.reading.checking.vouching import Witnesses
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

_SLACK = 0.008  # A model's box may be off by this share of the page.
_BESIDE = 1  # Words.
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
        # For each block, which words its boxes hold. One without any may be anywhere.
        self._is_in_box = np.ones((len(self.blocks), len(words)), bool)
        for index, block in enumerate(self.blocks):
            self._is_in_box[index] = self.are_in(block.boxes) if block.boxes else True
        self.alignment = Alignment(self.model, self.page, self._is_in_box)
        owners = np.array(self.page.owners, np.int64)
        partners = np.array(self.alignment.to_model, np.int64)
        self.has_tokens = np.bincount(owners, minlength=len(words)) > 0
        # For each printed word, one of the model's tokens for it and that one's segment, or -1.
        self.partners = np.full(len(words), -1)
        self.partners[owners[partners >= 0]] = partners[partners >= 0]
        self.segments = np.array([*self.model.owners, -1], np.int64)[self.partners]
        self.is_matched = self.partners >= 0
        # Those that the model has in the block whose box holds them.
        read = np.flatnonzero(self.is_matched)
        blocks = np.array([one.block for one in self.model.segments], np.int64)[self.segments[read]]
        self.is_placed = np.isin(np.arange(len(words)), read[self._is_in_box[blocks, read]])

    def are_in(self, boxes: Sequence[Box], slack: float = _SLACK) -> Flags:
        """Which words have their middle in any of these."""
        return self.words.are_in([box.grown(slack * max(self.size)) for box in boxes])

    def is_vouched_for(self, words: Sequence[int]) -> Flags:
        """For Tesseract's words, whether it is sure of them. They are never put in."""
        if not self.is_pdf:
            return ~self.words.are(DOUBTFUL)[list(words)]
        return np.array([*map(self.witnesses.vouch_for, words)], bool)

    def is_in_place(self, block: int, words: Sequence[int]) -> bool:
        return bool(self._is_in_box[block, list(words)].all())

    def room_in(self, boxes: Sequence[Box], is_spoken_for: Flags = _NO_WORDS) -> float:
        """How many letters of print there could be that no other text accounts for."""
        unread = np.flatnonzero(self.are_in(boxes) & ~self.is_matched & ~is_spoken_for)
        if not self.is_pdf:  # Tesseract also makes words of show-through and of paper's grain.
            unread = unread[
                ~self.words.are(DOUBTFUL)[unread] | self.coverage.have_ink(self.words.boxes[unread])
            ]
        letters = self._furniture.lengths[self._furniture.are_in(boxes)].sum()
        return letters + self.words.lengths[unread].sum() + self.coverage.room_in(boxes)

    def has_unread(self, block: int, key: str) -> bool:
        """Whether this token is printed in the block's box, with no partner."""
        return bool(self._is_in_box[block, self._unread.get(key, [])].any())

    @cached_property
    def _unread(self) -> dict[str, list[int]]:
        words = defaultdict(list)
        for token in (token for run in free_runs(self.alignment.page_taken) for token in run):
            words[self.page.keys[token]].append(self.page.owners[token])
        return words

    def is_by_formula(self, words: Sequence[int]) -> bool:
        """Whether a formula's symbols are among these words or next to them."""
        near = slice(max(0, words[0] - _BESIDE), words[-1] + 1 + _BESIDE)
        return bool((self.words.traits[near] & FORMULA).any())

    @cached_property
    def strays(self) -> dict[int, list[int]]:
        """For each block, the model's tokens that the page's text does not have."""
        strays = defaultdict(list)
        for token in (token for run in self.alignment.unmatched() for token in run):
            strays[self.model.segment_of(token).block].append(token)
        return dict(strays)

    def box_of(self, words: Sequence[int]) -> Box:
        return Box.around(self.words.boxes[list(words)].tolist()).inside(self.size)

    def box_of_block(self, block: int) -> Box:
        return Box.around(self.blocks[block].boxes or [Box.whole(self.size)]).inside(self.size)

    def gap_for_block(
        self, block: int, missing: Box, letters: tuple[float, float] = (0, 0)
    ) -> Gap | None:
        """For reading a whole block again, unless others share its box."""
        own = self.blocks[block]
        if own.type == "figure" or sum(other.boxes == own.boxes for other in self.blocks) > 1:
            return None
        box = Box.around([*own.boxes, missing]).inside(self.size)
        return Gap(box, Splice(block, 0, len(own.text)), letters)
