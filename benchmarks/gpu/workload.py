"""The pages that are read, and the outputs that the model is made to write for them."""

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from benchmarks.pages import page_draft
from vllm_deepseek_ocr.core.drafts import Draft
from vllm_deepseek_ocr.reading.pdf.pages import Pdf


@dataclass(frozen=True)
class Workload:
    """What must stay the same for results to be compared."""

    small: bool
    concurrency: int
    rounds: int  # A timed run has at least this many times `concurrency` pages.
    short_tokens: int  # A page's tokens where they are compared, or their routing is counted.


FULL = Workload(small=False, concurrency=256, rounds=3, short_tokens=128)
SMALL = Workload(small=True, concurrency=2, rounds=1, short_tokens=8)


@dataclass(frozen=True)
class Page:
    picture: Image.Image
    draft: Draft
    output: list[int]


def load_pages(folders, tokenizer):
    pages = []
    for folder in map(Path, folders):
        with closing(Pdf(folder / "source.pdf", None)) as pdf:
            for file in sorted(folder.glob("page_*.txt")):
                number = int(re.sub(r"\D", "", file.stem))
                tokens = tokenizer.encode(file.read_text("utf-8"), add_special_tokens=False)
                page = pdf.render(number)
                output = [*tokens, tokenizer.eos_token_id]
                pages.append(Page(Image.fromarray(page.pixels), page_draft(page), output))
    return pages


def stamped(picture, serial):
    """A copy that no cache has seen: the corner pixel holds the serial number."""
    copy = picture.copy()
    copy.putpixel((0, 0), tuple(255 - byte for byte in serial.to_bytes(3, "big")))
    return copy


def write_small_recording(folder):
    from testkit.pdfs import page_text, write_pdf  # Only this form needs reportlab.

    write_pdf(folder / "source.pdf", (1, 2), lines=1, size=(512, 512))
    for number in (1, 2):
        (folder / f"page_{number:04}.txt").write_text(page_text(number, lines=1)[:40])
    return folder
