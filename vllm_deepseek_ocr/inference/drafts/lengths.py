"""Choosing how much of each request's draft a step checks, on a CPU.

There, every row of a step costs time, and the host sees the drafts without waiting. So a draft goes
on for as long as its next token is worth its cost. Both a token's chance and a row's cost are
learnt as the engine runs, since they depend on the model and the machine.
"""

import time
from collections import deque
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import DraftTokenIds

from vllm_deepseek_ocr.core.names import CPU_WORKER, DRAFT_SCHEDULER
from vllm_deepseek_ocr.inference.drafts.drafter import Proposal
from vllm_deepseek_ocr.inference.drafts.hit_rates import HitRates
from vllm_deepseek_ocr.inference.drafts.index import Column

Floats = NDArray[np.float64]

MOST_ROWS = 128  # Drafts stop at this many rows in a step, each of which has 0.5 MB of logits.
# Each row brings some experts of its own, until all are read. DeepSeek's rows each take 6 of 64.
_EXPERT_SHARE = 6 / 64
# A step's cost is a weighted sum of `_terms`. These weights hold until there are timings, and then
# count for this share of one.
_UNTIMED, _PRIOR_STEPS = np.array([0.45, 0.1, 0.1, 0.35]), 0.02
_STEPS_KEPT, _STEPS_BETWEEN_FITS = 256, 8
# Now and then a step gets half of its drafts, since steps of one size do not show what a row costs.
_STEPS_BETWEEN_TRIALS = 16
_MOST_SURPRISE = 1.5  # A step that stalled, as when a loop is compiled, counts as only so slow.
_MEMORY = 0.97  # The decay of the running rate at each step: it spans a few blocks of a page.


def chooses_lengths(config: VllmConfig) -> bool:
    """Whether drafts are cut here. It takes our worker, and steps that wait for the one before."""
    spec, scheduler = config.speculative_config, config.scheduler_config
    is_fixed = spec is None or spec.num_speculative_tokens_per_batch_size
    is_ours = config.parallel_config.worker_cls == CPU_WORKER
    is_ours &= scheduler.scheduler_cls == DRAFT_SCHEDULER
    return is_ours and not is_fixed and not scheduler.async_scheduling


def _terms(requests: int, rows: NDArray[np.int64]) -> Floats:
    """Return what a step's time grows with: nothing, its requests, rows and experts."""
    experts = (1 - (1 - _EXPERT_SHARE) ** rows) / _EXPERT_SHARE
    return np.stack(np.broadcast_arrays(1.0, requests, rows, experts), -1)


class LengthChooser:
    def __init__(self) -> None:
        self._weights = _UNTIMED
        self._timings: deque[tuple[Floats, float]] = deque(maxlen=_STEPS_KEPT)
        self._timed = 0
        # Decaying sums of the tokens that recent steps were expected to give, and of their terms.
        self._tokens, self._spent = 0.0, np.zeros(len(_UNTIMED))

    def choose(self, chances: Floats) -> NDArray[np.int64]:
        """Return each request's length, given [request, token] chances that a token is right.

        A token that is left out is not lost, but comes later at the running rate. So the best step
        is the one that gains most over that rate, and not the one that is fastest by itself.
        """
        requests, reaching = len(chances), chances.cumprod(1)
        order = np.argsort(-reaching.ravel(), kind="stable")[: max(0, MOST_ROWS - requests)]
        tokens = requests + np.append(0, reaching.ravel()[order].cumsum())
        terms = _terms(requests, requests + np.arange(len(tokens)))
        costs = terms @ self._weights
        lately = self._tokens / (self._spent @ self._weights) if self._tokens else 0
        best = int((tokens - max(lately, requests / costs[0]) * costs).argmax())
        if (self._timed + 1) % _STEPS_BETWEEN_TRIALS == 0:
            best //= 2
        self._tokens = _MEMORY * self._tokens + tokens[best]
        self._spent = _MEMORY * self._spent + terms[best]
        return np.bincount(order[:best] // chances.shape[1], minlength=requests)

    def observe(self, requests: int, rows: int, seconds: float) -> None:
        """Record the duration of a step that only decoded, with no prompt in it."""
        self._timings.append((_terms(requests, np.array(rows)), seconds))
        self._timed += 1
        if self._timed % _STEPS_BETWEEN_FITS == 0:
            self._weights = self._fitted()

    def _fitted(self) -> Floats:
        """Fit the weights to the timings by least squares on relative errors. They have no unit."""
        terms, seconds = map(np.array, zip(*self._timings, strict=True))
        expected = terms @ self._weights
        surprises = seconds / expected / np.median(seconds / expected)
        prior = np.sqrt(_PRIOR_STEPS) * np.eye(len(_UNTIMED))
        wanted = np.append(surprises.clip(1 / _MOST_SURPRISE, _MOST_SURPRISE), prior @ _UNTIMED)
        weights = np.linalg.lstsq(np.vstack([terms / expected[:, None], prior]), wanted)[0]
        weights = weights.clip(min=_UNTIMED / 100)
        return np.asarray(weights / weights.sum())


class DraftLengths:
    """Hears of each draft from the speculator, and cuts it before the worker hands it on."""

    def __init__(self, kinds: Column, slots: int, width: int) -> None:
        self.chooser, self._rates = LengthChooser(), HitRates(kinds, slots, width)
        self._chances, self._takes_drafts = np.zeros((slots, width)), np.zeros(slots, bool)
        self._step: tuple[SchedulerOutput, float] | None = None

    def add_request(self, slot: int, takes_drafts: bool) -> None:
        self._rates.forget(slot)
        self._takes_drafts[slot] = takes_drafts

    def add_drafts(self, slots: Column, recent: Tensor, new: Tensor, proposal: Proposal) -> None:
        """Learn from the `new` tokens that start `recent`, and rate the drafts that follow."""
        is_used = self._takes_drafts[slots] & (new.numpy() > 0)
        self._rates.observe(slots, recent.numpy(), new.numpy() * is_used)
        chances = self._rates.estimate(slots, recent[:, 0].numpy(), proposal)
        self._chances[slots] = chances * is_used[:, None]

    def start_step(self, step: SchedulerOutput) -> None:
        self._step = step, time.perf_counter()

    def cut(self, drafts: DraftTokenIds, slots: Mapping[str, int]) -> DraftTokenIds:
        """End a step, and shorten the drafts for the next. `slots` has each request's."""
        if self._step and _only_decodes(step := self._step[0]):
            requests, rows = len(step.num_scheduled_tokens), step.total_num_scheduled_tokens
            self.chooser.observe(requests, rows, time.perf_counter() - self._step[1])
        self._step = None
        if not drafts.req_ids:
            return drafts
        lengths = self.chooser.choose(self._chances[[slots[name] for name in drafts.req_ids]])
        pairs = zip(drafts.draft_token_ids, lengths, strict=True)
        return DraftTokenIds(drafts.req_ids, [tokens[:length] for tokens, length in pairs])


def _only_decodes(step: SchedulerOutput) -> bool:
    drafts = sum(map(len, step.scheduled_spec_decode_tokens.values()))
    is_decoding = 0 < len(step.num_scheduled_tokens) == step.total_num_scheduled_tokens - drafts
    return is_decoding and not step.scheduled_new_reqs
