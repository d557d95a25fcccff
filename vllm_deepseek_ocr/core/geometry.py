"""`Box`, a rectangle on a page, and its operations."""

from collections.abc import Iterable, Sequence
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy import ndarray

Size = tuple[int, int]  # Width and height.


class Box(NamedTuple):
    """A rectangle in a page's pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def rounded(cls, edges: Iterable[float]) -> "Box":
        return cls(*map(round, edges))

    @classmethod
    def whole(cls, size: Size) -> "Box":
        return cls(0, 0, *size)

    @classmethod
    def around(cls, boxes: Iterable[Sequence[float]]) -> "Box":
        left, top, right, bottom = zip(*boxes, strict=True)
        return cls(floor(min(left)), floor(min(top)), ceil(max(right)), ceil(max(bottom)))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def area(self) -> int:
        """The area, which is 0 for a box whose edges cross."""
        return max(0, self.width) * max(0, self.height)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns: `pixels[box.slices]` crops a picture."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def shares_columns(self, other: "Box") -> bool:
        return self.left < other.right and other.left < self.right

    def overlaps(self, other: "Box") -> bool:
        return self.shares_columns(other) and self.top < other.bottom and other.top < self.bottom

    def intersection(self, other: "Box") -> "Box":
        """Return the part in both boxes. If they lie apart, its width or height is negative."""
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlap_share(self, other: "Box") -> float:
        """Return the share of the larger box that the other one covers."""
        return self.intersection(other).area / max(self.area, other.area, 1)

    def moved(self, right: int, down: int) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def grown(self, by: float) -> "Box":
        return Box.rounded((self.left - by, self.top - by, self.right + by, self.bottom + by))

    def inside(self, size: Size) -> "Box":
        """Return the part that lies on a page of this size. It is always at least one pixel."""
        left, top = min(max(self.left, 0), size[0] - 1), min(max(self.top, 0), size[1] - 1)
        right, bottom = min(self.right, size[0]), min(self.bottom, size[1])
        return Box(left, top, max(right, left + 1), max(bottom, top + 1))

    def scaled(self, size: Size, new_size: Size) -> "Box":
        """Return the box on a page of `size` after that page is resized to `new_size`."""
        return Box.rounded(edge * new_size[i % 2] / size[i % 2] for i, edge in enumerate(self))

    def turned(self, clockwise: int, size: Size) -> "Box":
        """Return the box on a page of `size` after that page is turned by so many degrees."""
        box = self
        for _ in range(clockwise // 90):
            box = Box(size[1] - box.bottom, box.left, size[1] - box.top, box.right)
            size = size[1], size[0]
        return box


def size_of(pixels: "ndarray") -> Size:
    return pixels.shape[1], pixels.shape[0]


def pixel_boxes(numbers: Sequence[float], scale: int, size: Size) -> tuple[Box, ...]:
    """Convert a model's four coordinates, from 0 to `scale`, to one box on the page or to none."""
    if len(numbers) != 4:
        return ()
    (left, right), (top, bottom) = (
        sorted(round(min(max(number, 0), scale) * side / scale) for number in numbers[axis::2])
        for axis, side in enumerate(size)
    )
    return (Box(left, top, right, bottom),) if left < right and top < bottom else ()
