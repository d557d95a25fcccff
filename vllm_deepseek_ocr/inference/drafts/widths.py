"""Choosing each step's draft width: the one that is expected to give the most tokens a second.

A width's gain is estimated from how often each request's recent drafts were accepted. Its cost
depends on the device, the model and the batch, so it is timed as the engine runs. Only consecutive
steps are compared, since the speed of all widths drifts with the length of the outputs and with the
machine's other work.
"""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_deepseek_ocr.core.names import DRAFT_METHOD, DRAFT_SCHEDULER
from vllm_deepseek_ocr.inference.drafts.config import WIDEST, WIDTH_IS_UNSET

# The acceptance rates assumed for a new request, and how many observed tokens they count as.
_CHANCE_WITH_TEXT, _CHANCE_WITHOUT, _PRIOR_TOKENS = 0.7, 0.2, 1.5
_MEMORY = 0.95  # The decay per drafted step: slow enough to outlast a box's missed numbers.
_UNTIMED_COST = 0.15  # A draft token's cost before timing, as a share of a step without drafts.
_RATIOS_KEPT = 9
# The share of time that may be lost on trying a neighbouring width, to see if it has got better.
_TRIAL_SHARE, _STEPS_BETWEEN_TRIALS = 0.014, 4


def ladder(widest: int) -> list[int]:
    """Return the widths that may be chosen. They are few, since each has its own CUDA graphs."""
    return sorted({0, widest, *(2**power for power in range(widest.bit_length()))})


@dataclass
class Acceptance:
    """One request's estimated chance that a draft token is right, if those before it were."""

    right: float
    tried: float = _PRIOR_TOKENS

    @classmethod
    def at_first(cls, has_text: bool) -> "Acceptance":
        return cls(_PRIOR_TOKENS * (_CHANCE_WITH_TEXT if has_text else _CHANCE_WITHOUT))

    @property
    def chance(self) -> float:
        return self.right / self.tried

    def observe(self, drafted: int, accepted: int) -> None:
        self.right = _MEMORY * self.right + accepted
        self.tried = _MEMORY * self.tried + min(accepted + 1, drafted)


class _Costs:
    """The cost of a step of each width, relative to one without drafts, for one batch size."""

    def __init__(self, widths: Sequence[int]) -> None:
        # For each two neighbouring widths, recent ratios of the wider's time to the narrower's.
        self._ratios = {
            (low, high): deque(
                [(1 + _UNTIMED_COST * high) / (1 + _UNTIMED_COST * low)], _RATIOS_KEPT
            )
            for low, high in pairwise(widths)
        }
        self.by_width = self._costs_from_ratios()

    def compare(self, seconds_by_width: dict[int, float]) -> None:
        low, high = min(seconds_by_width), max(seconds_by_width)
        if (low, high) in self._ratios:
            self._ratios[low, high].append(max(1, seconds_by_width[high] / seconds_by_width[low]))
            self.by_width = self._costs_from_ratios()

    def _costs_from_ratios(self) -> NDArray[np.floating]:
        return np.cumprod([1.0, *map(statistics.median, self._ratios.values())])


class WidthChooser:
    def __init__(self, widest: int) -> None:
        self._widths = ladder(widest)
        self._costs: defaultdict[int, _Costs] = defaultdict(partial(_Costs, self._widths))
        self._last_step = -1, 0, 0.0  # The step's size class, width and seconds.
        self._unused_for = dict.fromkeys(self._widths, 0)

    def choose(self, chances: Sequence[float]) -> int:
        """Return the width for a step whose requests have these acceptance rates."""
        widths = self._widths
        reaching = np.power.outer(chances, np.arange(widths[-1] + 1))
        costs = self._costs[_size_class(len(chances))].by_width
        rates = reaching.sum(0).cumsum()[widths] / costs
        best = int(rates.argmax())
        chosen = widths[best]
        for other in (best - 1, best + 1):
            if 0 <= other < len(widths):
                # The loss is capped, so that one stalled step cannot rule a width out for long.
                loss = min(rates[best] / rates[other] - 1, 1)
                wait = max(loss / _TRIAL_SHARE, _STEPS_BETWEEN_TRIALS)
                if self._unused_for[widths[other]] >= wait:
                    chosen = widths[other]
        self._unused_for = {w: 0 if w == chosen else n + 1 for w, n in self._unused_for.items()}
        return chosen

    def observe(self, requests: int, width: int, seconds: float) -> None:
        """Record the duration of a step that only decoded, with no prompt in it."""
        size, (last_size, last_width, last_seconds) = _size_class(requests), self._last_step
        if size == last_size and width != last_width:
            self._costs[size].compare({last_width: last_seconds, width: seconds})
        self._last_step = size, width, seconds


def _size_class(requests: int) -> int:
    """Return a batch's size class. Sizes within about a fifth of each other share their timings."""
    return round(4 * math.log2(requests))


def _varies_width(config: VllmConfig) -> bool:
    spec = config.speculative_config
    return (
        spec is not None
        and spec.custom_method == DRAFT_METHOD
        and not spec.num_speculative_tokens_per_batch_size  # The user's widths, or already ours.
        and config.scheduler_config.scheduler_cls in (None, DRAFT_SCHEDULER)
        and config.parallel_config.data_parallel_size == 1  # The ranks would have to agree.
    )


def widen(config: VllmConfig, most: int = WIDEST) -> None:
    """Allow wider drafts than a fixed width could afford, unless the user gave a width."""
    spec = config.speculative_config
    if spec and _varies_width(config) and getattr(spec, WIDTH_IS_UNSET, False):
        spec.num_speculative_tokens = most


def fit_widths(config: VllmConfig) -> None:
    """Configure varying widths. Call this after setting `max_num_seqs`, and before graph sizes."""
    spec, scheduler = config.speculative_config, config.scheduler_config
    if not (spec and _varies_width(config)):
        return
    scheduler.scheduler_cls = DRAFT_SCHEDULER
    if current_platform.is_cpu():
        return
    # vLLM captures graphs for each width up to the largest batch that this table gives that width.
    # So each narrower width gets a batch size of its own, just above the most that is ever
    # admitted. Our scheduler does not follow the table.
    *narrower, widest = ladder(config.num_speculative_tokens)
    most = scheduler.max_num_seqs
    scheduler.max_num_active_seqs = scheduler.max_num_active_seqs or most
    scheduler.max_num_seqs += len(narrower)
    beyond = [(size, size, width) for size, width in enumerate(narrower, start=most + 1)]
    spec.num_speculative_tokens_per_batch_size = [(1, most, widest), *beyond]
