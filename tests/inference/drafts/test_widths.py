"""The choice of width, on made-up devices whose step costs are known."""

import random

import pytest

from vllm_deepseek_ocr.inference.drafts.config import WIDEST
from vllm_deepseek_ocr.inference.drafts.widths import Acceptance, WidthChooser, ladder

# What a draft token adds to a step: with arithmetic to spare, short of it, and with none.
TOKEN_COSTS = [0.01, 0.15, 0.45, 1.0]


def rate(widths, chances, token_cost, has_text, requests=8, stall_at=None, drift=1):
    """Tokens a unit of time, where a plain step takes one. `chances` has one for each step."""
    rng, tokens, seconds = random.Random(0), 0, 0
    chooser = WidthChooser(WIDEST)
    histories = [Acceptance.at_first(has_text) for _ in range(requests)]
    for step, chance in enumerate(chances):
        width = chooser.choose([h.chance for h in histories]) if widths == "fitted" else widths
        cost = 1 + token_cost * width
        noise = 50 if step == stall_at else rng.uniform(0.9, 1.1)
        chooser.observe(requests, width, cost * noise * drift**step)
        seconds += cost
        for history in histories:
            accepted = next((i for i in range(width) if rng.random() > chance), width)
            tokens += 1 + accepted
            if width:
                history.observe(width, accepted)
    return tokens / seconds / requests


@pytest.mark.parametrize("requests", [1, 8, 64])
@pytest.mark.parametrize("token_cost", TOKEN_COSTS)
@pytest.mark.parametrize(("chance", "has_text"), [(0, False), (0, True), (0.2, False), (0.2, True)])
def test_drafts_that_miss_lose_at_most_three_percent(chance, has_text, token_cost, requests):
    assert rate("fitted", [chance] * 800, token_cost, has_text, requests) >= 0.97


@pytest.mark.parametrize("has_text", [True, False])
@pytest.mark.parametrize("token_cost", TOKEN_COSTS)
@pytest.mark.parametrize("chance", [0.5, 0.87])
def test_the_best_fixed_width_is_nearly_matched(chance, token_cost, has_text):
    best = max(rate(width, [chance] * 800, token_cost, has_text) for width in ladder(WIDEST))
    assert rate("fitted", [chance] * 800, token_cost, has_text) >= 0.95 * best


def test_drafts_come_back_when_they_start_to_hit():
    chances = [0] * 200 + [0.95] * 800
    assert rate("fitted", chances, 0.3, True) >= 0.9 * rate(4, chances, 0.3, True)


def test_one_stalled_step_does_not_rule_out_a_width():
    chances = [0.9] * 800
    assert rate("fitted", chances, 0.01, True, stall_at=0) >= 0.95 * rate(4, chances, 0.01, True)


@pytest.mark.parametrize("drift", [0.98, 1.02])
@pytest.mark.parametrize("token_cost", [0.15, 0.45])
@pytest.mark.parametrize("chance", [0, 0.87])
def test_a_machine_whose_speed_drifts_does_not_mislead(chance, token_cost, drift):
    best = max(rate(width, [chance] * 800, token_cost, True) for width in ladder(WIDEST))
    assert rate("fitted", [chance] * 800, token_cost, True, drift=drift) >= 0.95 * best
