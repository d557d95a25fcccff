"""What a page itself says. Drafts, orientation, the loop check and findings all read this."""

from dataclasses import dataclass, field
from functools import cached_property

from vllm_deepseek_ocr.pages.words import Words
from vllm_deepseek_ocr.schema.findings import Evidence


@dataclass(frozen=True)
class ReferenceText:
    """A PDF's own text, or Tesseract's reading of a scan."""

    text: str = ""  # All of it, whether or not it can be trusted.
    turn: int | None = None  # Degrees clockwise that make it upright, if it mostly runs one way.
    words: Words = field(default_factory=Words)  # Those that the page shows, if they are asked for.
    source: Evidence = "pdf_text"
    languages: str = ""  # Those in which Tesseract read it, such as "rus+eng".
    is_hidden: bool = False  # Most of it is invisible, or lies under a picture.

    @cached_property
    def letters(self) -> int:
        return count_letters(self.text)


def count_letters(text: str) -> int:
    return sum(map(str.isalnum, text))
