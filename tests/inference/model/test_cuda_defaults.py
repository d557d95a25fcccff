"""What our defaults come to on a GPU, resolved by vLLM against a stubbed CUDA platform."""

from itertools import product

import pytest

from testkit.checkpoints import make_config, write_checkpoint
from testkit.data import ROOT
from testkit.engines import in_fresh_process
from tests.support.cuda_stub import CARDS, GIB, Case, resolve_all
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, DRAFT_SCHEDULER, GROUP_SCHEDULER

A4_PROMPT = 910
DEFAULT_WIDTHS = (0, 1, 2, 4, 8)
DEFAULTS = {
    "serve": Case("serve"),
    "convert": Case("convert"),
    "LLM": Case("LLM"),
    "OCR-2": Case("convert", version=2),
    "B200": Case("serve", "B200"),
}
OWN_WIDTHS = {
    "method": DRAFT_METHOD,
    "num_speculative_tokens": 3,
    "num_speculative_tokens_per_batch_size": [[1, 8, 3], [9, 256, 1]],
}
OWN_SCHEDULER = "vllm.v1.core.sched.async_scheduler.AsyncScheduler"
USUAL_LIMITS = {"max_num_seqs": 256, "max_num_batched_tokens": 8192}  # vLLM's own on that card.
BY_MEMORY = {
    (card, version): Case(command, card, version=version)
    for card in ("3060", "T4", "L4", "A100", "H100")
    for version, command in ((1, "serve"), (2, "LLM"))
}
OTHERS = {
    "no drafts": Case("serve", drafts=False),
    "wide": Case("serve", settings={"max_num_seqs": 512, "spec_tokens": 12}),
    "one request": Case("serve", settings={"max_num_seqs": 1}),
    "own budget": Case("serve", settings={"max_num_batched_tokens": 3000}),
    "own graphs": Case("serve", settings={"max_cudagraph_capture_size": 64}),
    "own widths": Case("serve", settings={"speculative_config": OWN_WIDTHS}),
    "own scheduler": Case("serve", settings={"scheduler_cls": OWN_SCHEDULER}),
    "usual budget": Case("serve", "T4", settings={"max_num_batched_tokens": 2048}),
    "usual limits": Case("LLM", "3060", settings=USUAL_LIMITS),
    "usual requests": Case("convert", settings={"max_num_seqs": 1024}),
    "small budget": Case("LLM", settings={"max_num_batched_tokens": 512}),
    "usual cache": Case("serve", settings={"encoder_cache_size": 8192}),
    "own step": Case("convert", "3060", settings={"max_num_scheduled_tokens": 8192}),
    "few active": Case("serve", "3060", settings={"max_num_active_seqs": 8}),
    "short": Case("serve", "3060", settings={"max_model_len": 1200}),
    "half a card": Case("serve", settings={"gpu_memory_utilization": 0.45}),
    "small cache": Case("serve", settings={"kv_cache_memory_bytes": 2 * GIB}),
    "named method": Case("serve", settings={"spec_method": DRAFT_METHOD}),
}

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    """For the models at full size."""
    checkpoints = {
        version: write_checkpoint(
            tmp_path_factory.mktemp("full"),
            make_config(version, full_encoder=True, full_decoder=True),
            weights={},
        )
        for version in (1, 2)
    }
    plugins = {"VLLM_PLUGINS": "deepseek_ocr,deepseek_ocr_routes"}
    return in_fresh_process(resolve_all, DEFAULTS | OTHERS | BY_MEMORY, checkpoints, env=plugins)


def steps(requests, widths):
    return set(product(range(1, requests + 1), widths))


@pytest.mark.parametrize("name", DEFAULTS)
def test_what_a_gpu_turns_on(configs, name):
    config = configs[name]
    assert config.dtype == "torch.bfloat16"
    assert (config.is_async, config.graph_mode) == (True, "FULL_AND_PIECEWISE")
    assert (config.requests, config.width, config.scheduler) == (256, 8, DRAFT_SCHEDULER)


