"""One request to the engine for a page or a region: watched for loops, parsed and checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.engines.engine import Request, ScoredText
from vllm_deepseek_ocr.reading.pdf.reference import count_letters
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

# A reading is implausibly empty with less than this share of at least that many letters.
_LEAST_SHARE, _MANY_LETTERS = 0.1, 200
# Text that fills a page is not a figure, whatever the model says.
_FULL_PAGE, _FULL_PAGE_LETTERS = 0.7, 1000


def find_emptiness(blocks: Sequence[Block], page: RenderedPage) -> str | None:
    """What the model did wrong, in words for the page's reason."""
    if not _figure_boxes(blocks) and not any(block.text.strip() for block in blocks):
        return None if page.is_sparse else "wrote nothing"
    if any(block.type == "table" and not block.text for block in blocks):
        return "left a table empty"
    return None


def is_too_short(blocks: Sequence[Block], letters_on_page: int) -> bool:
    return letters_on_page > max(letters_in(blocks) / _LEAST_SHARE, _MANY_LETTERS)


def plausible_figures(blocks: Sequence[Block], page: RenderedPage) -> list[Box]:
    """The boxes whose letters the model need not have read."""
    boxes = _figure_boxes(blocks)
    area = sum(box.area for box in boxes)
    is_text = area > _FULL_PAGE * math.prod(page.size) and page.letters > _FULL_PAGE_LETTERS
    return [] if is_text else boxes


def letters_in(blocks: Sequence[Block]) -> int:
    texts = (re.sub("<[^<>]*>", "", b.text) if b.type == "table" else b.text for b in blocks)
    return sum(map(count_letters, texts))


def _figure_boxes(blocks: Sequence[Block]) -> list[Box]:
    return [box for block in blocks if block.type == "figure" for box in block.boxes]


@dataclass(frozen=True)
class Reading:
    """What the model made of a page or a region."""

    blocks: tuple[Block, ...] = ()
    raw: str = ""
    kept: ScoredText = field(default_factory=ScoredText)  # Of that, what came before any loop.
    problem: str | None = None  # What the model did wrong, in words.
    has_looped: bool = False


def request_for(
    config: PipelineConfig, page: RenderedPage, draft: str, guarded: bool = False
) -> Request:
    """`guarded` asks for the reader's stronger repeat guard."""
    return Request(
        page.pixels,
        config.task.prompt,
        options=config.options.processor_options,
        extra_args=config.family.stronger_guard if guarded else {},
        draft=draft,
        embeddings=page.embeddings,
        end_tokens=config.family.end_tokens,
        template_options=config.family.template_options,
        logprobs=config.logprobs,
    )


async def read_once(
    config: PipelineConfig, page: RenderedPage, draft: str, guarded: bool
) -> Reading:
    reader, detector = config.family, LoopDetector(page.reference.most_letters)
    request = request_for(config, page, draft, guarded)
    answer = await config.engine.read(request, detector)
    blocks = tuple(reader.parse(detector.good_part, page.size, config.task.name))
    problem = None
    if detector.loop:
        problem = detector.loop.kind
    elif not answer.is_whole:
        problem = "was cut off at the token limit"
    elif config.task.transcribes:
        problem = find_emptiness(blocks, page) or await _shortfall(config, blocks, page)
    elif config.task.name != "locate" and not answer.output.text.strip():
        problem = "wrote nothing"
    kept = answer.output.up_to(len(detector.good_part))
    return Reading(blocks, answer.output.text, kept, problem, detector.loop is not None)


async def _shortfall(
    config: PipelineConfig, blocks: Sequence[Block], page: RenderedPage
) -> str | None:
    if not is_too_short(blocks, page.letters):
        return None
    # A text layer may be invisible, and a chart's labels are not expected: ask the pixels.
    figures = plausible_figures(blocks, page)
    seen = await config.workers.run(regions.letters_outside, page, figures)
    return "wrote far less than the page holds" if is_too_short(blocks, seen) else None
