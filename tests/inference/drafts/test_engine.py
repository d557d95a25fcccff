"""Drafts in the real engine change how many steps it takes, and nothing else."""

import pytest
from vllm import EngineArgs, SamplingParams
from vllm.exceptions import VLLMValidationError

from testkit.data import blotches
from testkit.engines import assert_same_answers, generate, offline_engine, request, tokens
from vllm_deepseek_ocr.core.drafts import MAX_DRAFT_CHARACTERS
from vllm_deepseek_ocr.inference.drafts.config import FIXED_WIDTH

DRAFTS = {"spec_method": "text_layer", "per_request_spec_decode_metrics": "summary"}
# Two requests of this length do not fit in the cache together.
CRAMPED = {"max_num_seqs": 3, "max_model_len": 256, "block_size": 32, "num_gpu_blocks_override": 12}
PAGES = [request(blotches(300, 200, seed), mode="tiny") for seed in range(5)]
STRICT_GUARD = {"ngram_size": 3, "window_size": 40}

pytestmark = pytest.mark.full


def pinned(width):
    """A width that is chosen step by step depends on timing, and so would the counts of steps."""
    widths = {
        "num_speculative_tokens": width,
        "num_speculative_tokens_per_batch_size": [(1, 1, width)],
    }
    return DRAFTS | {"speculative_config": widths}


@pytest.fixture(scope="module")
def drafting(checkpoints):
    with offline_engine(
        checkpoints[1], **pinned(FIXED_WIDTH), **CRAMPED, disable_log_stats=False
    ) as llm:
        yield llm


def read(llm, texts, guard=None, **sampling):
    """The random model may write only lower-case letters, so that its output is a text."""
    letters = llm.get_tokenizer().encode("abcdefghijklmnopqrstuvwxyz", add_special_tokens=False)
    sampling = {
        "temperature": 0,
        "max_tokens": 120,
        "logprobs": 0,
        "allowed_token_ids": letters,
    } | sampling
    params = [
        SamplingParams(**sampling, extra_args={"draft_text": t, **(guard or {})}) for t in texts
    ]
    return llm.generate(PAGES[: len(texts)], params, use_tqdm=False)


def steps(output):
    """Each gives one token besides its accepted drafts."""
    drafts = output.outputs[0].spec_decode_metrics.to_dict()
    return len(tokens(output)) - drafts["num_accepted_draft_tokens"]


def assert_drafts_change_nothing(plain, drafting, guard):
    expected = read(plain, [None] * 5, guard)
    right = [output.outputs[0].text for output in expected]
    garbled = "".join("?" if i % 17 == 0 else letter for i, letter in enumerate(right[3]))
    outputs = read(drafting, [right[0], None, right[0], garbled, "<image>" * 50], guard)
    assert_same_answers(outputs, expected)
    assert steps(outputs[0]) < 120 / (FIXED_WIDTH + 1) + 16


@pytest.mark.parametrize("guard", [None, STRICT_GUARD], ids=["default guard", "strict guard"])
def test_right_wrong_garbled_and_missing_drafts_give_the_same_tokens(llm1, drafting, guard):
    def preemptions():
        return next(m.value for m in drafting.get_metrics() if m.name == "vllm:num_preemptions")

    before = preemptions()
    assert_drafts_change_nothing(llm1, drafting, guard)
    assert preemptions() > before


def test_a_draft_cannot_get_past_the_guard(llm1, drafting):
    [unguarded] = read(llm1, [None], {"ngram_size": 0})
    [guarded] = read(llm1, [None], STRICT_GUARD)
    [drafted] = read(drafting, [unguarded.outputs[0].text], STRICT_GUARD)
    assert tokens(drafted) == tokens(guarded) != tokens(unguarded)


def test_an_aborted_request_leaves_nothing_in_its_slot(llm1, drafting):
    engine = drafting.llm_engine
    [alone] = read(drafting, [None], STRICT_GUARD)
    params = SamplingParams(max_tokens=150, extra_args={"draft_text": alone.outputs[0].text})
    for name in "abc":
        engine.add_request(name, name * 5, params)
    engine.step()
    engine.abort_request(list("abc"))
    [after] = read(drafting, [None], STRICT_GUARD)
    assert (tokens(after), steps(after)) == (tokens(alone), steps(alone))


def test_sampling_with_a_seed_is_repeatable(drafting):
    first, second = (
        read(drafting, ["rain " * 9], temperature=1, seed=3, max_tokens=20) for _ in "12"
    )
    assert tokens(first[0]) == tokens(second[0]) != tokens(read(drafting, [None], max_tokens=20)[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (["a"], "must be a string"),
        ("a" * (MAX_DRAFT_CHARACTERS + 1), "65,536"),
        ("\ud800", "Unicode"),
    ],
    ids=["list", "long", "surrogate"],
)
def test_a_bad_draft_is_refused_before_the_engine(drafting, text, words):
    with pytest.raises(VLLMValidationError, match=words):
        generate(drafting, PAGES[0], extra_args={"draft_text": text})
    assert tokens(
        generate(drafting, PAGES[0], extra_args={"draft_text": "a" * MAX_DRAFT_CHARACTERS})[0]
    )


@pytest.mark.parametrize(
    "layout", [5, "[", '[["text", [0, 0, 0, 1000], [["a"]]]]', '[["poem", [0, 0, 0, 0], []]]']
)
def test_a_bad_layout_is_refused_before_the_engine(drafting, layout):
    with pytest.raises(VLLMValidationError, match="draft_layout must be"):
        generate(drafting, PAGES[0], extra_args={"draft_text": "a", "draft_layout": layout})


@pytest.mark.parametrize("drafts", [pinned(FIXED_WIDTH), DRAFTS], ids=["fixed", "own lengths"])
def test_tensor_parallel(checkpoints, llm1, drafts):
    with offline_engine(checkpoints[1], **drafts, tensor_parallel_size=2) as llm:
        assert_drafts_change_nothing(llm1, llm, STRICT_GUARD)


def test_pipeline_parallel_is_refused(checkpoints):
    with pytest.raises(ValueError, match="drafts do not work with --pipeline-parallel-size"):
        EngineArgs(checkpoints[1], **DRAFTS, pipeline_parallel_size=2).create_engine_config()
