"""One request for a page or a region: sent, watched for loops, parsed, judged and recorded."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Attempt, Block
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError, Request, ScoredText
from vllm_deepseek_ocr.reading.families.family import Task
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

# An answer is too short if it has under this share of the letters, on a page with at least so many.
_LEAST_SHARE, _MANY_LETTERS = 0.1, 200
# A "figure" that covers this share of a page with so many letters is really text.
_FULL_PAGE, _FULL_PAGE_LETTERS = 0.7, 1000


@dataclass(frozen=True)
class Reading:
    """What the model made of a page or a region."""

    blocks: tuple[Block, ...] = ()
    raw: str = ""
    kept: ScoredText = field(default_factory=ScoredText)  # The part of `raw` before any loop.
    problem: str | None = None  # What the model did wrong, in words for the page's reason.


@dataclass
class Sender:
    """Sends requests for one page, and records them. Every region has its box on that page."""

    config: PipelineConfig
    attempts: list[Attempt] = field(default_factory=list)
    fault: str | None = None  # A failure of the engine or a worker, which another run may not have.

    async def send(self, region: Region, task: Task, draft: str, guarded: bool) -> Reading:
        """Send one request. The blocks' boxes are measured from the region's corner."""
        (box, part), config = region, self.config
        detector = LoopDetector(part.reference.most_letters)
        request = request_for(config, part, draft if config.options.drafts else "", guarded, task)
        answer = await config.engine.read(request, detector)
        raw, good = answer.output.text, detector.good_part
        blocks, problem = tuple(config.family.parse(good, part.size, task.name)), None
        if detector.loop:
            problem = detector.loop.kind
        elif not answer.is_whole:
            problem = "was cut off at the token limit"
        elif task.transcribes:
            problem = await _what_is_missing(config, blocks, part)
        elif task.name != "locate" and not raw.strip():
            # A family may ask for the layout of a page that has only a few marks.
            problem = None if part.is_sparse and config.task.transcribes else "wrote nothing"
        self.attempts.append(Attempt(box, raw, problem, guarded))
        return Reading(blocks, raw, answer.output.up_to(len(good)), problem)

    async def read_gap(self, region: Region, gap: Box, draft: str) -> tuple[Block, ...]:
        """Read a box of a region once. Return no blocks if it fails. Their boxes mean nothing."""
        box, part = region
        with self.noting_faults():
            alone = await self.config.workers.run(regions.alone, part, gap)
            on_page = gap.moved(box.left, box.top), alone
            reading = await self.send(on_page, self.config.task, draft, guarded=False)
            return () if reading.problem else reading.blocks
        return ()

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Catch a failure of the engine or of a worker, and keep it as `fault`."""
        try:
            yield
        except PageRefusedError as error:
            self.fault = f"The engine gave no answer: {str(error).rstrip('.')}."
        except WorkerError as error:
            self.fault = str(error)


def request_for(
    config: PipelineConfig,
    page: RenderedPage,
    draft: str,
    guarded: bool = False,
    task: Task | None = None,
) -> Request:
    """Build a page's request. `guarded` asks for the family's stronger repeat guard."""
    return Request(
        page.pixels,
        (task or config.task).prompt,
        options=config.options.processor_options,
        extra_args=config.family.stronger_guard if guarded else {},
        draft=draft,
        embeddings=page.embeddings,
        end_tokens=config.family.end_tokens,
        template_options=config.family.template_options,
        logprobs=config.logprobs,
    )


async def _what_is_missing(
    config: PipelineConfig, blocks: Sequence[Block], page: RenderedPage
) -> str | None:
    """Say how a transcription plainly falls short of the page, if it does."""
    figures = [box for block in blocks if block.type == "figure" for box in block.boxes]
    if not figures and not any(block.text.strip() for block in blocks):
        return None if page.is_sparse else "wrote nothing"
    if any(block.type == "table" and not block.text for block in blocks):
        return "left a table empty"
    most_letters = max(letters_in(blocks) / _LEAST_SHARE, _MANY_LETTERS)
    if page.letters <= most_letters:
        return None
    area = sum(box.area for box in figures)
    if area > _FULL_PAGE * math.prod(page.size) and page.letters > _FULL_PAGE_LETTERS:
        figures = []
    # A text layer may be invisible, and a chart's labels need not be read, so count the pixels.
    seen = await config.workers.run(regions.letters_outside, page, figures)
    return "wrote far less than the page holds" if seen > most_letters else None


def letters_in(blocks: Sequence[Block]) -> int:
    texts = (re.sub("<[^<>]*>", "", b.text) if b.type == "table" else b.text for b in blocks)
    return sum(map(count_letters, texts))
