"""The repeat guard's Triton kernel: interpreted, and compiled for GPUs."""

from contextlib import contextmanager
from random import Random
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from vllm import SamplingParams
from vllm.platforms import current_platform

from testkit.engines import IN_PROCESS, generate, in_fresh_process, offline_engine
from tests.inference.decoding.test_guard import context, make_guard
from tests.support.compiling import compile_kernel
from tests.support.launches import counting_launches, recording_variants
from vllm_deepseek_ocr.inference.decoding import guard_kernel
from vllm_deepseek_ocr.inference.decoding.guard import (
    MAX_NGRAM,
    MAX_WHITELIST,
    MAX_WINDOW,
    RepeatGuard,
)

DEVICE = current_platform.device_type
VOCAB = 2500  # The search for an allowed token takes several blocks.


def step(requests, device=DEVICE):
    """A guard and a context, from (prompt, output, drafts, extra_args) for each request."""
    length = max(len(prompt + output + drafts) for prompt, output, drafts, _ in requests)
    guard, rows = make_guard(device, len(requests), length), []
    slots = list(reversed(range(len(requests))))
    for slot, (prompt, output, drafts, extra_args) in zip(slots, requests, strict=True):
        known = prompt + output
        guard.requests.all_token_ids.gpu[slot, : len(known)] = torch.tensor(known)
        guard.requests.prompt_len.gpu[slot] = len(prompt)
        guard.add_request(slot, SamplingParams(extra_args=extra_args))
        rows += [(slot, i, t, len(known) - 1 + i) for i, t in enumerate([known[-1], *drafts])]
    guard.apply_staged_writes()
    guard.settings.gpu = guard.settings.cpu.to(device)
    guard.uses_kernel = True
    return guard, context(slots, rows, device)


def both_ways(guard, ctx, logits):
    """What the kernel makes of the logits, once it has been found equal to the plain version."""
    actual = guard.apply(logits.to(DEVICE, copy=True), ctx)
    guard.uses_kernel = False
    assert torch.equal(actual, guard.apply(logits.to(DEVICE, copy=True), ctx))
    return actual.cpu()


def random_request(random, alphabet):
    cycle = random.choices(alphabet, k=random.randint(1, 9))
    noise, drafted = random.choice([0, 0.05, 0.5]), random.randint(0, 4)
    length = random.choice([0, 1, 7, 40, 129, 300]) + drafted
    text = [
        random.choice(alphabet) if random.random() < noise else cycle[i % len(cycle)]
        for i in range(9 + length)
    ]
    output, drafts = text[9 : len(text) - drafted], text[len(text) - drafted :]
    if drafts and random.random() < 0.2:
        drafts[random.randrange(drafted)] = -1  # vLLM's mark for an empty place.
    ngram = random.choice([0, 1, 2, 3, 5, 30])
    rule = {"ngram_size": ngram, "window_size": ngram + random.choice([0, 1, 8, 60, 128, 260])}
    if random.random() < 0.5:
        rule["whitelist_token_ids"] = random.sample(alphabet, random.randint(0, 2))
    return text[:9], output, drafts, rule


@pytest.mark.parametrize("seed", range(4))
def test_equals_the_plain_version(seed):
    random, alphabet = Random(seed), [0, 1, 2, 1100, VOCAB - 1]
    guard, ctx = step([random_request(random, alphabet) for _ in range(24)])
    logits = torch.randn(len(ctx.pos), VOCAB, generator=torch.Generator().manual_seed(seed))
    for row in logits[::2]:  # As a grammar would.
        allowed = random.sample(alphabet, random.randint(1, 2))
        row[~torch.isin(torch.arange(VOCAB), torch.tensor(allowed))] = -torch.inf
    assert not torch.equal(both_ways(guard, ctx, logits), logits)


@pytest.mark.parametrize(("allowed", "left"), [([7], [7]), ([7, VOCAB - 1], [VOCAB - 1])])
def test_gives_way_only_when_nothing_else_is_allowed(allowed, left):
    logits = torch.full((1, VOCAB), -torch.inf)
    logits[0, allowed] = 1.5
    result = both_ways(*step([([1], [7] * 200, [], {"ngram_size": 2, "window_size": 200})]), logits)
    assert (result[0] == 1.5).nonzero().flatten().tolist() == left


