"""Where a passage goes back: into the block that it is part of, or as a new one."""

from collections import Counter
from functools import cached_property

import numpy as np

from vllm_deepseek_ocr.checking.passages import Passage
from vllm_deepseek_ocr.checking.repair import Edit, NewBlock
from vllm_deepseek_ocr.checking.splicing import Splicer
from vllm_deepseek_ocr.pages.words import SIDEWAYS, Boxes, Indices
from vllm_deepseek_ocr.readers import tables
from vllm_deepseek_ocr.schema.blocks import PDF_TEXT, Block, Box

_FEW = 3


class Placer(Splicer):
    def edits_for(self, passage: Passage) -> tuple[Edit, ...]:
        """None if its place is in doubt."""
        comparison, words = self.comparison, passage.words
        if comparison.words.are(SIDEWAYS)[words].any():
            return ()
        before, after = passage.before, passage.after
        if before is None and after is None and not passage.rows:
            before, after = self._around_in_one_block(words)
        if before is not None and (edits := self.after(before, words)):
            return edits
        if after is not None and (edits := self.at_start(comparison.segments[after], words, after)):
            return edits
        if after is not None and self._is_inside_block(after):
            return ()
        if before is not None and len(words) <= _FEW:
            return ()
        return self._as_block(passage)

    def _around_in_one_block(self, words: list[int]) -> tuple[int | None, int | None]:
        """The model may have written a whole list, or several paragraphs, as one block."""
        segments, boxes = self.comparison.segments, self.comparison.words.boxes
        (before, after), box = self._read_around(words), self.comparison.box_of(words)
        if before is None or after is None or segments[before] != segments[after]:
            return None, None
        is_between = boxes[before, 1] < box[1] and box[3] < boxes[after, 3]
        return (before, after) if is_between else (None, None)

    def _read_around(self, words: list[int]) -> tuple[int | None, int | None]:
        place = np.searchsorted(self._read, words[0])
        before, after = self._read[max(0, place - 1) : place], self._read[place : place + 1]
        return next(iter(before.tolist()), None), next(iter(after.tolist()), None)

    @cached_property
    def _read(self) -> Indices:
        return np.flatnonzero(self.comparison.is_matched)

    def _is_inside_block(self, word: int) -> bool:
        own = self.comparison.model.of(self.comparison.segments[word])
        return bool(self.comparison.partners[word] > own.start + _FEW)

    def _as_block(self, passage: Passage) -> tuple[Edit, ...]:
        comparison, words = self.comparison, passage.words
        box = comparison.box_of(words)
        if self._has_rival(box, words) or len(set(map(len, passage.rows))) > 1:
            return ()
        if passage.rows:
            cells = [[tables.Cell(self.text_of(piece)) for piece in row] for row in passage.rows]
            block = Block("table", (box,), tables.to_html(cells), PDF_TEXT)
        else:
            kind = comparison.layout.kind_of(words, text := self.text_of(words))
            block = Block(kind, (box,), text, PDF_TEXT, level=2 if kind == "heading" else None)
        return (NewBlock(self._place(block, words), block),)

    def _has_rival(self, box: Box, words: list[int]) -> bool:
        """Whether the model has other words for this place, which stay."""
        comparison = self.comparison
        block = int(comparison.coverage.blocks_at(np.array([box], float))[0])
        rivals = self._strays.get(block, 0)
        if comparison.trust.is_confirmed[words].any() or not comparison.is_pdf:
            return rivals > len(words) / 2
        # Nothing vouches for this font, so any of the model's words might be the true ones.
        is_placed = len(self._read) > len(words)
        elsewhere = (
            n for b, n in self._strays.items() if not (is_placed and comparison.blocks[b].boxes)
        )
        return rivals + sum(elsewhere) >= min(_FEW, len(words) / 2)

    @cached_property
    def _strays(self) -> dict[int, int]:
        """For each block, how many of its tokens are neither on the page nor to be taken out."""
        model, runs = self.comparison.model, self.comparison.alignment.unmatched()
        strays = (t for run in runs for t in run if self.is_stray(t) and t not in model.formulas)
        return Counter(model.segment_of(token).block for token in strays)

    def _place(self, block: Block, words: list[int]) -> int:
        """The index of the block that it goes before."""
        comparison, blocks, box = self.comparison, self.comparison.blocks, block.boxes[0]
        extents = self.extents
        if block.type == "footnote":
            is_in_column = (extents[:, 0] < box[2]) & (extents[:, 2] > box[0])
            later = np.flatnonzero(is_in_column & (extents[:, 1] >= box[1]))
            last = max((i + 1 for i, b in enumerate(blocks) if b.type != "page_footer"), default=0)
            nearest = min(later.tolist(), key=lambda index: extents[index, 1], default=last)
            return min(nearest, last)
        before, after = (
            default if word is None else comparison.model.segments[comparison.segments[word]].block
            for word, default in zip(self._read_around(words), (-1, len(blocks)), strict=True)
        )
        place = self.beside(box, before + 1)
        is_agreed = abs(place - after) <= 1 or 0 < after < len(blocks)
        is_agreed |= before >= 0 and bool(extents[before, 2] <= box[0])  # The next column.
        return after if after == before + 1 and is_agreed else place

    def beside(self, box: Box, default: int) -> int:
        """The place next to the nearest block in the same column."""
        extents = self.extents
        is_in_column = (extents[:, 0] < box[2]) & (extents[:, 2] > box[0])
        if not is_in_column.any():
            return default
        distances = abs(np.maximum(extents[:, 1] - box[3], box[1] - extents[:, 3]))
        nearest = int(np.argmin(np.where(is_in_column, distances, np.inf)))
        return nearest + bool(extents[nearest, 1] + extents[nearest, 3] < box[1] + box[3])

    @cached_property
    def extents(self) -> Boxes:
        """Where each block is: around its words on the page, or else as the model says."""
        comparison = self.comparison
        extents = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(comparison.blocks), 1))
        owners = np.array([segment.block for segment in comparison.model.segments], np.int64)
        blocks, boxes = owners[comparison.segments[self._read]], comparison.words.boxes[self._read]
        np.minimum.at(extents[:, :2], blocks, boxes[:, :2])
        np.maximum.at(extents[:, 2:], blocks, boxes[:, 2:])
        for index, block in enumerate(comparison.blocks):
            if block.boxes and np.isinf(extents[index, 0]):
                extents[index] = comparison.box_of_block(index)
        return extents
