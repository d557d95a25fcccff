"""A reading beside its page: all that the checks go by."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vllm_deepseek_ocr.checking.align import align
from vllm_deepseek_ocr.checking.coverage import Coverage
from vllm_deepseek_ocr.checking.layout import Layout
from vllm_deepseek_ocr.checking.model_text import ModelText
from vllm_deepseek_ocr.checking.page_text import PageText
from vllm_deepseek_ocr.checking.repair import Gap, Splice
from vllm_deepseek_ocr.checking.trust import Trust, judge
from vllm_deepseek_ocr.pages.areas import share_on
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pages.strokes import Edges
from vllm_deepseek_ocr.pages.words import DOUBTFUL, Boxes, Flags
from vllm_deepseek_ocr.schema.blocks import Block, Box, Size

_FEWEST_EDGES = 0.05  # Of a word's box.


class Comparison:
    def __init__(
        self, blocks: Sequence[Block], reference: ReferenceText, edges: Edges, size: Size
    ) -> None:
        self.blocks, self.size, self.words = blocks, size, reference.words
        self.is_pdf = reference.source == "pdf_text"
        self.model, self.page = ModelText(blocks), PageText(self.words)
        self.alignment = align(self.model, self.page)

        owners = np.array(self.page.owners, np.int64)
        partners = np.array(self.alignment.to_model, np.int64)
        self.has_tokens = np.bincount(owners, minlength=len(self.words)) > 0
        # For each printed word, one of the model's tokens for it and that one's segment, or -1.
        self.partners = np.full(len(self.words), -1)
        self.partners[owners[partners >= 0]] = partners[partners >= 0]
        self.segments = np.array([*self.model.owners, -1], np.int64)[self.partners]
        self.is_matched = self.partners >= 0

        if self.is_pdf:
            self.trust = judge(self.alignment, self.is_matched)
        else:
            self.trust = Trust(~self.words.are(DOUBTFUL), np.zeros(len(self.words), bool))
        is_known = self.is_matched | self.trust.is_sure
        for word in np.flatnonzero(~self.has_tokens).tolist():  # A form's blank may be filled in.
            is_known[word] &= "_" not in self.words.texts[word]
        self.coverage = Coverage(blocks, edges, self.words, is_known, size)
        self.layout, self._edges = Layout(self.words, size), edges

    @cached_property
    def is_on_print(self) -> Flags:
        """For each word. Tesseract also makes words of show-through and of paper's grain."""
        edges = self._edges.without(self.words, np.zeros(len(self.words), bool), self.size)
        return share_on(edges, self.words.boxes, self.size) > _FEWEST_EDGES

    def box_of(self, words: Sequence[int]) -> Box:
        return box_around(self.words.boxes[list(words)], self.size)

    def box_of_block(self, block: int) -> Box:
        return box_around(np.array(self.blocks[block].boxes or [(0, 0, *self.size)]), self.size)

    def gap_for_block(
        self, block: int, missing: Box, letters: tuple[float, float] = (0, 0)
    ) -> Gap | None:
        """For reading a whole block again, unless others share its box."""
        own = self.blocks[block]
        if sum(other.boxes == own.boxes for other in self.blocks) > 1:
            return None
        box = box_around(np.array([*own.boxes, missing]), self.size)
        return Gap(box, Splice(block, 0, len(own.text)), letters)


def box_around(boxes: Boxes, size: Size) -> Box:
    """Inside the page, and never empty."""
    left, top = np.floor(boxes[:, :2].min(0)).clip(0, np.subtract(size, 1))
    right, bottom = np.ceil(boxes[:, 2:].max(0)).clip([left + 1, top + 1], size)
    return Box(int(left), int(top), int(right), int(bottom))
