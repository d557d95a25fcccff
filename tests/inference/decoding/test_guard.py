from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from vllm import SamplingParams
from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu import buffer_utils

from testkit.checkpoints import VOCAB_SIZE
from testkit.engines import generate, offline_engine, tokens
from vllm_deepseek_ocr.inference.decoding import guard
from vllm_deepseek_ocr.inference.decoding.guard import read_guard_options

SLOTS, LENGTH, VOCAB, CELL = 4, 48, 5, 2


def banned(output, ngram_size=30, window_size=90, whitelist_token_ids=()):
    """The rule, in plain Python."""
    if not ngram_size:
        return set()
    window = output[-window_size:]
    seen = {tuple(window[i : i + ngram_size]) for i in range(len(window) - ngram_size + 1)}
    end = tuple(output[len(output) - ngram_size + 1 :])
    return {ngram[-1] for ngram in seen if ngram[:-1] == end} - set(whitelist_token_ids)


def make_guard(device="cpu", slots=SLOTS, length=LENGTH, named=None):
    """`named` is the device that the guard is told of, if that is not the real one."""

    def state(*shape):
        return SimpleNamespace(gpu=torch.ones(shape, dtype=torch.int32, device=device))

    requests = SimpleNamespace(
        device=named or torch.device(device),
        max_num_reqs=slots,
        all_token_ids=state(slots, length),
        prompt_len=state(slots),
    )
    tokenizer = SimpleNamespace(get_vocab=lambda: {"<td>": CELL})
    with (
        mock.patch.object(guard, "cached_tokenizer_from_config", return_value=tokenizer),
        mock.patch.object(buffer_utils, "UvaBuffer", UvaBuffer),
    ):
        return guard.RepeatGuard(mock.Mock(), requests)


def context(slots, rows, device="cpu"):
    slot, local, token, position = torch.tensor(rows, device=device).unbind(1)
    return SimpleNamespace(
        idx_mapping_np=np.array(slots),
        expanded_idx_mapping=slot.contiguous(),
        expanded_local_pos=local.int(),
        input_ids=token.int(),
        pos=position.contiguous(),
    )


token_ids = st.integers(0, 2)
options = st.builds(
    lambda n, extra, listed: {"ngram_size": n, "window_size": n + extra, **listed},
    st.integers(0, 5),
    st.integers(0, 20),
    st.fixed_dictionaries({}, optional={"whitelist_token_ids": st.sets(token_ids, max_size=2)}),
)
requests = st.tuples(
    st.lists(token_ids, min_size=1, max_size=8),  # The prompt.
    st.lists(token_ids, max_size=30),  # The output so far.
    st.lists(token_ids, max_size=4),  # Drafts.
    options,
)
batches = st.dictionaries(st.integers(0, SLOTS - 1), requests, min_size=1)


@settings(max_examples=400)
@given(st.lists(batches, min_size=1, max_size=3), st.sampled_from([1, 2**24]))
def test_guard_follows_the_rule_with_reused_slots_and_drafts(steps, comparisons):
    processor = make_guard()
    for batch in steps:
        rows, expected = [], []
        for slot, (prompt, output, drafts, extra_args) in batch.items():
            known = prompt + output
            processor.requests.all_token_ids.gpu[slot, : len(known)] = torch.tensor(known)
            processor.requests.prompt_len.gpu[slot] = len(prompt)
            processor.add_request(slot, SamplingParams(extra_args=extra_args))
            for i, token in enumerate([known[-1], *drafts]):
                rows.append((slot, i, token, len(known) - 1 + i))
                rule = {"whitelist_token_ids": [CELL], **extra_args}
                expected.append(banned(output + drafts[:i], **rule))
        processor.apply_staged_writes()
        logits = torch.arange(len(rows) * VOCAB).view(-1, VOCAB) - 7.0
        with mock.patch.object(guard, "_MAX_COMPARISONS", comparisons):
            actual = processor.apply(logits.clone(), context(list(batch), rows))
        for row, tokens_banned in zip(logits, expected, strict=True):
            row[list(tokens_banned)] = -torch.inf
        assert torch.equal(actual, logits)


