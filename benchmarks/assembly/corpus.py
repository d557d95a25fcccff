"""Documents whose pages have been read and measured, with their true joins."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from testkit.books import write_book
from vllm_deepseek_ocr.core.schema import PageResult, with_ids
from vllm_deepseek_ocr.documents.assembly.whole import assemble
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.families.deepseek import parse
from vllm_deepseek_ocr.reading.rendering.rendering import printed_words
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, inspect, read_outline

# Model-labelled, from the printed pages: for each block that goes on from an earlier one, its
# page and its first words.
_PAPER = {
    1: ["and decoding acc"],
    2: ["and post-proc", "DeepSpeed-FastGen"],
    3: ["on a single GPU", "without mouth"],
    5: ["ensures personal", "calibration)"],
    7: ["are sparse"],
    8: ["attention, fused", "video snippets"],
    11: ["only within a", "any escalation"],
    12: ["for the router", "edge classifier"],
    13: ["fused LN+GEMM", "and exhibit fewer"],
    14: ["over-abstains", "[31], [72]."],
    15: ["linger, cart", "recovers after"],
    16: ["and cost-unc"],
}


@lru_cache(100)  # Two readings of a manual have most pages in common.
def _layout(source, page):
    return measure(source, page, False)


@dataclass(frozen=True)
class Sample:
    """A block is named by its page and its box."""

    name: str
    source: object
    pages: list
    continuing: set  # The blocks that go on from an earlier one.
    book: object = None
    truth: object = None  # Of a manual, or of a labelled document.

    def assembled(self):
        measured = ((page, _layout(self.source, page)) for page in self.pages)
        printed = partial(printed_words, self.source, {p.number: p.rotation for p in self.pages})
        return assemble(measured, read_outline(self.source), printed)


def generated(folder, seed, **settings):
    book = write_book(folder / f"{seed}.pdf", seed, **settings)
    pages = [
        with_ids(PageResult(number, 1191, 1684, "ok", blocks=tuple(blocks)))
        for number, blocks in enumerate(book.pages, 1)
    ]
    later = {second for _, second in book.joins}
    return Sample(f"generated {seed}", inspect(book.path, None), pages, later, book)


def read_pages(folder):
    """A folder's `source.pdf`, with a real model's `page_NNNN.txt` for each page."""
    source, pages = inspect(folder / "source.pdf", None), []
    for file in sorted(folder.glob("page_*.txt")):
        size = OPEN_SOURCE.render(source, number := int(re.sub(r"\D", "", file.stem))).size
        blocks = tuple(parse(file.read_text("utf-8"), size, "markdown"))
        pages.append(with_ids(PageResult(number, *size, "ok", blocks=blocks)))
    return Sample(folder.name, source, pages, set())


def recorded(folder):
    """The paper or the gazette, in which each page starts with the rest of a table."""
    sample = read_pages(folder)
    pages = sample.pages
    if folder.name == "gazette":
        firsts = ((p, next(b for b in p.blocks if b.type == "table")) for p in pages[1:])
        return replace(sample, continuing={(p.number, b.boxes[0]) for p, b in firsts})
    later = {
        (page.number, next(b for b in page.blocks if b.text.startswith(words)).boxes[0])
        for page in pages
        for words in _PAPER.get(page.number, ())
    }
    return replace(sample, continuing=later)