@pytest.mark.parametrize(
    ("beyond", "listed", "expected"), [(0, 8, [9]), (1, 8, []), (0, 9, [])], ids=str
)
def test_the_largest_settings(beyond, listed, expected):
    start = list(range(100, 100 + MAX_NGRAM - 1))
    output = [*start, 9, *[3] * (MAX_WINDOW - 2 * MAX_NGRAM + 1 + beyond), *start]
    whitelist = [*range(1000, 1000 + MAX_WHITELIST - 1), listed]
    rule = {"ngram_size": MAX_NGRAM, "window_size": MAX_WINDOW, "whitelist_token_ids": whitelist}
    result = both_ways(*step([([1], output, [], rule)]), torch.zeros(1, VOCAB))
    assert result[0].nonzero().flatten().tolist() == expected


@pytest.mark.parametrize(("requests", "drafts"), [(1, 0), (8, 4), (128, 4)])
def test_a_step_is_one_launch(requests, drafts):
    guard, ctx = step([([1], [3, 4, 5], [6] * drafts, {})] * requests)
    logits = torch.zeros(len(ctx.pos), 8, device=DEVICE)
    settings = guard.settings.gpu
    with counting_launches(guard_kernel.kernel) as launches:
        guard.apply_staged_writes()
        guard.settings.gpu = settings
        guard.apply(logits, ctx)
    assert launches == ["kernel"]


def test_no_batch_or_setting_needs_another_binary():
    with recording_variants(guard_kernel.kernel) as variants:
        for requests, window, skipped in [(1, 1, 0), (16, 16, 0), (3, 90, 1), (7, MAX_WINDOW, 3)]:
            guard, ctx = step([([1], [3], [], {"ngram_size": 1, "window_size": window})] * requests)
            sliced = SimpleNamespace(**{name: part[skipped:] for name, part in vars(ctx).items()})
            guard.apply(torch.zeros(requests, 5, device=DEVICE)[skipped:], sliced)
    assert len(variants) == 1


@contextmanager
def kernel_beside_the_plain_version():
    """The kernel's launches are only recorded, so the plain version does the banning."""
    apply = RepeatGuard.apply

    def twice(guard, logits, ctx):
        for uses_kernel in (True, False):
            guard.uses_kernel = uses_kernel
            apply(guard, logits, ctx)
        return logits

    with (
        mock.patch.object(RepeatGuard, "apply", twice),
        recording_variants(guard_kernel.kernel) as variants,
    ):
        yield variants


def variants_at_start_and_in_use(folder):
    from vllm.v1.worker.gpu.warmup import warmup_kernels

    def warm_up(worker):
        with mock.patch.object(torch.accelerator, "synchronize"):
            warmup_kernels(worker.model_runner, worker.execute_model, worker.sample_tokens)

    drafts = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
    with offline_engine(folder, speculative_config=drafts, max_num_seqs=2, max_model_len=64) as llm:
        with kernel_beside_the_plain_version() as at_start:
            llm.collective_rpc(warm_up)
        with kernel_beside_the_plain_version() as in_use:
            rule = {"ngram_size": 8, "window_size": 16}
            generate(llm, ["a", "bc"], logit_bias={50: 100}, max_tokens=8, extra_args=rule)
    return at_start, in_use


@pytest.mark.full
@pytest.mark.skipif(not current_platform.is_cpu(), reason="a GPU has warmed up already")
def test_vllms_warm_up_compiles_what_both_samplers_use(checkpoints):
    at_start, in_use = in_fresh_process(
        variants_at_start_and_in_use, checkpoints[1], env=IN_PROCESS
    )
    assert len(at_start) == 1
    assert in_use == at_start


@pytest.mark.full
@pytest.mark.parametrize("capability", [80, 90])
def test_compiles_for_gpus(capability, tmp_path):
    signature = dict.fromkeys(guard_kernel.kernel.arg_names[:10], "*i32")
    signature |= {"logits": "*fp32", "saved": "*fp32", "slots": "*i64", "positions": "*i64"}
    signature |= dict.fromkeys(guard_kernel.kernel.arg_names[10:-1], "i32")
    ptx, binary, _ = in_fresh_process(
        compile_kernel,
        f"{guard_kernel.__name__}.kernel",
        signature,
        {"BLOCK": guard_kernel.BLOCK},
        capability,
        env={"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
    )
    assert f".target sm_{capability}" in ptx
    assert binary.startswith(b"\x7fELF")
