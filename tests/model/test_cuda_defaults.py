"""What our defaults come to on a GPU, resolved by vLLM against a stubbed CUDA platform."""

from itertools import product

import pytest

from testkit.engines import in_fresh_process
from tests.support.cuda_stub import Case, resolve_all
from vllm_deepseek_ocr.drafts.options import METHOD, SCHEDULER

A4_PROMPT = 910
DEFAULT_WIDTHS = (0, 1, 2, 4)
DEFAULTS = {
    "serve": Case("serve"),
    "convert": Case("convert"),
    "LLM": Case("LLM"),
    "OCR-2": Case("convert", version=2),
    "L4": Case("serve", "L4"),
    "T4": Case("convert", "T4"),
    "B200": Case("serve", "B200"),
}
OWN_WIDTHS = {
    "method": METHOD,
    "num_speculative_tokens": 3,
    "num_speculative_tokens_per_batch_size": [[1, 8, 3], [9, 256, 1]],
}
OTHERS = {
    "no drafts": Case("serve", drafts=False),
    "wide": Case("serve", settings={"max_num_seqs": 512, "spec_tokens": 8}),
    "one request": Case("serve", settings={"max_num_seqs": 1}),
    "own budget": Case("serve", settings={"max_num_batched_tokens": 3000}),
    "own graphs": Case("serve", settings={"max_cudagraph_capture_size": 64}),
    "own widths": Case("serve", settings={"speculative_config": OWN_WIDTHS}),
    "named method": Case("serve", settings={"spec_method": METHOD}),
}

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def configs(checkpoints):
    plugins = {"VLLM_PLUGINS": "deepseek_ocr,deepseek_ocr_routes"}
    return in_fresh_process(resolve_all, DEFAULTS | OTHERS, checkpoints, env=plugins)


def steps(requests, widths):
    return set(product(range(1, requests + 1), widths))


@pytest.mark.parametrize("name", DEFAULTS)
def test_what_a_gpu_turns_on(configs, name):
    config = configs[name]
    assert config.dtype == ("torch.float16" if name == "T4" else "torch.bfloat16")
    assert (config.is_async, config.graph_mode) == (True, "FULL_AND_PIECEWISE")
    assert (config.requests, config.width, config.scheduler) == (256, 4, SCHEDULER)


@pytest.mark.parametrize("name", [*DEFAULTS, "named method"])
def test_every_decoding_step_has_a_full_graph_at_every_width(configs, name):
    assert configs[name].full_graphs >= steps(256, DEFAULT_WIDTHS)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_full_batch_and_two_new_pages_have_a_graph(configs, name):
    assert configs[name].mixed_graphs >= set(range(1, 256 * 5 + 2 * A4_PROMPT))


@pytest.mark.parametrize(
    ("name", "budget"),
    [("serve", 8192), ("convert", 16384), ("LLM", 16384), ("L4", 8192), ("wide", 12288)],
)
def test_a_step_has_room_for_many_pages_beside_a_full_batch(configs, name, budget):
    config = configs[name]
    assert (config.budget, config.encoder_budget) == (budget, budget)
    assert config.encoder_cache == 2 * budget
    assert budget - config.requests * (1 + config.width) >= 6 * A4_PROMPT


@pytest.mark.parametrize(
    ("name", "requests", "widths"),
    [("no drafts", 256, [0]), ("wide", 512, [0, 1, 4, 8]), ("one request", 1, DEFAULT_WIDTHS)],
)
def test_graphs_follow_the_users_batch_and_width(configs, name, requests, widths):
    assert configs[name].requests == requests
    assert configs[name].full_graphs >= steps(requests, widths)


def test_the_users_own_settings_are_kept(configs):
    assert configs["own budget"].budget == 3000
    assert max(configs["own graphs"].mixed_graphs) == 64
    assert configs["own widths"].scheduler is None
    assert configs["own widths"].full_graphs == steps(8, [3]) | steps(256, [1])
    assert configs["no drafts"].scheduler is None
