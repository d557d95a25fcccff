"""Findings: where a reading differs from the page itself."""

from dataclasses import dataclass
from typing import Literal

from vllm_deepseek_ocr.schema.blocks import Box

Kind = Literal["omitted", "invented", "misread", "unreadable"]
KINDS: tuple[Kind, ...] = ("omitted", "invented", "misread", "unreadable")
Evidence = Literal["pdf_text", "tesseract", "ink"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    box: Box
    model_text: str = ""
    reference_text: str = ""  # Empty if only the ink shows it.
    repaired: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", Box._make(self.box))
