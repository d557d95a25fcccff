"""The print that no reference text accounts for, and which of the model's blocks it lies in."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.words import Boxes, Flags, Indices, Words
from vllm_deepseek_ocr.reading.ink.masks import painted, share_on
from vllm_deepseek_ocr.reading.ink.strokes import find_marks
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

# A model's boxes may be off by these shares of the page. A figure's often misses its labels.
_SLACK, _FIGURE_SLACK = 0.008, 0.02
_FULL_PAGE_LETTERS = 12_000  # What a drawing that fills the page might hold.
# Print in pictures is no figure if it is nearly all long lines, and this much: on a scan, a
# paragraph, and among a PDF's own text, a page.
_PARAGRAPH, _PAGE, _LONG_LINE = 250, 1000, 30
_WHOLE_PAGE = 0.7
_RULE = 2  # A rule goes on for so many pixels of edge above and below a line.
_SPECKS = 2  # So many pixels of edge are still blank paper.
_OTHER_GROUND = 40  # Steps of any colour.
_FEWEST_EDGES = 0.05  # Of a word's box.
_CELLS = 400
_BY_FIGURE, _FIGURE, _FORMULA = 1, 2, 4


class Coverage:
    def __init__(
        self, blocks: Sequence[Block], page: RenderedPage, words: Words, is_known: Flags
    ) -> None:
        assert page.edges is not None
        self._size = size = page.size
        self._pixels = page.pixels if page.is_scan else None
        self._slack, self._scale = _SLACK * max(size), _CELLS / max(size)
        self._edges = page.edges.without(words, is_known, size)
        marks = find_marks(self._edges, size)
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
                self._kinds[self._cells(box, self._slack / 4)] |= _FORMULA
            elif blocks[index].type == "figure" and self._is_figure(box, page.is_scan):
                self._kinds[self._cells(box, _FIGURE_SLACK * max(size))] |= _BY_FIGURE
                self._kinds[self._cells(box, self._slack / 4)] |= _FIGURE
            elif blocks[index].type == "figure":
                self._owners[self._owners == index] = -1
        self.owners = self.blocks_at(self.boxes)
        self.is_drawn = self.are_figure(self.boxes) | self.are_formula(self.boxes)

    def _is_figure(self, box: Box, is_scan: bool) -> bool:
        """Whether it holds anything but text, whatever the model says."""
        x, y = (self.boxes[:, :2] + self.boxes[:, 2:]).T / 2
        own = self.letters[(box.left < x) & (x < box.right) & (box.top < y) & (y < box.bottom)]
        is_page = box.area > _WHOLE_PAGE * math.prod(self._size)
        least = _PARAGRAPH if is_scan and not is_page else _PAGE
        is_print = (
            own[own >= _LONG_LINE].sum() > max(least, 0.5 * own.sum())
            and self.drawings_in(box) < 0.02
        )
        is_print |= is_page and own.sum() > _PAGE and (own == 0).sum() < (own > 0).sum() + 20
        return not (self.is_blank(box) or (is_print and (is_scan or is_page)))

    def is_on_picture(self, boxes: Sequence[Box]) -> bool:
        """Whether a scan has another ground there than paper, on which print may lack edges."""
        if self._pixels is None or not boxes:
            return False
        shown = self._pixels.shape[1], len(self._pixels)
        left, top, right, bottom = Box.around(boxes).scaled(self._size, shown).inside(shown)
        ground, paper = (
            np.median(one, (0, 1))
            for one in (self._pixels[top:bottom, left:right], self._pixels[::16, ::16])
        )
        return bool(np.max(paper - ground) > _OTHER_GROUND)

    def have_ink(self, boxes: Boxes) -> Flags:
        return share_on(self._edges, boxes, self._size) > _FEWEST_EDGES

    def is_blank(self, box: Box) -> bool:
        """Whether there is no ink but that of the known words."""
        left, top, right, bottom = box.inside(self._size).scaled(
            self._size, self._edges.shape[::-1]
        )
        own = self._edges[top:bottom, left:right]
        is_rule = self._edges[max(0, top - _RULE) : bottom + _RULE, left:right].all(0)
        return bool(np.count_nonzero(own[:, ~is_rule]) <= _SPECKS)

    def blocks_at(self, boxes: Boxes) -> Indices:
        """-1 where there is none."""
        return self._owners[self._centres(boxes)].astype(np.int64)

    def are_formula(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _FORMULA != 0

    def are_figure(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _FIGURE != 0

    def are_by_figure(self, boxes: Boxes) -> Flags:
        return self._kinds[self._centres(boxes)] & _BY_FIGURE != 0

    def drawings_in(self, box: Box) -> float:
        """The share of a box that holds marks other than print."""
        return float(share_on(self._drawings, np.array([box], float), self._size)[0])

    def room_in(self, boxes: Sequence[Box]) -> float:
        """How many letters the print in these boxes could be, counting drawings generously."""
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
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).clip(0, self._size)
        x, y = (centres * self._scale).astype(np.int64).T
        return y, x

    def _cells(self, box: Box, slack: float) -> tuple[slice, slice]:
        left, top = (max(0, round((edge - slack) * self._scale)) for edge in box[:2])
        right, bottom = (round((edge + slack) * self._scale) for edge in box[2:])
        return slice(top, bottom), slice(left, right)