@pytest.mark.parametrize("name", [*DEFAULTS, "named method"])
def test_every_decoding_step_has_a_full_graph_at_every_width(configs, name):
    assert configs[name].full_graphs >= steps(256, DEFAULT_WIDTHS)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_full_batch_and_two_new_pages_have_a_graph(configs, name):
    assert configs[name].mixed_graphs >= set(range(1, 256 * 9 + 2 * A4_PROMPT))


@pytest.mark.parametrize(
    ("name", "budget"),
    [("serve", 14336), ("convert", 16384), ("LLM", 16384), ("wide", 20480)],
)
def test_a_step_has_room_for_many_pages_beside_a_full_batch(configs, name, budget):
    config = configs[name]
    assert (config.budget, config.encoder_budget) == (budget, budget)
    assert config.encoder_cache == 2 * budget
    assert budget - config.requests * (1 + config.width) >= 6 * A4_PROMPT


@pytest.mark.parametrize(
    ("name", "requests", "widths"),
    [
        ("no drafts", 256, [0]),
        ("wide", 512, [0, 1, 2, 4, 8, 12]),
        ("one request", 1, DEFAULT_WIDTHS),
    ],
)
def test_graphs_follow_the_users_batch_and_width(configs, name, requests, widths):
    assert configs[name].requests == requests
    assert configs[name].full_graphs >= steps(requests, widths)


@pytest.mark.parametrize(("card", "version"), BY_MEMORY)
def test_the_sum_fits_the_card(configs, card, version):
    """By the published sizes, and an encoder's memory as `test_batches.py` measures it."""
    config, memory = configs[card, version], CARDS[card][2]
    weights = 2 * {1: 3_336_106_240, 2: 3_389_119_360}[version]
    pages = config.requests * 2500 * 12 * 2 * 1280 * 2
    logits = config.requests * (1 + config.width) * 129_280 * 4 * 3
    encoder = config.encoder_batch * 400_000 + config.budget * 50_000 + 0.8e9 * (card == "T4")
    total = weights + pages + logits + encoder + config.graph_count * 6e6 + 0.5e9
    assert total < 0.92 * memory
    assert total > 0.7 * memory or config.requests == 256  # Nor is the card left idle.
    assert config.dtype == ("torch.float16" if card == "T4" else "torch.bfloat16")
    assert config.full_graphs >= steps(config.requests, DEFAULT_WIDTHS)
    assert config.budget - config.requests * (1 + config.width) >= 1500


def test_the_docs_give_these_figures(configs):
    docs = (ROOT / "docs/reference/hardware.md").read_text()
    for card, _ in BY_MEMORY:
        one = configs[card, 1]
        figures = one.requests, one.budget, one.encoder_batch, one.graph_count
        assert f"| {CARDS[card][2] // GIB} GB | {' | '.join(f'{n:,}' for n in figures)} |" in docs


def test_a_small_card_gets_small_steps_and_few_graphs(configs):
    for config in (configs[card, version] for card in ("3060", "T4") for version in (1, 2)):
        assert (config.budget, config.encoder_batch <= 1024) == (2048, True)
        assert config.graph_count < configs["serve"].graph_count / 2
    assert configs["half a card"].requests < configs["serve"].requests
    assert configs["few active"].graph_count < configs["3060", 1].graph_count
    assert configs["short"].requests > configs["3060", 1].requests
    assert configs["small cache"].requests == 12


def test_a_given_number_is_kept_even_if_it_is_vllms_default(configs):
    assert configs["usual budget"].budget == 2048
    assert (configs["usual limits"].requests, configs["usual limits"].budget) == (256, 8192)
    assert configs["usual limits"].encoder_batch < 1500
    assert configs["usual cache"].encoder_cache == configs["own step"].encoder_budget == 8192
    assert configs["usual requests"].requests == 1024
    assert (configs["small budget"].budget, configs["small budget"].requests) == (512, 48)


def test_the_users_own_settings_are_kept(configs):
    assert configs["own budget"].budget == 3000
    assert max(configs["own graphs"].mixed_graphs) == 64
    assert configs["own widths"].scheduler == GROUP_SCHEDULER
    assert configs["own widths"].full_graphs == steps(8, [3]) | steps(256, [1])
    assert configs["no drafts"].scheduler == GROUP_SCHEDULER
    assert configs["own scheduler"].scheduler == OWN_SCHEDULER
