"""vLLM's scheduler, changed to admit a backlog of pages in groups.

vLLM fills each place in the batch as soon as it is free. Under a steady load, the encoder then gets
one page at a time, and many steps hold a prompt, which keeps them out of a full CUDA graph. Here a
few places stay empty until a group of pages can start together. That happens only while more
requests wait than there is room for, so a request that finds no queue starts at once.

vLLM's own `--prefill-schedule-interval` does the opposite: it delays a lone request, and turns
itself off when there is a backlog.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, islice, takewhile
from typing import Any

from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.utils.math_utils import round_up
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from vllm_deepseek_ocr.core.names import GROUP_SCHEDULER, PAGE_GROUP

# A group is a sixteenth of the batch, which leaves 3% of the places empty on average.
_GROUPS_IN_A_BATCH = 16
# After this many steps a smaller group starts, since the running pages may be very long.
MOST_STEPS_HELD = 32


def admit_in_groups(config: VllmConfig) -> None:
    """Choose this scheduler, unless there are no groups or another is chosen already."""
    if _group_size(config) != 1:
        scheduler = config.scheduler_config
        scheduler.scheduler_cls = scheduler.scheduler_cls or GROUP_SCHEDULER


def make_scheduler(vllm_config: VllmConfig, **arguments: Any) -> Scheduler:
    """Stand in for the scheduler's class, since vLLM decides on async only after our hooks."""
    is_async = vllm_config.scheduler_config.async_scheduling
    return (AsyncGroupScheduler if is_async else GroupScheduler)(vllm_config, **arguments)


class GroupScheduler(Scheduler):
    """Lowers vLLM's limit on running requests for each step. The queue's order is vLLM's own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._group_size = _group_size(self.vllm_config)
        self._steps_held = 0

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        places: int = self.max_num_active_reqs
        taken = len(self.running) + self.num_waiting_for_streaming_input
        self.max_num_active_reqs = taken + self._admissions(places - taken)
        step = super().schedule(*args, **kwargs)
        self.max_num_active_reqs = places  # Between steps, --enable-prefill-hold reads it.
        return step

    def _admissions(self, free_places: int) -> int:
        """Return how many waiting requests may start in this step."""
        if self._group_size == 1 or not free_places:
            return free_places
        free_cache = self.kv_cache_manager.block_pool.get_num_free_blocks() * self.block_size
        queue = list(islice(self.waiting, free_places + 1))
        with_room = queue[: min(free_places, self._count_within(queue, free_cache))]
        if len(with_room) in (0, len(self.waiting)):  # No page could start, or all of them can.
            self._steps_held = 0
            return free_places
        # A group ends with a whole page, or the next step would hold a prompt as well.
        in_step = max(1, self._count_within(queue, self._tokens_for_prompts()))
        size = self._group_size or (len(self.running) + len(with_room)) // _GROUPS_IN_A_BATCH
        is_complete = len(with_room) >= min(size, in_step)
        if is_complete or not self.running or self._steps_held >= MOST_STEPS_HELD:
            self._steps_held = 0
            return min(len(with_room), in_step)
        self._steps_held += 1
        return len(list(takewhile(self._goes_alone, with_room)))

    def _count_within(self, requests: Sequence[Request], tokens: int) -> int:
        """Return how many of the first requests fit in so many tokens, in whole blocks."""
        lengths = (round_up(request.num_tokens, self.block_size) for request in requests)
        return bisect_right(list(accumulate(lengths)), tokens)

    def _tokens_for_prompts(self) -> int:
        """Return what the running requests leave of a step, up to what the encoder may hold."""
        running = sum(
            one.num_tokens_with_spec + one.num_output_placeholders - one.num_computed_tokens
            for one in self.running
        )
        left = self.max_num_scheduled_tokens - running
        return min(left, self.scheduler_config.encoder_cache_size or left)

    def _goes_alone(self, request: Request) -> bool:
        """Whether a request has no picture, was preempted, or outranks one that is running."""
        if not request.has_encoder_inputs or request.num_preemptions:
            return True
        return any(request.priority < other.priority for other in self.running)


class AsyncGroupScheduler(GroupScheduler, AsyncScheduler):
    pass


def _group_size(config: VllmConfig) -> int | None:
    """Return the number of pages to wait for, or None if it follows the batch."""
    settings = config.additional_config if isinstance(config.additional_config, dict) else {}
    # A CPU has no graphs, and encodes one view at a time.
    size = settings.get(PAGE_GROUP, 1 if current_platform.is_cpu() else "auto")
    if size != "auto" and (type(size) is not int or size < 1):
        raise ValueError(f'{PAGE_GROUP} must be "auto" or a whole number from 1, not {size!r}.')
    return None if size == "auto" else size
