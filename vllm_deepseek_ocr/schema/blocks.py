"""Blocks: what every reader makes of its model's output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.
Size = tuple[int, int]  # Width and height.
BlockType = Literal[
    "heading",
    "text",
    "list_item",
    "table",
    "figure",
    "caption",
    "formula",
    "code",
    "footnote",
    "page_header",
    "page_footer",
    "line",
]

PDF_TEXT = "pdf_text"  # The label of a block that the PDF gave, and not the model.


@dataclass(frozen=True)
class Block:
    """One part of a page. Its text is untrusted, except that a table's is clean HTML."""

    type: BlockType
    boxes: tuple[Box, ...] = ()
    text: str = ""
    label: str | None = None  # The model's own name for the block.
    level: int | None = None  # Of a heading, from 1 to 6.
    images: tuple[str, ...] = ()  # A figure's crops, as paths from the document's folder.
    id: str | None = field(default=None, compare=False)  # Unique in its document.
    corrected_from: str | None = None  # Its text before a person corrected it.

    def moved(self, right: int, down: int) -> "Block":
        boxes = [(a + right, b + down, c + right, d + down) for a, b, c, d in self.boxes]
        return replace(self, boxes=tuple(boxes))


def pixel_boxes(numbers: Sequence[float], scale: int, size: Size) -> tuple[Box, ...]:
    """The box for four coordinates from 0 to `scale`, put inside the page. None if it is empty."""
    if len(numbers) != 4:
        return ()
    (left, right), (top, bottom) = (
        sorted(round(min(max(number, 0), scale) * side / scale) for number in numbers[axis::2])
        for axis, side in enumerate(size)
    )
    return ((left, top, right, bottom),) if left < right and top < bottom else ()


def box_around(boxes: Iterable[Box]) -> Box:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)
