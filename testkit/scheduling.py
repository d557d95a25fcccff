"""Stepping a real scheduler as vLLM's engine does, with a script in place of the model."""

import random
from collections import deque
from dataclasses import dataclass, field

import torch
from vllm import EngineArgs, SamplingParams
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem, PlaceholderRange
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheConfig,
    KVCacheGroup,
    KVCacheLayerConfig,
    ManagerConfig,
)
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from vllm_deepseek_ocr.core.imaging.modes import DENSE_PAGE_TOKENS
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, PAGE_GROUP

_BLOCK = 16  # As on a GPU.
_WORD, _END = 100, 101
_TASK_TOKENS = 10


@dataclass(frozen=True)
class Page:
    answer: int  # Its tokens.
    prompt: int = 910  # An A4 page's.
    has_picture: bool = True
    priority: int = 0


@dataclass(frozen=True)
class Step:
    started: list[int]  # The numbers of the pages that it admits or resumes.
    encoded: int
    decoding: int
    only_decodes: bool


def varied_pages(count, seed=0):
    """Answers have a median of 900 tokens, and one in a hundred loops. Most pages are A4."""
    rng = random.Random(seed)
    return [
        Page(
            answer=7000 if rng.random() < 0.01 else min(round(rng.lognormvariate(6.8, 0.6)), 4000),
            prompt=rng.choices([910, 700, 1120, 280], [14, 3, 2, 1])[0],
        )
        for _ in range(count)
    ]


def start_scheduler(model, places, step_tokens, *, group="auto", width=0, cache=None, **settings):
    """Return the scheduler that an engine with these settings would have, and a KV cache for it."""
    if width:  # It is fixed, so that nothing depends on timing.
        settings["speculative_config"] = {
            "method": DRAFT_METHOD,
            "num_speculative_tokens": width,
            "num_speculative_tokens_per_batch_size": [(1, places, width)],
        }
    config = EngineArgs(
        str(model),
        max_num_seqs=places,
        max_num_batched_tokens=step_tokens,
        enable_prefix_caching=False,
        additional_config={PAGE_GROUP: group},
        **{"async_scheduling": True} | settings,
    ).create_engine_config()
    blocks = (cache or places * DENSE_PAGE_TOKENS) // _BLOCK
    config.cache_config.block_size, config.cache_config.num_gpu_blocks = _BLOCK, blocks
    layer = KVCacheLayerConfig(
        ManagerConfig(FullAttentionManager, FullAttentionManager.Params()),
        AttentionSpec(_BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float32),
    )
    return config.scheduler_config.get_scheduler_cls()(
        vllm_config=config,
        kv_cache_config=KVCacheConfig(blocks, [], [KVCacheGroup.from_layers({"layer": layer})]),
        structured_output_manager=StructuredOutputManager(config),
        block_size=_BLOCK,
    )


@dataclass
class ScriptedEngine:
    scheduler: object
    chance: float = 0.85  # That a draft token is right, if those before it were.
    pages: list[Page] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    _written: dict = field(default_factory=dict)
    _under_way: deque = field(default_factory=deque)
    _rng: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, page):
        """Queue a page, and return its number."""
        name, place = str(len(self.pages)), PlaceholderRange(1, page.prompt - _TASK_TOKENS)
        picture = MultiModalFeatureSpec(MultiModalKwargsItem({}), "image", name, place)
        sampling = SamplingParams(max_tokens=8192, stop_token_ids=[_END])
        request = Request(
            name,
            [_WORD] * page.prompt,
            sampling,
            None,
            mm_features=[picture] if page.has_picture else None,
            priority=page.priority,
        )
        self.scheduler.add_request(request)
        self.pages.append(page)
        self._written[name] = 0
        return int(name)

    def read(self, pages, at_once):
        """Keep so many pages in the engine, until all are read."""
        left = deque(pages)
        while left or self.scheduler.has_requests():
            while left and len(self.scheduler.requests) < at_once:
                self.add(left.popleft())
            self.step()

    def step(self):
        """Schedule a step. If that is asynchronous, its tokens arrive after the next one's turn."""
        scheduler = self.scheduler
        decoding = {one.request_id for one in scheduler.running if not one.is_prefill_chunk}
        step = scheduler.schedule()
        names = list(step.num_scheduled_tokens)
        started = [int(one.req_id) for one in step.scheduled_new_reqs]
        decoding.intersection_update(names)
        encoded = len(step.scheduled_encoder_inputs)
        self.steps.append(Step(started, encoded, len(decoding), len(decoding) == len(names)))
        tokens = [self._write(name, step) for name in names]
        self._under_way.append((step, ModelRunnerOutput(names, sampled_token_ids=tokens)))
        is_async = scheduler.scheduler_config.async_scheduling
        if not is_async or len(self._under_way) > 1:
            scheduler.update_from_output(*self._under_way.popleft())
        if not is_async and (width := scheduler.num_spec_tokens):
            scheduler.update_draft_token_ids(DraftTokenIds(names, [[_WORD] * width for _ in names]))
        return self.steps[-1]

    def _write(self, name, step):
        if self.scheduler.requests[name].is_prefill_chunk:
            return []
        count, drafts = 1, len(step.scheduled_spec_decode_tokens.get(name, ()))
        while count <= drafts and self._rng.random() < self.chance:
            count += 1
        self._written[name] += count
        is_over = self._written[name] >= self.pages[int(name)].answer
        return [_WORD] * (count - 1) + [_END if is_over else _WORD]


def steady_figures(engine, places):
    """Sum up the steps of a steady load, since filling and emptying the batch would flatter it."""
    first, last = (
        next(index for index, step in enumerate(engine.steps) if number in step.started)
        for number in (places + places // 2, len(engine.pages) - places // 4)
    )
    steps = engine.steps[first:last]
    started = [number for step in steps for number in step.started]
    calls = [step.encoded for step in steps if step.encoded]
    return {
        "pages_an_encoder_call": round(sum(calls) / len(calls), 1),
        "steps_only_decoding": round(sum(step.only_decodes for step in steps) / len(steps), 3),
        "mean_batch": round(sum(step.decoding for step in steps) / len(steps), 1),
        "restarts_a_page": round(len(started) / len(set(started)) - 1, 3),
    }
