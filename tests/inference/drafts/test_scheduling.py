"""Asynchronous scheduling, which a GPU turns on, and changing drafts leave the tokens alone."""

import random
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from vllm import EngineArgs, SamplingParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from testkit.data import blotches
from testkit.engines import (
    BUILT_IN,
    IN_PROCESS,
    assert_same_answers,
    forget,
    in_fresh_process,
    offline_engine,
    request,
    tokens,
)
from vllm_deepseek_ocr.inference.drafts.lengths import LengthChooser
from vllm_deepseek_ocr.inference.drafts.widths import WidthChooser, ladder

# Three requests that run to their end do not fit in the cache together.
CRAMPED = {"max_num_seqs": 3, "max_model_len": 256, "block_size": 32, "num_gpu_blocks_override": 12}
DRAFTS = {"spec_method": "text_layer", "per_request_spec_decode_metrics": "summary"}
PAGES = [request(blotches(300, 200, seed), mode="tiny") for seed in range(5)]
GUARD = {"ngram_size": 3, "window_size": 40}
LENGTH = 120
ABORT_AFTER = {"0": 9, "1": 20}  # Tokens, by request.


def sampling(llm, text=None, guard=GUARD, **others):
    """The random model may write only lower-case letters, so that its output is a text."""
    letters = llm.get_tokenizer().encode("abcdefghijklmnopqrstuvwxyz", add_special_tokens=False)
    return SamplingParams(
        temperature=0,
        max_tokens=LENGTH,
        logprobs=0,
        allowed_token_ids=letters,
        extra_args={"draft_text": text, **guard},
        **others,
    )


def read(llm, texts, **settings):
    params = [sampling(llm, text, **settings) for text in texts]
    return llm.generate(PAGES[: len(texts)], params, use_tqdm=False)


def text_of(output):
    return output.outputs[0].text


@pytest.fixture(scope="module")
def plain(llm1):
    assert not llm1.llm_engine.vllm_config.scheduler_config.async_scheduling
    guarded = read(llm1, [None] * len(PAGES))
    # The letter that the first page is slowest to use, so that it stops well under way.
    stop = max(set(tokens(guarded[0])), key=tokens(guarded[0]).index)
    return SimpleNamespace(
        guarded=guarded,
        unguarded=read(llm1, [None], guard={"ngram_size": 0}),
        stop=stop,
        stopped=read(llm1, [None] * len(PAGES), stop_token_ids=[stop]),
    )


def read_with_aborts(llm, texts):
    """Each request's last output, and whether each abort found a step under way."""
    engine, last, was_in_flight = llm.llm_engine, {}, []
    running = engine.engine_core.engine_core.scheduler.requests
    names = {
        str(index): engine.add_request(str(index), page, sampling(llm, text))
        for index, (page, text) in enumerate(zip(PAGES, texts, strict=True))
    }
    while engine.has_unfinished_requests():
        for output in engine.step():
            name = output.request_id
            last[name] = output
            if not output.finished and len(tokens(output)) >= ABORT_AFTER.get(name, LENGTH):
                was_in_flight.append(running[names[name]].num_output_placeholders > 0)
                engine.abort_request([name])
    return [last[name] for name in names], was_in_flight


class RandomWidths(WidthChooser):
    """Goes from every width to every other."""

    def __init__(self):
        super().__init__(4)
        self.rng = random.Random(0)

    def choose(self, chances):
        return self.rng.choice(ladder(4))


class CostlyWidths(WidthChooser):
    """The real choice, with made-up times: those of a device that is short of arithmetic."""

    def __init__(self):
        super().__init__(4)
        self.timed = []

    def observe(self, requests, width, seconds):
        self.timed.append(width)
        super().observe(requests, width, 1 + 0.4 * width)


class RandomLengths(LengthChooser):
    def __init__(self):
        super().__init__()
        self.rng = random.Random(0)

    def choose(self, chances):
        return [self.rng.choice([0, 1, 5, 48]) * row.any() for row in chances]


