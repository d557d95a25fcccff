"""What a page itself says. Drafts, orientation, the loop check and findings all read this."""

from dataclasses import dataclass, field
from functools import cached_property

from vllm_deepseek_ocr.pages.glyphs import Glyphs
from vllm_deepseek_ocr.pages.words import Words
from vllm_deepseek_ocr.schema.findings import Evidence


@dataclass(frozen=True)
class ReferenceText:
    """A PDF's own text, or Tesseract's reading of a scan."""

    text: str = ""  # All that the page shows of it, whether or not it can be trusted.
    turn: int | None = None  # Degrees clockwise that make it upright, if it mostly runs one way.
    words: Words = field(default_factory=Words)
    glyphs: Glyphs = field(default_factory=Glyphs)  # Of a PDF's words.
    source: Evidence = "pdf_text"
    languages: str = ""  # Those in which Tesseract read it, such as "rus+eng".
    hidden_letters: int = 0  # How many of the PDF's letters and digits the page does not show.

    @property
    def most_letters(self) -> int:
        """How many the page may hold. An old OCR layer tells that much of its scan."""
        return self.letters + self.hidden_letters

    @property
    def is_hidden(self) -> bool:
        """Whether most of the PDF's text is hidden, as an old OCR layer is."""
        return self.hidden_letters > self.letters

    @cached_property
    def letters(self) -> int:
        return count_letters(self.text)


def count_letters(text: str) -> int:
    return sum(map(str.isalnum, text))
