"""The choice of each draft's length, on made-up machines whose step costs are known."""

import numpy as np
import pytest
import torch

from vllm_deepseek_ocr.inference.drafts.config import LONGEST
from vllm_deepseek_ocr.inference.drafts.drafter import ECHO, SURE_GUESS, Proposal
from vllm_deepseek_ocr.inference.drafts.hit_rates import HitRates
from vllm_deepseek_ocr.inference.drafts.lengths import MOST_ROWS, LengthChooser

# What a row adds to a step: with arithmetic to spare, short of it, and with hardly any.
ROW_COSTS = [0.01, 0.15, 0.45]
WORD, NUMBER = 0, 1  # Two tokens, each of its own kind.


def rate(length, chance, row_cost, requests=1, stall_at=None):
    """Tokens a unit of time for each request, where a plain step takes one."""
    rng, chooser, tokens, seconds = np.random.default_rng(0), LengthChooser(), 0, 0
    for step in range(400):
        chances = np.full((requests, LONGEST), chance)
        lengths = chooser.choose(chances) if length == "chosen" else np.full(requests, length)
        cost = 1 + row_cost * lengths.mean()
        noise = 50 if step == stall_at else rng.uniform(0.9, 1.1)
        chooser.observe(requests, requests + lengths.sum(), cost * noise)
        tokens, seconds = tokens + sum((1 - chance ** (lengths + 1)) / (1 - chance)), seconds + cost
    return tokens / seconds / requests


@pytest.mark.parametrize("requests", [1, 8])
@pytest.mark.parametrize("row_cost", [*ROW_COSTS, 1])
@pytest.mark.parametrize("chance", [0.001, 0.2])
def test_drafts_that_miss_lose_at_most_three_percent(chance, row_cost, requests):
    assert rate("chosen", chance, row_cost, requests) >= 0.97


@pytest.mark.parametrize("row_cost", ROW_COSTS)
@pytest.mark.parametrize("chance", [0.5, 0.87, 0.98])
def test_the_best_fixed_length_is_nearly_matched_despite_a_stall(chance, row_cost):
    best = max((1 - chance**n) / (1 - chance) / (1 + row_cost * (n - 1)) for n in range(1, 50))
    assert rate("chosen", chance, row_cost, stall_at=3) >= 0.95 * best


def test_each_draft_stops_before_its_doubtful_token():
    chances = np.full((3, LONGEST), 0.999)
    chances[0, 20], chances[1, 0] = 0.01, 0.01
    assert LengthChooser().choose(chances).tolist() == [20, 0, LONGEST]


def test_a_step_has_a_limited_number_of_rows():
    assert LengthChooser().choose(np.ones((8, LONGEST))).sum() == MOST_ROWS - 8


def test_rates_are_learnt_for_each_kind_of_token_and_source():
    rates, slots = HitRates(np.array([WORD, NUMBER]), 2, 4), np.arange(2)
    drafts = torch.tensor([[WORD, WORD, NUMBER, WORD]] * 2)
    proposal = Proposal(drafts, torch.tensor([SURE_GUESS, ECHO]), torch.tensor([12, 12]))
    for _ in range(30):
        chances = rates.estimate(slots, np.array([WORD] * 2), proposal)
        # The guess is right but for its number, and the echo is wrong at once.
        rates.observe(slots, np.array([[WORD] * 3, [NUMBER] * 3]), np.array([3, 1]))
    assert chances[0, :2].min() > 0.95
    assert max(chances[0, 2], chances[1, 0]) < 0.1


def test_a_new_request_is_not_judged_by_the_last_draft_in_its_slot():
    rates, slots = HitRates(np.array([WORD, NUMBER]), 1, 1), np.arange(1)
    proposal = Proposal(torch.tensor([[WORD]]), torch.tensor([ECHO]), torch.tensor([0]))
    before = rates.estimate(slots, np.array([WORD]), proposal)
    rates.forget(0)
    rates.observe(slots, np.array([[NUMBER]]), np.array([1]))
    assert rates.estimate(slots, np.array([WORD]), proposal) == before