class CostlyLengths(LengthChooser):
    """The real choice, with made-up times."""

    def __init__(self):
        super().__init__()
        self.timed = []

    def observe(self, requests, rows, seconds):
        self.timed.append(rows - requests)
        super().observe(requests, rows, 1 + 0.1 * (rows - requests))


def speculator_of(core):
    return core.model_executor.driver_worker.worker.model_runner.speculator


def choose_with(core, widths, lengths):
    """Give the engine a chooser of the one of these classes that it has use for."""
    if own := speculator_of(core).lengths:
        own.chooser = chooser = lengths()
    else:
        core.scheduler._chooser = chooser = widths()
    return chooser


def read_at_fitted_widths(llm, run, right):
    core = llm.llm_engine.engine_core.engine_core
    run.widths, run.cached = {}, None
    for name, text in {"right": right, "wrong": right[::-1]}.items():
        chooser = choose_with(core, CostlyWidths, CostlyLengths)
        read(llm, [text])
        run.widths[name] = chooser.timed
    seeded = SamplingParams(temperature=1, seed=3, max_tokens=12, extra_args={"draft_text": right})
    [run.seeded] = llm.generate(PAGES[0], seeded, use_tqdm=False)
    # A text whose index is never ready.
    speculator_of(core)._pool.submit = lambda *_: Future()
    run.unindexed = read(llm, [right])
    run.remembered = None if speculator_of(core).lengths else len(core.scheduler._acceptance)
    # The cache holds all but the last token of this prompt, and another request is running.
    prompt, refusing = {"prompt_token_ids": [70] * 33}, sampling(llm, guard={"no_drafts": 1})
    llm.generate(prompt, refusing, use_tqdm=False)
    llm.llm_engine.add_request("running", {"prompt_token_ids": [71] * 5}, refusing)
    llm.llm_engine.step()
    llm.llm_engine.add_request("cached", prompt, refusing)
    while llm.llm_engine.has_unfinished_requests():
        run.cached = next(
            (o for o in llm.llm_engine.step() if o.request_id == "cached"), run.cached
        )


def run_engine(model, settings, plain):
    """With the scheduler in this process, where it can be seen and stepped."""
    right = [text_of(output) for output in plain.guarded]
    garbled = "".join("?" if i % 17 == 0 else letter for i, letter in enumerate(right[3]))
    settings = CRAMPED | {"async_scheduling": True, "disable_log_stats": False} | settings
    with offline_engine(model, **settings) as llm:
        core, run = llm.llm_engine.engine_core.engine_core, SimpleNamespace()
        run.is_async = isinstance(core.scheduler, AsyncScheduler) and core.batch_queue is not None
        if has_drafts := "spec_method" in settings:
            choose_with(core, RandomWidths, RandomLengths)
        run.mixed = read(llm, [right[0], None, right[0], garbled, right[4]])
        run.preemptions = next(
            metric.value for metric in llm.get_metrics() if metric.name == "vllm:num_preemptions"
        )
        run.tempted = read(llm, [text_of(plain.unguarded[0])])
        run.stopped = read(llm, right, stop_token_ids=[plain.stop])
        forget(llm)
        run.aborted, run.was_in_flight = read_with_aborts(llm, [*right[:3], None, right[4]])
        if has_drafts:
            read_at_fitted_widths(llm, run, right[0])
    return run


ENGINES = {
    "async, drafts": DRAFTS | {"spec_tokens": 4},
    "async": {},
    "drafts": DRAFTS | {"async_scheduling": False},
}
with_drafts = pytest.mark.parametrize("run", ["async, drafts", "drafts"], indirect=True)


@pytest.fixture(scope="module")
def runs():
    return {}


@pytest.fixture(params=ENGINES)
def run(request, runs, checkpoints, plain):
    name = request.param
    if name not in runs:
        runs[name] = in_fresh_process(
            run_engine, checkpoints[1], ENGINES[name], plain, env=IN_PROCESS
        )
    assert runs[name].is_async == name.startswith("async")
    return runs[name]


