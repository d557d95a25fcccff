"""The checks that read sample.pdf, whose text is known: accuracy, drafts and speed."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from vllm_deepseek_ocr.apps.doctor.checks import Check
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.engines.engine import Request
from vllm_deepseek_ocr.reading.pipeline.attempts import request_for
from vllm_deepseek_ocr.reading.pipeline.drafts import draft_of
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.sources import inspect

SAMPLE = Path(__file__).with_name("sample.pdf")
# Not 100, since a model may leave out the labels of the sample's chart.
_PASS_PERCENT = 88
_MOST_CHARACTERS = 4000  # Twice the longest right answer. Wrong weights never stop by themselves.
_GROWTH, _ENOUGH_SECONDS = 4, 10  # Timed batches grow by this factor until one takes this long.
_WRONG_TEXT_ADVICE = (
    "Check that the checkpoint is whole and is an OCR model's, and try without --quantization "
    "or with -- --dtype float32."
)


@dataclass
class _LengthLimit:
    """A listener that stops an answer which is far too long."""

    characters: int = 0

    def add(self, text: str) -> bool:
        self.characters += len(text)
        return self.characters > _MOST_CHARACTERS

    def restart(self) -> None:
        self.characters = 0


async def reading_checks(
    config: PipelineConfig, concurrency: int, is_exact: bool
) -> AsyncIterator[Check]:
    """Check the text. If that is right, check the drafts, and last the speed.

    `is_exact` says that the engine uses float32, where rounding hardly ever changes a token.
    """
    source = await config.workers.run(inspect, SAMPLE, None)
    numbers = range(1, source.page_count + 1)
    pages = [await config.workers.run(render, source, number, False) for number in numbers]
    drafts = [draft_of(page.reference.text, page.reference.words, page.size) for page in pages]
    requests = [request_for(config, *pair) for pair in zip(pages, drafts, strict=True)]
    plain = await _read(config, [replace(one, refuses_drafts=True) for one in requests])
    words, known = _words_read(config, pages, plain), _words(one.reference.text for one in pages)
    share = 100 * (words & known).total() / max(words.total(), known.total())
    detail = f"{share:.0f}% of the words of {len(pages)} known pages were read rightly."
    is_right = share >= _PASS_PERCENT
    yield Check("text", is_right, detail if is_right else f"{detail} {_WRONG_TEXT_ADVICE}")
    if is_right:
        config.engine.stats.take()
        drafted = await _read(config, requests)
        has_same_words = not is_exact and _words_read(config, pages, drafted) == words
        yield _drafts(config, drafted == plain, has_same_words)
        yield await _speed(config, requests, concurrency)


async def _read(config: PipelineConfig, requests: Sequence[Request]) -> list[str]:
    async with asyncio.TaskGroup() as tasks:
        answers = [tasks.create_task(config.engine.read(one, _LengthLimit())) for one in requests]
    return [one.result().output.text for one in answers]


def _words(texts: Iterable[str]) -> Counter[str]:
    """Count the words in any order, since a model may put a caption before or after its table."""
    return Counter(re.findall(r"[^\W_]+", " ".join(texts)))


def _words_read(
    config: PipelineConfig, pages: list[RenderedPage], answers: list[str]
) -> Counter[str]:
    texts = []
    for page, answer in zip(pages, answers, strict=True):
        for block in config.family.parse(answer, page.size, config.task.name):
            rows = tables.from_html(block.text) if block.type == "table" else None
            texts += [cell.text for row in rows for cell in row] if rows else [block.text]
    return _words(texts)


def _drafts(config: PipelineConfig, is_same: bool, has_same_words: bool) -> Check:
    stats = config.engine.stats
    gain = "The engine does not say that it used any."
    if stats.drafted_steps:
        gain = f"They gave {stats.drafted_tokens / stats.drafted_steps:.1f} tokens a step."
    if is_same:
        return Check("drafts", True, f"The answers are the same with and without them. {gain}")
    if has_same_words:
        rest = "The boxes or the markup differ, as rounding in 16 bits can make them."
        return Check("drafts", True, f"The words are the same with and without them. {rest} {gain}")
    advice = "Use --no-drafts, and please report this, with --json."
    return Check("drafts", False, f"The answers differ with and without them. {advice}")


async def _speed(config: PipelineConfig, requests: list[Request], concurrency: int) -> Check:
    """Time ever larger batches, until one takes long enough or fills the engine."""
    count, first = min(len(requests), concurrency), 0
    while True:
        batch = [_uncached(*pair) for pair in zip(cycle(requests), range(first, first + count))]
        started = time.monotonic()
        await _read(config, batch)
        if (seconds := time.monotonic() - started) > _ENOUGH_SECONDS or count == concurrency:
            detail = f"{count / seconds:.3g} pages a second, with {count} short pages at once."
            return Check("speed", True, detail)
        count, first = min(count * _GROWTH, concurrency), first + count


def _uncached(request: Request, number: int) -> Request:
    """Change a few pixels of the margin, so that no cache of the engine knows the page."""
    assert request.pixels is not None
    pixels, mark = request.pixels.copy(), f"{time.time_ns()} {number}".encode()
    pixels.reshape(-1)[: len(mark)] -= np.frombuffer(mark, np.uint8) % 16
    return replace(request, pixels=pixels)
