"""One request to the engine for a page or a region: watched for loops, parsed and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_deepseek_ocr.engines.engine import Request
from vllm_deepseek_ocr.engines.scores import ScoredText
from vllm_deepseek_ocr.pages import regions
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pipeline import checks
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.pipeline.loops import LoopDetector
from vllm_deepseek_ocr.schema.blocks import Block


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
        options=config.processor_options,
        extra_args=config.reader.stronger_guard if guarded else {},
        draft=draft,
        embeddings=page.embeddings,
        end_tokens=config.reader.end_tokens,
        template_options=config.reader.template_options,
        logprobs=config.logprobs,
    )


async def read_once(
    config: PipelineConfig, page: RenderedPage, draft: str, guarded: bool
) -> Reading:
    reader, detector = config.reader, LoopDetector(page.reference.most_letters)
    request = request_for(config, page, draft, guarded)
    answer = await config.engine.read(request, detector)
    blocks = tuple(reader.parse(detector.good_part, page.size, config.task.name))
    problem = None
    if detector.loop:
        problem = detector.loop.kind
    elif not answer.is_whole:
        problem = "was cut off at the token limit"
    elif config.task.transcribes:
        problem = checks.find_emptiness(blocks, page) or await _shortfall(config, blocks, page)
    elif config.task.name != "locate" and not answer.output.text.strip():
        problem = "wrote nothing"
    kept = answer.output.up_to(len(detector.good_part))
    return Reading(blocks, answer.output.text, kept, problem, detector.loop is not None)


async def _shortfall(
    config: PipelineConfig, blocks: Sequence[Block], page: RenderedPage
) -> str | None:
    if not checks.is_too_short(blocks, page.letters):
        return None
    # A text layer may be invisible, and a chart's labels are not expected: ask the pixels.
    figures = checks.plausible_figures(blocks, page)
    seen = await config.workers.run(regions.letters_outside, page, figures)
    return "wrote far less than the page holds" if checks.is_too_short(blocks, seen) else None
