"""Finds the print that the reference text does not account for, and the block that it lies in."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Box, size_of
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.words import Boxes, Flags, Indices, Words, centres_of
from vllm_deepseek_ocr.reading.ink.edges import find_print
from vllm_deepseek_ocr.reading.ink.masks import painted, share_on
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

# A model's boxes may be off by these shares of the page. A figure's often misses its labels.
BOX_SLACK, _FIGURE_SLACK = 0.008, 0.02
_TIGHT_SLACK = BOX_SLACK / 4  # Print inside a formula or figure is excused, so this is tighter.
_FULL_PAGE_LETTERS = 12_000  # A drawing may hide text: this many letters, if it fills the page.
# A "figure" is text if most of its letters are in long lines, and they fill a paragraph on a scan,
# or a page in a picture that covers most of the page. All three are counts of letters.
_PARAGRAPH, _PAGE, _LONG_LINE = 250, 1000, 30
_WHOLE_PAGE = 0.7  # A box with this share of the page's area is a picture of the page itself.
# Text may still have drawings: this share of its box, or on a whole page this many more than lines.
_FEW_DRAWINGS, _SPARE_DRAWINGS = 0.02, 20
_RULE = 2  # Edges that go on this many pixels above and below a box are a vertical rule.
_SPECKS = 2  # Paper with up to this many pixels of edge is still blank.
_OTHER_GROUND = 40  # A background this many levels darker than the paper, in any colour, is not it.
_PAPER_STEP = 16  # The paper's colour is sampled at pixels this far apart, to save time.
_FEWEST_EDGES = 0.05  # Print has edges in more than this share of a word's box.
_CELLS = 400  # The map of blocks has this many cells on its longer side: finer than `BOX_SLACK`.
_BY_FIGURE, _FIGURE, _FORMULA = 1, 2, 4  # Bits in that map.


class Coverage:
    def __init__(
        self, blocks: Sequence[Block], page: RenderedPage, words: Words, is_known: Flags
    ) -> None:
        assert page.edges is not None
        self._size = size = page.size
        self._pixels = page.pixels if page.is_scan else None
        self._slack, self._scale = BOX_SLACK * max(size), _CELLS / max(size)
        self._edges = page.edges.without(words, is_known, size)
        marks = find_print(self._edges, size)
        self.boxes, self.letters = marks.boxes, marks.letters
        self.fewest_letters = marks.fewest_letters

        shape = math.ceil(size[1] * self._scale) + 1, math.ceil(size[0] * self._scale) + 1
        self._owners, self._kinds = np.full(shape, -1, np.int32), np.zeros(shape, np.uint8)
        boxes = [(box, index) for index, block in enumerate(blocks) for box in block.boxes]
        boxes.sort(key=lambda item: -item[0].area)
        # A box's own area wins over another's slack, and a small box over a large one.
        for slack in (self._slack, 0):
            for box, index in boxes:
                self._owners[self._cells(box, slack)] = index
        for box, index in boxes:
            if blocks[index].type == "formula":
                self._kinds[self._cells(box, _TIGHT_SLACK * max(size))] |= _FORMULA
            elif blocks[index].type == "figure" and self._is_figure(box, page.is_scan):
                self._kinds[self._cells(box, _FIGURE_SLACK * max(size))] |= _BY_FIGURE
                self._kinds[self._cells(box, _TIGHT_SLACK * max(size))] |= _FIGURE
            elif blocks[index].type == "figure":
                self._owners[self._owners == index] = -1
        self.owners = self.blocks_at(self.boxes)
        self.is_drawn = self.are_figure(self.boxes) | self.are_formula(self.boxes)

    def _is_figure(self, box: Box, is_scan: bool) -> bool:
        """Whether a box that the model calls a figure holds something other than text."""
        x, y = centres_of(self.boxes).T
        own = self.letters[(box.left < x) & (x < box.right) & (box.top < y) & (y < box.bottom)]
        is_page = box.area > _WHOLE_PAGE * math.prod(self._size)
        least = _PARAGRAPH if is_scan and not is_page else _PAGE
        is_print = own[own >= _LONG_LINE].sum() > max(least, own.sum() / 2)
        is_print = is_print and self.drawings_in(box) < _FEW_DRAWINGS
        has_few_drawings = (own == 0).sum() < (own > 0).sum() + _SPARE_DRAWINGS
        is_print |= is_page and own.sum() > _PAGE and has_few_drawings
        return not (self.is_blank(box) or (is_print and (is_scan or is_page)))

    def is_on_picture(self, boxes: Sequence[Box]) -> bool:
        """Whether these boxes of a scan are on a dark background, where print may lack edges."""
        if self._pixels is None or not boxes:
            return False
        shown = size_of(self._pixels)
        ground = self._pixels[Box.around(boxes).scaled(self._size, shown).inside(shown).slices]
        paper = self._pixels[::_PAPER_STEP, ::_PAPER_STEP]
        return bool(np.max(np.median(paper, (0, 1)) - np.median(ground, (0, 1))) > _OTHER_GROUND)

    def have_ink(self, boxes: Boxes) -> Flags:
        return share_on(self._edges, boxes, self._size) > _FEWEST_EDGES

    def is_blank(self, box: Box) -> bool:
        """Whether a box holds no ink but that of the known words."""
        box = box.inside(self._size).scaled(self._size, size_of(self._edges))
        taller = box._replace(top=max(0, box.top - _RULE), bottom=box.bottom + _RULE)
        is_rule = self._edges[taller.slices].all(0)
        return bool(np.count_nonzero(self._edges[box.slices][:, ~is_rule]) <= _SPECKS)

    def blocks_at(self, boxes: Boxes) -> Indices:
        """Return the block at the centre of each box, or -1."""
        return self._owners[self._centres(boxes)].astype(np.int64)

    def are_formula(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _FORMULA != 0

    def are_figure(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _FIGURE != 0

    def are_by_figure(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _BY_FIGURE != 0

    def drawings_in(self, box: Box) -> float:
        """Return the share of a box that holds marks other than print."""
        return float(share_on(self._drawings, np.array([box], float), self._size)[0])

    def room_in(self, boxes: Sequence[Box]) -> float:
        """Estimate how many letters these boxes hold, counting drawings generously."""
        room = 0.0
        for box in boxes:
            room += self._letters[self._cells(box, self._slack)].sum()
            room += _FULL_PAGE_LETTERS * self.drawings_in(box) * box.area / math.prod(self._size)
        return float(room)

    @cached_property
    def _letters(self) -> NDArray[np.float64]:
        letters = np.zeros(self._owners.shape)
        np.add.at(letters, self._centres(self.boxes), self.letters)
        return letters

    @cached_property
    def _drawings(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.min(painted(self.boxes[self.letters == 0], self._size), 1))

    def _centres(self, boxes: Boxes) -> tuple[Indices, Indices]:
        x, y = (centres_of(boxes).clip(0, self._size) * self._scale).astype(np.int64).T
        return y, x

    def _cells(self, box: Box, slack: float) -> tuple[slice, slice]:
        left, top = (max(0, round((edge - slack) * self._scale)) for edge in (box.left, box.top))
        right, bottom = (round((edge + slack) * self._scale) for edge in (box.right, box.bottom))
        return slice(top, bottom), slice(left, right)
