"""A page as its file gives it, before it is turned or cut."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vllm_deepseek_ocr.imaging.pixels import Page
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.schema.blocks import Box, Size
from vllm_deepseek_ocr.schema.links import Link


@dataclass(frozen=True)
class Loss:
    """Something of a page that never reached the model, or never came back from it."""

    reason: str
    text: str = ""  # The PDF's own, in its place.
    is_final: bool = True  # Otherwise the reason says what to change before the next run.


@dataclass(frozen=True)
class RawPage:
    pixels: Page
    dpi: int
    # Gives a box of the pixels at so many times their resolution, up to `zoom`.
    enlarge: Callable[[Box, float], Page]
    zoom: float = 1  # Over 1 if the page was too large to be rendered in full detail.
    reference: ReferenceText = field(default_factory=ReferenceText)
    losses: tuple[Loss, ...] = ()
    links: tuple[Link, ...] = ()
    # What a viewer's search finds, hidden text too. It is only compared, and never handed on.
    searchable_text: str = field(default="", repr=False)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]