def accepted(output):
    return output.outputs[0].spec_decode_metrics.to_dict()["num_accepted_draft_tokens"]


@pytest.mark.full
def test_preempted_pages_with_right_wrong_and_missing_drafts(run, plain):
    assert run.preemptions > 0
    assert_same_answers(run.mixed, plain.guarded)


@pytest.mark.full
@with_drafts
def test_right_drafts_are_accepted(run):
    assert accepted(run.mixed[0]) > LENGTH / 2


@pytest.mark.full
@pytest.mark.parametrize("run", ["drafts"], indirect=True)
def test_drafts_are_long_while_they_hit_and_short_while_they_miss(run):
    right, wrong = run.widths["right"], run.widths["wrong"]
    assert max(right) > 16
    assert len(right) < LENGTH / 6
    assert sum(wrong) < len(wrong)


@pytest.mark.full
@pytest.mark.parametrize("run", ["async, drafts"], indirect=True)
def test_steps_are_wide_while_drafts_hit_and_narrow_while_they_miss(run):
    right, wrong = run.widths["right"], run.widths["wrong"]
    assert right.count(4) > len(right) / 2
    assert wrong.count(0) > len(wrong) / 2
    assert run.remembered <= 1  # The last request is forgotten at the next step.


@pytest.mark.full
@with_drafts
def test_a_request_with_a_seed_gets_no_drafts(run):
    assert len(tokens(run.seeded)) == 12
    assert run.seeded.outputs[0].spec_decode_metrics.num_draft_tokens == 0


@pytest.mark.full
@with_drafts
def test_a_cached_prompt_is_not_padded_with_drafts(run):
    assert run.cached.num_cached_tokens == 32
    assert run.cached.outputs[0].spec_decode_metrics.num_draft_tokens == 0


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ({}, 48),
        ({"spec_tokens": 4}, 4),
        ({"async_scheduling": True}, 8),
        ({"scheduler_cls": "vllm.v1.core.sched.scheduler.Scheduler"}, 4),
    ],
)
def test_drafts_are_long_only_where_each_is_cut(checkpoints, settings, width):
    config = EngineArgs(checkpoints[1], **DRAFTS, **settings).create_engine_config()
    assert config.num_speculative_tokens == width


@pytest.mark.full
@with_drafts
def test_the_engine_does_not_wait_for_a_text_to_be_indexed(run, plain):
    assert_same_answers(run.unindexed, plain.guarded[:1])
    assert accepted(run.unindexed[0]) < LENGTH / 2


@pytest.mark.full
def test_the_guard_sees_tokens_that_the_scheduler_has_not(run, plain):
    assert tokens(run.tempted[0]) == tokens(plain.guarded[0]) != tokens(plain.unguarded[0])


@pytest.mark.full
def test_nothing_is_written_after_a_stop(run, plain):
    assert 1 < len(tokens(plain.stopped[0])) < LENGTH
    assert_same_answers(run.stopped, plain.stopped)


@pytest.mark.full
def test_aborts_disturb_neither_neighbours_nor_those_that_take_their_slots(run, plain):
    count = len(ABORT_AFTER)
    assert run.was_in_flight == [run.is_async] * count
    for cut, whole in zip(run.aborted[:count], plain.guarded, strict=False):
        assert not cut.finished
        assert tokens(cut) == tokens(whole)[: len(tokens(cut))]
    assert_same_answers(run.aborted[count:], plain.guarded[count:])


def is_asynchronous(model, asked=None):
    config = EngineArgs(str(model), async_scheduling=asked).create_engine_config()
    return config.scheduler_config.async_scheduling


@pytest.mark.parametrize("asked", [None, False, True])
def test_a_cpu_schedules_asynchronously_only_when_asked(checkpoints, asked):
    assert is_asynchronous(checkpoints[1], asked) is bool(asked)


@pytest.mark.full
def test_a_model_without_our_defaults_stays_synchronous(checkpoints):
    assert in_fresh_process(is_asynchronous, checkpoints[1], env=BUILT_IN) is False
