"""A page as it comes from its file: its pixels, its own text, and what could not be drawn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from vllm_deepseek_ocr.core.geometry import Box, Size, size_of
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.schema import Evidence, Link
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.reading.pdf.glyphs import Glyphs


@dataclass(frozen=True)
class ReferenceText:
    """A PDF's own text, or Tesseract's reading of a scan."""

    text: str = ""  # All the visible text, whether or not it can be trusted.
    turn: int | None = None  # Degrees clockwise that make it upright, if it mostly runs one way.
    words: Words = field(default_factory=Words)
    glyphs: Glyphs = field(default_factory=Glyphs)  # Of a PDF's words.
    source: Evidence = "pdf_text"
    languages: str = ""  # Those in which Tesseract read it, such as "rus+eng".
    hidden_letters: int = 0  # How many of the PDF's letters and digits the page does not show.

    @property
    def most_letters(self) -> int:
        """The most letters that the page may hold, counting those of an old, hidden OCR layer."""
        return self.letters + self.hidden_letters

    @property
    def is_hidden(self) -> bool:
        """Whether most of the PDF's text is hidden, as an old OCR layer is."""
        return self.hidden_letters > self.letters

    @cached_property
    def letters(self) -> int:
        return count_letters(self.text)


@dataclass(frozen=True)
class Loss:
    """Something of a page that never reached the model, or never came back from it."""

    reason: str
    text: str = ""  # The PDF's own text for what was lost, if it has any.
    is_final: bool = True  # Otherwise the reason says what to change before the next run.


@dataclass(frozen=True)
class RawPage:
    pixels: Page
    dpi: int
    # This draws a box of the page again, at so many times the resolution, up to `zoom`.
    enlarge: Callable[[Box, float], Page]
    zoom: float = 1  # Over 1 if the page was too large to be rendered in full detail.
    reference: ReferenceText = field(default_factory=ReferenceText)
    losses: tuple[Loss, ...] = ()
    links: tuple[Link, ...] = ()
    # What a viewer's search finds, hidden text too. It is only compared, and never handed on.
    searchable_text: str = field(default="", repr=False)

    @property
    def size(self) -> Size:
        return size_of(self.pixels)
