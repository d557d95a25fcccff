"""vLLM's scheduler, changed to cut each step's drafts to the width expected to be fastest."""

import time
from collections import deque
from typing import Any

from vllm.config import VllmConfig
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from vllm_deepseek_ocr.inference.drafts.config import takes_no_drafts
from vllm_deepseek_ocr.inference.drafts.lengths import chooses_lengths
from vllm_deepseek_ocr.inference.drafts.widths import Acceptance, WidthChooser
from vllm_deepseek_ocr.inference.groups import GroupScheduler


def make_scheduler(vllm_config: VllmConfig, **arguments: Any) -> Scheduler:
    """Stand in for the scheduler's class, since vLLM decides on async only after our hooks."""
    if chooses_lengths(vllm_config):
        return UnpaddedScheduler(vllm_config, **arguments)
    is_async = vllm_config.scheduler_config.async_scheduling
    return (AsyncWidthScheduler if is_async else WidthScheduler)(vllm_config, **arguments)


class UnpaddedScheduler(GroupScheduler):
    """Adds no drafts of its own. vLLM's pads a prompt's lone last token to the full width."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Any table turns padding off. In this one, the drafter always proposes the full width.
        self.dynamic_sd_lookup = [self.num_spec_tokens] * (self.scheduler_config.max_num_seqs + 1)


class WidthScheduler(UnpaddedScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._chooser = WidthChooser(self.num_spec_tokens)
        self._acceptance: dict[str, Acceptance] = {}
        # Each step under way, with its width and when it was scheduled.
        self._steps: deque[tuple[SchedulerOutput, int, float]] = deque(maxlen=8)
        self._last_ended = 0.0

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        started, width = time.perf_counter(), 0
        for request_id in self.finished_req_ids:
            self._acceptance.pop(request_id, None)
        if drafting := [request for request in self.running if request.spec_token_ids]:
            width = self._chooser.choose([self._chance(request) for request in drafting])
        for request in drafting:
            # All requests get the same width, since only such a step has a full CUDA graph.
            kept = 0 if takes_no_drafts(request.sampling_params) else width
            request.spec_token_ids = request.spec_token_ids[:kept]
        step = super().schedule(*args, **kwargs)
        if drafting:
            self._steps.append((step, width, started))
        return step

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> Any:
        step, result, ended = scheduler_output, model_runner_output, time.perf_counter()
        for request_id, sampled in zip(result.req_ids, result.sampled_token_ids, strict=False):
            drafts = step.scheduled_spec_decode_tokens.get(request_id)
            if drafts and sampled and (acceptance := self._acceptance.get(request_id)):
                acceptance.observe(len(drafts), len(sampled) - 1)
        for scheduled, width, started in self._steps:
            if scheduled is step and _only_decodes(step, width):
                # An asynchronous step waits for the one before it.
                seconds = ended - max(started, self._last_ended)
                self._chooser.observe(len(step.num_scheduled_tokens), width, seconds)
        self._steps = deque((s for s in self._steps if s[0] is not step), self._steps.maxlen)
        self._last_ended = ended
        return super().update_from_output(step, result)

    def _chance(self, request: Request) -> float:
        if takes_no_drafts(request.sampling_params):
            return 0
        if request.request_id not in self._acceptance:
            extra_args = getattr(request.sampling_params, "extra_args", None) or {}
            has_text = bool(extra_args.get("draft_text"))
            self._acceptance[request.request_id] = Acceptance.at_first(has_text)
        return self._acceptance[request.request_id].chance


class AsyncWidthScheduler(WidthScheduler, AsyncScheduler):
    pass


def _only_decodes(step: SchedulerOutput, width: int) -> bool:
    most = max(step.num_scheduled_tokens.values(), default=0)
    return most == 1 + width and not step.scheduled_new_reqs
