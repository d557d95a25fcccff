"""Pages with their right readings, born-digital and as scans."""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.findings import poppler
from benchmarks.findings.debian import PAGES_A_DOCUMENT, documents, spread
from testkit.articles import SCRIPTS, write_article
from testkit.scans import skewed_blocks, write_scan
from vllm_deepseek_ocr.checking.check import check
from vllm_deepseek_ocr.checking.repair import repair
from vllm_deepseek_ocr.pages import rendering
from vllm_deepseek_ocr.pages.sources import Source, inspect
from vllm_deepseek_ocr.readers.grounding import parse
from vllm_deepseek_ocr.schema.blocks import Block


@dataclass(frozen=True)
class Sample:
    name: str
    source: Source
    number: int
    page: rendering.RenderedPage
    blocks: list[Block]
    is_english: bool = True
    as_read: list[Block] | None = None  # What a real model wrote, errors included.


def checked(blocks, page):
    """The repaired blocks, and the findings."""
    return repair(blocks, check(blocks, page.reference, page.edges, page.size).proposals)


def generated(folder, seeds):
    for seed in seeds:
        blocks = write_article(path := folder / f"{seed}.pdf", seed)
        source, is_english = inspect(path, None), SCRIPTS[seed % len(SCRIPTS)] in SCRIPTS[:4]
        yield Sample(f"generated {seed}", source, 1, _page(source, 1), blocks, is_english)


def recorded(folder: Path):
    """Errors are planted in the real reading after its own have been repaired."""
    source = inspect(folder / "source.pdf", None)
    for file in sorted(folder.glob("page_*.txt")):
        page = _page(source, number := int(re.sub(r"\D", "", file.stem)))
        as_read = parse(file.read_text("utf-8"), page.size, "markdown")
        blocks = list(checked(as_read, page)[0])
        yield Sample(f"{folder.name} {number}", source, number, page, blocks, as_read=as_read)


def debian(folder, which="tuning", most=PAGES_A_DOCUMENT, names=(), with_headers=False):
    """Yield the pages of one set of Debian's documents, each with poppler's reading.

    A smaller `most` takes some of the same pages, with the same readings.
    """
    for document in documents():
        if document.set != which or (names and document.name not in names):
            continue
        source = inspect(document.file(folder), None)
        numbers = spread(range(1, document.pages + 1), PAGES_A_DOCUMENT)
        reader = poppler.Reader(document.file(folder), numbers)
        for number in spread(numbers, most):
            if (page := _page(source, number)).pixels is not None and not page.parts:
                blocks = reader.blocks(number, page, with_headers)
                yield Sample(f"{document.name} {number}", source, number, page, blocks)


def _page(source, number):
    return rendering.render(source, number, may_turn=True, to_check=True)


def scanned(sample, chance):
    """Skewed by up to a degree."""
    angle, size = chance.uniform(-1, 1), sample.page.size
    picture = Image.fromarray(sample.page.pixels)
    file = write_scan(picture, io.BytesIO(), angle, chance.getrandbits(32))
    page = rendering.with_edges(rendering.RenderedPage(np.asarray(Image.open(file)), size))
    as_read = sample.as_read and skewed_blocks(sample.as_read, angle, size)
    return replace(
        sample, page=page, blocks=skewed_blocks(sample.blocks, angle, size), as_read=as_read
    )
