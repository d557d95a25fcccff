"""The print that no reference text accounts for, and which of the model's blocks it lies in."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.pages.areas import painted, share_on
from vllm_deepseek_ocr.pages.strokes import Edges, find_marks
from vllm_deepseek_ocr.pages.words import Boxes, Flags, Indices, Words
from vllm_deepseek_ocr.schema.blocks import Block, Box, Size

# A model's boxes may be off by these shares of the page. A figure's often misses its labels.
_SLACK, _FIGURE_SLACK = 0.008, 0.02
_FULL_PAGE_LETTERS = 12_000  # What a drawing that fills the page might hold.
# A figure that fills this much of the page, and is nearly all lines of print, is none.
_WHOLE_PAGE, _WHOLE_PAGE_LETTERS = 0.7, 1000
_CELLS = 400
_BY_FIGURE, _DRAWN = 1, 2


class Coverage:
    def __init__(
        self, blocks: Sequence[Block], edges: Edges, words: Words, is_known: Flags, size: Size
    ) -> None:
        self._size, self._slack, self._scale = size, _SLACK * max(size), _CELLS / max(size)
        marks = find_marks(edges.without(words, is_known, size), size)
        self.boxes, self.letters = marks.boxes, marks.letters
        self.fewest_letters = marks.fewest_letters
        self.known_letters = sum(map(len, words.taken(np.flatnonzero(is_known)).texts))

        shape = math.ceil(size[1] * self._scale) + 1, math.ceil(size[0] * self._scale) + 1
        self._owners, self._kinds = np.full(shape, -1, np.int32), np.zeros(shape, np.uint8)
        self._paint(blocks)
        self.owners, self.is_drawn = self.blocks_at(self.boxes), self.are_drawn(self.boxes)

    def _paint(self, blocks: Sequence[Block]) -> None:
        boxes = [(box, index) for index, block in enumerate(blocks) for box in block.boxes]
        boxes.sort(key=lambda item: -_area(item[0]))
        # A box's own area wins over another's slack, and a small box over a large one.
        for slack in (self._slack, 0):
            for box, index in boxes:
                self._owners[self._cells(box, slack)] = index
        is_all_text = self.known_letters + self.letters.sum() > _WHOLE_PAGE_LETTERS
        is_all_text &= np.count_nonzero(self.letters == 0) < np.count_nonzero(self.letters) + 20
        for box, index in boxes:
            is_page = is_all_text and _area(box) > _WHOLE_PAGE * math.prod(self._size)
            if blocks[index].type == "figure" and not is_page:
                self._kinds[self._cells(box, _FIGURE_SLACK * max(self._size))] |= _BY_FIGURE
            if blocks[index].type in ("figure", "formula") and not is_page:
                self._kinds[self._cells(box, self._slack / 4)] |= _DRAWN

    def blocks_at(self, boxes: Boxes) -> Indices:
        """-1 where there is none."""
        return self._owners[self._centres(boxes)].astype(np.int64)

    def are_drawn(self, boxes: Boxes) -> Flags:
        """Which lie in a figure or a formula, whose print need not be in the text."""
        return self._kinds[self._centres(boxes)] & _DRAWN != 0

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
            room += _FULL_PAGE_LETTERS * self.drawings_in(box) * _area(box) / math.prod(self._size)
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


def _area(box: Box) -> int:
    return (box[2] - box[0]) * (box[3] - box[1])