def test_guard_never_waits_for_the_device():
    """Tensors on the meta device have no values, so anything that reads one back raises."""
    processor = make_guard("meta")
    processor.add_request(0, SamplingParams())
    processor.settings.gpu = processor.settings.cpu.to("meta")
    logits = torch.empty(1, VOCAB, device="meta")
    assert processor.apply(logits, context([0], [(0, 0, 1, 40)], "meta")) is logits


@pytest.mark.parametrize(
    ("extra_args", "message"),
    [
        ({"ngram_size": -1}, "ngram_size must be an integer from 0 to 256"),
        ({"ngram_size": "30"}, "ngram_size must be"),
        ({"ngram_size": 2.5}, "ngram_size must be"),
        ({"ngram_size": True}, "ngram_size must be"),
        ({"window_size": 10**9}, "window_size must be an integer from 0 to 8192"),
        ({"window_size": 0}, "at least ngram_size"),
        ({"ngram_size": 100}, "Raise window_size"),
        ({"whitelist_token_ids": 5}, "must be a list"),
        ({"whitelist_token_ids": ["<td>"]}, "each of whitelist_token_ids"),
        ({"whitelist_token_ids": [2**31]}, "each of whitelist_token_ids"),
        ({"whitelist_token_ids": list(range(257))}, "at most 256"),
    ],
)
def test_bad_options(extra_args, message):
    with pytest.raises(ValueError, match=message):
        read_guard_options(extra_args)


def looping(llm, token, **sampling):
    """How often a model that loves one token says it before anything else."""
    [output] = generate(llm, "abc", logit_bias={token: 100}, max_tokens=40, **sampling)
    return next((i for i, said in enumerate(tokens(output)) if said != token), 40)


def test_guard_in_the_engine(llm):
    cell = llm.get_tokenizer().get_vocab()["<td>"]
    published = {"ngram_size": 20, "window_size": 50, "whitelist_token_ids": {128821, 128822}}
    assert looping(llm, 50) == 30
    assert looping(llm, 50, extra_args=published) == 20
    assert looping(llm, 50, extra_args={"ngram_size": 0}) == 40
    assert looping(llm, 50, extra_args={"whitelist_token_ids": [50]}) == 40
    assert looping(llm, cell) == looping(llm, cell + 1) == 40
    assert looping(llm, cell, extra_args={"whitelist_token_ids": []}) == 30


@pytest.mark.parametrize("temperature", [0, 1])
def test_guard_gives_way_when_nothing_else_is_allowed(llm1, temperature):
    assert looping(llm1, 50, allowed_token_ids=[50], temperature=temperature) == 40


@pytest.mark.full
def test_guard_with_drafts_preemption_and_reused_slots(checkpoints, llm1):
    rules = [
        {"ngram_size": n, "window_size": 8 * n, "whitelist_token_ids": []}
        for n in (3, 0, 5, 2, 4, 6)
    ]
    prompts = [f"page {i} " * 12 for i in range(len(rules))]
    # Few tokens to choose from make many repeats, and so many bans and many drafts.
    bias = dict.fromkeys(range(VOCAB_SIZE // 2, VOCAB_SIZE // 2 + 3), 100)
    params = [
        SamplingParams(temperature=0, max_tokens=70, logit_bias=bias, extra_args=rule)
        for rule in rules
    ]
    expected = [tokens(output) for output in llm1.generate(prompts, params)]
    for output, rule in zip(expected, rules, strict=True):
        assert all(token not in banned(output[:i], **rule) for i, token in enumerate(output))

    with offline_engine(
        checkpoints[1],
        speculative_config={"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2},
        max_num_seqs=3,
        max_model_len=256,
        block_size=32,
        num_gpu_blocks_override=12,
        disable_log_stats=False,
    ) as llm:
        assert [tokens(output) for output in llm.generate(prompts, params)] == expected
        counts = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    assert counts["vllm:num_preemptions"] > 0
    assert counts["vllm:spec_decode_num_accepted_tokens"] > 0
