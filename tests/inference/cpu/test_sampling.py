"""Sampling through a real engine."""

from collections import Counter

import pytest
import torch
from vllm.platforms import current_platform

from testkit.checkpoints import VOCAB_SIZE
from testkit.engines import generate, tokens


def test_logprobs_are_a_ranked_distribution(llm1):
    [output] = generate(llm1, "abc", logprobs=20, prompt_logprobs=1, max_tokens=4)
    assert [len(step or ()) > 0 for step in output.prompt_logprobs] == [False, True, True, True]
    for token, step in zip(tokens(output), output.outputs[0].logprobs, strict=True):
        ranked = sorted(step.values(), key=lambda entry: -entry.logprob)
        assert [entry.rank for entry in ranked] == list(range(1, 21))
        assert step[token].rank == 1
        assert 0.5 < torch.tensor([entry.logprob for entry in ranked]).exp().sum() <= 1


def test_samples_follow_the_distribution(llm1):
    [greedy] = generate(llm1, "abc", logprobs=3, max_tokens=1)
    top = greedy.outputs[0].logprobs[0]
    odds = (torch.tensor([entry.logprob for entry in top.values()]) / 2).softmax(0)
    [output] = generate(llm1, "abc", temperature=2, top_k=3, n=600, seed=0, max_tokens=1)
    drawn = Counter(choice.token_ids[0] for choice in output.outputs)
    assert set(drawn) == set(top)
    assert [drawn[token] / 600 for token in top] == pytest.approx(odds.tolist(), abs=0.07)


def test_a_seed_repeats(llm1):
    runs = [tokens(generate(llm1, "abc", temperature=1, top_p=0.95, seed=s)[0]) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    "penalty", [{"repetition_penalty": 2.0}, {"frequency_penalty": 2.0}, {"presence_penalty": 2.0}]
)
def test_penalties_lessen_repeats(llm1, penalty):
    free, penalised = (generate(llm1, "abc", max_tokens=100, **p)[0] for p in ({}, penalty))
    assert len(set(tokens(penalised))) > len(set(tokens(free)))


def test_kernels_left_to_the_interpreter_work(llm1):
    settings = {"allowed_token_ids": [5, VOCAB_SIZE - 1], "logit_bias": {5: -100}, "max_tokens": 3}
    assert tokens(generate(llm1, "abc", **settings)[0]) == [VOCAB_SIZE - 1] * 3


def count_interpreted_launches(_):
    from triton.runtime.interpreter import GridExecutor

    launch, GridExecutor.launches = GridExecutor.__call__, []

    def counted(self, *args, **kwargs):
        GridExecutor.launches.append(self.fn.__name__)
        return launch(self, *args, **kwargs)

    GridExecutor.__call__ = counted


def interpreted_launches(_):
    from triton.runtime.interpreter import GridExecutor

    return GridExecutor.launches


@pytest.mark.skipif(not current_platform.is_cpu(), reason="needs the interpreter")
def test_no_kernel_is_interpreted_step_after_step(llm2):
    llm2.apply_model(count_interpreted_launches)
    generate(llm2, "abc", max_tokens=20)
    generate(llm2, "abc", temperature=0.7, top_k=9, top_p=0.9, min_p=0.01, repetition_penalty=1.1)
    assert llm2.apply_model(interpreted_launches) == [["_bincount_kernel"]]
