"""Whole pages through an engine, ours or the built-in one."""

from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image

from benchmarks import floor
from testkit import engines
from testkit.data import blotches
from vllm_deepseek_ocr.core.imaging.modes import family_of
from vllm_deepseek_ocr.core.prompts import build_prompt, wording_of
from vllm_deepseek_ocr.reading.pipeline.drafts import draft_of
from vllm_deepseek_ocr.reading.rendering import rendering
from vllm_deepseek_ocr.reading.rendering.sources import inspect


@dataclass(frozen=True)
class Reading:
    seconds: float
    tokens: list[list[int]]
    logprobs: list[list[float]]


def page_draft(page):
    return draft_of(page.reference.text, page.reference.words, page.size)


def rendered(path):
    """The picture and draft of each page that is not blank, as `convert` would send them."""
    source = inspect(path, None)
    for number in range(1, source.page_count + 1):
        page = rendering.render(source, number, may_turn=True)
        if page.pixels is not None:
            yield Image.fromarray(page.pixels).convert("RGB"), page_draft(page)


@contextmanager
def reader(model, settings):
    """Each run reads its pages as one batch, with nothing cached."""
    from vllm import SamplingParams

    with engines.offline_engine(model, mm_processor_cache_gb=0, **settings) as llm:
        prompt = build_prompt("", 1, wording_of(family_of(vars(llm.model_config.hf_config))))

        def read(pages, extras, max_tokens):
            engines.forget(llm)
            prompts = [engines.request(page) | {"prompt": prompt} for page in pages]
            sampling = [
                SamplingParams(temperature=0, max_tokens=max_tokens, logprobs=0, extra_args=extra)
                for extra in extras
            ]
            seconds, outputs = floor.seconds(
                lambda: llm.generate(prompts, sampling, use_tqdm=False)
            )
            tokens, logprobs = (list(map(f, outputs)) for f in (engines.tokens, engines.logprobs))
            return Reading(seconds, tokens, logprobs)

        read([blotches(1200, 600)], [{"replay": "Warming up."}], 8)  # Wide enough for tiles.
        yield read
