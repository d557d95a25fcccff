"""Pages with their readings, born-digital and as scans, and the one call to the checker."""

import io
import json
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.findings import poppler
from benchmarks.findings.debian import PAGES_A_DOCUMENT, documents, spread
from benchmarks.findings.edits import text_of
from testkit.articles import SCRIPTS, write_article
from testkit.scans import skewed_blocks, write_scan
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.checking.repair import repair
from vllm_deepseek_ocr.reading.families.deepseek import parse
from vllm_deepseek_ocr.reading.rendering import rendering, tesseract
from vllm_deepseek_ocr.reading.rendering.sources import Source, inspect


def checked(blocks, page):
    """Return the repaired blocks and the findings. Nothing else here calls the checker."""
    return repair(blocks, check(blocks, page).proposals)


@dataclass(frozen=True)
class Label:
    """Text that a page must have once it is checked."""

    kind: str
    text: str


@dataclass(frozen=True)
class Sample:
    name: str
    source: Source
    number: int
    page: rendering.RenderedPage
    blocks: list[Block]  # A faithful reading, or a real one after its repairs.
    is_english: bool = True  # If not, a generated page has Latin shapes, and cannot be scanned.
    as_read: list[Block] | None = None  # What a real model wrote, errors included.
    labels: tuple[Label, ...] = ()

    @property
    def is_faithful(self):
        return self.as_read is None

    @property
    def reading(self):
        """The blocks that are given to the checker."""
        return self.blocks if self.is_faithful else self.as_read


def generated(folder, seeds):
    """Yield a made-up page for each seed, with its right reading."""
    for seed in seeds:
        blocks = write_article(path := folder / f"{seed}.pdf", seed)
        source, is_english = inspect(path, None), SCRIPTS[seed % len(SCRIPTS)] in SCRIPTS[:4]
        yield Sample(f"generated {seed}", source, 1, _page(source, 1), blocks, is_english)


def recorded(folder: Path, most=PAGES_A_DOCUMENT):
    """Yield the pages of a folder's `source.pdf`, each with a real model's `page_NNNN.txt`."""
    source, labels = inspect(folder / "source.pdf", None), list(_labels(folder))
    for file in spread(sorted(folder.glob("page_*.txt")), most):
        page = _page(source, number := int(re.sub(r"\D", "", file.stem)))
        as_read = list(parse(file.read_text("utf-8"), page.size, "markdown"))
        if _can_be_checked(as_read, page):
            name, blocks = f"{folder.name} {number}", list(checked(as_read, page)[0])
            own = tuple(label for where, label in labels if where == number)
            yield Sample(name, source, number, page, blocks, as_read=as_read, labels=own)


def debian(folder, which="tuning", most=PAGES_A_DOCUMENT, names=(), with_headers=False):
    """Yield the pages of one set of Debian's documents, each with poppler's reading.

    A smaller `most` takes some of the same pages, with the same readings.
    """
    for document in documents():
        if document.set != which or (names and document.name not in names):
            continue
        source = inspect(document.file(folder), None)
        if source.page_count != document.pages:
            raise ValueError(f"{source.path} is another version than the one that is listed.")
        numbers = tuple(spread(range(1, document.pages + 1), PAGES_A_DOCUMENT))
        for number in spread(numbers, most):
            page = _page(source, number)
            blocks = _reader(document.file(folder), numbers).blocks(number, page, with_headers)
            if _can_be_checked(blocks, page):
                yield Sample(f"{document.name} {number}", source, number, page, blocks)


def scanned(sample, chance):
    """Return the page as a noisy JPEG, skewed by up to a degree."""
    angle, size = chance.uniform(-1, 1), sample.page.size
    picture = Image.fromarray(sample.page.pixels)
    file = write_scan(picture, io.BytesIO(), angle, chance.getrandbits(32))
    page = rendering.with_edges(rendering.RenderedPage(np.asarray(Image.open(file)), size))
    as_read = sample.as_read and skewed_blocks(sample.as_read, angle, size)
    return replace(
        sample, page=page, blocks=skewed_blocks(sample.blocks, angle, size), as_read=as_read
    )


def with_tesseract(scan, installed):
    """Return the scan with Tesseract's text as its reference, if it has the page's language."""
    if not (
        languages := tesseract.choose(tesseract.languages_for(text_of(scan.reading)), installed)
    ):
        return scan
    reference = tesseract.read(scan.page.pixels, scan.page.size, languages)
    return replace(scan, page=replace(scan.page, reference=reference))


_reader = cache(poppler.Reader)


def _page(source, number):
    return rendering.render(source, number, may_turn=True, to_check=True)


def _can_be_checked(blocks, page):
    """A blank page is not checked, and a poster is checked only in parts."""
    return blocks and page.pixels is not None and not page.parts


def _labels(folder):
    for row in _rows(folder / "labels.jsonl"):
        yield row["page"], Label(row["kind"], row["must_have"])
    for row in _rows(folder / "errors.jsonl"):
        kind = "hyphens_restored" if row["kind"] == "lost_hyphen" else "must_be_repaired"
        yield row["page"], Label(kind, row["true_text"])


def _rows(path):
    return map(json.loads, path.read_text("utf-8").splitlines()) if path.exists() else ()
