"""Pages with their right readings, born-digital and as scans."""

import io
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from testkit.articles import SCRIPTS, write_article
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


def _page(source, number):
    return rendering.render(source, number, may_turn=True, to_check=True)


def scanned(sample, chance):
    """Skewed by up to a degree, blurred, grey and noisy, and through JPEG."""
    angle, size = chance.uniform(-1, 1), sample.page.size
    picture = Image.fromarray(sample.page.pixels).convert("L")
    picture = picture.rotate(angle, Image.Resampling.BICUBIC, fillcolor=255)
    grey = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.5))) * 0.8 + 30
    grey += np.random.default_rng(chance.getrandbits(32)).normal(0, 4, grey.shape)
    Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=70
    )
    page = rendering.with_edges(rendering.RenderedPage(np.asarray(Image.open(file)), size))

    def skewed(blocks):
        return blocks and [
            replace(block, boxes=tuple(_turned(box, angle, size) for box in block.boxes))
            for block in blocks
        ]

    return replace(sample, page=page, blocks=skewed(sample.blocks), as_read=skewed(sample.as_read))


def _turned(box, degrees, size):
    cos, sin, centre = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), size
    corners = np.array([(x, y) for x in box[::2] for y in box[1::2]]) - np.divide(centre, 2)
    corners = corners @ [[cos, -sin], [sin, cos]] + np.divide(centre, 2)
    return tuple(round(edge) for edge in (*corners.min(0), *corners.max(0)))
